"""Describes drift, and finds the values in our drop-in that the kubelet does not use."""

import functools
from collections.abc import Iterable, Iterator

from kubedial.agent.decide.state import AppliedConfig, State
from kubedial.api.meta import clipped
from kubedial.api.nodeconfig import Drift, DriftKind
from kubedial.engine.change.compose import Unapplied, compose_values
from kubedial.engine.change.difference import diff
from kubedial.engine.change.dropin import Values, flatten, read_flag_values
from kubedial.engine.change.flag_checks import find_affected_field
from kubedial.engine.change.gate import NodeView
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess, load_cached
from kubedial.engine.change.pending_edits import find_edit
from kubedial.engine.documents import DocumentError, read_first
from kubedial.engine.fieldpaths import format_path, overlap
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading.flag_edits import is_flag, with_edited_flags
from kubedial.engine.loading.flags import flag_value, locate_flag, split_flags
from kubedial.engine.loading.normal_form import with_normal_flags

_COMMAND_LINE = "the kubelet's command line"
_NOT_LOADED = "value-not-loaded"


def _drift(kind: DriftKind, field: FieldPath, file: str, message: str) -> Drift:
    name = clipped(format_path(field), 512)
    return Drift(kind=kind.value, field=name, file=clipped(file, 512), message=clipped(message))


def describe_drop_in_edits(ours: str, found: str, path: str, *, repair: bool) -> Iterator[Drift]:
    outcome = "kubedial has put it back" if repair else "kubedial is set to leave it"
    flags = sorted(
        {flag for flag, _ in read_flag_values(ours).items() ^ read_flag_values(found).items()}
    )
    fields = _edited(File(path, ours.encode()), File(path, found.encode()))
    for field in [*flags, *fields] or [()]:
        edited = f"had {format_path(field)} edited" if field else "was edited"
        what = edited if found else "was removed"
        yield _drift(DriftKind.DROP_IN_EDITED, field, path, f"our drop-in {what}; {outcome}")


def describe_layer_edits(run: KubeletProcess, on_disk: KubeletInputs) -> Iterator[Drift]:
    """Yield each edit to the files and flags that the running kubelet was started with."""
    before, after = ({f.path: f for f in each.list_other_files()} for each in (run.inputs, on_disk))
    for path in sorted(before.keys() | after.keys()):
        for field in _edited(before.get(path, File(path)), after.get(path, File(path))):
            message = f"{format_path(field)} has been edited since the kubelet started"
            yield _drift(DriftKind.LAYER_EDITED, field, path, message)
    old, new = (_flags(each.layers) for each in (run.inputs, on_disk))
    given = split_flags(on_disk.layers.flags)
    origins = {f"--{each.name}": locate_flag(each, on_disk.layers) for each in given}
    for name in sorted({name for name, _ in old ^ new}):
        origin = origins.get(name, Origin("flag", name))
        message = f"{origin} has been edited since the kubelet started"
        yield _drift(DriftKind.LAYER_EDITED, (name,), _place(origin), message)
    for path in run.edited_since:
        message = "it has changed since the kubelet started, and the agent cannot tell how"
        yield _drift(DriftKind.LAYER_EDITED, (), path, message)


def describe_pending_restart(running: KubeletInputs, on_disk: KubeletInputs) -> Iterator[Drift]:
    if running.version != on_disk.version:
        message = f"kubelet {running.version} is running, and {on_disk.version} is installed"
        yield _drift(DriftKind.RESTART_PENDING, (), on_disk.program, message)
    # Both are loaded by one release, so that an upgrade does not list every default it changes.
    now, later = (load_cached(each.layers, running.release) for each in (running, on_disk))
    if any(finding.severity == "error" for finding in later.findings):
        return  # It does not load, which WouldNotStart reports.
    for change in diff(now, later):
        edit = find_edit(change.field, now, later)
        origin = edit.origin if edit else None
        if is_flag(change.field):
            origin = later.origin(*change.field) or Origin("flag", change.field[0])
        old, new = ("unset" if each is None else each for each in (change.before, change.after))
        cause = f" ({edit})" if edit and edit.removed else _describe_flag_line(origin)
        message = f"the next restart changes {format_path(change.field)} from {old} to {new}{cause}"
        yield _drift(DriftKind.RESTART_PENDING, change.field, _place(origin), message)


def describe_errors(errors: Iterable[Finding]) -> Iterator[Drift]:
    for error in errors:
        line = f" (line {error.origin.line})" if error.origin and error.origin.line else ""
        line = _describe_flag_line(error.origin) or line
        message = f"the kubelet would not start again: {error.message}{line}. {error.fix}"
        yield _drift(DriftKind.WOULD_NOT_START, error.field, _place(error.origin), message)


def describe_refusal(error: str) -> Drift:
    return _drift(DriftKind.WOULD_NOT_START, (), "", f"the kubelet would not start again: {error}")


def _place(origin: Origin | None) -> str:
    if origin is None or origin.kind == "default":
        return ""
    return origin.source if origin.kind == "file" else origin.file or _COMMAND_LINE


def _describe_flag_line(origin: Origin | None) -> str:
    return f" ({origin.file}:{origin.line})" if origin and origin.file else ""


def _flags(layers: Layers) -> set[tuple[str, str | None]]:
    arguments = split_flags(with_normal_flags(layers).flags)
    return {(f"--{each.name}", each.value) for each in arguments if each.name}


def _edited(before: File, after: File) -> list[FieldPath]:
    if before == after:
        return []
    old, new = _values(before), _values(after)
    if old is None or new is None:
        return []
    return sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))


def _values(file: File) -> Values | None:
    """Return the file's values, or None if it does not parse, which WouldNotStart reports."""
    try:
        document, _ = read_first(file)
    except DocumentError:
        return None
    config = document.root.plain() if document else {}
    return flatten(config) if isinstance(config, dict) else None


def find_unapplied(state: State, node: NodeView) -> Iterator[Unapplied]:
    """Yield each active value that is masked, ignored, or missing from the running kubelet."""
    yield from find_masked_or_ignored(state.active, node.current)
    # During a trial, the kubelet that runs may still be the one that we are replacing.
    if node.running and not state.trial and state.active.drop_in not in ("", node.current.drop_in):
        values, inputs = state.active.values, node.running.inputs
        changed = {each.field for each in diff(inputs.config, inputs.loaded_with(values))}
        for path, value in values.items():
            if is_flag(path) and value is None:
                if _sets_any_of(path[0], changed, inputs):
                    message = f"the running kubelet was started with {path[0]}, which we remove"
                    yield Unapplied(path, _NOT_LOADED, message)
            elif path in changed:
                message = f"the running kubelet was started without our {format_path(path)}"
                yield Unapplied(path, _NOT_LOADED, message)
    for path in filter(is_flag, state.active.values) if node.flags_unavailable else ():
        message = f"the next start will not get our edit of {path[0]}: {node.flags_unavailable}"
        yield Unapplied(path, _NOT_LOADED, message)


def _sets_any_of(flag: str, fields: Iterable[FieldPath], inputs: KubeletInputs) -> bool:
    """Return True if the kubelet was given this flag, and it decides one of these fields."""
    own = find_affected_field((flag,))
    is_given = flag_value(with_edited_flags(inputs.layers).flags, flag) is not None
    return is_given and any(overlap(own, field) for field in fields)


@functools.lru_cache(maxsize=2)
def find_masked_or_ignored(config: AppliedConfig, inputs: KubeletInputs) -> tuple[Unapplied, ...]:
    if not config.drop_in:
        return ()
    return compose_values(config.values, inputs.layers, inputs.release).unapplied
