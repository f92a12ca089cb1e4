"""What is special where k3s, RKE2 or k0s starts the kubelet. test_layouts.py has the usual life."""

import json

import pytest

from kubedial.engine.change.dropin import DROP_IN_NAME
from sandbox import Sandbox, product, wait_for
from tests.real.test_layouts import FATAL, GOOD, LayoutNode, start_lives
from tests.real.test_way_back import state_of

pytestmark = [pytest.mark.real, pytest.mark.extended, pytest.mark.timeout(1200)]

NO_AGENT = "/etc/systemd/system/kubedial-agent.service.d/broken.conf"


@pytest.mark.parametrize("layout", ["k0s", "k3s", "rke2"])
def test_holds_drift_and_the_fallback_work_without_a_kubelet_service(lives, layout):
    lives[layout].result()


@pytest.fixture(scope="module")
def lives(request):
    with Sandbox("launchers") as cluster:
        product.install(cluster)
        yield from start_lives(request, cluster, DistributionNode)


class DistributionNode(LayoutNode):
    def live(self):
        self.node = self.cluster.add_node(self.name, layout=self.name)
        try:
            self.install()
            self.check_that_flags_are_held()
            self.apply(FATAL, (), until="RolledBack", reason="KubeletCrashed")
            self.check_that_only_k3s_is_restarted_as_a_whole()
            self.check_that_the_commands_see_the_kubelet()
            self.check_that_others_edits_are_drift()
            self.check_that_a_kill_from_outside_is_not_blamed()
            self.check_that_the_fallback_ends_a_crash_loop_after_a_power_cut()
        except Exception as error:
            journal = self.node.powered and self.read_journal("-n", "30", "-u", "kubedial-*")
            error.add_note(f"Under the layout {self.name}: {self.status}\n{journal}")
            raise
        finally:
            self.node.cut_power()

    def check_that_flags_are_held(self):
        error = self.apply(GOOD, ("pods-per-core",), until="Held", reason="FlagsUnavailable").error
        assert ("--kubelet-extra-args" if self.name == "k0s" else "kubelet-arg") in error.message

    def check_that_only_k3s_is_restarted_as_a_whole(self):
        before = self.read_unit_run()
        status = self.apply(GOOD, (), until="Promoted")
        assert (self.read_unit_run() == before) == self.case.has_supervisor
        assert status.launcher.restarts_control_plane == (self.name == "k3s")
        find = ("find", "/etc", "/home", "/var/lib/rancher", "-name", DROP_IN_NAME)
        self.drop_in = self.node.run(*find, check=False).stdout.strip()

    def check_that_the_commands_see_the_kubelet(self):
        def explain(field):
            return self.cluster.run("kubedial", "explain", field, "--node", self.name).stdout

        assert "150" in explain("maxPods")
        place = "k0sworker.service:3" if self.name == "k0s" else f"{self.name}/config.yaml:1"
        assert place in explain("podsPerCore")
        assert "Promoted" in self.node.run("kubedial", "agent", "status").stdout
        validate = ("kubedial", "validate", "--host", "--config", "/etc/stand-in/config")
        assert "1.34" in self.node.run(*validate).stdout

    def check_that_others_edits_are_drift(self):
        other = self.drop_in.replace(DROP_IN_NAME, "50-other.conf")
        header = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
        edits = {other: json.dumps(header | {"eventBurst": 77})}
        if self.name == "k3s":  # A change restarts it, and so would activate this too.
            edits["/etc/rancher/k3s/config.yaml.d/more.yaml"] = "disable: [coredns]\n"
        for number, (path, text) in enumerate(edits.items()):
            self.node.write(path, text)
            wait_for(lambda path=path: path in str(self.status.drift), f"drift in {path}")
            self.apply({"maxPods": 160 + number}, (), until="Held", reason="PendingEdits")
            self.apply(GOOD, (), until="Promoted")
            self.node.run("rm", path)
            wait_for(lambda: not self.status.drift, "the drift to end")

    def check_that_a_kill_from_outside_is_not_blamed(self):
        selector = {"matchLabels": {"kubernetes.io/hostname": self.name}}
        profile = product.profile(
            self.name, {"maxPods": 170}, nodeSelector=selector, rollout={"soak": "1h"}
        )
        self.cluster.kubectl("apply", "--validate=false", "-f-", input=profile)

        def is_soaking():
            state = json.loads(self.node.read("/run/kubedial/status.json"))
            return state["state"] == "Trial" and "endsAt" in state["trial"]

        wait_for(is_soaking, "the soak", 300)
        run = self.read_kubelet_run()
        if self.case.has_supervisor:
            self.node.run("kill", "-KILL", run.rstrip("@"))
        else:
            self.node.run("systemctl", "kill", "--signal=KILL", self.case.unit)
        wait_for(lambda: run not in self.read_runtime_file("run.json"), "the next kubelet")
        wait_for(is_soaking, "the soak to go on", 300)
        assert self.cluster.configz(self.name)["maxPods"] == 170

    def check_that_the_fallback_ends_a_crash_loop_after_a_power_cut(self):
        node = self.node
        node.write(NO_AGENT, "[Service]\nRestart=no\nExecStartPre=/bin/false\n")
        node.run("systemctl", "stop", "kubedial-agent")
        node.run("sed", "-i", "s/maxPods: 170/maxPods: -1/", self.drop_in)
        # With this file, the fallback has to see for itself that the kubelet is down.
        node.run("sh", "-c", "touch /var/lib/kubedial/fallback/only-if-down; sync")
        node.cut_power()
        node.power_on()
        wait_for(lambda: "maxPods: 150" in node.read(self.drop_in), "the fallback to act", 300)
        wait_for(lambda: state_of(node, "kubedial-fallback") == "inactive", "the fallback to end")
        assert self.cluster.configz(self.name, 180)["maxPods"] == 150
        node.run("sh", "-c", f"rm {NO_AGENT}; systemctl daemon-reload")
        node.run("systemctl", "start", "kubedial-agent")
        wait_for(lambda: self.status.state == "Inconclusive", "the agent's verdict", 300)
        assert self.status.error.reason == "AgentDown"
