"""kind's Cluster: its feature gates, labels, and patches of kubeadm's documents.

Checked against kubernetes-sigs/kind@fed26882: pkg/cluster/internal/kubeadm/config.go,
pkg/cluster/internal/create/actions/config and pkg/internal/patch.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from kubedial.engine.documents import DocumentError, DocumentNode
from kubedial.engine.findings import Finding
from kubedial.engine.formats import arguments, bases, kubeadm, nodes
from kubedial.engine.formats.model import Format, Roots, Settings
from kubedial.engine.kubeadm.jsonpatch import Operation, list_operations
from kubedial.engine.kubeadm.mergepatch import merge_patch
from kubedial.engine.loading.config_file import API_VERSION, HEADER, KIND
from kubedial.engine.loading.overlay import Platform
from kubedial.engine.release import Release
from kubedial.engine.words import find_nearest

PLATFORM = Platform("kind", base="kubeadm kind")

_TARGETS = (KIND, kubeadm.INIT, kubeadm.JOIN)
_OTHER_TARGETS = ("ClusterConfiguration", "KubeProxyConfiguration")
_V1BETA4_SINCE = Release(1, 36)


class _Patch(NamedTuple):
    kind: str
    version: str
    body: DocumentNode
    """A mapping, or a list of JSON patch operations."""


def _claim(roots: Roots) -> Roots:
    return [root for root in roots if str(root.get("apiVersion")).startswith("kind.x-k8s.io/")]


def _read(roots: Roots) -> Iterator[Settings]:
    for root in roots:
        if root.get("kind") != "Cluster":
            at, problem = (root.find("kind") or root).origin, "kind reads only a Cluster"
            raise DocumentError(at, problem, "Write `kind: Cluster`.", "platform-refuses")
        yield from _read_cluster(root)


def _read_cluster(cluster: DocumentNode) -> Iterator[Settings]:
    """Yield the settings of the node that runs `kubeadm init`, and of each that differs from it."""
    machines = nodes.sequence(cluster.find("nodes"), "nodes") or [DocumentNode({}, cluster.origin)]
    first = next((each for each in machines if each.get("role") != "worker"), machines[0])
    common = list(_list_patches(cluster))
    # `kubeadm init` uploads its KubeletConfiguration, and every other node downloads that.
    config = _patch_config(cluster, common, list(_list_patches(first)))
    seen: list[list[str]] = []
    counts: dict[str, int] = {}
    for machine in sorted(machines, key=lambda each: each is not first):
        role = nodes.scalar_text(machine.get("role")) or "control-plane"
        counts[role] = counts.get(role, 0) + 1
        own, release = list(_list_patches(machine)), nodes.read_image_release(machine.find("image"))
        target = kubeadm.INIT if machine is first else kubeadm.JOIN
        used = [p for p in (*common, *own) if p.kind == target and _has_version(p, release)]
        flags = kubeadm.read_extra_args(_patch_flags(machine, used), as_list=None)
        findings = [
            *_check_targets([*common, *own] if machine is first else own, release),
            *_check_node_patches(own, machine is first),
        ]
        summary = [str(release), *(word.text for word in flags)]
        if findings or summary not in seen:
            seen.append(summary)
            yield Settings(
                PLATFORM,
                machine.origin,
                config=config,
                flags=flags,
                name=role + (str(counts[role]) if counts[role] > 1 else ""),
                release=release,
                findings=findings,
                spellings=arguments.spell_without_dashes(flags),
            )


def _list_patches(owner: DocumentNode) -> Iterator[_Patch]:
    for string in nodes.sequence(owner.find("kubeadmConfigPatches"), "kubeadmConfigPatches"):
        nodes.text(string, "an entry of kubeadmConfigPatches")
        for body in nodes.read_embedded(string):
            yield _Patch(str(body.get("kind") or ""), str(body.get("apiVersion") or ""), body)
    key = "kubeadmConfigPatchesJSON6902"
    for entry in nodes.sequence(owner.find(key), key):
        version = "/".join(str(part) for part in (entry.get("group"), entry.get("version")) if part)
        if (patch := entry.find("patch")) and isinstance(patch.value, str):
            for body in nodes.read_embedded(patch):
                yield _Patch(str(entry.get("kind") or ""), version, body)


def _has_version(patch: _Patch, release: Release | None) -> bool:
    return not patch.version or patch.version in _list_versions(patch.kind, release)


def _list_versions(kind: str, release: Release | None) -> list[str]:
    """Return the apiVersions that kind may give to the document of this kind."""
    if kind == KIND:
        return [API_VERSION]
    versions = [f"{kubeadm.GROUP}/v1beta3", f"{kubeadm.GROUP}/v1beta4"]
    return versions if release is None else [versions[release >= _V1BETA4_SINCE]]


def _patch_config(cluster: DocumentNode, *groups: list[_Patch]) -> DocumentNode:
    steps: list[bases.Patch] = []
    if gates := nodes.mapping(cluster.find("featureGates"), "featureGates"):
        steps.append(functools.partial(merge_patch, patch=gates.nest_under(("featureGates",))))
    for patch in (p for group in groups for p in group if p.kind == KIND and _has_version(p, None)):
        if isinstance(patch.body.value, dict):
            fields = nodes.without(patch.body, (*HEADER, "metadata"))
            assert fields
            steps.append(functools.partial(merge_patch, patch=fields))
        else:
            steps += [Operation(each).apply for each in list_operations(patch.body)]
    return bases.apply_patches(bases.build_base(PLATFORM), steps)


def _patch_flags(machine: DocumentNode, patches: list[_Patch]) -> DocumentNode:
    """Return kubeletExtraArgs as a mapping. kind merges either form of it by name."""
    flags: dict[str, DocumentNode] = {}
    if labels := nodes.members(machine.find("labels")):
        text = ",".join(f"{key}={nodes.scalar_text(node.value)}" for key, node in labels.items())
        flags["node-labels"] = DocumentNode(text, machine.value["labels"].origin)
    for patch in patches:
        flags.update(kubeadm.list_extra_args(patch.body.find(*kubeadm.EXTRA_ARGS)))
        flags.update(kubeadm.list_patched_args(patch.body))
    return DocumentNode({k: v for k, v in flags.items() if v.value is not None}, machine.origin)


def _is_for_kubelet(patch: _Patch) -> bool:
    has_flags = patch.body.find(*kubeadm.EXTRA_ARGS) or any(kubeadm.list_patched_args(patch.body))
    return patch.kind == KIND or bool(has_flags)


def _check_targets(patches: list[_Patch], release: Release | None) -> Iterator[Finding]:
    for patch in patches:
        if patch.kind not in (*_TARGETS, *_OTHER_TARGETS):
            near = find_nearest(patch.kind, (*_TARGETS, *_OTHER_TARGETS)) or KIND
            message = "kind ignores this patch, because none of kubeadm's documents has its kind"
            yield nodes.ignored(message, f"Give it one, such as `kind: {near}`.", patch.body)
        elif _is_for_kubelet(patch) and not _has_version(patch, release):
            versions = " or ".join(_list_versions(patch.kind, release))
            message = f"kind ignores this patch, because its {patch.kind} is of {versions}"
            yield nodes.ignored(message, "Leave the version out, so that it fits any.", patch.body)


def _check_node_patches(patches: list[_Patch], is_first: bool) -> Iterator[Finding]:
    for patch in filter(_is_for_kubelet, patches):
        if patch.kind == KIND and not is_first:
            message = (
                "this patch has no effect: the node runs `kubeadm join`, which takes the "
                f"{KIND} of the first control plane node"
            )
            fix = (
                "For all nodes, move it to the top-level kubeadmConfigPatches. For this node, "
                f"give flags in the kubeletExtraArgs of a {kubeadm.JOIN} patch."
            )
            yield nodes.ignored(message, fix, patch.body)
        elif patch.kind == (kubeadm.JOIN if is_first else kubeadm.INIT):
            command, right = ("init", kubeadm.INIT) if is_first else ("join", kubeadm.JOIN)
            message = f"this patch has no effect: the node runs `kubeadm {command}`"
            yield nodes.ignored(message, f"Write `kind: {right}`.", patch.body)


FORMAT = Format(name="kind", title="kind cluster", claim=_claim, read=_read)
