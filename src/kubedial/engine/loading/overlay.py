"""Lays the settings in a platform's file over the base that the platform gives its kubelets."""

import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from kubedial.engine import tables
from kubedial.engine.documents import DocumentNode
from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.layers import Layers
from kubedial.engine.loading.decoding import Dialect, decode
from kubedial.engine.loading.draft import Draft
from kubedial.engine.release import Release
from kubedial.engine.schema import Schema

_VARIES = "~"
_NAME_OR_QUOTATION = re.compile(r'"[^"]*"|(?<![\w.-])(?:--)?[A-Za-z][\w-]*(?:\.[\w-]+)*')


class Platform(NamedTuple):
    """A program that writes the kubelet's files and flags from a file of its own."""

    name: str
    base: str = ""
    """The tables in data/platforms/, lowest first, that list what the platform sets by itself."""
    merge: Literal["drop-in", "merge", "replace"] = "merge"
    """Whether the user's values become a drop-in, merge into the base, or replace whole fields."""
    is_base_complete: bool = True
    """If false, the platform may also set what its table does not list."""
    unset_advice: str = ""
    """How to get rid of a value of the base."""
    is_strict: bool = False
    """Whether it refuses a field that does not exist, which the kubelet would only ignore."""
    takes_fields: bool = True
    """If false, its users cannot choose a field over a deprecated flag, and are not told to."""
    expression: str = ""
    """A pattern for the template expressions that it fills in before the kubelet starts."""

    @property
    def origin(self) -> Origin:
        return Origin("default", f"of {self.name}")

    @property
    def example_origin(self) -> Origin:
        """Return the origin of a value that only stands in for one that each node works out."""
        return Origin("default", f"of {self.name}, varies by node")

    @property
    def flag_origin(self) -> Origin:
        return Origin("default", f"of {self.name}, as a flag")


class Example(NamedTuple):
    """A value of the base that stands in for one that each node works out."""

    value: Any


class Overlay(NamedTuple):
    """What a platform's file says besides the values of fields."""

    platform: Platform
    flags: Sequence[tuple[str, str, int]] = ()
    """Each word that it adds to the command line, with its file and line."""
    spellings: Mapping[str, str] = {}
    """The platform's name for each field or flag that it calls otherwise."""
    base_values: Mapping[FieldPath, Any] = {}
    """What the platform derives from other parts of the file. None unsets a field or a flag."""
    unknown: Sequence[FieldPath] = ()
    """The fields that the file sets to something that cannot be known here."""

    def add_flags(self, layers: Layers) -> Layers:
        """Return the layers with these flags before their own."""
        return replace(
            layers,
            flags=(*(text for text, _, _ in self.flags), *layers.flags),
            flag_lines=(*((file, line) for _, file, line in self.flags), *layers.flag_lines),
        )

    def list_base_flags(self, release: Release) -> tuple[str, ...]:
        base = {path: value for path, value, _ in read_base(self.platform, release)}
        values = {**base, **self.base_values}.items()
        return tuple(f"{p[0]}={v}" for p, v in values if p[0].startswith("--") and v is not None)

    def decode(self, config: DocumentNode, schema: Schema) -> tuple[Draft, list[Finding]]:
        """Return the --config file that the platform writes, and what is wrong with `config`."""
        platform, draft = self.platform, Draft()
        replaced = config.value if platform.merge == "replace" else ()
        derived = [
            (path, value.value, platform.example_origin)
            if isinstance(value, Example)
            else (path, value, platform.origin)
            for path, value in self.base_values.items()
        ]
        for path, value, origin in (*read_base(platform, schema.release), *derived):
            if not path[0].startswith("--") and path[0] not in replaced:
                node = DocumentNode.from_plain(value, origin).nest_under(path)
                decode(node, draft, schema, Dialect(merge_patch=True))
        if platform.merge == "drop-in":
            return draft, []
        findings = decode(config, draft, schema, Dialect(merge_patch=True))
        return draft, list(map(self._refuse_unknown, findings)) if platform.is_strict else findings

    def _refuse_unknown(self, finding: Finding) -> Finding:
        if finding.rule not in ("field-unknown", "field-wrong-case"):
            return finding
        message = f"{finding.message.rpartition(', ')[0]}, so {self.platform.name} refuses it"
        return replace(finding, rule="platform-refuses", severity="error", message=message)

    def respell(self, finding: Finding) -> Finding:
        """Return the finding with the platform's names for fields and flags."""
        if not self.spellings or finding.rule.startswith("platform-"):
            return finding
        message, fix = (
            _NAME_OR_QUOTATION.sub(lambda match: self._spell(match[0]), text)
            for text in (finding.message, finding.fix)
        )
        return replace(finding, message=message, fix=fix)

    def find_field(self, name: str) -> str:
        """Return the kubelet's name for what the platform calls `name`."""
        for field, key in self.spellings.items():
            if not field.startswith("--") and f"{name}.".startswith(f"{key}."):
                return field + name.removeprefix(key)
        return name

    def _spell(self, name: str) -> str:
        field, dot, key = name.partition(".")
        return self.spellings.get(name) or self.spellings.get(field, field) + dot + key


@functools.cache
def read_base(platform: Platform, release: Release) -> list[tuple[FieldPath, Any, Origin]]:
    """Return the rows of the platform's table that hold for the release."""
    rows = [row for name in platform.base.split() for row in tables.rows(f"platforms/{name}", 3)]
    return [
        (
            parse_path(name),
            json.loads(value.removeprefix(_VARIES)),
            platform.example_origin if value.startswith(_VARIES) else platform.origin,
        )
        for releases, name, value in rows
        if tables.covers(releases, release)
    ]
