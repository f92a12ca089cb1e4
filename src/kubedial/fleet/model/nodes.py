"""The planner's input: each Node joined with its NodeKubeletConfig, and the fleet as a whole."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from enum import Enum, auto

import msgspec

from kubedial.api import closed_platforms, nodeconfig
from kubedial.api.core import Node
from kubedial.api.meta import Condition, ObjectMeta, find_condition
from kubedial.api.nodeconfig import NodeKubeletConfig, NodeState, Step
from kubedial.api.profile import KubeletProfile
from kubedial.api.queries import Answer, Query
from kubedial.api.reasons import REASONS
from kubedial.api.running import History, belongs_to
from kubedial.engine.change.launcher_info import KUBELET_SERVICE, LauncherInfo
from kubedial.engine.release import Release
from kubedial.engine.scalars import parse_duration
from kubedial.errors import UsageError
from kubedial.fleet.model.configmaps import ConfigMaps
from kubedial.fleet.model.evictions import DrainCheck

AGENT_TIMEOUT = timedelta(seconds=60)
"""How long an agent may take to answer. A silent Node turns NotReady sooner, so a node that a
change has cut off is never mistaken for one that only lacks an agent."""

_FIRST_STATUS_TIMEOUT = timedelta(minutes=2)
"""Within this time, a running agent reports that a new trial is healthy, or why it is not."""
_LONGEST_SYMPTOM = timedelta(minutes=10)

_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)
_RELEASE = re.compile(r"[^.]*\.?\d*")
_ZONE = "topology.kubernetes.io/zone"
# A k3s or RKE2 server that runs only the datastore has the last of these alone.
_CONTROL_PLANE = [f"node-role.kubernetes.io/{each}" for each in ("control-plane", "master", "etcd")]


class AssignmentPhase(Enum):
    """What a node has done with its current assignment, whichever profile that came from."""

    ABSENT = auto()
    """No agent has ever answered, or the agent has been uninstalled."""
    UNANSWERED = auto()
    """The status describes an earlier spec."""
    PROMOTED = auto()
    ON_TRIAL = auto()
    HELD = auto()
    FAILED = auto()
    INCONCLUSIVE = auto()
    """The node undid the change without blaming it, or its status contradicts itself."""


UNDONE_PHASES = (AssignmentPhase.FAILED, AssignmentPhase.INCONCLUSIVE)

UNCHANGED = "Unchanged"
"""The outcome of a step that was promoted without a restart, and so tested nothing."""

GOOD_OUTCOMES = ("", NodeState.PROMOTED, UNCHANGED)
"""The outcomes of a step that went well. The latest step has none recorded yet."""

_PHASES: dict[str, AssignmentPhase] = {
    NodeState.PROMOTED: AssignmentPhase.PROMOTED,
    NodeState.TRIAL: AssignmentPhase.ON_TRIAL,
    NodeState.ROLLING_BACK: AssignmentPhase.ON_TRIAL,
    NodeState.HELD: AssignmentPhase.HELD,
    NodeState.FROZEN: AssignmentPhase.HELD,
    NodeState.REFUSED: AssignmentPhase.FAILED,
    NodeState.ROLLED_BACK: AssignmentPhase.FAILED,
}


def duration(text: str) -> timedelta:
    return timedelta(microseconds=parse_duration(text) // 1000)


def to_phase(state: str) -> AssignmentPhase:
    """Return the phase for an agent's state. An unknown state is neither a pass nor a failure."""
    return _PHASES.get(state, AssignmentPhase.INCONCLUSIVE)


class FleetNode(msgspec.Struct, frozen=True, kw_only=True):
    """One node. No field depends on the time, so it is rebuilt only when its objects change."""

    name: str
    kube_node: Node
    config: NodeKubeletConfig | None
    spec: nodeconfig.NodeConfigSpec
    status: nodeconfig.NodeConfigStatus
    phase: AssignmentPhase
    steps: Mapping[str, Step]
    """The latest step of each profile."""
    open_steps: tuple[Step, ...]
    """The steps of the current assignment that the node has not promoted."""
    promoted_revisions: Mapping[str, str]
    """By profile, the revision that the node last promoted. The next step builds on these."""
    active: Mapping[str, str]
    """By profile, the revision that the agent says the kubelet runs."""
    busy: bool
    """kubedial may be restarting its kubelet, or has it on trial or cordoned."""
    crashed: bool
    """The agent reports that the kubelet is down. The node can still receive a fix."""
    up: bool
    """The Node is Ready, and its kubelet has not crashed."""
    frozen: bool
    """The Node has the freeze annotation, or its agent is paused."""
    has_startup_taint: bool
    confirmation: Condition | None
    """Whether /configz shows the active values. It is None while no profile is active."""
    probe: nodeconfig.ProbeRequest | None
    """The probe pod that the agent asks for, as a canary or to test last-known-good."""
    kind: tuple[str, ...]
    """It is equal for nodes that a change affects alike, so that one can be the others' canary."""
    failed_first_uses: Mapping[str, Step]
    """By rollout id, the step that first ran an untried value of that rollout and was undone."""
    zone: str
    launcher: LauncherInfo
    control_plane: bool
    closed_platform: closed_platforms.ClosedPlatform | None
    """The platform that keeps it from having an agent. No profile selects such a node."""
    deadline: datetime | None
    """When the node will count as silent, by the API server's clock."""

    @property
    def kubelet_version(self) -> str:
        return self.kube_node.status.node_info.kubelet_version

    @property
    def release(self) -> Release | None:
        try:
            return Release.parse(self.kubelet_version)
        except UsageError:
            return None

    @property
    def outcome(self) -> str:
        """The outcome to record for the node's latest step."""
        if self.phase is AssignmentPhase.PROMOTED:
            return UNCHANGED if self.status.unchanged else NodeState.PROMOTED
        if self.phase is AssignmentPhase.INCONCLUSIVE:  # Its state may falsely claim a promotion.
            return NodeState.INCONCLUSIVE
        return self.status.state

    @property
    def rolling_back(self) -> bool:
        """Whether the node is undoing its assignment, and has not reached a verdict yet."""
        on_trial = self.phase is AssignmentPhase.ON_TRIAL
        return on_trial and self.status.state == NodeState.ROLLING_BACK

    @property
    def joining(self) -> bool:
        """Whether the node is new, and has not yet promoted or undone its first revisions."""
        unfinished = self.busy or self.phase is AssignmentPhase.HELD
        return unfinished and any(step.role == "Join" for step in self.open_steps)

    @property
    def draining(self) -> bool:
        return any(step.drain_deadline for step in self.open_steps)

    @property
    def awaits_configz(self) -> bool:
        reason = self.confirmation.reason if self.confirmation else ""
        return reason == nodeconfig.AWAITING_ACCESS and self.kube_node.ready

    def promoted(self, profile: str) -> str:
        """Return the revision of this profile that the node has promoted, or "" for none."""
        return self.promoted_revisions.get(profile, "")


def stays_unconfirmed(confirmation: Condition | None) -> bool:
    """Return True if /configz has not confirmed the values, and is not about to be read."""
    if confirmation is None or confirmation.status == "True":
        return False
    return confirmation.reason not in (nodeconfig.STARTING, nodeconfig.AWAITING_ACCESS)


def build_fleet_node(node: Node, config: NodeKubeletConfig | None) -> FleetNode:
    if config and not belongs_to(config.metadata.owner_references, node):
        config = None
    known = config or NodeKubeletConfig(metadata=ObjectMeta())
    spec, status, phase = known.spec, known.status, _read_phase(known)
    unpromoted = phase is not AssignmentPhase.PROMOTED
    open_steps = tuple(step for step in spec.steps if unpromoted and not step.outcome)
    health = find_condition(status.conditions, "KubeletHealthy")
    crashed = health is not None and health.status == "False"
    freeze = find_condition(status.conditions, "Frozen")
    paused = freeze is not None and freeze.reason == "AgentPaused"
    labels, info = node.metadata.labels, node.status.node_info
    versions = (info.kubelet_version, info.container_runtime_version)
    is_canary = spec.assignment is not None and spec.assignment.probe
    busy = _is_busy(phase, known, open_steps)
    launcher, has_agent = status.launcher or KUBELET_SERVICE, phase is not AssignmentPhase.ABSENT
    return FleetNode(
        name=node.metadata.name,
        kube_node=node,
        config=config,
        spec=spec,
        status=status,
        phase=phase,
        steps={step.profile: step for step in spec.steps},
        open_steps=open_steps,
        promoted_revisions=_find_promoted(known, open_steps),
        active=_index_by_profile(status.active),
        busy=busy,
        crashed=crashed,
        up=node.ready and not crashed,
        frozen=paused or nodeconfig.is_frozen(node.metadata.annotations),
        has_startup_taint=any(taint.key == nodeconfig.STARTUP_TAINT for taint in node.spec.taints),
        confirmation=find_condition(status.conditions, nodeconfig.CONFIRMED),
        probe=status.probe if is_canary or status.state == NodeState.ROLLING_BACK else None,
        kind=(*(_RELEASE.findall(v)[0] for v in versions), info.architecture, status.local_config),
        failed_first_uses=_find_failed_first_uses(phase, known),
        zone=labels.get(_ZONE, ""),
        launcher=launcher,
        control_plane=launcher.restarts_control_plane or any(e in labels for e in _CONTROL_PLANE),
        closed_platform=None if has_agent else closed_platforms.find_for_node(node),
        deadline=_compute_deadline(phase, node, known, busy),
    )


def _read_phase(config: NodeKubeletConfig) -> AssignmentPhase:
    """Return the phase, after checking the agent's state against the revisions that it reports."""
    status, assignment = config.status, config.spec.assignment
    if status.state in ("", NodeState.UNINSTALLED):
        return AssignmentPhase.ABSENT
    if status.observed_generation != config.metadata.generation:
        return AssignmentPhase.UNANSWERED
    phase = to_phase(status.state)
    if assignment is None:
        return phase
    assigned = [each.key for each in assignment.revisions]
    promoted = all(
        ref is not None and [each.key for each in ref.revisions] == assigned
        for ref in (status.active, status.last_known_good)
    )
    at_rest = promoted and not status.trial
    if phase is AssignmentPhase.PROMOTED:
        return phase if at_rest else AssignmentPhase.INCONCLUSIVE
    # A promotion still counts if the node is then frozen, breaks down, or starts a trial of its
    # own to move to the ConfigMap for its upgraded kubelet.
    changed = any(step.revision != step.previous for step in config.spec.steps if not step.outcome)
    interrupted = at_rest and status.state in (NodeState.FROZEN, NodeState.NODE_FAULT)
    upgraded = promoted and any(each.variants for each in assignment.revisions)
    return AssignmentPhase.PROMOTED if changed and (interrupted or upgraded) else phase


def _find_promoted(config: NodeKubeletConfig, open_steps: Sequence[Step]) -> dict[str, str]:
    assignment, reported = config.spec.assignment, _index_by_profile(config.status.last_known_good)
    if assignment is None:
        return reported
    revisions = {each.profile: each.revision for each in assignment.revisions}
    # A Parting step counts as done: its profile is gone, so nothing would repeat the removal.
    for step in (each for each in open_steps if each.role != "Parting"):
        # The node's report counts only if it names a revision that the node was given.
        claimed = reported.get(step.profile, "")
        revisions[step.profile] = claimed if claimed in step.superseded else step.previous
    return {profile: revision for profile, revision in revisions.items() if revision}


def _is_busy(phase: AssignmentPhase, config: NodeKubeletConfig, open_steps: Sequence[Step]) -> bool:
    if phase is AssignmentPhase.ABSENT:
        return False
    if phase is AssignmentPhase.ON_TRIAL or config.status.trial is not None:
        return True
    if phase is AssignmentPhase.UNANSWERED:
        return any(step.role not in ("Parting", "NoRestart") for step in open_steps)
    draining = any(step.drain_deadline for step in open_steps)
    return phase is AssignmentPhase.HELD and (draining or has_turn(config.spec, open_steps))


def has_turn(spec: nodeconfig.NodeConfigSpec, open_steps: Sequence[Step]) -> bool:
    """Return True if the node may restart its kubelet. A held node may, until it is parked."""
    paced = any(step.role in ("Canary", "Batch") for step in open_steps)
    return paced and spec.assignment is not None and not spec.assignment.parked


def _find_failed_first_uses(phase: AssignmentPhase, config: NodeKubeletConfig) -> dict[str, Step]:
    status, failed = config.status, {}
    for step in (each for each in config.spec.steps if each.first_use):
        if phase in UNDONE_PHASES and not step.outcome:
            step = msgspec.structs.replace(step, outcome=status.state, error=status.error)
        if step.outcome not in GOOD_OUTCOMES and to_phase(step.outcome) in UNDONE_PHASES:
            failed[step.first_use] = step
    return failed


def _compute_deadline(
    phase: AssignmentPhase, node: Node, config: NodeKubeletConfig, busy: bool
) -> datetime | None:
    """Return when the node will count as silent. Its own clock may be wrong, and is not used."""
    answer_by = config.spec.answer_by or _LONG_AGO
    if phase is AssignmentPhase.UNANSWERED:
        return answer_by
    if not busy:
        return None
    last_status = config.metadata.status_written_at or answer_by - AGENT_TIMEOUT
    on_trial = phase is AssignmentPhase.ON_TRIAL or config.status.trial
    deadlines = []
    if on_trial and (timeout := _compute_status_timeout(config)):
        deadlines.append(last_status + timeout)
    if node.unreachable:
        # A node that was unreachable before it got the change still has until `answer_by`.
        given_up_at = node.metadata.status_written_at or last_status
        deadlines.append(max(given_up_at + AGENT_TIMEOUT, answer_by))
    return min(deadlines, default=None)


def _compute_status_timeout(config: NodeKubeletConfig) -> timedelta | None:
    """Return how long a running agent may leave a trial's status unchanged. None is no limit."""
    status, assignment = config.status, config.spec.assignment
    if status.state == NodeState.FROZEN:
        return None
    if status.trial and status.trial.ends_at:
        length = max(status.trial.ends_at - status.trial.started_at, timedelta())
        return min(length, duration(assignment.soak) if assignment else timedelta()) + AGENT_TIMEOUT
    if status.error is None:
        return _FIRST_STATUS_TIMEOUT
    reason = REASONS.get(status.error.reason)
    return None if reason and reason.kind in ("pause", "hold") else _LONGEST_SYMPTOM


def _index_by_profile(ref: nodeconfig.AssignmentRef | None) -> dict[str, str]:
    return {each.profile: each.revision for each in ref.revisions} if ref else {}


class Fleet(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that the planner reads."""

    now: datetime
    """The time by the API server's clock, like every time that it is compared with."""
    nodes: Mapping[str, FleetNode]
    profiles: Mapping[str, KubeletProfile]
    history: History
    config_maps: ConfigMaps = {}
    frozen: bool = False
    cap: str = ""
    """How many nodes may be changing at once over all profiles, as the operator wrote it."""
    being_uninstalled: bool = False
    """The CRD or the namespace is being deleted. That is not a request to change any node."""
    watching_since: datetime = _LONG_AGO
    """When the controller last reconnected to the API server."""
    drain_checks: Mapping[str, DrainCheck] = {}
    """By node, the latest check of the pods on each node that is to be drained."""
    pod_counts: Mapping[str, int] | None = None
    """By node, the pods that have been counted. It is None if the caller never counts any."""
    answers: Mapping[Query, Answer] | None = None
    """The latest answers for the checks on metrics. It is None if the caller never asks."""
    unplannable: frozenset[str] = frozenset()
    """The profiles that trigger a bug in the planner. They are skipped, so that others go on."""
    unwritable: Mapping[str, str] = {}
    """By node, why writing its spec keeps failing. A node can cause that with an oversized status,
    and must not use up a turn in every plan."""

    def is_overdue(self, node: FleetNode) -> bool:
        """Return True if the node's agent has been silent for too long."""
        if node.deadline is None or self.now < node.deadline:
            return False
        # After an outage of the API server, an agent with a change gets time to reconnect too.
        return not node.busy or self.now >= self.watching_since + AGENT_TIMEOUT

    def should_freeze(self, node: FleetNode) -> bool:
        """Return the value for the node's `spec.frozen`. A paused agent knows that it is paused."""
        return self.frozen or nodeconfig.is_frozen(node.kube_node.metadata.annotations)
