"""Flags that a profile sets or removes, from the assignment to the verdict."""

import pytest
from msgspec.structs import replace

from kubedial.agent.decide.drift import describe_drop_in_edits, find_unapplied
from kubedial.agent.decide.recovery import parse_drop_in
from kubedial.agent.node.kubelet.local_config import digest_local_config
from kubedial.engine.change.kubelet_inputs import KubeletProcess
from kubedial.engine.change.policy import Policy
from kubedial.engine.loading.flag_edits import with_edited_flags
from kubedial.engine.release import Release
from tests.agent.world import CRASHES, World

REMOVE = {"--max-pods": None}
INTERVAL = "--housekeeping-interval"


class FlaggedNode(World):
    """Its kubelet's process is recorded from the command line that it really got."""

    flags_unavailable, applies_edits = "", True

    def __init__(self, *flags, local=""):
        self.asked = []
        super().__init__()
        self.flags, self.local = flags, local.encode()
        self.operator_restarts()
        self.run(1)

    def _start_kubelet(self):
        super()._start_kubelet()
        inputs = self.next_start
        layers = with_edited_flags(inputs.layers) if self.applies_edits else inputs.layers
        self.command = layers.flags
        seen = replace(inputs, layers=replace(layers, flag_lines=()))
        inputs = seen.before_flag_edits(inputs.layers.flags)
        self.process = KubeletProcess(id=self.process.id, inputs=inputs)
        self.loaded_text, self.loaded["maxPods"] = inputs.drop_in, inputs.config.get("maxPods")
        if not self.applies_edits:
            self._enter("running")  # The flag has kept a fatal value out of use.

    def _view(self):
        return replace(super()._view(), flags_unavailable=self.flags_unavailable)

    def ask_binary(self, inputs):
        self.asked.append(inputs)

    def refusal(self, config, **options):
        self.assign(config, **options)
        assert (self.status.state, self.restarts, self.drop_in) == ("Refused", 0, "")
        return self.status.error

    def list_unapplied(self):
        return [each.message for each in find_unapplied(self.agent.state, self._view())]


def test_a_masked_value_names_the_removal_that_lets_it_through():
    node = FlaggedNode("--max-pods=58")
    node.assign({"maxPods": 150})
    assert node.status.error.reason == "ValueMasked"
    assert "`flags: {remove: [max-pods]}`" in node.status.error.message
    node.promote({"maxPods": 150} | REMOVE)
    assert (node.max_pods, node.restarts, node.command) == (150, 1, ("--kubeconfig=/k",))
    assert node.list_unapplied() == []
    node.promote(None)
    assert (node.max_pods, node.restarts, node.drop_in) == (58, 2, "")


def test_a_flag_without_a_field_takes_a_restart_only_if_it_changes():
    node = FlaggedNode(INTERVAL, "1m")
    for value, restarts in (("60s", 0), ("15s", 1), ("15000ms", 1), (None, 2), ("10s", 2)):
        node.promote({INTERVAL: value})
        assert node.restarts == restarts, value


@pytest.mark.parametrize(
    ("flags", "config"),
    [((), REMOVE), (("--max-pods=58",), {"maxPods": 58} | REMOVE), (("--max-pods=110",), REMOVE)],
)
def test_a_removal_that_changes_no_value_restarts_nothing(flags, config):
    node = FlaggedNode(*flags)
    node.promote(config)
    assert (node.restarts, node.status.unchanged, node.list_unapplied()) == (0, True, [])
    node.promote(config | {"maxPods": 150})
    assert (node.restarts, node.max_pods) == (1, 150)


def test_a_removal_that_uncovers_a_fatal_value_is_undone_and_blamed():
    node = FlaggedNode("--max-pods=58", local=f"maxPods: {CRASHES}\n")
    node.assign(REMOVE)
    node.run_until("RolledBack", 30)
    assert (node.max_pods, node.drop_in) == (58, "")


def test_a_masked_value_gets_its_trial_when_its_flag_is_removed():
    node = FlaggedNode("--max-pods=58")
    node.assign({"maxPods": CRASHES}, acknowledge=("value-masked",))
    assert node.status.state == "Promoted"
    node.assign({"maxPods": CRASHES} | REMOVE)
    node.run_until("RolledBack", 30)
    assert (node.max_pods, node.phase) == (58, "running")


@pytest.mark.parametrize(
    ("flag", "local", "rule"),
    [
        ("--max-pods=58", "maxPods: 1", "pod-slots"),
        ("--enable-server=true", "enableServer: false", "loses-logs-and-exec"),
        (
            "--node-status-update-frequency=9s",
            "nodeStatusUpdateFrequency: 1ms",
            "heartbeat-timeout",
        ),
        ("--cpu-manager-policy=none", "cpuManagerPolicy: static", "cpu-reservation-missing"),
        ("--runtime-cgroups=/runtime", "", "needs-reboot"),
        ("--node-labels=kubernetes.io/hostname=other", "", "not-for-live-nodes"),
    ],
)
def test_the_checks_judge_what_a_removal_uncovers(flag, local, rule):
    node = FlaggedNode(flag, local=local)
    node.assign({flag.partition("=")[0]: None})
    assert (node.status.error.rule, node.restarts) == (rule, 0)


def test_edits_that_the_kubelet_did_not_get_are_never_promoted():
    node = FlaggedNode("--max-pods=58")
    node.applies_edits = False
    node.assign({"maxPods": CRASHES} | REMOVE)
    node.run_until("Inconclusive", 60)
    assert node.status.last_known_good.name == "local"


def test_edits_that_a_later_start_did_not_get_are_reported():
    node = FlaggedNode("--max-pods=58")
    node.promote(REMOVE | {INTERVAL: "15s", "--v": None})
    node.applies_edits = False
    node.operator_restarts()
    assert node.list_unapplied() == [
        f"the running kubelet was started without our {INTERVAL}",
        "the running kubelet was started with --max-pods, which we remove",
    ]


def test_someone_elses_edit_to_a_flag_that_we_remove_is_no_pending_edit():
    node = FlaggedNode("--max-pods=58")
    node.promote(REMOVE)
    node.flags = ("--max-pods=59",)
    node.promote(REMOVE | {"eventBurst": 7})
    node.flags += ("--v=3",)
    node.assign(REMOVE | {"eventBurst": 8})
    assert node.status.error.reason == "PendingEdits"


def test_a_node_that_takes_no_flags_is_held_until_it_does():
    node = FlaggedNode("--max-pods=58")
    node.flags_unavailable = "a supervisor starts its kubelet"
    node.assign({"maxPods": 150})
    assert "cannot remove it on this node: a supervisor" in node.status.error.message
    node.assign({"maxPods": 150} | REMOVE)
    assert (node.status.state, node.status.error.reason) == ("Held", "FlagsUnavailable")
    node.flags_unavailable = ""
    node.run_until("Promoted", 40)


@pytest.mark.parametrize(
    "config",
    [
        {"--kubeconfig": None},
        {"--config-dir": "/x"},
        {"--max-pods": "5"},
        {"--manifest-url-header": "a:hunter2"},
        {"--manifest-url-header=a:hunter2": None},
        {"--runtime-cgroups": "a\n# flag remove kubeconfig"},
        {"--runtime-cgroups": "a" * 5000},
        {INTERVAL: 15},
        {INTERVAL: "0s"},
        {INTERVAL: {"a": "15s"}},
        {INTERVAL: ["15s"]},
        {"--node-labels": "topology.kubernetes.io/zone=a"},
    ],
)
@pytest.mark.parametrize("completed", [False, True])
def test_no_policy_or_acknowledgement_lets_a_refused_edit_reach_the_binary(config, completed):
    node = FlaggedNode()
    node.policy = Policy(allow=("*",))
    error = node.refusal(config, name="r", acknowledge=("flag-refused",), completed=completed)
    assert (error.reason, error.rule, node.asked) == ("InvalidConfiguration", "", [])
    assert "hunter2" not in repr(node.status)


@pytest.mark.parametrize(
    ("flag", "local", "name"),
    [
        ("--anonymous-auth=false", "authentication: {anonymous: {enabled: true}}", "anonymous"),
        ("--read-only-port=0", "readOnlyPort: 10255", "readOnlyPort"),
        ("--seccomp-default", "", "seccompDefault"),
        ("--client-ca-file=/ca.crt", "", "clientCAFile"),
        ("--feature-gates=NodeLogQuery=false", "featureGates: {NodeLogQuery: true}", "NodeLog"),
        (
            "--feature-gates=ComponentFlagz=false",
            "",
            "ComponentFlagz",
        ),  # It is on after an upgrade.
    ],
)
def test_the_policy_judges_what_a_removal_uncovers(flag, local, name):
    error = FlaggedNode(flag, local=local).refusal({flag.partition("=")[0]: None})
    assert error.reason == "PolicyForbids"
    assert name in error.message


def test_a_flag_that_runs_code_needs_the_policys_consent():
    node, config = FlaggedNode(), {"--experimental-mounter-path": "/bin/x"}
    assert 'allow: ["--experimental-mounter-path"]' in node.refusal(config).message
    assert node.asked == []
    node.policy = Policy(allow=tuple(config))
    node.assign(config, name="again")
    assert node.status.state == "Trial"


def test_a_policy_can_protect_any_flag():
    node = FlaggedNode("--max-pods=58")
    node.policy = Policy(deny=("--max-pods",))
    assert node.refusal({"maxPods": 58} | REMOVE).reason == "PolicyForbids"


def test_a_flag_that_only_the_kubelet_knows_is_tried():
    node = FlaggedNode()
    node.policy = Policy(allow=("--vendor-tuning",))
    assert node.refusal({"--vendor-tuning": "on"}).rule == "flag-unknown"
    rules = ("flag-unknown",)
    node.assign({"--vendor-tuning": "on"}, acknowledge=rules, acknowledged_by={"p": rules})
    assert (node.status.state, node.restarts) == ("Trial", 1)


def test_an_upgrade_leaves_out_a_flag_that_we_set_and_keeps_a_removal():
    node = FlaggedNode("--pod-infra-container-image=pause")
    node.promote({"--pod-infra-container-image": None, "--global-housekeeping-interval": "2m"})
    node.release, node.binary_digest = Release(1, 37), "second"
    node.run(1)
    node.operator_restarts()
    assert node.command == ("--kubeconfig=/k",)
    assert [each.field for each in node.status.unapplied] == ["--global-housekeeping-interval"]


def test_the_drop_in_alone_gives_the_flags_back():
    node = FlaggedNode("--max-pods=58")
    node.promote(REMOVE | {INTERVAL: "15s"})
    assert parse_drop_in(node.drop_in).values == node.agent.state.active.values
    edited = node.drop_in.replace("15s\n", "16s\n")
    (drift,) = describe_drop_in_edits(node.drop_in, edited, "/d", repair=True)
    assert drift.field == INTERVAL


def test_nodes_that_differ_only_beneath_a_flag_are_of_two_kinds():
    def digest(local, *flags):
        return digest_local_config(FlaggedNode(*flags, local=local).next_start)

    assert digest("maxPods: 7", "--max-pods=58") != digest("maxPods: 8", "--max-pods=58")
    assert digest("maxPods: 58", "--max-pods=58") == digest("maxPods: 58")
