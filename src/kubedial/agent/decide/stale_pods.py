"""Finds the pods that keep a value after it has been taken back.

Some settings, such as `podPidsLimit` and `clusterDNS`, are fixed for a pod when it is created.
"""

from collections import defaultdict
from collections.abc import Iterator

from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.state import AppliedConfig, State, ValueInUse, compute_digest
from kubedial.api.core import Pod
from kubedial.api.meta import MAX_MESSAGE_LENGTH
from kubedial.api.nodeconfig import NodeError
from kubedial.api.probe import PROBE_NAMESPACE
from kubedial.api.reasons import node_error
from kubedial.engine.change.flag_checks import find_affected_field
from kubedial.engine.schema import schema_for
from kubedial.engine.words import format_count, format_list

_REMEMBERED = 16


def record_change(before: State, state: State, observed: Observation, *, going_back: bool) -> State:
    """Return the state with the values that a change of `active` has brought in or taken back."""
    if state.active.drop_in == before.active.drop_in or (state.unchanged and not state.trial):
        return state
    values, now = list(state.values_in_use), observed.date.replace(microsecond=0)
    for field in sorted(_fixed_at_creation(before.active, state.active, observed)):
        old, new = (_digest(each.active, field) for each in (before, state))
        if old == new:
            continue
        # Pods that were stale are right again if their value is back.
        values = [v for v in values if not (v.field == field and v.until and v.value == new)]
        current = [v for v in values if v.field == field and not v.until]
        first = next((each for each in current if each.replaced == new), None)
        # A node that joined under the bad value goes back to one that it has never had.
        undone = current[current.index(first) :] if first else current[-1:] * going_back
        values = [
            v.replace(until=now, boot_id=observed.boot_id) if v in undone else v for v in values
        ]
        if first is None:
            values.append(ValueInUse(field=field, value=new, replaced=old, since=now))
    return state.replace(values_in_use=tuple(values[-_REMEMBERED:]))


def _fixed_at_creation(one: AppliedConfig, other: AppliedConfig, observed: Observation) -> set[str]:
    schema = schema_for(observed.release)
    paths = map(find_affected_field, (*one.values, *other.values))
    fields = ((path, schema.field(path)) for path in paths)
    return {path[0] for path, field in fields if field and field.needs == "new-pods"}


def _digest(checkpoint: AppliedConfig, field: str) -> str:
    values = checkpoint.values.items()
    return compute_digest({"/".join(p): v for p, v in values if find_affected_field(p)[0] == field})


def follow_pods(state: State, observed: Observation) -> State:
    """Return the state with the pods that keep an undone value now."""
    # A reboot creates every pod's sandbox again.
    values = [v for v in state.values_in_use if not v.until or v.boot_id == observed.boot_id]
    undone = [each for each in values if each.until]
    if undone and observed.cluster is None:
        return state
    pods = observed.cluster.pods if observed.cluster else ()
    keeping = {each: [pod for pod in pods if _keeps(pod, each)] for each in undone}
    stale = {pod.full_name: pod for found in keeping.values() for pod in found}
    fields = sorted({each.field for each in undone if keeping[each]})
    return state.replace(
        # While the trial is on, the API server may have yet to hear of a pod.
        values_in_use=tuple(v for v in values if not v.until or keeping[v] or state.trial),
        stale_pods=_report(fields, [stale[name] for name in sorted(stale)]) if stale else None,
    )


def _keeps(pod: Pod, value: ValueInUse) -> bool:
    started, meta = pod.status.start_time, pod.metadata
    if pod.ended or meta.deletion_timestamp or meta.namespace == PROBE_NAMESPACE:
        return False
    return started is not None and value.until is not None and value.since <= started <= value.until


def _report(fields: list[str], pods: list[Pod]) -> NodeError:
    users = format_count(len(pods), "pod")
    what = f"the {format_list(fields)} that was taken back is still in use by {users}"
    shown = len(pods)
    while len(message := f"{what}. {_advice(pods, shown)}") > MAX_MESSAGE_LENGTH:
        shown //= 2
    return node_error("StalePods", message, (pod.full_name for pod in pods))


def _advice(pods: list[Pod], shown: int) -> str:
    static = [pod.full_name for pod in pods[:shown] if pod.static]
    commands = "; ".join(_commands([pod for pod in pods[:shown] if not pod.static]))
    move = f"Move these static pods' manifests away and back: {format_list(static)}."
    which = "them" if shown == len(pods) else "the first of them"
    return " ".join([move] * bool(static) + [f"To replace {which}: {commands}"] * bool(commands))


def _commands(pods: list[Pod]) -> Iterator[str]:
    groups = defaultdict(list)
    for pod in pods:
        meta = pod.metadata
        groups[meta.namespace, bool(meta.owner_references)].append(meta.name)
    for (namespace, owned), names in groups.items():
        which = f"pod -n {namespace} {' '.join(names)}"
        # Nothing would create a pod without an owner again.
        replace = f"kubectl get {which} -o yaml | kubectl replace --force -f -"
        yield f"kubectl delete {which}" if owned else replace
