"""Writes settings in a platform's format, and reads them back to learn what it could not take."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kubedial.engine.change.difference import normalize_value
from kubedial.engine.change.dropin import Values, drop_in_text, nest, with_drop_in
from kubedial.engine.documents import read_documents
from kubedial.engine.documents.yaml_writer import to_yaml
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path, overlap
from kubedial.engine.findings import FieldPath
from kubedial.engine.formats.model import Export, Format
from kubedial.engine.formats.reading import read_claims, to_config
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load_best_effort
from kubedial.engine.loading.config_file import DEFAULT_CONFIG, FoundConfig
from kubedial.engine.loading.flag_edits import flag_path, is_flag, select_flag_edits
from kubedial.engine.loading.flags import split_flags
from kubedial.engine.redaction import redact_path, redact_value
from kubedial.engine.release import Release
from kubedial.engine.rules.wording import quote
from kubedial.engine.validation import validate
from kubedial.errors import KubedialError

_NOT_TAKEN = ("platform-refuses", "platform-ignores")


class PlatformFile(NamedTuple):
    content: dict[str, Any] | str
    left_out: list[FieldPath]
    """The values and flags that the platform cannot take as they are. The notes name each."""
    notes: list[str]


def write_platform_file(form: Format, name: str, values: Values, release: Release) -> PlatformFile:
    """Return the file for these values and flags. Raise if its kubelet would not start."""
    kept, notes = dict(values), list[str]()
    while True:
        content, written = _write_and_read(form, name, kept, release)
        findings = validate(Layers(config=written), release)
        refusals = [each for each in findings if each.rule in _NOT_TAKEN and each.field]
        refused = {p: f for f in refusals for p in kept if overlap(p, f.field)}
        is_dropping = any(each.rule == "eviction-defaults-dropped" for each in findings)
        if is_dropping and (restated := _find_kept_thresholds(values, release)):
            names = ", ".join(map(_name, restated))
            notes.append(f"added the defaults of {names}, which this format would else turn off")
            values, kept = {**values, **restated}, kept | restated
        elif not refused:
            break
        notes += (f"left out {_name(path)}: {why.message}" for path, why in refused.items())
        kept = {path: value for path, value in kept.items() if path not in refused}
    lost = dict(_find_losses(kept, written, release))
    if absent := [_name(path) for path, value in lost.items() if value is None]:
        notes.insert(0, f"left out what the {form.name} format cannot express: {', '.join(absent)}")
    notes += (
        f"{_name(path)} becomes {quote(redact_value(path, value))} in the {form.name} format"
        for path, value in lost.items()
        if value is not None
    )
    for each in findings:
        if each.severity == "error":
            problem = "; ".join([f"the kubelet would not start with this: {each.message}", *notes])
            raise KubedialError(problem, each.fix)
    notes += (f"{each.message}. {each.fix}" for each in findings if each.rule != "settings-absent")
    return PlatformFile(
        content, [path for path in values if path in lost or path not in kept], notes
    )


def _find_kept_thresholds(values: Values, release: Release) -> Values:
    """Return the default hard eviction thresholds that a live node keeps beside these values."""
    thresholds = _load_as_drop_in(values, release).get("evictionHard") or {}
    paths = {("evictionHard", signal): value for signal, value in thresholds.items()}
    return {path: value for path, value in paths.items() if path not in values}


def _load_as_drop_in(values: Values, release: Release) -> Effective:
    fields = {path: value for path, value in values.items() if not is_flag(path)}
    layers = with_drop_in(Layers(config=DEFAULT_CONFIG), drop_in_text(fields))
    return load_best_effort(layers, release)


def _write_and_read(
    form: Format, name: str, values: Values, release: Release
) -> tuple[dict[str, Any] | str, FoundConfig]:
    assert form.write
    fields = {path: value for path, value in values.items() if not is_flag(path)}
    content = form.write(Export(name, nest(fields), dict(select_flag_edits(values)), release))
    text = content if isinstance(content, str) else to_yaml(content)
    # The file is read in this format, even if it has too little in it to be recognised.
    file = File(form.file_name, text.encode())
    roots = form.parse(file.path, text) if form.parse else None
    roots = roots or [document.root for document in read_documents(file)]
    return content, to_config(file, read_claims([(form, form.claim(roots) or roots)])[0])


def _find_losses(
    values: Values, file: FoundConfig, release: Release
) -> Iterator[tuple[FieldPath, Any]]:
    """Yield each path that does not come back the same, with what the file says instead, if any."""
    wanted, got = _load_as_drop_in(values, release), load_best_effort(Layers(config=file), release)
    words = [text for text, _, _ in file.overlay.flags] if file.overlay else []
    flags = {flag_path(argument.name): argument.value for argument in split_flags(words)}
    for path, value in values.items():
        if is_flag(path):
            # No platform can be told to leave a flag out.
            if value is None or flags.get(path) != value:
                yield path, flags.get(path)
            continue
        # That the base happens to have the same value does not count: it may change.
        is_stated = any(each.origin.kind != "default" for each in got.history.get(path, ()))
        if _read_value(wanted, path) != _read_value(got, path) or not (is_stated or value is None):
            yield path, got.get(*path) if is_stated else None


def _name(path: FieldPath) -> str:
    return format_path(redact_path(path))


def _read_value(effective: Effective, path: FieldPath) -> Any:
    return normalize_value(path, effective.get(*path))
