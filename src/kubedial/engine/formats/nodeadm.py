"""EKS nodeadm's NodeConfig, alone or in EC2 user data.

Checked against awslabs/amazon-eks-ami@81fec2e8: nodeadm/internal/{kubelet,configprovider,api}.
"""

import contextlib
import functools
import ipaddress
import re
from collections.abc import Iterator
from typing import Any

from kubedial.engine.documents import DocumentError, DocumentNode
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.formats import eks_bootstrap, nodes, scripts, user_data
from kubedial.engine.formats.model import Export, Format, Roots, Settings
from kubedial.engine.loading.env_files import Word, parse_assignments, split_words
from kubedial.engine.loading.overlay import Platform

PLATFORM = Platform(
    "nodeadm",
    base="nodeadm",
    merge="drop-in",
    unset_advice='To clear a text that nodeadm sets, set it to "" in its kubelet.config.',
)

_HYBRID = Platform("nodeadm", merge="drop-in", is_base_complete=False)
"""The nodeadm of EKS Hybrid Nodes, which is another program."""

_GROUP = "node.eks.aws"
_HEADER = {"apiVersion": f"{_GROUP}/v1alpha1", "kind": "NodeConfig"}
_MEDIA_TYPE = f"application/{_GROUP}"
_KEYS = {
    (): (*_HEADER, "metadata", "spec", "status"),
    ("spec",): ("cluster", "containerd", "instance", "kubelet", "featureGates", "hybrid", "proxy"),
    ("spec", "kubelet"): ("config", "flags", "maxPodsExpression"),
}
_DNS_OFFSET = 10


def is_user_data(text: str) -> bool:
    """Return True if the text, which is known to be user data, is for an EKS node."""
    return _GROUP in text or eks_bootstrap.is_script(text)


def read_user_data(string: DocumentNode) -> Settings:
    """Return the settings in user data, of NodeConfigs or a script. Raise if it is malformed."""
    parts = _split(user_data.unpack(string))
    calls = [body for _, body in parts if eks_bootstrap.is_script(body.value)]
    if calls and all(kind != _MEDIA_TYPE and _GROUP not in body.value for kind, body in parts):
        return eks_bootstrap.read_script(calls[-1])
    roots: Roots = []
    of_scripts: Roots = []
    findings: list[Finding] = []
    notes = []
    for media_type, body in parts:
        if media_type == _MEDIA_TYPE:
            documents = nodes.read_embedded(body)
            roots += documents[:1]
            findings += _check_part(documents, body)
        elif written := list(_find_written_configs(body)):
            of_scripts += written
        elif _HEADER["apiVersion"] in body.value and not _is_script(body.value):
            message = f"nodeadm ignores this NodeConfig, because its part is of type {media_type}"
            fix = f"Give the part the header Content-Type: {_MEDIA_TYPE}"
            findings.append(nodes.ignored(message, fix, body))
        elif "kubelet" in body.value:
            notes.append(f"{body.origin}: this script mentions the kubelet, and is not checked")
    settings = merge_node_configs([*roots, *of_scripts], string)
    return settings._replace(
        platform=settings.platform._replace(expression=r"\$" if of_scripts else ""),
        findings=[*findings, *settings.findings],
        notes=notes,
    )


def _split(string: DocumentNode) -> list[user_data.Part]:
    if user_data.is_multipart(string.value):
        return user_data.split_parts(string, _MEDIA_TYPE)
    is_bare = re.search(rf"{_GROUP}|\bNodeConfig\b", string.value) and not _is_script(string.value)
    return [user_data.Part(_MEDIA_TYPE if is_bare else "text/x-shellscript", string)]


def _is_script(text: str) -> bool:
    return text.lstrip().startswith(("#!", "#cloud-"))


def _find_written_configs(script: DocumentNode) -> Iterator[DocumentNode]:
    """Yield the NodeConfigs that a script writes to files, for nodeadm to read."""
    for text in scripts.find_here_documents(script):
        if _GROUP in text.value:
            with contextlib.suppress(DocumentError):  # It may be YAML only once the shell has run.
                yield from _claim(nodes.read_embedded(text))[:1]


def _claim(roots: Roots) -> Roots:
    return list(filter(_is_meant_as_node_config, roots))


def _is_meant_as_node_config(root: DocumentNode) -> bool:
    if str(root.get("apiVersion")).startswith(_GROUP):
        return True
    is_named = str(root.get("kind") or "NodeConfig").lower() == "nodeconfig"
    return is_named and any(root.find("spec", "kubelet", key) for key in ("config", "flags"))


def merge_node_configs(roots: Roots, whole: DocumentNode) -> Settings:
    """Merge as nodeadm does: later values win, and flags add up."""
    sections = [nodes.mapping(root.find("spec", "kubelet"), "spec.kubelet") for root in roots]
    kubelets = [each for each in sections if each]
    configs = [nodes.mapping(each.find("config"), "spec.kubelet.config") for each in kubelets]
    return Settings(
        _HYBRID if any(root.find("spec", "hybrid") for root in roots) else PLATFORM,
        (kubelets or roots or [whole])[0].origin,
        config=functools.reduce(nodes.merge_nodes, configs, None),
        flags=[word for each in kubelets for word in _read_flags(each)],
        findings=[finding for root in roots for finding in _check_keys(root)],
        base_values={path: value for root in roots for path, value in _derive_dns(root)},
    )


def _read(roots: Roots) -> Iterator[Settings]:
    if isinstance(roots[0].value, str):
        yield read_user_data(roots[0])
        return
    # Only the parts of a MIME message are merged.
    for root in roots:
        settings = merge_node_configs([root], root)
        is_fragment = not root.find("apiVersion")
        findings = [] if is_fragment else list(_check_part([root], root))
        findings += [] if root is roots[0] else [_ignore_later_document(root)]
        yield settings._replace(findings=[*findings, *settings.findings])


def _parse(path: str, text: str) -> Roots | None:
    whole = user_data.as_string(path, text)
    unpacked = user_data.unpack(whole)
    # YAML may start with a line such as `#!template`, so a script must also write the NodeConfig.
    is_ours = (
        (unpacked is not whole and _GROUP in unpacked.value)
        or user_data.is_multipart(unpacked.value)
        or eks_bootstrap.is_script(unpacked.value)
        or (_is_script(text) and any(_find_written_configs(whole)))
    )
    return [whole] if is_ours else None


def _read_flags(kubelet: DocumentNode) -> Iterator[Word]:
    # nodeadm joins the entries into one variable, which systemd splits again.
    for item in nodes.sequence(kubelet.find("flags"), "spec.kubelet.flags"):
        entry = nodes.text(item, "an entry of spec.kubelet.flags").replace("\n", " ")
        for _, value in parse_assignments(f"ARGS=-- {entry}"):
            yield from (nodes.flag_word(word, item) for word in split_words(value)[1:])


def _quote_flag(name: str, value: str) -> str:
    """Return an entry of `flags` that reaches the kubelet as one word."""
    if not re.search(r"""[\s"'\\]""", value):
        return f"--{name}={value}"
    # systemd takes one level of backslashes when it reads the variable, and one when it splits it.
    escaped = re.sub(r'["\\]', r"\\\g<0>", value).replace("\\", "\\\\")
    return f'--{name}="{escaped}"'


def _check_keys(root: DocumentNode) -> Iterator[Finding]:
    for path, known in _KEYS.items():
        owner = f"a NodeConfig's {'.'.join(path)}" if path else "a NodeConfig"
        yield from nodes.check_keys(root.find(*path), known, owner)


def _check_part(documents: Roots, body: DocumentNode) -> Iterator[Finding]:
    if not documents or any(documents[0].get(key) != value for key, value in _HEADER.items()):
        message = "nodeadm stops, because this lacks the header of a NodeConfig"
        fix = f"Start it with `apiVersion: {_HEADER['apiVersion']}` and `kind: NodeConfig`."
        yield nodes.refused(message, fix, body)
    yield from map(_ignore_later_document, documents[1:2])


def _ignore_later_document(root: DocumentNode) -> Finding:
    message = "nodeadm reads only the first document of a file or part, and ignores this one"
    return nodes.ignored(message, "Give each NodeConfig a file or MIME part of its own.", root)


def _derive_dns(root: DocumentNode) -> Iterator[tuple[FieldPath, Any]]:
    try:
        services = ipaddress.ip_network(str(root.get("spec", "cluster", "cidr")), strict=False)
        yield ("clusterDNS",), [str(services[_DNS_OFFSET])]
    except (ValueError, IndexError):
        return


def build_node_config(export: Export) -> dict[str, Any]:
    flags = [_quote_flag(name, v) for name, v in export.flags.items() if v is not None]
    kubelet = {"config": export.config, "flags": flags}
    return _HEADER | {"spec": {"kubelet": {key: value for key, value in kubelet.items() if value}}}


FORMAT = Format(
    name="nodeadm",
    title="EKS user data",
    claim=_claim,
    parse=_parse,
    read=_read,
    write=build_node_config,
    file_name="nodeconfig.yaml",
)
