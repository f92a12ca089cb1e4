"""The way back: without an agent, at systemd's start limit, and for the host's cgroup limits."""

import contextlib

import pytest

from sandbox import product, wait_for
from tests.real.bench import single_node
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

LONG = "10m"
UNITS = "/etc/systemd/system"
GOOD = {"maxPods": 150}
FALLBACK_TIMEOUT = 90
"""The seconds that the fallback waits for a heartbeat."""

START_LIMIT = "[Unit]\nStartLimitIntervalSec=1h\nStartLimitBurst=2\n[Service]\nRestartSec=0\n"
UNCLEAN_STOP = "[Service]\nExecStop=/bin/false\n"
NO_AGENT = f"{UNITS}/kubedial-agent.service.d/broken.conf"

RESERVED = "/reserved.slice"
ENFORCED = GOOD | {
    "enforceNodeAllocatable": ["pods", "system-reserved"],
    "systemReservedCgroup": RESERVED,
    "systemReserved": {"memory": "200Mi", "cpu": "100m", "pid": "300"},
}


@shared_fixture
def shared():
    with single_node("wayback-test") as bench:
        give_the_fallback_a_clock(bench.node)
        product.allow(bench.node, *ENFORCED, "--lock-file")
        yield bench


@pytest.fixture
def bench(shared):
    shared.node.run("rm", "-f", "/var/tmp/second", "/etc/kubelet-hook.sh.setting")
    shared.node.run("systemctl", "start", "kubelet", "kubedial-agent")
    shared.promote(GOOD)
    return shared


def give_the_fallback_a_clock(node):
    """The fallback tells the time by `sleep`. This one can be made faster, and counts its calls."""
    second = "$(cat /var/tmp/second 2>/dev/null || echo 1)"
    node.write("/opt/clock/sleep", f"#!/bin/sh\necho >>/run/seconds\nexec /bin/sleep {second}\n")
    node.run("chmod", "+x", "/opt/clock/sleep")
    path = "[Service]\nEnvironment=PATH=/opt/clock:/usr/bin\n"
    node.write(f"{UNITS}/kubedial-fallback.service.d/clock.conf", path)
    node.run("sh", "-c", "systemctl daemon-reload; sync")


def hurry(node, second=0.001):
    node.write("/var/tmp/second", str(second))


def outlast_the_fallback(node, second=0.001):
    node.write("/run/seconds", "")
    hurry(node, second)
    wait_for(lambda: len(node.read("/run/seconds")) > FALLBACK_TIMEOUT + 5, "its timeout")
    hurry(node, 1)


def state_of(node, unit):
    return node.run("systemctl", "is-active", unit, check=False).stdout.strip()


def await_the_fallback(node):
    hurry(node)
    wait_for(lambda: state_of(node, "kubedial-fallback") == "inactive", "the fallback to end")
    hurry(node, 1)


@contextlib.contextmanager
def kubelet_unit(node, text):
    file = f"{UNITS}/kubelet.service.d/50-test.conf"
    node.write(file, text)
    node.run("systemctl", "daemon-reload")
    try:
        yield
    finally:
        node.run("sh", "-c", f"rm {file}; systemctl daemon-reload")


def limits(node):
    files = "memory.max memory.limit_in_bytes cpu.weight cpu.shares pids.max hugetlb.2MB.max"
    each = f"cat /sys/fs/cgroup{RESERVED}/$f /sys/fs/cgroup/${{f%%.*}}{RESERVED}/$f"
    show = f"systemctl show -p MemoryMax,CPUWeight,TasksMax,DropInPaths {RESERVED[1:]}"
    return node.run("sh", "-c", f"for f in {files}; do {each}; done; {show}").stdout.split()


@pytest.fixture
def unlimited(bench):
    """What the cgroup for the reservation is limited to, by a slice's unit and by hand."""
    node = bench.node
    node.write(f"{UNITS}{RESERVED}", "[Slice]\nTasksMax=5000\nCPUWeight=70\nMemoryAccounting=yes\n")
    node.run("systemctl", "start", RESERVED[1:])
    each = f"[ -e cgroup.procs ] || for h in */cgroup.procs; do mkdir -p ${{h%/*}}{RESERVED}; done"
    node.run("sh", "-c", f"cd /sys/fs/cgroup; {each}")
    return limits(node)


def test_a_flag_that_stops_the_kubelet_is_undone_with_no_agent_even_at_the_start_limit(bench):
    node, good = bench.node, bench.status.active
    command = product.read_kubelet_command(node)
    agent_log = ("journalctl", "-u", "kubedial-agent")
    edits = node.run(*agent_log).stdout.count("DropInEdited")
    product.add_start_hook(node, "maxPods: 123", "systemctl stop kubedial-agent")
    with kubelet_unit(node, START_LIMIT):
        bench.assign({"maxPods": 123, "--lock-file": "/proc/none/lock"})
        wait_for(lambda: state_of(node, "kubelet") == "failed", "systemd to give up")
        assert "unable to acquire file lock" in node.run("journalctl", "-t", "kubelet").stdout
        await_the_fallback(node)
    assert (bench.configz()["maxPods"], product.read_kubelet_command(node)) == (150, command)
    with bench.untouched():
        node.run("systemctl", "start", "kubedial-agent")
        assert bench.reach("Inconclusive", "AgentDown").active == good
        assert node.run(*agent_log).stdout.count("DropInEdited") == edits
    bench.promote({"maxPods": 151})


def test_the_fallback_outlives_a_power_cut_and_an_agent_that_keeps_dying(bench):
    node = bench.node
    bench.assign({"maxPods": 152}, soak=LONG)
    bench.soaking()
    beat = "mkdir -p /run/kubedial; echo $$$$ >/run/kubedial/heartbeat; exit 1"
    node.write(NO_AGENT, f"[Service]\nRestartSec=0.5\nExecStartPre=+/bin/sh -c '{beat}'\n")
    node.run("sync")
    node.cut_power()
    node.power_on()
    try:
        assert bench.configz()["maxPods"] == 152
        await_the_fallback(node)
        wait_for(lambda: bench.configz()["maxPods"] == 150, "last-known-good")
    finally:
        node.run("sh", "-c", f"rm {NO_AGENT}; systemctl daemon-reload")
    bench.reach("Inconclusive", "AgentDown")


def test_the_fallback_leaves_a_watched_a_paused_and_a_promoted_change_alone(bench):
    node = bench.node
    bench.assign({"maxPods": 153}, soak=LONG)
    bench.soaking()
    with bench.untouched():
        node.run("systemctl", "restart", "kubedial-agent")
        outlast_the_fallback(node, second=0.08)
        node.run("sh", "-c", "kubedial agent pause; systemctl stop kubedial-agent")
        outlast_the_fallback(node)
        node.run("sh", "-c", "kubedial agent resume; systemctl start kubedial-agent")
        bench.promote({"maxPods": 153})
        node.run("systemctl", "stop", "kubedial-agent")
        await_the_fallback(node)
    assert "maxPods: 153" in node.read(product.DROP_IN)


def test_the_fallback_does_not_start_a_kubelet_that_someone_stopped(bench):
    node = bench.node
    bench.assign({"maxPods": 154}, soak=LONG)
    bench.soaking()
    with kubelet_unit(node, UNCLEAN_STOP):
        node.run("systemctl", "stop", "kubedial-agent", "kubelet")
        await_the_fallback(node)
        assert state_of(node, "kubelet") == "failed"
    assert "maxPods: 150" in node.read(product.DROP_IN)


def test_the_fallback_costs_no_pod_while_the_kubelet_runs(bench):
    node = bench.node
    bench.promote({"maxPods": 1})
    bench.assign({"maxPods": 155}, soak=LONG)
    bench.soaking()
    bench.cluster.run_pods(per_node=2)
    wait_for(lambda: "only-if-down" in node.run("ls", "/var/lib/kubedial/fallback").stdout, "news")
    node.run("systemctl", "stop", "kubedial-agent")
    with bench.untouched():
        outlast_the_fallback(node)
    bench.delete_pods()
    node.run("systemctl", "kill", "--signal=KILL", "kubelet")
    await_the_fallback(node)
    assert bench.configz()["maxPods"] == 1


def test_a_kubelet_that_systemd_has_given_up_is_brought_back(bench):
    node = bench.node
    # The agent is held up, so that it first looks when systemd has given up.
    product.add_start_hook(node, "maxPods: 124", f"kill -STOP {product.agent_pid(node)}; exit 1")
    with kubelet_unit(node, START_LIMIT):
        bench.assign({"maxPods": 124})
        wait_for(lambda: state_of(node, "kubelet") == "failed", "systemd to give up")
        node.run("kill", "-CONT", str(product.agent_pid(node)))
        bench.reach("RolledBack", "KubeletCrashed")
        assert bench.configz()["maxPods"] == 150
        bench.promote({"maxPods": 156})  # Our own restarts do not run into the limit.


def test_a_kubelet_that_stopped_uncleanly_stays_stopped(bench):
    with kubelet_unit(bench.node, START_LIMIT + UNCLEAN_STOP):
        bench.node.run("systemctl", "stop", "kubelet")
        assert bench.outcome({"maxPods": 157}).error.reason == "KubeletStopped"
        assert state_of(bench.node, "kubelet") == "failed"
        bench.assign(GOOD)


def test_an_undo_and_the_fallback_put_the_limits_of_a_reservation_back(bench, unlimited):
    node = bench.node
    for config, end in (
        (ENFORCED | {"maxPods": 160}, "systemctl kill --signal=ABRT kubelet"),
        (ENFORCED | {"maxPods": 158}, "systemctl stop kubedial-agent"),
    ):
        bench.assign(config, soak=LONG)
        bench.soaking()
        assert {"209715200", "300"} <= {*limits(node)}
        node.run(*end.split())
        await_the_fallback(node) if "agent" in end else bench.reach("RolledBack")
        assert limits(node) == unlimited


@pytest.mark.extended
def test_limits_go_back_with_the_assignment_that_drops_them_and_no_sooner(bench, unlimited):
    bench.promote(ENFORCED)
    bench.promote(ENFORCED | {"systemReserved": {"memory": "200Mi"}})
    assert {"209715200", "5000"} <= {*limits(bench.node)}
    bench.promote(GOOD)
    assert limits(bench.node) == unlimited


def test_a_kubelet_whose_pods_cannot_be_listed_is_not_restarted_to_uninstall(bench):
    bench.cluster.stop_api_server()
    with bench.untouched():
        done = bench.node.run("kubedial", "agent", "uninstall", check=False)
    bench.cluster.start_api_server()
    assert (done.returncode != 0, "pods cannot be checked" in done.stderr) == (True, True)
    assert "maxPods: 150" in bench.node.read(product.DROP_IN)


@pytest.mark.extended
def test_uninstalling_puts_limits_back(bench, unlimited):
    node = bench.node
    bench.promote(ENFORCED)
    node.run("kubedial", "agent", "uninstall")
    assert limits(node) == unlimited

    product.install_agent(bench.cluster, node)


@pytest.mark.spoils_cluster
@pytest.mark.extended
def test_a_kubelet_folder_that_is_mounted_late_is_no_reset_and_an_emptied_one_is(bench):
    node, folder, kubeconfig = bench.node, "/var/lib/kubelet", "/etc/kubernetes/kubelet.conf"
    mount = f"mount --bind /var/disk {folder}"
    # As on most managed services, the kubeconfig is in that folder too.
    move = f"mv {kubeconfig} {folder}; ln -s {folder}/kubelet.conf {kubeconfig}"
    node.run("sh", "-ec", f"systemctl stop kubelet kubedial-agent; {move}")
    node.run("sh", "-ec", f"mv {folder} /var/disk; mkdir {folder}; {mount}")
    node.run("systemctl", "start", "kubelet", "kubedial-agent")
    bench.assign({"maxPods": 159}, soak=LONG)
    bench.soaking()
    node.cut_power()
    node.power_on()
    told = wait_for(lambda: bench.local_status().error, "the agent to look")
    assert "has not been mounted" in told.message
    # The agent's next look then finds the folder in place, and a crash that came before it.
    node.run("sh", "-c", mount)
    assert bench.promote({"maxPods": 159}).error is None

    aside = f"{folder}/kubedial-joined {folder}/kubelet.conf"
    node.run("sh", "-c", f"systemctl stop kubelet; mv {aside} /var/tmp")
    wait_for(lambda: node.run("test", "-e", product.DROP_IN, check=False).returncode, "the reset")
