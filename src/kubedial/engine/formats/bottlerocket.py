"""Bottlerocket's user data, which is TOML."""

import re
from collections.abc import Iterator
from typing import Any

from kubedial.engine.documents import DocumentNode, embedded, read_text
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.formats import nodes, user_data
from kubedial.engine.formats.model import Export, Format, Roots, Settings
from kubedial.engine.formats.renames import read_renamed, read_renames, write_renamed
from kubedial.engine.loading.overlay import Platform

PLATFORM = Platform("Bottlerocket", base="bottlerocket")
KEYS = "bottlerocket-keys"

_SETTINGS = re.compile(r"""(?m)^[ \t]*+(\[[ \t]*+"?settings\b|settings\.[\w.\-"]++[ \t]*+=)""")
_STARTS_AS_TOML = re.compile(
    r"""(?>(?:\s++|#[^\n]*+|[%$]\{[^\n]*+)*)(?:\[\[?[\w"' ]|[\w."'-]++\s*+=)"""
)


def is_user_data(text: str) -> bool:
    """Return True if the text is meant as Bottlerocket's TOML, and is not some file around it."""
    return bool(_SETTINGS.search(text) and _STARTS_AS_TOML.match(text))


def parse_user_data(string: DocumentNode) -> DocumentNode:
    """Return the TOML document in a string. Raise if it is malformed."""
    from kubedial.engine.documents.toml_reader import read_toml  # Few files need tomllib.

    [document] = embedded.read_embedded(string, lambda f: [read_toml(f.path, read_text(f))])
    return document.root


def read_document(root: DocumentNode, *, is_strict: bool = True) -> Settings:
    """Return what a whole document says about the kubelet."""
    settings = root.find("settings") or DocumentNode({}, root.origin)
    found = read_settings(settings, is_strict=is_strict)
    return found._replace(findings=[*_find_misplaced(root), *found.findings])


def _find_misplaced(root: DocumentNode) -> Iterator[Finding]:
    """Yield a warning for each of the kubelet's settings that stands outside its table."""
    names = {"kubernetes", *(each.key[0] for each in read_renames(KEYS) if each.field)}
    for table in (root, root.find("settings")):
        for key, node in nodes.members(table).items():
            if key in names and (table is root or key != "kubernetes"):
                message = f"{key} stands outside settings.kubernetes, so no kubelet gets it"
                yield nodes.ignored(message, "Move it below [settings.kubernetes].", node)


def read_settings(settings: DocumentNode, *, is_strict: bool = True) -> Settings:
    """Return what the table `settings` says about the kubelet."""
    section = nodes.mapping(settings.find("kubernetes"), "settings.kubernetes")
    if section is None:
        return Settings(PLATFORM, settings.origin)
    found = read_renamed(section, PLATFORM, KEYS, is_strict=is_strict)
    config, findings = nodes.members(found.config), list(found.findings)
    policy = config.get("memoryManagerPolicy")
    if policy and policy.value != "None" and not nodes.items(config.get("reservedMemory")):
        message = "Bottlerocket ignores memory-manager-policy while no reserved memory is enabled"
        fix = "Add [settings.kubernetes.memory-manager-reserved-memory.0] with enabled = true."
        field = ("memoryManagerPolicy",)
        findings.append(nodes.ignored(message, fix, policy, field))
        found = found._replace(config=nodes.without(found.config, field))
    return found._replace(findings=findings, base_values=dict(_derive_cgroups(config)))


def _derive_cgroups(config: dict[str, DocumentNode]) -> Iterator[tuple[FieldPath, Any]]:
    if "reservedSystemCPUs" not in config:
        yield ("kubeReservedCgroup",), "/runtime"
        if "systemReserved" in config:
            yield ("systemReservedCgroup",), "/system"


def _parse(path: str, text: str) -> Roots | None:
    string = user_data.unpack(user_data.as_string(path, text))
    return [parse_user_data(string)] if is_user_data(string.value) else None


def _claim(roots: Roots) -> Roots:
    """Return the JSON that `apiclient get settings` prints."""
    return [root for root in roots if root.find("settings", "kubernetes") and not root.find("kind")]


def _write(export: Export) -> str:
    from kubedial.engine.documents.toml_writer import to_toml

    return to_toml({"settings": {"kubernetes": write_renamed(export, KEYS)}})


FORMAT = Format(
    name="bottlerocket",
    title="Bottlerocket user data",
    parse=_parse,
    claim=_claim,
    read=lambda roots: map(read_document, roots),
    write=_write,
    file_name="user-data.toml",
)
