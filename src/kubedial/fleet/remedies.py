"""What to do next, for each reason that `kubedial doctor` can find."""

from kubedial.api.nodeconfig import NodeError

_RETRY = "kubedial rollout retry {profile}"
_JOURNAL = "On the node: journalctl -u kubelet -u kubedial-agent"

_BY_CAUSE = {
    # The profile
    "InvalidConfiguration": "Correct the profile. `kubedial validate FILE` shows where.",
    "SourceUnavailable": "The profile goes on by itself once its ConfigMap can be read.",
    "Conflict": "`kubedial plan -f FILE` shows whether a change settles it.",
    "Paused": "kubedial rollout resume {profile}",
    "FleetFrozen": "kubedial rollout thaw --all",
    "OutsideWindow": "Wait, or change spec.rollout.windows.",
    "AwaitingApproval": "kubedial rollout approve {profile}",
    "Undone": f"Change the spec, or try this revision again: {_RETRY}",
    "RolloutFailed": f"Correct the profile. Or repair that node, and then: {_RETRY}",
    "RolloutStuck": f"Repair that node, or freeze it, and then: {_RETRY}",
    "Overridden": "Raise this profile's priority, or take the value out of the other.",
    "CanaryFirst": "Wait: kubedial rollout status {profile}",
    "NoFreeSlot": "Wait, or raise spec.rollout.maxUnavailable.",
    "OtherChange": "Wait: kubedial status {node}",
    "ControlPlaneLast": "Wait for the workers, and bring back any control-plane node that is down.",
    # The node
    "NoAgent": "On the node: kubedial agent install",
    "AgentSilent": "On the node: systemctl status kubedial-agent",
    "Down": "Bring it back, and it catches up: kubectl describe node {node}",
    "Lost": f"Bring it back or delete its Node. To go on without it: {_RETRY}",
    "Frozen": "kubedial rollout thaw {node}",
    "AgentPaused": "On the node: kubedial agent resume",
    "NodeFault": f"Repair the node. {_JOURNAL}",
    "Drift": "Undo the edit on the node, or activate it: kubedial rollout restart {profile}",
    # Its agent's holds and refusals
    "ValueMasked": "Remove that flag or drop-in from the node, or the value from the profile.",
    "ValueIgnored": "Take the value out, or limit the profile with spec.kubeletVersions.",
    "PodsAtRisk": "Move those pods, or choose a milder value.",
    "DrainRequired": "Drain the node.",
    "DrainTimedOut": f"See what keeps the pods (kubectl get pdb -A), and then: {_RETRY}",
    "PendingEdits": "Undo those edits, or activate them: kubedial rollout restart {profile}",
    "LocalConfigInvalid": "Correct the node's own files: kubedial explain --node {node}",
    "NodeUnhealthy": "Repair the node first: kubectl describe node {node}",
    "KubeletStopped": "On the node: systemctl start kubelet",
    "RuntimeDown": "Start the node's container runtime.",
    "APIServerUnreachable": "Check the node's way to the API server.",
    "PolicyForbids": f"Take the value out. Or allow it in the node's policy, and then: {_RETRY}",
    "PolicyInvalid": "Correct the policy on the node. The change then goes on by itself.",
    "NoAssignment": "Nothing: the controller gives it one when its turn comes.",
    "MalformedAssignment": "Apply the profile again.",
    "AgentError": f"Report it, with the agent's journal. {_JOURNAL}",
    "NodeUnwritable": "Free some space on the node, or make its disk writable.",
    "DropInsUnavailable": "On the node: kubedial agent install",
    "NeedsReboot": "Put the value into the node's own configuration, and reboot or replace it.",
    "NotForLiveNodes": "Put the value into the configuration of new nodes, and replace this one.",
    "AssignmentRejected": "Look at it: kubectl get nkc {node} -n kubedial-system -o yaml",
    "TooManyProfiles": "`kubedial status {node}` lists them.",
    "AssignmentTooLarge": "`kubedial status {node}` lists them.",
    "AwaitingTurn": "Nothing: it starts when the rollout has a free slot.",
    "NoConfigForRelease": "The node catches up once that ConfigMap is there.",
    "UpgradeUnfinished": "See what holds that one: kubedial doctor --node {node}",
    "RevisionUnknown": "`kubedial status {node}` shows what it runs.",
}

_BY_STANDING = {
    "Failed": f"Correct the profile. Or repair the node, and then: {_RETRY}",
    "Inconclusive": f"The change is not blamed. Look at the node, and then: {_RETRY}",
}


def remedy(cause: str, profile: str, node: str) -> str:
    return _BY_CAUSE.get(cause, "").format(profile=profile, node=node)


def remedy_for_error(error: NodeError, standing: str, profile: str, node: str) -> str:
    """An agent may be newer than this command, so a reason need not be known."""
    usual = _BY_CAUSE.get(error.reason) or _BY_STANDING.get(standing, _JOURNAL)
    if error.needs_drain and error.reason != "DrainTimedOut":
        usual = "Let kubedial drain the node: set spec.rollout.drain to {{}}."
    steps = usual.format(profile=profile, node=node)
    if not error.rule:
        return steps
    return f"{steps.rstrip('.')}. If you know better, add {error.rule} to spec.acknowledge."
