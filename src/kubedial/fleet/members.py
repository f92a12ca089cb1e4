"""The fleet as rollouts see it: each Node beside its NodeKubeletConfig."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from enum import Enum, auto

import msgspec

from kubedial.api.core import Node
from kubedial.api.meta import Condition, find_condition
from kubedial.api.nodeconfig import (
    AWAITING_ACCESS,
    CONFIRMED,
    STARTING,
    NodeConfigSpec,
    NodeConfigStatus,
    NodeKubeletConfig,
    NodeState,
    RevisionRef,
    Step,
    is_frozen,
)
from kubedial.api.profile import KubeletProfile
from kubedial.api.running import History, belongs_to
from kubedial.engine.release import Release
from kubedial.errors import UsageError
from kubedial.fleet.configmaps import ConfigMaps

PATIENCE = timedelta(seconds=60)
"""How long an agent may be late. Longer than it takes a silent Node to turn NotReady, so that a
node which a change has cut off is never mistaken for one that merely has no agent."""

_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)
_FAR_AHEAD = datetime(9000, 1, 1, tzinfo=UTC)
_ZONE = "topology.kubernetes.io/zone"
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


class Phase(Enum):
    """What a node is doing about its assignment."""

    ABSENT = auto()
    """No agent has ever answered, or it has been uninstalled."""
    UNANSWERED = auto()
    SETTLED = auto()
    TRYING = auto()
    HELD = auto()
    FAILED = auto()
    DOUBTFUL = auto()


_PHASES: dict[str, Phase] = {
    NodeState.PROMOTED: Phase.SETTLED,
    NodeState.TRIAL: Phase.TRYING,
    NodeState.ROLLING_BACK: Phase.TRYING,
    NodeState.HELD: Phase.HELD,
    NodeState.FROZEN: Phase.HELD,
    NodeState.REFUSED: Phase.FAILED,
    NodeState.ROLLED_BACK: Phase.FAILED,
}


def phase_after(state: str) -> Phase:
    """A state that this controller does not know is nothing to go on."""
    return _PHASES.get(state, Phase.DOUBTFUL)


class Member(msgspec.Struct, frozen=True, kw_only=True):
    """One node. Nothing here depends on the time, so it is built once for each change."""

    name: str
    node: Node
    config: NodeKubeletConfig | None
    spec: NodeConfigSpec
    status: NodeConfigStatus
    phase: Phase
    steps: Mapping[str, Step]
    """By profile."""
    open_steps: tuple[Step, ...]
    """The steps that the assignment carries and the node has not promoted."""
    settled: Mapping[str, str]
    """The revision of each profile that the next step builds on: never one that is unproven."""
    active: Mapping[str, str]
    """The revision of each profile that the agent says the kubelet runs."""
    busy: bool
    """Its kubelet may be restarting, or it is on trial or cordoned, because of us."""
    crashed: bool
    """The agent says that the kubelet is down. A fix can still reach it."""
    up: bool
    frozen: bool
    """By its Node's annotation, or by `agent pause`."""
    confirmation: Condition | None
    """What /configz has said of the active values. None while there are none."""
    asks_for_configz: bool
    zone: str
    control_plane: bool
    deadline: datetime | None
    """When the agent will be late with an answer, or with the end of a trial."""

    @property
    def release(self) -> Release | None:
        try:
            return Release.parse(self.node.status.node_info.kubelet_version)
        except UsageError:
            return None

    @property
    def joining(self) -> bool:
        """It is new, and busy with the completed revisions that it was given."""
        return self.busy and any(step.role == "Join" for step in self.open_steps)


def stays_unconfirmed(confirmation: Condition | None) -> bool:
    """Whether /configz has not borne the values out, and is not about to be asked."""
    if confirmation is None or confirmation.reason in (STARTING, AWAITING_ACCESS):
        return False
    return confirmation.status != "True"


def member_of(node: Node, config: NodeKubeletConfig | None) -> Member:
    if config and not belongs_to(config.metadata.owner_references, node):
        config = None
    spec = config.spec if config else NodeConfigSpec()
    status = config.status if config else NodeConfigStatus()
    phase = _phase(config) if config else Phase.ABSENT
    unpromoted = phase is not Phase.SETTLED
    open_steps = tuple(step for step in spec.steps if unpromoted and not step.outcome)
    health = find_condition(status.conditions, "KubeletHealthy")
    crashed = health is not None and health.status == "False"
    freeze = find_condition(status.conditions, "Frozen")
    paused = freeze is not None and freeze.reason == "AgentPaused"
    confirmation = find_condition(status.conditions, CONFIRMED)
    labels = node.metadata.labels
    return Member(
        name=node.metadata.name,
        node=node,
        config=config,
        spec=spec,
        status=status,
        phase=phase,
        steps={step.profile: step for step in spec.steps},
        open_steps=open_steps,
        settled=_settled(spec, status, open_steps),
        active=_by_profile(status.active.revisions if status.active else ()),
        busy=_is_busy(phase, spec, status, open_steps),
        crashed=crashed,
        up=node.ready and not crashed,
        frozen=paused or is_frozen(node.metadata.annotations),
        confirmation=confirmation,
        asks_for_configz=node.ready
        and bool(confirmation and confirmation.reason == AWAITING_ACCESS),
        zone=labels.get(_ZONE, ""),
        control_plane=any(label in labels for label in _CONTROL_PLANE),
        deadline=_deadline(phase, spec, status),
    )


def _phase(config: NodeKubeletConfig) -> Phase:
    status, assignment = config.status, config.spec.assignment
    if status.state in ("", NodeState.UNINSTALLED):
        return Phase.ABSENT
    if status.observed_generation != config.metadata.generation:
        return Phase.UNANSWERED
    phase = phase_after(status.state)
    if assignment is None:
        return phase
    wanted = [each.key for each in assignment.revisions]
    promoted = all(
        ref is not None and [each.key for each in ref.revisions] == wanted
        for ref in (status.active, status.last_known_good)
    )
    arrived = promoted and not status.trial
    if phase is Phase.SETTLED:
        return phase if arrived else Phase.DOUBTFUL
    # A node that is frozen or breaks down after it has promoted a change has still promoted it.
    brought = any(step.revision != step.previous for step in config.spec.steps if not step.outcome)
    overtaken = status.state in (NodeState.FROZEN, NodeState.NODE_FAULT)
    # So has one that is now moving, by itself, to the ConfigMap for its upgraded kubelet.
    upgraded = promoted and any(each.variants for each in assignment.revisions)
    return Phase.SETTLED if brought and (upgraded or (arrived and overtaken)) else phase


def _settled(
    spec: NodeConfigSpec, status: NodeConfigStatus, open_steps: tuple[Step, ...]
) -> dict[str, str]:
    reported = _by_profile(status.last_known_good.revisions if status.last_known_good else ())
    if spec.assignment is None:
        return reported
    revisions = _by_profile(spec.assignment.revisions)
    for step in open_steps:
        # The node is believed only as far as it names something that it was given.
        claimed = reported.get(step.profile, "")
        revisions[step.profile] = claimed if claimed in step.superseded else step.previous
    return {profile: revision for profile, revision in revisions.items() if revision}


def _is_busy(
    phase: Phase, spec: NodeConfigSpec, status: NodeConfigStatus, open_steps: tuple[Step, ...]
) -> bool:
    if phase is Phase.ABSENT:
        return False
    if phase is Phase.TRYING or status.trial is not None:
        return True
    if phase is Phase.UNANSWERED:
        return any(step.role != "Parting" for step in open_steps)
    draining = any(step.drain_deadline for step in open_steps)
    return phase is Phase.HELD and (draining or has_its_turn(spec, open_steps))


def has_its_turn(spec: NodeConfigSpec, open_steps: tuple[Step, ...]) -> bool:
    """Until a held node is parked, it may go ahead at any moment."""
    paced = any(step.role in ("Canary", "Batch") for step in open_steps)
    return paced and spec.assignment is not None and not spec.assignment.parked


def _deadline(phase: Phase, spec: NodeConfigSpec, status: NodeConfigStatus) -> datetime | None:
    if phase is Phase.UNANSWERED:
        return spec.answer_by or _LONG_AGO
    ends_at = status.trial.ends_at if status.trial else None
    return min(ends_at, _FAR_AHEAD) + PATIENCE if ends_at else None


def _by_profile(refs: Iterable[RevisionRef]) -> dict[str, str]:
    return {ref.profile: ref.revision for ref in refs}


class Fleet(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that a decision rests on."""

    now: datetime
    members: Mapping[str, Member]
    profiles: Mapping[str, KubeletProfile]
    history: History
    config_maps: ConfigMaps = {}
    frozen: bool = False
    cap: str = ""
    """The operator's limit over all profiles, as written."""
    dismantled: bool = False
    """The CRD or the namespace is being deleted, which is no request to change any node."""
    watching_since: datetime = _LONG_AGO
    """When the API server was last found again. Agents get their time to do the same."""
    pods_to_evict: Mapping[str, tuple[str, ...]] = {}
    """For each node that is being drained and has been looked at, the pods that remain."""
    unwritable: Mapping[str, str] = {}
    """The nodes whose spec could not be written several times running, and why. A node can bring
    that about with its status, and must not use up a turn in every plan."""

    def overdue(self, member: Member) -> bool:
        if member.deadline is None or self.now < member.deadline:
            return False
        # An assignment is not taken back from an agent that may only now be reconnecting.
        return not member.busy or self.now >= self.watching_since + PATIENCE

    def freezes(self, member: Member) -> bool:
        """What the node's spec has to say. An agent knows of its own pause."""
        return self.frozen or is_frozen(member.node.metadata.annotations)
