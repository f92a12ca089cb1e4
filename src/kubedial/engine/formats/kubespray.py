"""Kubespray's variables, in group_vars, host_vars or an inventory in YAML.

Checked against kubernetes-sigs/kubespray@46dbdd399 roles/kubernetes/node/templates.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

from kubedial.engine import tables
from kubedial.engine.documents import DocumentError, DocumentNode
from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.formats import arguments, nodes
from kubedial.engine.formats.expressions import JINJA
from kubedial.engine.formats.model import Format, Roots, Settings
from kubedial.engine.loading.env_files import Word, split_words
from kubedial.engine.loading.overlay import Platform
from kubedial.engine.schema import RELEASES, schema_for
from kubedial.engine.words import find_nearest

PLATFORM = Platform("Kubespray", base="kubespray", expression=JINJA)

# Older releases have the second of each pair, for workers.
_EXTRA_CONFIG = ("kubelet_config_extra_args", "kubelet_node_config_extra_args")
_EXTRA_FLAGS = ("kubelet_custom_flags", "kubelet_node_custom_flags")
_OTHER_KEYS = re.compile(r"(kube|kubeadm|kubelet)_\w+|container_manager")
# A variable that counts only if another has this value, and its default then.
_SWITCHES: dict[str, tuple[str, bool, Any]] = {
    "kube_reserved_cgroups": ("kube_reserved", True, "/kube.slice"),
    "system_reserved_cgroups": ("system_reserved", True, "/system.slice"),
    "kubelet_swap_behavior": ("kubelet_fail_swap_on", False, "LimitedSwap"),
    "kubelet_tracing_endpoint": ("kubelet_tracing", True, "[::]:4317"),
    "kubelet_tracing_sampling_rate_per_million": ("kubelet_tracing", True, 100),
}
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


def _claim(roots: Roots) -> Roots:
    def has_variables(node: DocumentNode) -> bool:
        keys = nodes.members(node)
        return any(key.startswith(("kube", "system_")) and key in _list_names() for key in keys)

    def is_file_of_variables(root: DocumentNode) -> bool:
        keys = nodes.members(root)
        has_other = "eviction_hard" in keys and len(keys) > 1
        has_other = has_other or any(map(_OTHER_KEYS.fullmatch, keys))
        return has_variables(root) or has_other

    return [
        found
        for root in roots
        if not (root.get("kind") or arguments.has_field_names(root))
        for found in (
            [root] if is_file_of_variables(root) else nodes.find_nested(root, has_variables, "\0")
        )
    ]


def _read(roots: Roots) -> Iterator[Settings]:
    return map(_read_variables, roots)


def _read_variables(root: DocumentNode) -> Settings:
    given = {k: v for k, v in nodes.members(root).items() if v.value not in (None, [], {}, '""')}
    unknown = [
        parse_path(_read_table()[name][0])
        for name, (switch, _, _) in _SWITCHES.items()
        if switch in given and _is_expression(given[switch])
    ]
    given = _apply_switches(given)
    values: dict[FieldPath, DocumentNode] = {}
    flags: list[Word] = []
    for name, (target, _) in _read_table().items():
        if name in given and target.startswith("--"):
            value = nodes.scalar_text(given[name].value)
            flags.append(nodes.flag_word(f"{target}={value}", given[name]))
        elif name in given:
            values[parse_path(target)] = _convert(parse_path(target), given[name])
    settings = Settings(
        PLATFORM,
        root.origin,
        config=nodes.nest_nodes(values, root.origin),
        flags=[*flags, *_read_flags(given)],
        release=nodes.read_release(given.get("kube_version")),
        findings=list(_check_names(root)),
        spellings={to: name for name, (to, _) in _read_table().items() if to != "featureGates"},
        unknown=unknown,
    )
    for name in filter(given.__contains__, _EXTRA_CONFIG):
        settings = _add_extra_config(settings, name, given)
    return settings


def _apply_switches(given: dict[str, DocumentNode]) -> dict[str, DocumentNode]:
    kept = {name: node for name, node in given.items() if name not in _SWITCHES}
    for name, (switch, wanted, default) in _SWITCHES.items():
        if switch in given and _as_boolean(given[switch]) is wanted:
            kept[name] = given.get(name) or DocumentNode(default, given[switch].origin)
    return kept


def _add_extra_config(settings: Settings, name: str, given: dict[str, DocumentNode]) -> Settings:
    """Add the fields of a variable that the template prints whole, in the middle of the file."""
    if isinstance(given[name].value, str) and _is_expression(given[name]):
        note = f"{given[name].origin}: {name} is an expression, which is not checked"
        return settings._replace(notes=[*settings.notes, note], unknown=[()])
    fields, findings = {}, list(settings.findings)
    for field, node in nodes.members(nodes.mapping(given[name], name)).items():
        if winner := _find_winner(field, given):
            message = f"Kubespray overrides {field} in {name} with {winner}"
            findings.append(nodes.ignored(message, f"Set {winner} instead.", node))
        else:
            fields[field] = node
    # The file then has such a key twice, and the kubelet takes all of the later one.
    return settings._replace(
        config=DocumentNode(nodes.members(settings.config) | fields, settings.at),
        findings=findings,
        base_values={**settings.base_values, **{(field,): None for field in fields}},
        spellings={k: v for k, v in settings.spellings.items() if k.split(".")[0] not in fields},
    )


def _find_winner(field: str, given: dict[str, DocumentNode]) -> str | None:
    """Return the variable whose value the template writes after the extra one for this field."""
    for name, (target, wins) in reversed(_read_table().items()):
        is_written = wins == "always" or (wins == "if-set" and name in given)
        if is_written and parse_path(target)[0] == field:
            return name
    return None


def _convert(path: FieldPath, node: DocumentNode) -> DocumentNode:
    """Return the value that the kubelet reads after the template has printed the variable."""
    field = schema_for(RELEASES[-1]).field(path)
    if path == ("featureGates",) and isinstance(node.value, list):
        return _convert_gates(node)
    if field is None or _is_expression(node):
        return node
    value = node.value
    if path == ("authorization", "mode"):
        value = "Webhook" if _as_boolean(node) else "AlwaysAllow"
    elif path == ("enforceNodeAllocatable",) and isinstance(value, str):
        value = [DocumentNode(item.strip(), node.origin) for item in value.split(",")]
    elif field.kind == "bool":
        value = _as_boolean(node)
    elif path[0].endswith("Reserved") and not isinstance(value, dict | list):
        value = nodes.scalar_text(value)
    elif field.kind != "string" and isinstance(value, str):
        with contextlib.suppress(DocumentError, IndexError):
            value = nodes.read_embedded(node)[0].value
    return DocumentNode(value, node.origin)


def _convert_gates(node: DocumentNode) -> DocumentNode:
    gates = {}
    for item in node.value:
        name, equals, state = nodes.scalar_text(item.value).partition("=")
        if not (equals or _is_expression(item)):
            problem = "Kubespray takes a feature gate as text, with `=` before its state"
            raise DocumentError(item.origin, problem, "Write it as - Name=true.", "wrong-type")
        gates[name.strip()] = DocumentNode(
            _as_boolean(DocumentNode(state.strip(), item.origin)), item.origin
        )
    return DocumentNode(gates, node.origin)


def _read_flags(given: dict[str, DocumentNode]) -> Iterator[Word]:
    for name in filter(given.__contains__, _EXTRA_FLAGS):
        is_whole = isinstance(given[name].value, str) and _is_expression(given[name])
        for item in [given[name]] if is_whole else nodes.sequence(given[name], name):
            entry = arguments.shorten_expressions(nodes.text(item, f"an entry of {name}"))
            yield from (nodes.flag_word(word, item) for word in split_words(entry))


def _check_names(root: DocumentNode) -> Iterator[Finding]:
    """Yield a warning for each name that is nearly Kubespray's. Users have variables too."""
    for name, node in nodes.members(root).items():
        if name.startswith("kubelet_") and name not in _list_names():
            near = find_nearest(name, _list_names())
            if near and abs(len(near) - len(name)) <= 2 and near[:12] == name[:12]:
                message = f"Kubespray has no variable {name}"
                fix = f"Did you mean {near}?"
                yield Finding.warning("platform-key-unknown", message, fix, node.origin)


def _as_boolean(node: DocumentNode) -> Any:
    return (
        _BOOLEANS.get(node.value.lower(), node.value) if isinstance(node.value, str) else node.value
    )


def _is_expression(node: DocumentNode) -> bool:
    return bool(re.search(JINJA, str(node.plain()).replace("{'", "")))


@functools.cache
def _read_table() -> dict[str, tuple[str, str]]:
    rows = tables.rows("platforms/kubespray-variables", 3)
    return {name: (target, wins) for name, target, wins in rows}


@functools.cache
def _list_names() -> frozenset[str]:
    switches = (switch for switch, _, _ in _SWITCHES.values())
    return frozenset((*_read_table(), *_EXTRA_CONFIG, *_EXTRA_FLAGS, *switches))


FORMAT = Format(name="kubespray", title="file of Kubespray's variables", claim=_claim, read=_read)
