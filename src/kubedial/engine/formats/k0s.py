"""The worker profiles of k0s's ClusterConfig, alone or in another file such as k0sctl's.

Checked against k0sproject/k0s@dff90cee9a: pkg/apis/k0s/v1beta1/workerprofile.go,
pkg/component/controller/workerconfig/reconciler.go and pkg/component/worker/kubelet.go.
"""

import re
from collections.abc import Iterator
from typing import Any

from kubedial.engine.documents import DocumentNode
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.formats import bases, nodes
from kubedial.engine.formats.expressions import VARIABLE
from kubedial.engine.formats.model import Export, Format, Roots, Settings, by_kind
from kubedial.engine.loading.config_file import HEADER, check_header
from kubedial.engine.loading.env_files import Word, split_words
from kubedial.engine.loading.overlay import Platform

PLATFORM = Platform(
    "k0s",
    base="k0s",
    unset_advice='To clear a text that k0s sets, set it to "" in the profile.',
)

_DEFAULT_PROFILE = "default"
_REFUSED = ("clusterDNS", "clusterDomain", "staticPodURL")
_REPLACED = ("containerRuntimeEndpoint",)

_claim_config = by_kind("k0s.k0sproject.io", "ClusterConfig", "Cluster")


def _is_k0sctl(node: DocumentNode) -> bool:
    has_flags = any(host.find("installFlags") for host in nodes.items(node.find("spec", "hosts")))
    return has_flags or str(node.get("apiVersion")).startswith("k0sctl.k0sproject.io/")


def _claim(roots: Roots) -> Roots:
    def is_config(node: DocumentNode) -> bool:
        has_profiles = node.find("spec", "workerProfiles") and not node.get("kind")
        return bool(has_profiles or _claim_config([node]) or _is_k0sctl(node))

    return [each for root in roots for each in nodes.find_nested(root, is_config, "workerProfiles")]


def _read(roots: Roots) -> Iterator[Settings]:
    configs = [root for root in roots if not _is_k0sctl(root)]
    for root in filter(_is_k0sctl, roots):
        # k0sctl also takes the ClusterConfig from a document beside its own.
        config = root.find("spec", "k0s", "config") or (configs.pop(0) if configs else None)
        yield from _read_hosts(root, dict(_read_profiles(config or DocumentNode({}, root.origin))))
    for root in configs:
        yield from (settings for _, settings in _read_profiles(root))


def _read_profiles(config: DocumentNode) -> Iterator[tuple[str, Settings]]:
    """Yield each profile by name, or the default one if there is none."""
    gates = _read_gates(config)
    profiles = nodes.sequence(config.find("spec", "workerProfiles"), "spec.workerProfiles")
    if not profiles:
        yield _DEFAULT_PROFILE, Settings(PLATFORM, config.origin, gates)
    for profile in profiles:
        nodes.mapping(profile, "an entry of spec.workerProfiles")
        values = nodes.mapping(profile.find("values"), "a worker profile's values")
        given, name = nodes.members(values), nodes.scalar_text(profile.get("name"))
        kept = {key: node for key, node in given.items() if key not in (*_REFUSED, *_REPLACED)}
        merged = nodes.merge_nodes(gates, DocumentNode(kept, profile.origin))
        findings = list(_check_profile(profile, given))
        yield name, Settings(PLATFORM, profile.origin, merged, name=name, findings=findings)


def _read_gates(config: DocumentNode) -> DocumentNode | None:
    gates: dict[FieldPath, DocumentNode] = {
        ("featureGates", str(gate.get("name"))): DocumentNode(
            gate.get("enabled") or False, gate.origin
        )
        for gate in nodes.sequence(config.find("spec", "featureGates"), "spec.featureGates")
        if not (components := nodes.items(gate.find("components")))
        or any(each.value == "kubelet" for each in components)
    }
    return nodes.nest_nodes(gates, config.origin)


def _check_profile(profile: DocumentNode, values: dict[str, DocumentNode]) -> Iterator[Finding]:
    yield from nodes.check_keys(profile, ("name", "values"), "a worker profile")
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", str(profile.get("name") or "")):
        message = "a worker profile needs a name of lower-case letters, digits and dashes"
        yield nodes.refused(message, "Give it one, such as dense-workers.", profile)
    header = {key: values.get(key) or DocumentNode(HEADER[key], profile.origin) for key in HEADER}
    yield from check_header(profile, header)
    for name, node in values.items():
        if name in _REFUSED and node.value not in (None, ""):
            message = f"k0s refuses {name} in a worker profile, because it sets that itself"
            yield nodes.refused(message, "Remove it.", node)
        elif name in _REPLACED:
            message = f"k0s replaces {name} with the socket of the worker's own runtime"
            yield nodes.ignored(message, "Start the worker with --cri-socket instead.", node)


def _read_hosts(cluster: DocumentNode, profiles: dict[str, Settings]) -> Iterator[Settings]:
    """Yield each kind of host that has flags of its own, and each profile that is run without."""
    found: dict[tuple[str, ...], Settings] = {}
    for number, host in enumerate(nodes.items(cluster.find("spec", "hosts")), 1):
        options = dict(_read_install_flags(host))
        name = options["profile"].value if "profile" in options else _DEFAULT_PROFILE
        flags = list(_read_kubelet_flags(options))
        profile = profiles.get(name) or Settings(PLATFORM, host.origin, _find_gates(cluster))
        if flags:
            profile = profile._replace(at=host.origin, flags=flags, name=f"host-{number}")
        found.setdefault((name, *(word.text for word in flags)), profile)
    used = {key[0] for key in found}
    every = [*found.values(), *(each for name, each in profiles.items() if name not in used)]
    # k0sctl fills in environment variables.
    platform = PLATFORM._replace(expression=VARIABLE)
    release = nodes.read_release(cluster.find("spec", "k0s", "version"))
    return (each._replace(platform=platform, release=release) for each in every)


def _find_gates(cluster: DocumentNode) -> DocumentNode | None:
    config = cluster.find("spec", "k0s", "config")
    return config and _read_gates(config)


def _read_install_flags(host: DocumentNode) -> Iterator[tuple[str, DocumentNode]]:
    for entry in nodes.items(host.find("installFlags")):
        if match := re.fullmatch(r"(?s)--([\w-]+)[= ](.*)", nodes.scalar_text(entry.value)):
            yield match[1], DocumentNode(" ".join(split_words(match[2])), entry.origin)


def _read_kubelet_flags(options: dict[str, DocumentNode]) -> Iterator[Word]:
    # k0s keeps one value for each flag, and gives every word an `=`.
    flags = {"--node-labels": labels} if (labels := options.get("labels")) else {}
    if extra := options.get("kubelet-extra-args"):
        pairs = (word.partition("=") for word in extra.value.split())
        flags |= {name: DocumentNode(value, extra.origin) for name, _, value in pairs}
    return (nodes.flag_word(f"{name}={node.value}", node) for name, node in flags.items())


def _write(export: Export) -> dict[str, Any]:
    config = bases.complete_maps(export, PLATFORM, ["evictionHard"])
    values = {key: value for key, value in config.items() if key not in (*_REFUSED, *_REPLACED)}
    name = export.name.replace(".", "-")[:63].strip("-")
    return {
        "apiVersion": "k0s.k0sproject.io/v1beta1",
        "kind": "ClusterConfig",
        "metadata": {"name": "k0s"},
        "spec": {"workerProfiles": [{"name": name, "values": values}]},
    }


FORMAT = Format(
    name="k0s",
    title="k0s configuration",
    claim=_claim,
    read=_read,
    write=_write,
    file_name="k0s.yaml",
    usage="add the profile to the cluster's k0s.yaml, and start each worker with its --profile",
)
