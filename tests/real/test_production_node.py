"""The main job on the kind of node that people run, from the bundle and with the real controller.

The node has its own kernel: cgroup v2, the systemd driver, containerd 2, and a disk that loses
unsynced data.
"""

import contextlib
import json
import platform
import re

import pytest

from bundling import bundle
from kubedial.api.core import PODS
from kubedial.api.meta import find_condition
from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.probe import PROBE_NAMESPACE
from sandbox import Sandbox, product, wait_for
from sandbox.dns import start_dns
from tests.real.bench import Bench, is_settled
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

MIB = 2**20
HOARD_MIB = 200
HOARDER = {
    "command": ["sh", "-c", f"fallocate -l {HOARD_MIB}M /ram/x && echo full && exec sleep 1d"],
    "volumeMounts": [{"name": "ram", "mountPath": "/ram"}],
}
TIMEOUT = 180

# The agent foresees that this stops the kubelet, and tries it only if that is acknowledged.
FATAL = {
    "enforceNodeAllocatable": ["pods", "kube-reserved"],
    "kubeReserved": {"memory": "100Mi"},
    "kubeReservedCgroup": "/missing.slice",
}

FLAGS = {"remove": ["pod-infra-container-image"], "set": {"housekeeping-interval": "15s"}}

THIS_BOOT = "/run/this-boot"
UNITS = "/etc/systemd/system"

# After the next boot the agent does not start, and systemd soon gives the kubelet up. The fallback
# counts its seconds by `sleep`, which then waits for /run/hurry, and after that takes no time.
ONLY_THE_FALLBACK_IS_LEFT = {
    f"{UNITS}/kubedial-agent.service.d/test.conf": f"[Unit]\nConditionPathExists={THIS_BOOT}\n",
    f"{UNITS}/kubelet.service.d/test.conf": (
        "[Unit]\nStartLimitIntervalSec=1h\nStartLimitBurst=2\n[Service]\nRestartSec=0\n"
    ),
    f"{UNITS}/kubedial-fallback.service.d/test.conf": (
        "[Service]\nEnvironment=PATH=/opt/clock:/usr/bin\n"
    ),
    "/opt/clock/sleep": (
        f'#!/bin/sh\n[ -e {THIS_BOOT} ] && exec /bin/sleep "$1"\n'
        "until [ -e /run/hurry ]; do /bin/sleep 1; done\n"
    ),
}


class ProductionNode(Bench):
    """Changed through one profile."""

    def apply(self, config, **spec):
        """Returns once the controller has assigned it."""

        def assigned():
            found = self.client.get(NODE_CONFIGS, "n1")
            revisions = found.spec.assignment.revisions if found.spec.assignment else ()
            return [json.loads(each.content) for each in revisions] == [content] and found

        flags = spec.get("flags", {})
        edits = dict.fromkeys(flags.get("remove", ())) | flags.get("set", {})
        content = config | {f"--{name}": value for name, value in edits.items()}
        self.cluster.kubectl("apply", "-f-", input=product.profile("test", config, **spec))
        self._generation = wait_for(assigned, "the assignment", TIMEOUT).metadata.generation

    def wait(self, condition, what, timeout=None):
        return super().wait(condition, what, TIMEOUT)

    def get(self, path):
        return json.loads(self.cluster.kubectl("get", "--raw", f"/api/v1/nodes/n1{path}"))

    def memory_available_mib(self):
        """The kubelet's next reading, on which it would evict."""

        def reading():
            return self.get("/proxy/stats/summary")["node"]["memory"]

        stale = reading()["time"]
        wait_for(lambda: reading()["time"] != stale, "the kubelet to measure again")
        return reading()["availableBytes"] // MIB

    def hold(self, config, **spec):
        """Returns the error with which the change is held."""
        with self.untouched():
            self.apply(config, **spec)
            return self.reach("Held", "PodsAtRisk").error

    def configz(self):
        return self.cluster.configz("n1", TIMEOUT)

    def command(self):
        """The kubelet's command line, once it answers."""
        self.configz()
        return product.read_kubelet_command(self.node)

    def now(self):
        return self.node.run("date", "+@%s").stdout.strip()

    def agent_log(self):
        return self.node.run("journalctl", "--boot", "-u", "kubedial-agent", "-o", "cat").stdout

    def local_status(self):
        wait_for(lambda: "msg=status" in self.agent_log(), "the agent to start", TIMEOUT)
        return super().local_status()

    def begin_fatal_change(self, max_pods):
        """Returns once it is on disk. Until the next boot, the kubelet waits to be started."""
        stall = f"test ! -e {THIS_BOOT} || {{ touch /run/stalled; exec sleep 1d; }}"
        self.node.run("touch", THIS_BOOT)
        product.add_start_hook(self.node, f"maxPods: {max_pods}", stall)
        self.apply(FATAL | {"maxPods": max_pods}, flags=FLAGS, acknowledge=["cgroup-missing"])
        wait_for(lambda: "stalled" in self.node.run("ls", "/run").stdout, "the restart", TIMEOUT)

    @contextlib.contextmanager
    def after_a_power_cut_with_no_link(self):
        """In the block, the node has only its disk to go by."""
        # Unless this is lost, the tests would pass for an agent that syncs nothing.
        self.node.run("sh", "-c", "echo new > /root/.unsynced && mv /root/.unsynced /root/unsynced")
        self.node.cut_power()
        self.node.cut_link()
        try:
            self.node.power_on()
            assert self.node.run("cat", "/root/unsynced", check=False).stdout == ""
            yield
        finally:
            self.node.restore_link()


def evict_below(mebibytes):
    return {"evictionHard": {"memory.available": f"{mebibytes}Mi"}}


def is_intact(status):
    return find_condition(status.conditions, "StoreIntact").status == "True"


@shared_fixture
def shared():
    with Sandbox("test-production") as cluster:
        node = cluster.add_node("n1", own_kernel=True)
        start_dns(cluster)
        product.install(cluster)
        yield ProductionNode(cluster, node)


@pytest.fixture
def bench(shared):
    """Return the node with two pods, of which one requests memory and the other uses it."""
    if shared.client.find(PODS.within("default"), "hoarder"):
        return shared
    shared.pod("web", {"resources": {"requests": {"memory": "500Mi"}}})
    shared.pod("hoarder", HOARDER, volumes=[{"name": "ram", "emptyDir": {"medium": "Memory"}}])
    wait_for(lambda: shared.cluster.kubectl("logs", "hoarder"), "the pod to fill its memory")
    return shared


@pytest.fixture
def good(bench):
    """Return a last-known-good that is ours, which an undo has to find in the agent's store."""
    if bench.status.last_known_good.name == "local":
        bench.apply({"maxPods": 120})
        bench.reach("Promoted")
    return bench.status.last_known_good


@pytest.mark.fresh_cluster
def test_a_node_that_has_never_run_a_pod_can_be_a_canary(shared):
    """containerd 2 does not name its sandbox image in its status, as earlier ones do."""
    text = product.profile("test", {"maxPods": 120})
    shared.cluster.run("kubedial", "apply", "--yes", "-f-", input=text, timeout=TIMEOUT)
    assert shared.configz()["maxPods"] == 120
    journal = shared.node.run("journalctl", "-u", "kubelet", "-o", "cat").stdout
    assert f'pod="{PROBE_NAMESPACE}/probe-' in journal


def test_the_node_has_cgroup_v2_the_systemd_driver_and_containerd_2(bench):
    node = bench.node
    info = bench.get("")["status"]["nodeInfo"]
    assert info["containerRuntimeVersion"].startswith("containerd://2.")
    assert info["kernelVersion"] != platform.release()
    assert node.run("stat", "-f", "-c%T", "/sys/fs/cgroup").stdout == "cgroup2fs\n"
    assert node.run("test", "-e", "/sys/fs/cgroup/memory.current", check=False).returncode == 1
    assert bench.configz()["cgroupDriver"] == "systemd"
    scopes = node.run("systemctl", "show", "-P", "ControlGroup", "cri-containerd-*.scope").stdout
    assert "/kubepods.slice/kubepods-burstable.slice/" in scopes


def test_the_agent_runs_from_its_own_copy_of_the_bundle(bench):
    program = bench.node.run("readlink", f"/proc/{product.agent_pid(bench.node)}/exe").stdout
    assert program == f"/opt/kubedial-agent/{bundle.build().id}/bin/python3\n"


def test_a_reservation_that_leaves_less_than_the_pods_request_is_held(bench):
    error = bench.hold(bench.all_memory_but(HOARD_MIB + 100))
    assert (error.rule, error.pods) == ("pod-requests", ("default/web",))


def test_a_reservation_that_leaves_less_than_the_pods_use_is_held(bench):
    error = bench.hold(bench.all_memory_but(HOARD_MIB - 50), acknowledge=["pod-requests"])
    assert error.rule == "pod-memory-use"
    assert "default/hoarder" in error.pods
    used = int(re.search(r"the pods use (\d+)Mi", error.message)[1])
    assert used == pytest.approx(HOARD_MIB, abs=40)


def test_an_eviction_threshold_is_judged_by_the_reading_that_the_kubelet_has(bench):
    available = bench.memory_available_mib()
    error = bench.hold(evict_below(available + 100), acknowledge=["pod-requests"])
    assert error.rule == "pod-eviction"
    left = int(re.search(r"(\d+)Mi, or", error.message)[1])
    assert left == pytest.approx(available, abs=60)


@pytest.mark.parametrize(("resource", "amount"), [("memory", "60Mi"), ("pid", "20")])
def test_an_enforced_reservation_below_what_the_daemons_use_is_held(bench, resource, amount):
    enforced = {
        "enforceNodeAllocatable": ["pods", "system-reserved"],
        "systemReservedCgroup": "/system.slice",
    }
    error = bench.hold(enforced | {"systemReserved": {resource: amount}})
    assert (error.rule, error.field) == ("reservation-below-use", f"systemReserved.{resource}")


def test_a_threshold_on_the_pods_own_memory_is_held(bench):
    error = bench.hold({"evictionHard": {"allocatableMemory.available": "95%"}})
    assert (error.rule, "default/hoarder" in error.pods) == ("pod-eviction", True)


def test_a_pid_limit_that_a_running_pod_exceeds_is_held(bench):
    forks = "for i in $(seq 20); do sleep 1d & done; echo forked; wait"
    bench.pod("forker", {"command": ["sh", "-c", forks]})
    wait_for(lambda: bench.cluster.kubectl("logs", "forker"), "the pod to fork")
    error = bench.hold({"podPidsLimit": 16})
    assert (error.rule, error.pods) == ("pod-pids", ("default/forker",))


def test_a_change_is_promoted_once_a_probe_pod_has_worked(bench):
    # These values are the harmless twins of those in the tests around it.
    config = evict_below(1000) | {"podPidsLimit": 1024, "kubeReserved": {"memory": "50Mi"}}
    containers, started = product.list_containers(bench.cluster), bench.now()
    bench.apply(config)
    bench.reach("Promoted")
    running = bench.configz()
    assert (running["podPidsLimit"], running["kubeReserved"]) == (1024, {"memory": "50Mi"})
    assert config["evictionHard"].items() <= running["evictionHard"].items()
    journal = bench.node.run("journalctl", "--since", started, "-o", "cat").stdout
    assert f'pod="{PROBE_NAMESPACE}/probe-' in journal
    assert "kubedial DNS probe" in journal
    assert "DNS was not tested" not in journal
    wait_for(lambda: not bench.cluster.kubectl("get", "pods", "-n", PROBE_NAMESPACE), "no probe")
    assert product.list_containers(bench.cluster) == containers


@pytest.mark.parametrize(
    ("config", "reason", "words"),
    [
        (FATAL, "KubeletCrashed", "/missing.slice"),
        ({"podPidsLimit": 1}, "NewPodFailed", "a new pod has not started"),
    ],
    ids=["the kubelet dies", "no pod can start"],
)
def test_a_harmful_change_is_rolled_back_and_costs_no_pod(bench, config, reason, words):
    before = bench.configz(), product.list_containers(bench.cluster)
    bench.apply(config, acknowledge=["cgroup-missing"])
    status = bench.wait(is_settled, "a verdict")
    assert (status.state, status.error.reason) == ("RolledBack", reason)
    assert words in status.error.message
    assert (bench.configz(), product.list_containers(bench.cluster)) == before


def test_a_fatal_change_is_undone_after_a_power_cut_without_the_api_server(bench, good):
    before = bench.configz(), bench.command()
    bench.begin_fatal_change(max_pods=123)
    with bench.after_a_power_cut_with_no_link():
        wait_for(lambda: "state=RolledBack" in bench.agent_log(), "the undo", TIMEOUT)
    status = bench.reach("RolledBack", "KubeletCrashed")
    assert status.active == status.last_known_good == good
    assert is_intact(status)
    assert (bench.configz(), bench.command()) == before


@pytest.fixture
def only_the_fallback_after_a_boot(bench, good):
    for path, text in ONLY_THE_FALLBACK_IS_LEFT.items():
        bench.node.write(path, text)
    bench.node.run("chmod", "+x", "/opt/clock/sleep")
    yield
    bench.node.run("rm", *ONLY_THE_FALLBACK_IS_LEFT)
    bench.node.run("sh", "-c", "sync; systemctl daemon-reload; systemctl start kubedial-agent")


@pytest.mark.usefixtures("only_the_fallback_after_a_boot")
def test_systemd_alone_undoes_a_fatal_change_after_a_power_cut_at_the_start_limit(bench, good):
    def state_of(unit):
        return bench.node.run("systemctl", "show", "-P", "ActiveState", unit).stdout.strip()

    before, command = bench.configz(), bench.command()
    bench.begin_fatal_change(max_pods=124)
    with bench.after_a_power_cut_with_no_link():
        wait_for(lambda: state_of("kubelet") == "failed", "systemd to give up", TIMEOUT)
        bench.node.run("touch", "/run/hurry")
        wait_for(lambda: state_of("kubedial-fallback") == "inactive", "the undo", TIMEOUT)
    assert (bench.configz(), state_of("kubedial-agent")) == (before, "inactive")
    assert bench.command() == command
    bench.node.run("sh", "-c", f"touch {THIS_BOOT}; systemctl start kubedial-agent")
    assert bench.reach("Inconclusive", "AgentDown").active == good


@pytest.mark.spoils_cluster
def test_a_good_change_outlasts_power_cuts_in_its_trial_and_straight_after_it(bench):
    # A change that is good only once the node boots with the sysctls that the agent asks for.
    config = {"protectKernelDefaults": True}
    assert bench.node.read("/proc/sys/kernel/panic") == "10\n", "the running kubelet has set it"
    bench.apply(config)
    error = bench.reach("Refused").error
    assert (error.rule, "next boot" in error.message) == ("kernel-setting-differs", True)
    advised = re.findall(r"[a-z_.]+=\d+", error.message)
    bench.node.write("/etc/sysctl.d/99-kubelet.conf", "\n".join(advised) + "\n")
    bench.node.sync()

    config |= {"maxPods": 150}
    own = bench.command()
    bench.apply(config, flags=FLAGS, soak="10m")
    tried = bench.soaking().active
    with bench.after_a_power_cut_with_no_link():
        status = bench.local_status()
        assert (status.state, status.active) == ("Trial", tried)
        assert is_intact(status)

    bench.apply(config, flags=FLAGS, soak="0s")
    bench.reach("Promoted")
    with bench.after_a_power_cut_with_no_link():
        status = bench.local_status()
        assert (status.state, status.active, status.last_known_good) == ("Promoted", tried, tried)
        assert is_intact(status)
    assert bench.configz()["maxPods"] == 150
    (removed,) = {*own} - {*bench.command()}
    assert removed.startswith("--pod-infra-container-image=")
    assert "--housekeeping-interval=15s" in bench.command()
    assert "state=Trial" not in bench.agent_log()
