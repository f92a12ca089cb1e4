"""What the agent does with each kind of assignment, and with what others do to its node."""

import base64
import itertools

import pytest

from kubedial.api.meta import find_condition
from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.report import NODE_REPORTS
from kubedial.engine import Release, validate
from kubedial.engine.change.policy import POLICY_FILE
from sandbox import product, wait_for
from tests.real.bench import single_node
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

KINDS = ("local", "good", "invalid", "crashing", "missing")
CONFIG_FILE = "/var/lib/kubelet/config.yaml"
HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"


@shared_fixture
def shared():
    with single_node("test-transitions", "1.33") as bench:
        bench.cluster.run_pods()
        yield bench


@pytest.fixture
def bench(shared):
    pods = product.list_containers(shared.cluster)
    shared.node.run("rm", "-f", POLICY_FILE)
    shared.promote(None)
    yield shared
    assert product.list_containers(shared.cluster) == pods


def every_transition():
    """A walk that takes each of the 20 steps from one kind to another exactly once."""
    position = 0
    for stride in range(1, len(KINDS)):
        for _ in KINDS:
            position = (position + stride) % len(KINDS)
            yield KINDS[position]


def test_every_transition_ends_in_a_true_status(bench):
    walk = list(every_transition())
    assert set(itertools.pairwise(["local", *walk])) == set(itertools.permutations(KINDS, 2))
    good, max_pods, before = "local", 110, bench.promote(None)
    for step, kind in enumerate(walk, start=120):
        run = bench.run_id()
        if kind == "missing":
            bench.write_spec({})
            status = bench.wait(lambda _: True, "an answer")
        else:
            config = {
                "local": None,
                "good": {"maxPods": step},
                "invalid": {"maxPods": step, "imageGCHighThresholdPercent": 70},
                "crashing": {"maxPods": step, "evictionHard": {"memory.availble": "1Mi"}},
            }[kind]
            # Overriding the engine lets a real kubelet die of a real mistake.
            status = bench.outcome(config, acknowledge=("eviction-signal-unknown",))
        restarts = kind in ("good", "crashing") or (kind == "local" and good != "local")
        if kind in ("local", "good"):
            good, max_pods = status.assigned.name, step if kind == "good" else 110
        assert (status.state, status.error and status.error.reason) == {
            "invalid": ("Refused", "InvalidConfiguration"),
            "crashing": ("RolledBack", "KubeletCrashed"),
            "missing": (before.state, before.error and before.error.reason),
        }.get(kind, ("Promoted", None)), kind
        assert status.active.name == status.last_known_good.name == good
        assert bench.configz() == bench.first_configz | {"maxPods": max_pods}
        assert (bench.run_id() != run) == restarts, kind
        if kind == "crashing":
            assert "unsupported eviction signal memory.availble" in status.error.message
        if kind == "invalid":
            assert status.error.field == "imageGCHighThresholdPercent"
        if not restarts:
            check_times_move_only_with_a_transition(before, status)
        before = status


def check_times_move_only_with_a_transition(before, after):
    for condition in after.conditions:
        earlier = find_condition(before.conditions, condition.type)
        if condition.status == earlier.status:
            assert condition.last_transition_time == earlier.last_transition_time


def test_the_same_effective_configuration_restarts_nothing(bench):
    with bench.untouched():
        status = bench.outcome({"maxPods": 110, "syncFrequency": "60s"})
    assert (status.state, status.unchanged) == ("Promoted", True)


def test_the_binary_refuses_what_the_engine_was_told_to_let_through(bench):
    with bench.untouched():
        status = bench.outcome(
            {"maxPods": 150, "oomScoreAdj": 5000}, acknowledge=("value-out-of-range",)
        )
    assert (status.state, status.error.reason) == ("Refused", "KubeletRefuses")
    assert status.error.field == "oomScoreAdj"


def test_a_late_crash_is_undone_with_the_kubelets_own_words(bench):
    overridden = ("capacity-exceeded", "pod-memory-use", "no-room-for-pods")
    status = bench.outcome({"kubeReserved": {"memory": "100Ti"}}, acknowledge=overridden)
    assert status.state == "RolledBack"
    assert "invalid Node Allocatable configuration" in status.error.message


@pytest.mark.parametrize(
    ("config", "rule"),
    [
        ({"kubeReserved": {"memory": "100Ti"}}, "capacity-exceeded"),
        ({"reservedSystemCPUs": "4000"}, "cpus-offline"),
        ({"tlsCertFile": "/no.crt", "tlsPrivateKeyFile": "/no.key"}, "file-missing"),
        ({"tlsCertFile": "/etc/hosts", "tlsPrivateKeyFile": "/etc/hosts"}, "certificate-invalid"),
        ({"readOnlyPort": 4040}, "port-in-use"),
        ({"cgroupDriver": "systemd"}, "cgroup-driver-mismatch"),
        ({"clusterDomain": "other.local"}, "not-for-live-nodes"),
        ({"kubeletCgroups": "/kubelet"}, "needs-reboot"),
    ],
)
def test_what_does_not_suit_this_host_is_refused(bench, config, rule):
    product.allow(bench.node, *config)
    if rule == "port-in-use":
        listener = "import socket, signal; s = socket.create_server(('', 4040)); signal.pause()"
        bench.node.run("systemd-run", product.PYTHON, "-c", listener)
        wait_for(lambda: ":0FC8 " in bench.node.read("/proc/net/tcp"), "a listener")
    with bench.untouched():
        status = bench.outcome(config)
    assert (status.state, status.error.rule) == ("Refused", rule)
    assert status.error.field.partition(".")[0] in config


@pytest.mark.parametrize(
    ("path", "text", "culprit"),
    [
        ("/etc/default/kubelet", 'KUBELET_EXTRA_ARGS="--max-pods=90"\n', "--max-pods"),
        ("/etc/kubernetes/kubelet.conf.d/99-last.conf", f"{HEADER}maxPods: 90\n", "99-last.conf:3"),
    ],
)
def test_a_masked_value_is_named_and_never_shown_as_applied(bench, path, text, culprit):
    bench.node.write(path, text)
    bench.restart_kubelet()
    with bench.untouched():
        status = bench.outcome({"maxPods": 150})
        assert (status.state, status.error.reason) == ("Held", "ValueMasked")
        assert culprit in status.error.message
        status = bench.promote({"maxPods": 150}, acknowledge=("value-masked",))
        assert [value.field for value in status.unapplied] == ["maxPods"]
        bench.promote(None)
    bench.node.run("rm", path)
    bench.restart_kubelet()


@pytest.mark.parametrize("config", [{"maxPod": 150}, {"tlsCurvePreferences": [29]}, {"maxPods": 0}])
def test_a_value_that_this_release_would_ignore_is_held(bench, config):
    product.allow(bench.node, *config)
    with bench.untouched():
        status = bench.outcome(config)
    assert (status.state, status.error.reason) == ("Held", "ValueIgnored")
    assert status.error.field in config


def test_other_peoples_edits_wait_for_a_restart_that_is_asked_for(bench):
    original = bench.node.read(CONFIG_FILE)
    bench.node.write(CONFIG_FILE, f"{original}registryBurst: 77\n")
    with bench.untouched():
        status = bench.outcome({"maxPods": 150})
    assert (status.state, status.error.reason) == ("Held", "PendingEdits")
    assert f"registryBurst ({CONFIG_FILE}:" in status.error.message
    bench.promote({"maxPods": 150}, restart="1")
    assert bench.configz() == bench.first_configz | {"maxPods": 150, "registryBurst": 77}
    bench.node.write(CONFIG_FILE, original)
    bench.promote(None, restart="2")


def test_validate_on_the_host_is_for_the_release_of_its_kubelet(bench):
    for more, release in (((), "1.33"), (("--kubelet-version=1.34",), "1.34")):
        shown = bench.node.run("kubedial", "validate", "--host", "--config", CONFIG_FILE, *more)
        assert f"passes for kubelet {release}" in shown.stdout


@pytest.mark.parametrize(("encoding", "starts"), [("latin-1", False), ("utf-16", True)])
def test_a_report_keeps_the_kubelets_verdict_on_an_encoding(bench, encoding, starts):
    content = f"{HEADER}# café\nstaticPodURLHeader: {{A: [s3cr3t]}}\n".encode(encoding)
    path = "/etc/kubernetes/kubelet.conf.d/10-encoded.conf"

    def reported():
        layers = bench.client.find(NODE_REPORTS, "n1").status.layers.layers()
        return [file.path for file in layers.drop_ins.files] == [path] and layers

    bench.node.run("sh", "-c", f"base64 -d > {path}", input=base64.b64encode(content).decode())
    try:
        layers = wait_for(reported, "a report of the file")
        assert b"s3cr3t" not in layers.drop_ins.files[0].content.replace(b"\0", b"")
        errors = [f.rule for f in validate(layers, Release(1, 33)) if f.severity == "error"]
        assert errors == ([] if starts else ["file-encoding"])
        # A kubelet takes its lock file once it has loaded everything.
        flags = (f"--config={CONFIG_FILE}", f"--config-dir={layers.drop_ins.path}")
        said = bench.node.run("kubelet", *flags, "--lock-file=/proc/none/lock", check=False)
        assert ("unable to acquire file lock" in said.stderr) == starts, said.stderr
    finally:
        bench.node.run("rm", path)
        wait_for(lambda: not reported(), "a report without the file")


def test_a_kubelet_that_was_started_on_a_tampered_file_is_not_shown_as_running_ours(bench):
    bench.promote({"maxPods": 150})
    bench.node.run("kubedial", "agent", "pause")
    bench.wait(lambda s: find_condition(s.conditions, "Frozen").status == "True", "the pause")
    bench.node.run("sed", "-i", "s/maxPods: 150/maxPods: 99/", product.DROP_IN)
    bench.restart_kubelet()
    status = bench.wait(lambda status: status.unapplied, "the difference to be reported")
    assert [(each.field, each.rule) for each in status.unapplied] == [
        ("maxPods", "value-not-loaded")
    ]
    bench.node.run("kubedial", "agent", "resume")
    wait_for(lambda: "maxPods: 150" in bench.node.read(product.DROP_IN), "our file to be put back")


def test_a_secret_reaches_the_kubelet_and_nothing_else(bench):
    secret = {"staticPodURLHeader": {"Authorization": ["Bearer hunter2"]}}
    product.allow(bench.node, *secret)
    bench.promote(secret)
    assert bench.configz()["staticPodURLHeader"] == secret["staticPodURLHeader"]
    product.add_start_hook(bench.node, "maxPods: 124", f"grep hunter2 {product.DROP_IN}; exit 1")
    status = bench.outcome(secret | {"maxPods": 124})
    assert "REDACTED" in status.error.message
    report = bench.cluster.kubectl("get", "nodekubeletreports", "-A", "-o", "yaml")
    log = bench.node.run("journalctl", "-u", "kubedial-agent").stdout
    assert "hunter2" not in f"{status}{report}{log}"
    assert bench.node.run("stat", "-c", "%a", product.DROP_IN).stdout == "600\n"


@pytest.mark.parametrize(
    ("config", "field"),
    [
        ({"staticPodPath": "/tmp"}, "staticPodPath"),
        ({"StaticPodPath": "/tmp"}, "StaticPodPath"),
        ({"authentication": None}, "authentication.x509.clientCAFile"),
        ({"authorization": {"mode": "AlwaysAllow"}}, "authorization.mode"),
    ],
)
def test_no_acknowledgement_overrides_the_nodes_policy(bench, config, field):
    overrides = ("PolicyForbids", "field-wrong-case", "pod-static-source")
    with bench.untouched():
        status = bench.outcome(config, acknowledge=overrides)
    assert (status.state, status.error.reason) == ("Refused", "PolicyForbids")
    assert status.error.field == field
    assert bench.node.run("test", "-e", product.DROP_IN, check=False).returncode == 1


def test_the_policy_is_followed_through_its_edits(bench):
    with bench.untouched():
        message = bench.outcome({"readOnlyPort": 10255}).error.message
    assert POLICY_FILE in message
    bench.node.write(POLICY_FILE, message.partition("retry: ")[2])
    bench.reach("Promoted")
    assert bench.configz()["readOnlyPort"] == 10255
    report = ("get", "nodekubeletreports", "-A", "-o", "jsonpath={..policy}")
    wait_for(lambda: bench.cluster.kubectl(*report) == '{"allow":["readOnlyPort"]}', "the report")

    with bench.untouched():
        bench.node.run("rm", POLICY_FILE)
        wait_for(lambda: "allow" not in bench.cluster.kubectl(*report), "the default policy")
        assert bench.local_status().state == "Promoted"
        product.allow(bench.node, "*")
        bench.node.run("chmod", "666", POLICY_FILE)
        status = bench.outcome({"readOnlyPort": 10255, "maxPods": 150})
    assert (status.state, status.error.reason) == ("Held", "PolicyInvalid")
    assert f"users other than root can write to {POLICY_FILE}" in status.error.message
    bench.node.run("rm", POLICY_FILE)
    bench.reach("Promoted")


def test_a_paused_agent_waits_until_it_is_resumed(bench):
    bench.node.run("kubedial", "agent", "pause")
    with bench.untouched():
        assert bench.outcome({"maxPods": 150}).error.reason == "AgentPaused"
    assert "running, paused" in bench.node.run("kubedial", "agent", "status").stdout
    bench.node.run("kubedial", "agent", "resume")
    bench.reach("Promoted")


def test_deleting_the_nodes_object_restarts_nothing(shared):
    name = shared.promote({"maxPods": 150}).active.name
    with shared.untouched():
        shared.client.delete(NODE_CONFIGS, "n1")
        shared.client.create(NODE_CONFIGS, {"metadata": {"name": "n1"}})
        status = wait_for(lambda: shared.status.state and shared.status, "a status")
    assert (status.state, status.active.name) == ("Promoted", name)


@pytest.mark.spoils_cluster
def test_an_upgrade_leaves_out_only_the_value_that_it_cannot_take(bench):
    config = {"maxPods": 150, "featureGates": {"PodDisruptionConditions": True}}
    bench.promote(config)
    bench.node.swap_kubelet("1.34")
    status = bench.wait(lambda status: status.unapplied, "the gate to be left out")
    assert [value.field for value in status.unapplied] == ["featureGates.PodDisruptionConditions"]
    assert bench.configz()["maxPods"] == 150
    assert bench.promote(config | {"maxPods": 160}).unapplied == status.unapplied
    assert bench.outcome({"featureGates": {"ElasticIndexedJob": True}}).state == "Refused"
