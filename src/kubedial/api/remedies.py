"""What an operator should do about each node state, profile reason and kind of drift.

`doctor` and docs/reference/reasons.md both read these tables, and complete them with `fill_in`.
The remedies for a node's reasons are in `reasons.py`.
"""

from kubedial.api.checks import CheckReason
from kubedial.api.nodeconfig import DriftKind, NodeState
from kubedial.api.profile import Reason
from kubedial.api.reasons import JOURNAL, RETRY
from kubedial.engine.change.launcher_info import KUBELET_SERVICE, LauncherInfo

_NOTHING = "Nothing is needed."
_WAIT = "Wait, or follow it with `kubedial rollout status {profile}`."
_ASK_DOCTOR = "Run `kubedial doctor {profile}` to see the cause on each node and its remedy."
_AFTER_A_FAILURE = f"Correct or delete the profile, or repair the node and run {RETRY}."
_UNDO = "The change may be the cause, and `kubedial rollout undo {profile}` takes it back."
_AFTER_NO_VERDICT = f"{_UNDO} If it is not the cause, check the node and run {RETRY}."
_AFTER_AN_EDIT = "Undo the edit on the node, or activate it: `kubedial rollout restart {profile}`."

STATE_REMEDIES = {
    NodeState.PROMOTED: _NOTHING,
    NodeState.TRIAL: "Wait for the soak to end, or follow it with `kubedial status {node} -w`.",
    NodeState.HELD: "Remove the cause that `kubedial status {node}` shows. The change then starts.",
    NodeState.FROZEN: "Run `kubedial rollout thaw {node}`, or `kubedial rollout thaw --all` for "
    "the fleet. If the agent is paused, run `kubedial agent resume` on the node.",
    NodeState.REFUSED: _AFTER_A_FAILURE,
    NodeState.ROLLING_BACK: "Wait. If the undo is held up, `kubedial status {node}` says why.",
    NodeState.ROLLED_BACK: _AFTER_A_FAILURE,
    NodeState.INCONCLUSIVE: _AFTER_NO_VERDICT,
    NodeState.NODE_FAULT: f"Repair the node. Start with {JOURNAL}.",
    NodeState.UNINSTALLED: "Run `kubedial agent install` on the node.",
}

PROFILE_REMEDIES = {
    Reason.PROMOTED: _NOTHING,
    Reason.NO_NODES_SELECTED: "If it should select a node, find out why it does not with "
    "`kubedial doctor {profile} --node {node}`.",
    Reason.VALUES_NOT_APPLIED: _ASK_DOCTOR,
    Reason.CANARY: _WAIT,
    Reason.PROGRESSING: _WAIT,
    Reason.AWAITING_APPROVAL: "Check the applications on the canaries, then run "
    "`kubedial rollout approve {profile}`.",
    Reason.AWAITING_CHECKS: _WAIT,
    Reason.CHECK_FAILING: f"Look at the application. {_UNDO}",
    Reason.CHECK_ALREADY_FAILING: _ASK_DOCTOR,
    Reason.CHECK_UNKNOWN: _ASK_DOCTOR,
    Reason.CHECK_UNUSABLE: "Start the controller with --prometheus-url, or correct the query.",
    Reason.PAUSED: "Run `kubedial rollout resume {profile}`.",
    Reason.FROZEN: "Run `kubedial rollout thaw --all`.",
    Reason.OUTSIDE_WINDOW: "Wait for the next window, or change spec.rollout.windows.",
    Reason.NODES_HELD: _ASK_DOCTOR,
    Reason.TRIAL_BLOCKED: _ASK_DOCTOR,
    Reason.NODES_UNREACHABLE: "Bring the nodes back or install their agents, and they catch up.",
    Reason.REMOVING: "Wait. To leave the nodes as they are, set spec.deletionPolicy to Retain.",
    Reason.ROLLING_BACK: f"Wait for the nodes to return. {_ASK_DOCTOR}",
    Reason.FAILED: _AFTER_A_FAILURE,
    Reason.INCONCLUSIVE: _AFTER_NO_VERDICT,
    Reason.LOST: f"{_UNDO} If it is not the cause, bring the node back, delete its Node, or "
    f"continue without it by running {RETRY}.",
    Reason.INVALID_CONFIGURATION: "Correct the profile. `kubedial validate FILE` shows the errors.",
    Reason.SOURCE_UNAVAILABLE: "Create the ConfigMap, or let the controller read it. The profile "
    "then continues by itself.",
    Reason.CONFLICT: "Change a priority, a value or a selector in one of the two profiles. "
    "`kubedial plan -f FILE` shows whether that ends the conflict.",
    Reason.CONTROLLER_ERROR: "Report the bug, and attach the controller's log.",
    Reason.UNDONE: f"Correct or delete the profile, or try this revision again with {RETRY}.",
}

OVERRIDE_CHECK = "To go on without it, run `kubedial rollout approve {profile} --check {check}`."
CHECK_REMEDIES: dict[str, str] = {
    CheckReason.UNHEALTHY: "If that lasts, the rollout fails.",
    CheckReason.ALREADY_UNHEALTHY: "It failed before the change, so nothing is blamed. The rollout "
    "waits until it passes.",
    CheckReason.NO_SERVER: "Pass --prometheus-url to `kubedial manifests` and apply them again, "
    "or pass it to `kubedial controller`.",
    CheckReason.NO_ANSWER: "The rollout waits, and undoes nothing.",
    CheckReason.QUERY_REFUSED: "Correct the query. That makes no new revision.",
    CheckReason.NO_DATA: "The rollout waits for data. Check the query's labels, or set "
    "`onEmpty: Pass` if no data is good news.",
    CheckReason.NOT_A_NUMBER: "The rollout waits for a number. The query may divide 0 by 0.",
}

DRIFT_REMEDIES = {
    DriftKind.WOULD_NOT_START: "Correct the file, flag or host setting that the message names "
    "before the kubelet next starts.",
    DriftKind.DROP_IN_EDITED: "Find out what edits the file, and put that change into a profile.",
    DriftKind.RESTART_PENDING: _AFTER_AN_EDIT,
    DriftKind.LAYER_EDITED: _AFTER_AN_EDIT,
}


def fill_in(remedy: str, profile: str, node: str, launcher: LauncherInfo = KUBELET_SERVICE) -> str:
    """Return the remedy with commands that work on this node."""
    logs = f"`journalctl -u {launcher.unit} -u kubedial-agent`"
    if launcher.log_file:
        logs = f"`{launcher.log_command}` and {logs}"
    return remedy.format(profile=profile, node=node, unit=launcher.unit, logs=logs)
