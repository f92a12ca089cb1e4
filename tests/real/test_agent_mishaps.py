"""Outages, power cuts and damage: the node recovers, and no revision takes the blame."""

import pytest

from kubedial.api.meta import find_condition
from sandbox import product, wait_for
from tests.real.bench import single_node
from tests.real.sharing import shared_fixture

pytestmark = [pytest.mark.real, pytest.mark.extended]

LONG = "10m"
FOLDERS = ("/var/lib/kubedial", "/etc/kubernetes/kubelet.conf.d")
CERTIFICATE = "/var/lib/kubelet/pki/kubelet-client-current.pem"


@shared_fixture
def bench():
    with single_node("test-mishaps", "1.32") as made:
        made.cluster.run_pods(per_node=1)
        yield made


def reboot(bench):
    bench.node.cut_power()
    bench.node.power_on()


def agent_pid(bench):
    return str(product.agent_pid(bench.node))


def test_a_power_cut_during_a_good_change_only_delays_it(bench):
    bench.assign({"maxPods": 149}, soak=LONG)
    bench.soaking()
    # So that the kubelet's first start fails, as it may after any reboot.
    wait = "until systemctl show -P Result kubelet | grep -q exit; do sleep 0.1; done"
    slow = f"[Service]\nExecStartPre=/bin/sh -c '{wait}'\n"
    bench.node.write("/etc/systemd/system/containerd.service.d/slow.conf", slow)
    bench.node.run(
        "sed", "-i", "s/^After=containerd.service//", "/usr/lib/systemd/system/kubelet.service"
    )
    reboot(bench)
    bench.node.run(
        "sh", "-c", "rm -r /etc/systemd/system/containerd.service.d; systemctl daemon-reload"
    )
    assert (
        "Failed with result 'exit-code'"
        in bench.node.run("journalctl", "-b", "-u", "kubelet").stdout
    )
    bench.promote({"maxPods": 149})
    assert bench.configz()["maxPods"] == 149


def test_a_power_cut_during_a_bad_change_is_survived_without_the_api_server(bench):
    good = bench.promote({"maxPods": 150}).active
    refuse = "if mkdir /var/lib/tried; then exec sleep 1d; fi; echo no 123; exit 1"
    product.add_start_hook(bench.node, "maxPods: 123", refuse)
    bench.assign({"maxPods": 123})
    wait_for(lambda: not bench.node.run("ls", "/var/lib/tried", check=False).returncode, "a try")
    bench.node.cut_link()
    reboot(bench)
    wait_for(lambda: bench.local_status().state == "RolledBack", "the undo")
    assert bench.local_status().active == good
    assert "maxPods: 150" in bench.node.read(product.DROP_IN)
    bench.node.restore_link()
    assert bench.reach("RolledBack").error.message == "the kubelet exited: no 123"
    assert bench.configz()["maxPods"] == 150


def test_outages_pause_a_trial_and_condemn_nothing(bench):
    bench.assign({"maxPods": 160}, soak=LONG)
    bench.soaking()

    bench.node.stop_runtime()
    bench.node.run("systemctl", "restart", "kubelet")
    assert bench.reach("Trial", "RuntimeDown").trial.ends_at is None
    bench.node.start_runtime()
    bench.soaking()

    bench.node.run("systemctl", "stop", "kubelet")
    bench.reach("Trial", "KubeletStopped")
    bench.node.run("systemctl", "start", "kubelet")
    bench.soaking()

    bench.cluster.stop_api_server()
    paused = wait_for(lambda: bench.local_status().error, "the trial to pause")
    assert paused.reason == "APIServerUnreachable"
    bench.cluster.start_api_server()
    bench.promote({"maxPods": 160})


def test_the_third_restart_by_an_operator_ends_a_trial_as_inconclusive(bench):
    bench.assign({"maxPods": 170}, soak=LONG)
    for _ in range(3):
        bench.soaking()
        bench.node.run("systemctl", "stop", "kubelet")
        bench.wait(lambda status: status.error, "the agent to notice")
        bench.node.run("systemctl", "start", "kubelet")
    bench.reach("Inconclusive", "Interrupted")
    bench.promote({"maxPods": 170}, retry="1")


def test_a_stopped_kubelet_is_not_started(bench):
    bench.node.run("systemctl", "stop", "kubelet")
    assert bench.outcome({"maxPods": 171}).error.reason == "KubeletStopped"
    assert bench.node.run("systemctl", "is-active", "kubelet", check=False).stdout == "inactive\n"
    bench.node.run("systemctl", "start", "kubelet")
    bench.reach("Promoted")


def test_a_node_that_cannot_run_any_kubelet_is_at_fault_and_catches_up(bench):
    unit = "[Service]\nExecStartPre=/bin/sh -c '! cat /run/broken'\n"
    bench.node.write("/etc/systemd/system/kubelet.service.d/30-broken.conf", unit)
    bench.node.run("sh", "-c", "echo the disk is on fire > /run/broken; systemctl daemon-reload")
    status = bench.outcome({"maxPods": 172})
    assert (status.state, "the disk is on fire" in status.error.message) == ("NodeFault", True)
    assert find_condition(status.conditions, "KubeletHealthy").status == "False"
    # This one finds the kubelet down before it begins.
    assert bench.outcome({"maxPods": 173}).state == "NodeFault"
    bench.node.run("sh", "-c", "rm /run/broken; systemctl restart kubelet")
    bench.reach("Promoted")
    assert bench.configz()["maxPods"] == 173


def test_a_killed_agent_carries_on_and_a_second_one_is_kept_out(bench):
    bench.assign({"maxPods": 174}, soak=LONG)
    bench.soaking()
    with bench.untouched():
        bench.node.run("kill", "-KILL", agent_pid(bench))
        bench.promote({"maxPods": 174})
        second = bench.node.run("kubedial", "agent", "run", check=False)
        assert (second.returncode, "another agent" in second.stderr) == (1, True)
        bench.node.run("kubedial", "agent", "install")


def test_the_watchdog_replaces_an_agent_that_hangs(bench):
    bench.node.write(
        "/run/systemd/system/kubedial-agent.service.d/a.conf", "[Service]\nWatchdogSec=5\n"
    )
    bench.node.run("sh", "-c", "systemctl daemon-reload; systemctl restart kubedial-agent")
    hung = agent_pid(bench)
    bench.node.run("kill", "-STOP", hung)
    wait_for(lambda: agent_pid(bench) not in (hung, "0"), "a new agent")
    bench.node.run(
        "sh", "-c", "rm -r /run/systemd/system/kubedial-agent.service.d; systemctl daemon-reload"
    )
    bench.node.run("systemctl", "restart", "kubedial-agent")
    bench.promote({"maxPods": 175})


@pytest.mark.parametrize(
    "damage",
    [
        "echo '{\"act' > meta/state.json",
        "echo 'maxPods: 1' | tee checkpoints/*/90-kubedial.conf",
        "rm -r meta checkpoints",
    ],
)
def test_a_corrupt_store_is_reported_and_rebuilt(bench, damage):
    good = bench.promote({"maxPods": 176}).active

    def intact(status):
        return find_condition(status.conditions, "StoreIntact").status == "True"

    with bench.untouched():
        stopped = f"systemctl stop kubedial-agent; cd /var/lib/kubedial; {damage}"
        bench.node.run("sh", "-c", f"{stopped}; systemctl start kubedial-agent")
        status = bench.wait(lambda status: not intact(status), "the damage to be reported")
        assert (status.state, status.active, status.last_known_good) == ("Promoted", good, good)
        assert intact(bench.promote({"maxPods": 176, "port": 10250}))


def remount(node, command):
    """Run `command` for each of the agent's directories as $d, and keep what is in them."""
    each = f"cp -a $d /was; {command}; cp -a /was/. $d; rm -r /was"
    # The fallback keeps its script open for up to a second after a promotion.
    node.run("systemctl", "stop", "kubedial-agent", "kubedial-fallback")
    node.run("sh", "-ec", f"for d in {' '.join(FOLDERS)}; do {each}; done")
    node.run("systemctl", "start", "kubedial-agent")


def test_a_full_disk_holds_a_change_but_not_an_undo(bench):
    bench.promote({"maxPods": 176})
    folders = " ".join(FOLDERS)
    fill = f"for d in {folders}; do cat /dev/zero > $d/filler; done 2> /dev/null; true"
    empty = f"for d in {folders}; do rm $d/filler; done"
    remount(bench.node, "mount -t tmpfs -o size=256k tmpfs $d")
    product.add_start_hook(bench.node, "maxPods: 124", f"{fill}; exit 1")

    bench.node.run("sh", "-c", fill)
    with bench.untouched():
        status = bench.outcome({"maxPods": 124})
    assert (status.state, status.error.reason) == ("Held", "NodeUnwritable")
    bench.node.run("sh", "-c", empty)
    bench.reach("RolledBack")
    assert bench.configz()["maxPods"] == 176
    bench.node.run("sh", "-c", empty)
    bench.promote({"maxPods": 177})
    remount(bench.node, "umount $d; find $d -mindepth 1 -delete")


def test_the_agent_follows_the_rotation_of_the_kubelets_certificate(bench):
    def certificate():
        return bench.node.run("readlink", CERTIFICATE).stdout

    # The first certificate is for another user, so the agent works only if it takes up the next.
    real, pid = certificate().strip(), agent_pid(bench)
    pki = bench.cluster.directory / "pki"
    stranger = (pki / "apiserver-kubelet-client.crt", pki / "apiserver-kubelet-client.key")
    bench.node.write("/var/lib/kubelet/pki/other.pem", "".join(p.read_text() for p in stranger))
    bench.node.run("ln", "-sf", "other.pem", CERTIFICATE)
    bench.assign({"maxPods": 178})
    wait_for(lambda: bench.local_status().state == "Held", "the agent to use the new file")
    bench.node.run("cp", real, f"{real}.next")
    bench.node.run("ln", "-sf", f"{real}.next", CERTIFICATE)
    bench.reach("Promoted")
    assert agent_pid(bench) == pid


def test_a_crash_is_seen_even_if_systemd_restarts_the_kubelet_at_once(bench):
    fast = "/etc/systemd/system/kubelet.service.d/40-fast.conf"
    bench.node.write(fast, "[Service]\nRestartSec=0\n")
    bench.node.run("systemctl", "daemon-reload")
    bench.assign({"maxPods": 179}, soak=LONG)
    bench.soaking()
    crash = "p=$(systemctl show -P MainPID kubelet); kill -ABRT $p; while kill -0 $p; do :; done"
    again = "until systemctl is-active kubelet; do :; done"
    pid = agent_pid(bench)
    bench.node.run("sh", "-c", f"kill -STOP {pid}; {crash}; {again}; kill -CONT {pid}")
    bench.reach("RolledBack", "KubeletCrashed")
    bench.node.run("sh", "-c", f"rm {fast}; systemctl daemon-reload")


@pytest.mark.spoils_cluster
def test_uninstalling_under_a_stopped_kubelet_leaves_one_that_can_start(bench):
    bench.delete_pods()
    bench.promote({"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "1"}}, drained=True)
    bench.node.run("sh", "-c", "systemctl stop kubelet && kubedial agent uninstall")
    assert bench.node.run("systemctl", "is-active", "kubelet", check=False).stdout == "inactive\n"
    bench.node.run("systemctl", "start", "kubelet")
    state = ("cat", "/var/lib/kubelet/cpu_manager_state")
    wait_for(lambda: '"none"' in bench.node.run(*state, check=False).stdout, "a fresh checkpoint")
    assert bench.configz() == bench.first_configz
