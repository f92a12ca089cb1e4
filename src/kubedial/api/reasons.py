"""Every reason that a node's `status.error` can give, and what follows from it.

The agent takes timeouts and verdicts from this table, `doctor` takes its advice, and
docs/reference/reasons.md is generated from it.
"""

from collections.abc import Iterable
from functools import partial
from typing import Literal, NamedTuple

from kubedial.api.meta import clipped
from kubedial.api.nodeconfig import MAX_LISTED, MAX_REVISIONS, NodeError

RETRY = "`kubedial rollout retry {profile}`"
JOURNAL = "{logs} on the node"

_READ_JOURNAL = f"Find the cause with {JOURNAL}."
_DESCRIBE_NODE = "Find the cause with `kubectl describe node {node}`."
_CHECK_NETWORK = "Check the node's connection to the API server."
_REPLACE_PODS = "Delete the pods that were created in the trial, since they keep its values."


class NodeReason(NamedTuple):
    kind: Literal["refusal", "hold", "symptom", "pause", "verdict"]
    """A refusal or a hold comes before the restart. A symptom undoes a trial, and a pause stops
    its clock. A verdict ends a trial without any symptom."""
    cause: str
    remedy: str
    """What to do about the cause. `remedies.fill_in` completes it."""
    rule: str = ""
    """What a profile lists in `acknowledge` to override it. The engine names its own rules."""
    timeout: float | None = None
    """How many seconds a symptom may show before the change is undone."""
    blames: bool = False
    """The symptom is evidence against the change, if last-known-good then works."""
    affects: Literal["kubelet", "contact", "new pods", "pods"] = "kubelet"
    """What the symptom is about. Last-known-good is tested for all but the last."""
    can_pass: bool = False
    """An undo that has to wait is cancelled if the symptom goes away."""
    blocks_undo: bool = False
    """While this applies, a working kubelet is not restarted with last-known-good."""
    ends_by_itself: bool | None = None
    """By default, a refusal or a hold does not end by itself, and anything else does."""

    @property
    def needs_a_person(self) -> bool:
        if self.ends_by_itself is None:
            return self.kind in ("refusal", "hold")
        return not self.ends_by_itself


_refusal = partial(NodeReason, "refusal")
_hold = partial(NodeReason, "hold")
_symptom = partial(NodeReason, "symptom")
_pod_symptom = partial(_symptom, affects="pods")
_probe_symptom = partial(_symptom, affects="new pods", can_pass=True)
_pause = partial(NodeReason, "pause")
_verdict = partial(NodeReason, "verdict")

REASONS: dict[str, NodeReason] = {
    "PolicyForbids": _refusal(
        "The node's policy forbids the change. The refusal ends when the policy changes.",
        f"Remove the value from the profile, or allow it in the node's policy and run {RETRY}.",
    ),
    "InvalidConfiguration": _refusal(
        "The kubelet would not start on this host. The status names the rule of the error.",
        "Correct the profile. `kubedial validate FILE` shows the errors.",
        blocks_undo=True,
    ),
    "KubeletRefuses": _refusal(
        "The node's own kubelet binary rejects the configuration. The agent runs the binary only "
        "as far as its lock file, which it takes before it touches any port or cgroup.",
        "Correct the value that the kubelet names in the message.",
        blocks_undo=True,
    ),
    "NeedsReboot": _refusal(
        "The host keeps state from the old value until it reboots.",
        "Put the value into the node's own configuration, and reboot or replace the node.",
    ),
    "NotForLiveNodes": _refusal(
        "The field must never change on a live node.",
        "Put the value into the configuration of new nodes, and replace this one.",
    ),
    "NoRoomForPods": _refusal(
        "The node could not run even one small pod.", "Reserve less, or allow more pods."
    ),
    "PolicyInvalid": _hold(
        "The node's policy file cannot be used.",
        "Correct the policy on the node. The change then starts by itself.",
    ),
    "ValueMasked": _hold(
        "A flag or a later drop-in overrides a new value.",
        "Add the `flags.remove` that the message gives to the profile. For a drop-in, remove that "
        "from the node, or remove the value from the profile.",
    ),
    "ValueIgnored": _hold(
        "This kubelet release does not know the field, or cannot express the value. The status "
        "names the rule of the warning.",
        "Remove the value from the profile, or limit the profile with spec.kubeletVersions.",
    ),
    "PodsAtRisk": _hold(
        "The restart would end running pods. The status names them.",
        "Move those pods to other nodes, or choose a value that leaves room for them.",
    ),
    "PodsUnknown": _hold(
        "An undo would admit fewer pods, and the node runs pods that the agent cannot look up. "
        "The kubelet works, so the undo waits for the API server.",
        _CHECK_NETWORK,
        blocks_undo=True,
        ends_by_itself=True,
    ),
    "LosesLogsAndExec": _hold(
        "The change turns off `kubectl logs` and `kubectl exec` for the node's pods.",
        "Remove the value from the profile.",
    ),
    "HeartbeatAtRisk": _hold(
        "The kubelet's heartbeats would time out.", "Set nodeStatusUpdateFrequency to 1s or more."
    ),
    "DrainRequired": _hold(
        "The field can change only on a cordoned node that runs just static and DaemonSet pods.",
        "Drain the node, or set spec.rollout.drain to let kubedial drain it.",
    ),
    "DrainBlocked": _hold(
        "A drain would destroy a pod or its data without your consent, or could not finish. The "
        "node is not cordoned, and no more pods are evicted.",
        "Do what the message says for each pod. The drain then continues by itself.",
    ),
    "DrainTimedOut": _hold(
        "The controller could not drain the node in time.",
        f"Find what blocks the evictions with `kubectl get pdb -A`, and then run {RETRY}.",
    ),
    "NoRoomForProbe": _hold(
        "The node is too full for a probe pod, so it cannot be a canary. It gets the change after "
        "another node has passed.",
        "Wait, if another node can be the canary. Otherwise move a pod off this node.",
        rule="probe-not-run",
    ),
    "PendingEdits": _hold(
        "The restart would also activate someone else's edit, or a new kubelet binary.",
        "If you want those edits, activate them with `kubedial rollout restart {profile}`. "
        "Otherwise revert them.",
    ),
    "LocalConfigInvalid": _hold(
        "The kubelet would not start again, even without the change.",
        "Correct the node's own files. `kubedial validate --node {node}` shows the errors.",
        blocks_undo=True,
    ),
    "NodeUnhealthy": _hold(
        "The node is already unhealthy, so a trial would prove nothing. A kubelet that has crashed "
        "does get the change, because the change may fix it.",
        f"Repair the node first. {_DESCRIBE_NODE}",
        rule="node-unhealthy",
        ends_by_itself=True,
    ),
    "NodeUnwritable": _hold(
        "The agent cannot save what it needs for an undo, for example because the disk is full.",
        "Free some space on the node, or make its disk writable.",
    ),
    "AwaitingTurn": _hold(
        "The change needs a restart, and the node's turn has not come.",
        "Wait. The change starts when the rollout has a free slot.",
        ends_by_itself=True,
    ),
    "UntriedValues": _hold(
        "The change would activate a value of another profile that no node has run yet, and that "
        "profile has failed, is paused or is being changed.",
        "Find what stops the other profile with `kubedial doctor --node {node}`.",
    ),
    "NoConfigForRelease": _hold(
        "The profile has no ConfigMap for this kubelet's release.",
        "Create the ConfigMap that the message names. The node then catches up.",
    ),
    "DropInsUnavailable": _hold(
        "The kubelet has no usable `--config-dir`.",
        "If the message names pods with devices, drain or reboot the node. Otherwise run "
        "`kubedial agent install` on the node.",
    ),
    "FlagsUnavailable": _hold(
        "The profile has `spec.flags`, and kubedial cannot edit this kubelet's command line.",
        "Do what the message says. Otherwise change the flags where this node's kubelet is "
        "started, and keep `spec.flags` in a profile that does not select the node.",
    ),
    "AgentTooOld": _hold(
        "The profile has `spec.flags`, which the node's agent is too old to apply.",
        "Upgrade the agent on the node. The change then starts by itself.",
    ),
    "NoAssignment": _hold(
        "The node's assignment was withdrawn before it became active.",
        "Wait. The controller gives the node an assignment when its turn comes.",
        ends_by_itself=True,
    ),
    "MalformedAssignment": _hold(
        "The agent cannot use the assignment.", "Apply the profile again."
    ),
    "AgentError": _hold(
        "The agent has a bug.", f"Report the bug, and attach the output of {JOURNAL}."
    ),
    "AgentPaused": _hold("The agent is paused.", "Run `kubedial agent resume` on the node."),
    "Frozen": _hold("The node or the fleet is frozen.", "Run `kubedial rollout thaw {node}`."),
    "TooManyProfiles": _hold(
        f"The node would have more than {MAX_REVISIONS} profiles.",
        "Merge some of the profiles that `kubedial status {node}` lists.",
    ),
    "AssignmentTooLarge": _hold(
        "The node's profiles and their files would exceed 1 MiB.",
        "Shrink some of the profiles that `kubedial status {node}` lists.",
    ),
    "AssignmentRejected": _hold(
        "The API server refuses the controller's writes to the node's NodeKubeletConfig.",
        "Inspect the object with `kubectl get nkc {node} -n kubedial-system -o yaml`.",
    ),
    "UpgradeUnfinished": _hold(
        "The kubelet was upgraded, and another profile's ConfigMap for the new release goes first.",
        "Find what holds the other profile with `kubedial doctor --node {node}`.",
        ends_by_itself=True,
    ),
    "RevisionUnknown": _hold(
        "The node runs a revision whose content the cluster no longer has.",
        "Apply that revision's profile again. `kubedial status {node}` shows what the node runs.",
        rule="revision-unknown",
    ),
    "KubeletCrashed": _symptom(
        "The kubelet exits. The status quotes its error.",
        f"Read the whole error with {JOURNAL}.",
        timeout=0,
        blames=True,
    ),
    "KubeletUnhealthy": _symptom(
        "/healthz fails (if it is on), or the start-up checks that come after it have not passed.",
        _READ_JOURNAL,
        timeout=30,
        blames=True,
    ),
    "SecurePortBroken": _symptom(
        "The kubelet's server is on, but completes no TLS handshake.",
        "Check the kubelet's serving certificate, cipher suites and minimum TLS version.",
        timeout=30,
        blames=True,
    ),
    "KubeletKilled": _symptom(
        "Something else kills the kubelet.",
        "Find what killed it, such as the kernel's OOM killer, with `journalctl -e` on the node.",
        timeout=45,  # The packaged unit waits 10 s before it restarts.
    ),
    "KubeletStarting": _symptom(
        "systemd, or the distribution, does not start the kubelet.",
        f"Find what it waits for with `systemctl list-jobs`, or with {JOURNAL}.",
        timeout=120,  # systemd gives a kubelet that hangs 90 s to stop.
    ),
    "LeaseNotRenewed": _symptom(
        "The agent reaches the API server, but the kubelet does not renew its lease.",
        _READ_JOURNAL,
        timeout=30,  # Less than the 40 s after which a cluster marks a node as not ready.
        blames=True,
        affects="contact",
    ),
    "LeaseTooLong": _pod_symptom(
        "With a new `nodeLeaseDurationSeconds`, the kubelet renews its lease only after the 40 s "
        "that a cluster waits by default.",
        "Choose a shorter lease.",
        rule="lease-too-long",
        timeout=0,
        blames=True,
    ),
    "NodeNotReady": _symptom(
        "The Node is not Ready.",
        _DESCRIBE_NODE,
        timeout=60,
        blames=True,
        affects="contact",
    ),
    "APIServerUnreachable": _symptom(
        "The node has not reached the API server since the restart. An outage that begins before "
        "the restart holds the change, and one that begins after first contact pauses the trial.",
        _CHECK_NETWORK,
        timeout=120,
    ),
    "NodeDeleted": _symptom(
        "The cluster has no Node of this name. This is treated like `APIServerUnreachable`.",
        "To keep the node, run `systemctl restart {unit}` on it, so that it registers again.",
        timeout=120,
    ),
    "CredentialsRefused": _symptom(
        "The kubelet's credentials, which the agent also uses, are refused or cannot be read. "
        "This is treated like `APIServerUnreachable`.",
        "Renew the kubelet's client certificate, or join the node again.",
        timeout=120,
    ),
    "ServingCertificatePending": _pod_symptom(
        "The kubelet's request for a serving certificate is not approved, so logs and exec fail.",
        "Run an approver for kubelet serving certificates, or approve each request by hand.",
        rule="serving-certificate-pending",
        ends_by_itself=False,
        timeout=300,
        blames=True,
        can_pass=True,
    ),
    "NewPodFailed": _probe_symptom(
        "A canary's probe pod is rejected, does not start, or exits.",
        "Find the cause with `kubectl get events -n kubedial-probes`.",
        rule="new-pod-failed",
        timeout=45,
        blames=True,
    ),
    "KubeletUnreachable": _probe_symptom(
        "The API server cannot fetch the probe pod's logs from the kubelet.",
        "Check the kubelet's address, port, authentication and authorization.",
        rule="kubelet-unreachable",
        timeout=20,
        blames=True,
    ),
    "DNSFailed": _probe_symptom(
        "The cluster has DNS, but the probe pod gets no answer from it, or a wrong one.",
        "Check clusterDNS, clusterDomain and resolvConf against the cluster's DNS Service.",
        rule="dns-failed",
        timeout=15,
        blames=True,
    ),
    "ProbeNotRun": _probe_symptom(
        "The probe cannot run, for example because the controller is down or may not create pods.",
        "Remove the obstacle that the message names.",
        rule="probe-not-run",
        timeout=300,
    ),
    "PodsLost": _pod_symptom(
        "The kubelet rejects a pod that it ran before, or evicts one for a resource that the "
        "change made scarcer. The change is not blamed for other evictions, for losses after "
        "someone else's restart, or for a pod that is stopped for 120 s during an API outage.",
        "Check that the pods named in the message have been replaced.",
        rule="pods-lost",
        timeout=0,
        blames=True,
    ),
    "PidLimitReached": _pod_symptom(
        "A new pod runs out of process IDs under a lowered `podPidsLimit`.",
        f"Choose a higher podPidsLimit. {_REPLACE_PODS}",
        rule="pid-limit-reached",
        timeout=0,
        blames=True,
    ),
    "PodsFailing": _pod_symptom(
        "Pods restart, run out of memory or fail more than they did before the change.",
        f"Read the logs of those pods. {_REPLACE_PODS}",
        rule="pods-failing",
        timeout=0,
    ),
    "PodsNotReady": _pod_symptom(
        "A pod is no longer ready, or a new pod of a workload that ran here cannot start.",
        "Find the cause with `kubectl describe pod` for the pods named in the message.",
        rule="pods-not-ready",
        timeout=120,
        can_pass=True,
    ),
    "StaticPodLost": _pod_symptom(
        "A static pod stops. It may be the API server.",
        "Check staticPodPath, and look for the pod with `crictl ps -a` on the node.",
        rule="static-pod-lost",
        timeout=10,
        can_pass=True,
    ),
    "DevicesMissing": _pod_symptom(
        "A device plugin's resources do not return after the restart.",
        "Read the device plugin's logs, and restart it if it does not register again.",
        rule="devices-missing",
        timeout=60,
        can_pass=True,
    ),
    "KubeletStopped": _pause(
        "Someone has stopped the kubelet. The agent never starts it.",
        "Run `systemctl start {unit}` on the node.",
        ends_by_itself=False,
    ),
    "RuntimeDown": _pause(
        "The container runtime does not answer.", "Start the node's container runtime."
    ),
    "NetworkNotReady": _pause(
        "The container runtime reports that the pod network is not ready.",
        "Repair the node's network plugin.",
        rule="node-unhealthy",
    ),
    "NodeShuttingDown": _pause("The node is shutting down.", "Wait for the node to start again."),
    "Interrupted": _verdict(
        "The trial was interrupted three times: by reboots, by someone else's restarts of the "
        "kubelet, or by the node going silent. Or the kubelet started without kubedial's drop-in.",
        _READ_JOURNAL,
    ),
    "AgentDown": _verdict(
        "The agent did not run during the trial, so systemd restored last-known-good.",
        _READ_JOURNAL,
    ),
    "NodeRecovered": _verdict(
        "The trial ended in `NodeFault`, and the node has recovered.", _READ_JOURNAL
    ),
    "StalePods": _verdict(
        "Pods keep a value that has been taken back. This appears in `status.stalePods`.",
        "Replace those pods with the commands in the message.",
    ),
    "NodeReset": _verdict(
        "The node was reset, and has joined again with its old drop-in.",
        "Wait while the node returns to its local configuration.",
    ),
}


def needs_a_person(error: NodeError | None) -> bool:
    """Return True if the error will not end unless someone acts."""
    return error is not None and error.reason in REASONS and REASONS[error.reason].needs_a_person


def node_error(reason: str, message: str, pods: Iterable[str] = ()) -> NodeError:
    """Return the error for a reason in the table, cut to the size that a status can hold."""
    return NodeError(
        reason=reason,
        message=clipped(message),
        rule=REASONS[reason].rule,
        pods=tuple(pods)[:MAX_LISTED],
    )
