"""Writes settings in a platform's format, and reads them back to learn what it could not take."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kubedial.engine.change.difference import normalize_value
from kubedial.engine.change.dropin import Values, drop_in_text, nest, with_drop_in
from kubedial.engine.discovery import discover
from kubedial.engine.documents.yaml_writer import to_yaml
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.formats.model import Export, Format
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load_best_effort
from kubedial.engine.loading.config_file import DEFAULT_CONFIG, FoundConfig, find_overlay
from kubedial.engine.loading.flag_edits import flag_path, is_flag, select_flag_edits
from kubedial.engine.loading.flags import split_flags
from kubedial.engine.redaction import redact_path
from kubedial.engine.release import Release
from kubedial.engine.validation import validate
from kubedial.errors import KubedialError


class PlatformFile(NamedTuple):
    content: dict[str, Any] | str
    left_out: list[FieldPath]
    """The values and flags that the platform cannot take."""
    notes: list[str]


def write_platform_file(form: Format, name: str, values: Values, release: Release) -> PlatformFile:
    """Return the file for these values and flags. Raise if its kubelet would not start."""
    assert form.write
    flags = dict(select_flag_edits(values))
    fields = {path: value for path, value in values.items() if not is_flag(path)}
    content = form.write(Export(name, nest(fields), flags, release))
    text = content if isinstance(content, str) else to_yaml(content)
    written = discover(File(form.file_name, text.encode()))[0].file
    left_out = [*_find_lost_fields(fields, written, release), *_find_lost_flags(flags, written)]
    names = ", ".join(format_path(redact_path(path)) for path in left_out)
    notes = [f"left out what the {form.name} format cannot express: {names}"] if left_out else []
    for each in validate(Layers(config=written), release):
        if each.severity == "error":
            problem = "; ".join([f"the kubelet would not start with this: {each.message}", *notes])
            raise KubedialError(problem, each.fix)
        if each.rule != "settings-absent":
            notes.append(f"{each.message}. {each.fix}")
    return PlatformFile(content, left_out, notes)


def _find_lost_fields(fields: Values, file: FoundConfig, release: Release) -> Iterator[FieldPath]:
    plain = with_drop_in(Layers(config=DEFAULT_CONFIG), drop_in_text(fields))
    wanted, got = load_best_effort(plain, release), load_best_effort(Layers(config=file), release)
    for path, value in fields.items():
        is_same = _read_value(wanted, path) == _read_value(got, path)
        # That the base happens to have the same value does not count: it may change.
        is_stated = any(each.origin.kind != "default" for each in got.history.get(path, ()))
        if not is_same or not (is_stated or value is None):
            yield path


def _read_value(effective: Effective, path: FieldPath) -> Any:
    return normalize_value(path, effective.get(*path))


def _find_lost_flags(flags: dict[str, str | None], file: FoundConfig) -> Iterator[FieldPath]:
    overlay = find_overlay(file)
    words = [text for text, _, _ in overlay.flags] if overlay else []
    given = {argument.name: argument.value for argument in split_flags(words)}
    for name, value in flags.items():
        # No platform can be told to leave a flag out.
        if value is None or given.get(name) != value:
            yield flag_path(name)
