"""Puts an assignment, an undo or a new kubelet binary through the checks in the engine's gate."""

from msgspec import UNSET
from msgspec.structs import replace

from kubedial.agent.decide.assignment import wants_restart
from kubedial.agent.decide.first_use import UNTRIED
from kubedial.agent.decide.observation import NodeSnapshot, Observation
from kubedial.agent.decide.state import AppliedConfig, DropInHeader, State, Trial
from kubedial.api.nodeconfig import Assignment
from kubedial.api.probe import PROBE_NAMESPACE, PROBE_REQUESTS
from kubedial.api.reasons import REASONS
from kubedial.api.workloads import build_occupancy
from kubedial.engine.change import gate
from kubedial.engine.change.compose import add_implied_acknowledgements, merge_for_node
from kubedial.engine.change.gate import NodeView, ProposedChange
from kubedial.engine.change.pod_risk.occupancy import Workload
from kubedial.engine.change.policy import find_unsafe_remainder
from kubedial.engine.change.replace_mode import REPLACE_UNSUPPORTED, InexpressibleError
from kubedial.engine.change.review import Objection, Review
from kubedial.engine.change.upgrade_filter import find_values_to_omit
from kubedial.engine.facts import HostFacts
from kubedial.engine.rules.host import KERNEL_SETTING_DIFFERS
from kubedial.engine.scalars import parse_quantity
from kubedial.engine.words import format_list

_PROBE_POD = Workload(
    name="probe", requests={name: parse_quantity(each) for name, each in PROBE_REQUESTS.items()}
)
_ADMISSION_FIELDS = ("maxPods", "podsPerCore", "allowedUnsafeSysctls", "featureGates")


def with_pods(node: NodeView, cluster: NodeSnapshot | None) -> NodeView:
    """Return the view with what the API server says of the node and its pods."""
    if cluster is None:
        return node
    occupancy, spec = build_occupancy(cluster.node, cluster.pods), cluster.node.spec
    return replace(node, occupancy=occupancy, pod_cidrs=spec.pod_cidrs, cordoned=spec.unschedulable)


def check_assignment(
    state: State, observed: Observation, node: NodeView, assignment: Assignment
) -> tuple[AppliedConfig, Review]:
    """Return what this node would run for the assignment, and the review of changing to that."""
    revisions, inputs, active = assignment.revisions, node.next_start, state.active
    is_sized = any(each.auto_reserve for each in revisions)
    facts = node.read_facts(node.current.config) if is_sized else HostFacts()
    try:
        values, owners = merge_for_node(revisions, inputs.layers, inputs.release, facts)
    except InexpressibleError as error:
        refusal = Objection(
            outcome="refuse",
            reason="InvalidConfiguration",
            message=f"{error.message}. {error.fix}",
            rule=REPLACE_UNSUPPORTED,
        )
        return active, Review(objections=(refusal,))
    # A value that this release could not take before stays out.
    left_out = tuple(
        each
        for each in active.left_out
        if each.rule != UNTRIED and values.get(each.field, UNSET) == active.wanted[each.field]
    )
    wanted = AppliedConfig.of(DropInHeader.of(assignment), values).leaving_out(left_out)
    probes = assignment.probe and REASONS["NewPodFailed"].rule not in assignment.acknowledge

    def propose(config: AppliedConfig) -> ProposedChange:
        return ProposedChange(
            active=active.values,
            wanted=config.values,
            left_out={each.field: values[each.field] for each in config.left_out},
            accepted=(active.wanted, state.last_known_good.wanted),
            owners=owners,
            profile=_changing_profile(state, assignment),
            acknowledged=assignment.acknowledge,
            acknowledged_by=add_implied_acknowledgements(assignment.acknowledged_by, revisions),
            drained=assignment.drained,
            activate_edits=wants_restart(state, assignment),
            probe_pod=_PROBE_POD if probes else None,
        )

    # A completed revision may be older than this node's release. The binary is asked what to
    # omit, and it must not see a path that the policy forbids.
    if assignment.completed and not gate.check_permitted(node, propose(wanted)):
        wanted = omit_refused_values(wanted, node)
    return wanted, gate.check_restart(with_pods(node, observed.cluster), propose(wanted))


def check_undo(
    state: State, trial: Trial, observed: Observation, node: NodeView, *, drained: bool
) -> Review:
    """Return the review of going back to last-known-good. It works without the API server."""
    cluster = observed.cluster or observed.last_cluster
    change = ProposedChange(
        active=state.active.values,
        wanted=state.last_known_good.values,
        # Doubts about the sysctls of the next boot must not keep a bad change in place.
        acknowledged=(*trial.acknowledged, KERNEL_SETTING_DIFFERS),
        drained=drained,
    )
    verdict = gate.predict(with_pods(node, cluster), change).without(trial.excused)
    more = []
    if observed.cluster is None:
        more.append(_object_to_unknown_pods(verdict, trial, observed))
    # Asking the binary takes time, which a kubelet that is down does not have.
    if trial.undo_reason and trial.undo_reason.kubelet_works and not verdict.unchanged:
        more.append(gate.check_binary(node, change))
    return replace(verdict, objections=(*verdict.objections, *filter(None, more)))


def omit_refused_values(config: AppliedConfig, node: NodeView) -> AppliedConfig:
    """Return the configuration without the values that would stop the node's kubelet binary."""
    if not config.wanted or gate.check_drop_ins(node):
        return config
    layers, release = node.next_start.layers, node.next_start.release
    left_out = tuple(each for each in config.left_out if each.rule == UNTRIED)
    tried = config.leaving_out(left_out).values
    left_out += find_values_to_omit(tried, layers, release, node.ask_about)
    kept = config.leaving_out(left_out).values
    left_out += tuple(find_unsafe_remainder(node.policy, config.wanted, kept, layers, release))
    return config if left_out == config.left_out else config.leaving_out(left_out)


def _object_to_unknown_pods(undo: Review, trial: Trial, observed: Observation) -> Objection | None:
    """Object to an undo that admits fewer pods, if the runtime has pods that we cannot look up."""
    admits_less = undo.tightened or any(each.field[0] in _ADMISSION_FIELDS for each in undo.changes)
    runtime, cluster = observed.runtime, observed.last_cluster
    known = {pod.full_name for pod in cluster.pods} if cluster else set()
    unknown = runtime.pods - runtime.static_pods - trial.baseline.lasting_pods - known
    names = sorted(name for name in unknown if not name.startswith(f"{PROBE_NAMESPACE}/"))
    if not (admits_less and names):
        return None
    message = f"the API server is needed to check that these pods would stay: {format_list(names)}"
    return Objection(outcome="hold", reason="PodsUnknown", message=message)


def _changing_profile(state: State, assignment: Assignment) -> str:
    """Return a profile that the assignment adds, changes or removes, or else any of the node's."""
    had = {each.key for each in state.active.header.assignment.revisions}
    wanted = {each.key for each in assignment.revisions}
    return min(wanted - had or had - wanted or wanted, default=("", ""))[0]
