"""Gives a file's documents to the formats that claim them, and makes the results loadable."""

from collections.abc import Iterator

from kubedial.engine.documents import DocumentNode, read_text
from kubedial.engine.documents.tree import Document, Duplicate
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.formats.expressions import leave_out_expressions
from kubedial.engine.formats.model import Format, Roots, Settings
from kubedial.engine.formats.nodes import items, members
from kubedial.engine.formats.table import FORMATS
from kubedial.engine.formats.user_data import decompress
from kubedial.engine.layers import File
from kubedial.engine.loading.config_file import FoundConfig
from kubedial.engine.loading.overlay import Overlay, Platform

Claim = tuple[Format, Roots]


def parse_own_syntax(file: File) -> Claim | None:
    """Return the format and documents of a file that is not YAML or JSON, if a format knows it."""
    text = read_text(File(file.path, decompress(file.content), file.unreadable))
    for each in FORMATS:
        if each.parse and (roots := each.parse(file.path, text)) is not None:
            return each, roots
    return None


def claim_documents(documents: list[Document]) -> list[Claim]:
    """Return each format that has documents among these, with those documents."""
    roots = [root for document in documents for root in _unwrap_list(document.root)]
    claims = []
    for each in FORMATS:
        if claimed := each.claim(roots):
            claims.append((each, claimed))
            taken = set(map(id, claimed))
            roots = [root for root in roots if id(root) not in taken]
    return claims


def read_claims(claims: list[Claim]) -> list[Settings]:
    """Return the configurations that set something or have a fault, or else one that warns."""
    every = [leave_out_expressions(one) for each, roots in claims for one in each.read(roots)]
    found = [settings for settings in every if settings.findings or not settings.is_empty]
    return found if found or not claims else [_describe_absence(claims[0], every)]


def to_config(file: File, settings: Settings) -> FoundConfig:
    """Return the settings in the form that `load` takes as the --config file."""
    root = DocumentNode(members(settings.config), settings.at)
    return FoundConfig(
        file.path,
        file.content,
        document=Document(root, tuple(_find_duplicates(root, ()))),
        findings=tuple(settings.findings),
        overlay=Overlay(
            settings.platform,
            tuple(settings.flags),
            settings.spellings,
            settings.base_values,
            settings.unknown,
        ),
    )


def _describe_absence(claim: Claim, empty: list[Settings]) -> Settings:
    claimed, roots = claim
    at = roots[0].origin
    message = f"this {claimed.title} has no kubelet settings, so nothing was checked"
    fix = "If it should have some, check the spelling and indentation of their section."
    if notes := [note for each in empty for note in each.notes]:
        message = f"this {claimed.title} has no kubelet settings that could be checked"
        fix = "Check the file that it is turned into."
    settings = empty[0] if empty else Settings(Platform(claimed.name, is_base_complete=False), at)
    return settings._replace(
        name="", notes=notes, findings=[Finding.warning("settings-absent", message, fix, at)]
    )


def _unwrap_list(root: DocumentNode) -> Roots:
    return items(root.find("items")) if str(root.get("kind")).endswith("List") else [root]


def _find_duplicates(node: DocumentNode, path: FieldPath) -> Iterator[Duplicate]:
    for key, member in members(node).items():
        if member.shadowed:
            yield Duplicate((*path, key), member.shadowed.origin, member.origin)
        yield from _find_duplicates(member, (*path, key))
