"""Finds what others have changed since the kubelet started, which any restart would activate."""

from typing import NamedTuple

from kubedial.engine.change.difference import diff
from kubedial.engine.change.dropin import Values
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.engine.change.review import Objection
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.words import format_list


class Edit(NamedTuple):
    """A value that someone has set in one layer, or removed from it."""

    origin: Origin
    removed: bool

    def __str__(self) -> str:
        if not self.removed:
            return str(self.origin)
        is_flag = self.origin.kind == "flag"
        return f"{self.origin.source} removed" if is_flag else f"removed from {self.origin.source}"


def find_edit(field: FieldPath, before: Effective, after: Effective) -> Edit | None:
    """Return the edit that changes a value, or None if the value follows from another field.

    The layer that wins afterwards need not be the one that was edited: removing a flag uncovers
    what a file has said all along.
    """
    for side, other in ((after, before), (before, after)):
        said = [(each.origin.source, each.value) for each in other.history.get(field, ())]
        for last in side.history.get(field, ())[-1:]:
            if last.origin.kind != "default" and (last.origin.source, last.value) not in said:
                return Edit(last.origin, removed=side is before)
    return None


def object_to_pending_edits(
    running: KubeletProcess, next_start: KubeletInputs, wanted: Values, command: str
) -> Objection | None:
    """Return an objection if a restart would activate more than the `wanted` values."""
    before, after = running.inputs.loaded_with(wanted), next_start.loaded_with(wanted)
    changes = diff(before, after)
    if running.inputs.version != next_start.version:
        what = f"kubelet {next_start.version} in place of {running.inputs.version}"
    elif running.edited_since:
        what = f"whatever changed in {format_list(running.edited_since)} after the kubelet started"
    elif changes:
        edits = {format_path(c.field): find_edit(c.field, before, after) for c in changes}
        # First what was edited, and then what only follows from that.
        named = [f"{field} ({edit})" for field, edit in edits.items() if edit]
        named += [field for field, edit in edits.items() if not edit]
        what = f"edits by others: {format_list(named)}"
    else:
        return None
    return Objection(
        outcome="hold",
        reason="PendingEdits",
        message=f"a restart would also activate {what}. Revert that, or accept it: {command}",
        field=changes[0].field if changes else (),
    )


def is_running_already(
    running: KubeletProcess, next_start: KubeletInputs, active: Values, wanted: Values
) -> bool:
    """Return True if the kubelet runs all that `wanted` would change, now or at its next start.

    The two differ when a flag that masks a value has been removed since the kubelet started.
    """
    now = running.inputs.config
    if running.edited_since or diff(now, running.inputs.loaded_with(wanted)):
        return False
    later = next_start.loaded_with(wanted)
    ours = {each.field for each in diff(next_start.loaded_with(active), later)}
    return ours.isdisjoint(each.field for each in diff(now, later))
