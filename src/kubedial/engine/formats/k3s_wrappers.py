"""The files from which other programs set up k3s or RKE2: Rancher, k3d, Cluster API and scripts.

Checked against addUserConfig in rancher/rancher's planner, k3d-io/k3d@46f3480d,
k3s-io/cluster-api-k3s@7ed944f and rancher/cluster-api-provider-rke2@c8a3286.
"""

import re
from collections.abc import Iterable, Iterator

from kubedial.engine.documents import DocumentNode
from kubedial.engine.documents.embedded import locate_within
from kubedial.engine.findings import Origin
from kubedial.engine.formats import arguments, k3s, nodes
from kubedial.engine.formats.model import Format, Roots, Settings, by_kind
from kubedial.engine.loading.env_files import locate_words, split_command

_OPTION = f"--{k3s.ARGUMENTS}"
_SCRIPT = re.compile(r"\A#!|^(ExecStart=|(sudo |export )?(curl |k3[sd] |rke2 |INSTALL_))", re.M)
_K3D_FILTER = re.compile(r"@(agent|server|all)s?(:[^@]*)?\Z")
_PROVIDER_KIND = re.compile(r"(KThrees|RKE2)(Config|ControlPlane)(Template)?")

_claim_rancher = by_kind("provisioning.cattle.io", "Cluster")
_claim_k3d = by_kind("k3d.io", "Simple")


def _parse(path: str, text: str) -> Roots | None:
    """Return a script or a unit file as one string, if it starts k3s with kubelet arguments."""
    if _OPTION not in text or not _SCRIPT.search(text):
        return None
    start = Origin("file", path, 1, 1)
    return [DocumentNode(text, start, text_origin=start)]


def _claim(roots: Roots) -> Roots:
    def is_wrapper(node: DocumentNode) -> bool:
        is_object = bool(_claim_rancher([node]) or _claim_k3d([node]) or _is_provider(node))
        return is_object or any(_OPTION in each.value for each in _list_strings(node))

    return [each for root in roots for each in nodes.find_nested(root, is_wrapper, "\0")]


def _is_provider(node: DocumentNode) -> bool:
    return bool(_PROVIDER_KIND.fullmatch(str(node.get("kind"))) and node.find("spec"))


def _list_strings(node: DocumentNode) -> list[DocumentNode]:
    """Return a command, which is a string or a list of them."""
    return [each for each in nodes.items(node) or [node] if isinstance(each.value, str)]


def _read(roots: Roots) -> Iterator[Settings]:
    for root in roots:
        if _claim_rancher([root]):
            yield from _read_rancher(root)
        elif _claim_k3d([root]):
            yield from _read_k3d(root)
        elif _is_provider(root):
            yield from _read_provider(root)
        else:
            yield _read_commands(_list_strings(root), root.origin)


def _read_rancher(root: DocumentNode) -> Iterator[Settings]:
    """Yield the settings of all machines, and of each selector. A later key replaces an earlier."""
    entries = nodes.items(root.find("spec", "rkeConfig", "machineSelectorConfig"))
    common = nodes.members(root.find("spec", "rkeConfig", "machineGlobalConfig"))
    version = root.find("spec", "kubernetesVersion")
    name = nodes.scalar_text(root.get("metadata", "name")) or "cluster"
    selectors = [each for each in entries if each.get("machineLabelSelector")]
    for number, selector in enumerate([None, *selectors]):
        keys = dict(common)
        for entry in entries:
            if entry is selector or not entry.get("machineLabelSelector"):
                keys |= nodes.members(entry.find("config"))
        config = DocumentNode(keys, (selector or root).origin)
        settings = k3s.read_config(config, hint=str(version and version.value))
        yield settings._replace(
            name=f"{name}/selector-{number}" if selector else name,
            release=nodes.read_release(version),
        )


def _read_k3d(root: DocumentNode) -> Iterator[Settings]:
    """Yield the settings of the servers, and of the agents if theirs differ."""
    entries = nodes.items(root.find("options", "k3s", "extraArgs"))
    found = {}
    for role in ("server", "agent"):
        chosen = [each.find("arg") for each in entries if _is_for_role(each, role)]
        commands = [string for each in chosen if each for string in _list_strings(each)]
        found[role] = _read_commands(commands, root.origin)._replace(
            name=role, release=nodes.read_image_release(root.find("image"))
        )
    if found["server"].flags == found["agent"].flags:
        return iter([found["server"]._replace(name="")])
    return iter(found.values())


def _is_for_role(entry: DocumentNode, role: str) -> bool:
    filters = [str(each.value) for each in nodes.items(entry.find("nodeFilters"))]
    return not filters or any(each.startswith((role, "all")) for each in filters)


def _read_provider(root: DocumentNode) -> Iterator[Settings]:
    for _, agent in nodes.find_mappings(root, "agentConfig"):
        keys = {
            k3s.ARGUMENTS: agent.find("kubeletArgs") or agent.find("kubelet", "extraArgs"),
            "node-label": agent.find("nodeLabels"),
            "node-taint": agent.find("nodeTaints"),
        }
        config = DocumentNode({key: node for key, node in keys.items() if node}, agent.origin)
        hint = "rke2" if root.get("kind").startswith("RKE2") else "k3s"
        yield k3s.read_config(config, hint)._replace(
            name=nodes.scalar_text(root.get("metadata", "name")),
            release=nodes.read_release(root.find("spec", "version") or agent.find("version")),
        )


def _read_commands(strings: Iterable[DocumentNode], at: Origin) -> Settings:
    words = [word for string in strings for word in _split(string)]
    texts = [word.value for word in words]
    values = [
        DocumentNode(_K3D_FILTER.sub("", value), word.origin)
        for previous, word in zip(["", *texts], words, strict=False)
        if (value := _find_value(word.value, previous))
    ]
    hint = "rke2" if any("rke2" in text.lower() for text in texts) else "k3s"
    return k3s.read_config(DocumentNode({k3s.ARGUMENTS: DocumentNode(values, at)}, at), hint)


def _find_value(word: str, previous: str) -> str:
    option, _, value = word.partition("=")
    return word if previous == _OPTION else value if option == _OPTION else ""


def _split(string: DocumentNode) -> Iterator[DocumentNode]:
    """Yield a command's words, and those inside a word such as INSTALL_K3S_EXEC="server ..."."""
    texts = []
    for word in split_command(arguments.shorten_expressions(string.value)):
        is_outer = _OPTION in word and word.partition("=")[0] != _OPTION
        texts += split_command(word[word.index(_OPTION) :]) if is_outer else [word]
    for found in locate_words(texts, string.value, Origin("file")):
        yield DocumentNode(found.text, locate_within(string, Origin("file", line=found.line)))


FORMAT = Format(
    name="k3s-wrapper", title="setup of k3s or RKE2", claim=_claim, parse=_parse, read=_read
)
