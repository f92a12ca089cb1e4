"""How what is assigned, what is on disk and what the kubelet runs have come apart. Pure."""

from collections.abc import Iterable, Iterator

from kubedial.agent.kubelet import Run, Setup, effective_of
from kubedial.api.meta import clipped
from kubedial.api.nodeconfig import Drift, DriftKind
from kubedial.engine.difference import Change, diff
from kubedial.engine.documents import DocumentError, read_first
from kubedial.engine.dropin import Values, drop_in_path, flatten, with_drop_in
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.flags import split_flags
from kubedial.engine.layers import File, Layers

_COMMAND_LINE = "the kubelet's command line"


def _drift(kind: DriftKind, field: FieldPath, file: str, message: str) -> Drift:
    name = clipped(format_path(field), 512)
    return Drift(kind=kind.value, field=name, file=clipped(file, 512), message=clipped(message))


def edits_to_ours(ours: str, found: str, path: str, *, put_back: bool) -> Iterator[Drift]:
    outcome = "kubedial has put it back" if put_back else "kubedial is set to leave it"
    for field in _edited(File(path, ours.encode()), File(path, found.encode())) or [()]:
        what = (
            "was removed"
            if not found
            else f"had {format_path(field)} edited"
            if field
            else "was edited"
        )
        yield _drift(DriftKind.DROP_IN_EDITED, field, path, f"our drop-in {what}; {outcome}")


def edits_by_others(run: Run, on_disk: Setup) -> Iterator[Drift]:
    """What differs from the files and flags that the running kubelet was started with."""
    before, after = _files(run.setup.layers), _files(on_disk.layers)
    for path in sorted(before.keys() | after.keys()):
        for field in _edited(before.get(path, File(path)), after.get(path, File(path))):
            message = f"{format_path(field)} has been edited since the kubelet started"
            yield _drift(DriftKind.LAYER_EDITED, field, path, message)
    old, new = (_flags(each.layers) for each in (run.setup, on_disk))
    for name in sorted({name for name, _ in old ^ new}):
        message = f"{name} has been edited since the kubelet started"
        yield _drift(DriftKind.LAYER_EDITED, (name,), _COMMAND_LINE, message)
    for path in run.edited_since:
        message = "it changed after the kubelet started and before the agent could see it"
        yield _drift(DriftKind.LAYER_EDITED, (), path, message)


def awaiting_restart(running: Setup, on_disk: Setup) -> Iterator[Drift]:
    if running.version != on_disk.version:
        message = f"kubelet {running.version} is running, and {on_disk.version} is installed"
        yield _drift(DriftKind.RESTART_PENDING, (), on_disk.program, message)
    # By one release, so that an upgrade is one line and not every default that it moves.
    now, later = (effective_of(each.layers, running.release) for each in (running, on_disk))
    if any(finding.severity == "error" for finding in later.findings):
        return  # It does not load, and the values that it lacks for that are no news.
    for change in diff(now, later):
        origins = (later.origin(*change.field), now.origin(*change.field))
        origin = next((each for each in origins if each and each.kind != "default"), None)
        yield _drift(DriftKind.RESTART_PENDING, change.field, _place(origin), _described(change))


def fatal_on_disk(errors: Iterable[Finding]) -> Iterator[Drift]:
    for error in errors:
        line = f" (line {error.origin.line})" if error.origin and error.origin.line else ""
        message = f"the kubelet would not start again: {error.message}{line}. {error.fix}"
        yield _drift(DriftKind.WOULD_NOT_START, error.field, _place(error.origin), message)


def refused_on_disk(words: str) -> Drift:
    return _drift(DriftKind.WOULD_NOT_START, (), "", f"the kubelet would not start again: {words}")


def _described(change: Change) -> str:
    before, after = ("unset" if each is None else each for each in (change.before, change.after))
    return f"the next restart changes {format_path(change.field)} from {before} to {after}"


def _place(origin: Origin | None) -> str:
    if origin is None or origin.kind == "default":
        return ""
    return origin.source if origin.kind == "file" else _COMMAND_LINE


def _files(layers: Layers) -> dict[str, File]:
    others = with_drop_in(layers, None).drop_ins
    files = (*filter(None, [layers.config]), *(others.files if others else ()))
    return {file.path: file for file in files if file.path != drop_in_path(layers)}


def _flags(layers: Layers) -> set[tuple[str, str | None]]:
    return {(f"--{each.name}", each.value) for each in split_flags(layers.flags) if each.name}


def _edited(before: File, after: File) -> list[FieldPath]:
    if before == after:
        return []
    old, new = _values(before), _values(after)
    if old is None or new is None:
        return []
    return sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))


def _values(file: File) -> Values | None:
    """None if it does not parse, which is reported as a kubelet that would not start."""
    try:
        document, _ = read_first(file)
    except DocumentError:
        return None
    config = document.root.plain() if document else {}
    return flatten(config) if isinstance(config, dict) else None
