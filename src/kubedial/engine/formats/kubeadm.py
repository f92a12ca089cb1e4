"""The kubeletExtraArgs of kubeadm's own file, with the KubeletConfiguration beside them.

Checked against kubeadm itself.
"""

import re
from collections.abc import Iterator

from kubedial.engine.documents import DocumentError, DocumentNode
from kubedial.engine.formats import arguments, nodes
from kubedial.engine.formats.model import Format, Roots, Settings, by_kind
from kubedial.engine.loading.config_file import HEADER, KIND, check_header
from kubedial.engine.loading.env_files import Word, split_words
from kubedial.engine.loading.overlay import Platform

PLATFORM = Platform("kubeadm", base="kubeadm")

GROUP = "kubeadm.k8s.io"
INIT, JOIN = "InitConfiguration", "JoinConfiguration"
EXTRA_ARGS = ("nodeRegistration", "kubeletExtraArgs")

_POINTER = re.compile(r"/nodeRegistration/kubeletExtraArgs(?:/([^/]*))?\Z")
_claim_nodes = by_kind(GROUP, INIT, JOIN)


def read_extra_args(node: DocumentNode | None, as_list: bool | None) -> list[Word]:
    """Return the flags in kubeletExtraArgs. `as_list` is the form it must have, if one is known."""
    if node is None or node.value is None:
        return []
    is_list = isinstance(node.value, list)
    if not isinstance(node.value, dict | list) or as_list not in (None, is_list):
        form = "a list" if as_list else "a mapping"
        fix = '`- name: max-pods` and `value: "200"`' if as_list else '`max-pods: "200"`'
        problem = f"in this apiVersion, {EXTRA_ARGS[1]} must be {form}"
        raise DocumentError(node.origin, problem, f"Write a flag as {fix}.", "platform-refuses")
    return [word for name, value in list_extra_args(node) for word in _read_flag(name, value)]


def list_extra_args(node: DocumentNode | None) -> Iterator[tuple[str, DocumentNode]]:
    """Yield each name with its value, in either form of kubeletExtraArgs."""
    yield from nodes.members(node).items()
    for item in nodes.items(node):
        if not isinstance(name := item.get("name"), str):
            problem = f"an entry of {EXTRA_ARGS[1]} needs a name"
            fix = 'Write it as `- name: max-pods` and `value: "200"`.'
            raise DocumentError(item.origin, problem, fix, "platform-refuses")
        yield name, DocumentNode(item.get("value"), item.origin)


def list_patched_args(operations: DocumentNode) -> Iterator[tuple[str, DocumentNode]]:
    """Yield each name and value that the operations of a JSON patch put into kubeletExtraArgs."""
    for operation in nodes.items(operations):
        pointer, value = _POINTER.search(str(operation.get("path"))), operation.find("value")
        if not (pointer and value and operation.get("op") != "test"):
            continue
        if pointer[1] and isinstance(value.value, dict):
            value = DocumentNode([value], value.origin)
        elif pointer[1]:
            value = value.nest_under((pointer[1],))
        yield from list_extra_args(value)


def _read_flag(name: str, value: DocumentNode) -> Iterator[Word]:
    flag = arguments.name_flag(name, value, EXTRA_ARGS[1])
    if not isinstance(value.value, str | None):
        problem = f"{name[:80]} in {EXTRA_ARGS[1]} must be text"
        raise DocumentError(value.origin, problem, "Put its value in quotes.", "platform-refuses")
    # kubeadm joins the flags into one variable, which systemd splits at spaces. Those in a
    # template's expression are gone by then.
    is_whole = re.search(arguments.ANY_EXPRESSION, flag.text)
    words = [flag.text] if is_whole else split_words(flag.text)
    return (flag._replace(text=word) for word in words)


def _claim(roots: Roots) -> Roots:
    """Claim a file with flags. Without any, its KubeletConfiguration is all that there is."""

    def has_flags(node: DocumentNode) -> bool:
        return bool(_claim_nodes([node]) and node.get(*EXTRA_ARGS))

    if any(map(has_flags, roots)):
        return _claim_nodes(roots) + [root for root in roots if root.get("kind") == KIND][:1]
    return [each for root in roots for each in nodes.find_nested(root, has_flags, EXTRA_ARGS[1])]


def _read(roots: Roots) -> Iterator[Settings]:
    config = next((root for root in roots if root.get("kind") == KIND), None)
    header = {key: node for key in HEADER if config and (node := config.find(key))}
    found: dict[tuple[str, ...], Settings] = {}
    for root in sorted(_claim_nodes(roots), key=lambda root: root.get("kind") != INIT):
        is_init, is_inside = root.get("kind") == INIT, not nodes.is_top_level(root)
        as_list = not re.search("/v1(alpha|beta[123])", root.get("apiVersion"))
        flags = read_extra_args(root.find(*EXTRA_ARGS), as_list)
        # A node that joins takes the cluster's configuration, and any node may have patches.
        is_complete = bool(is_init or config) and not (root.get("patches") or is_inside)
        expression = arguments.ANY_EXPRESSION if is_inside else ""
        settings = Settings(
            PLATFORM._replace(is_base_complete=is_complete, expression=expression),
            (config or root).origin,
            config=config,
            flags=flags,
            name="init" if is_init else "join",
            findings=check_header(config, header) if config else (),
            spellings=arguments.spell_without_dashes(flags),
        )
        found.setdefault(tuple(word.text for word in flags), settings)
    return (each._replace(name=each.name if len(found) > 1 else "") for each in found.values())


FORMAT = Format(name="kubeadm", title="kubeadm file", claim=_claim, read=_read)
