"""An upgrade from the first release to this checkout, as CHANGELOG.md and docs/install.md say."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from bundling import bundle
from bundling.archives import read_files
from kubedial.api.core import CONFIG_MAPS
from kubedial.api.meta import NAMESPACE, find_condition
from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.profile import PROFILES
from sandbox import Sandbox, SandboxError, product, wait_for
from tests.real.first_release import build_first_release

pytestmark = pytest.mark.real

# That release adds --config-dir in two ways: at once, or with a node's first change.
INSTALL_OPTIONS = {
    "trial-at-once": (),
    "trial-later": ("--no-restart",),
    "failed-at-once": (),
    "failed-later": ("--no-restart",),
}
"""By node. Each node has a profile of the same name."""
ON_TRIAL = [name for name in INSTALL_OPTIONS if name.startswith("trial")]
FAILED = [name for name in INSTALL_OPTIONS if name.startswith("failed")]

# It has values of several types, since a revision's name is a digest of how they are written.
GOOD = {
    "maxPods": 150,
    "syncFrequency": "90s",
    "memoryThrottlingFactor": 0.8,
    "kubeReserved": {"memory": "100Mi", "cpu": "10m"},
    "serializeImagePulls": False,
}
FATAL = GOOD | {"maxPods": 123}

# That release copied KUBELET_CONFIG_ARGS on kubeadm's unit, and ExecStart= on any other.
DROP_INS = "/etc/systemd/system/kubelet.service.d"
CONFIG = "--config=/var/lib/kubelet/config.yaml"
OWN_COMMAND = f"ExecStart=\nExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS {CONFIG}"
LATER_FLAG = "--housekeeping-interval=11s"
LATER_EDITS = {
    "trial-at-once": f'Environment="KUBELET_CONFIG_ARGS={CONFIG} {LATER_FLAG}"',
    "failed-at-once": f"{OWN_COMMAND} {LATER_FLAG}",
}
RELOAD_AND_RESTART = "systemctl daemon-reload; systemctl restart kubelet"


@pytest.mark.timeout(1200)  # It is one long test, and `make test` runs five others beside it.
def test_an_upgrade_in_a_trial_and_after_a_rollback_disturbs_nothing():
    first_release = build_first_release()
    with Sandbox("test-upgrade") as cluster:
        upgrade = Upgrade(cluster)
        upgrade.install(first_release)
        upgrade.begin_trials_and_fail_changes()
        before = upgrade.snapshot()

        upgrade.replace_the_controller()
        assert upgrade.snapshot() == before
        upgrade.replace_the_agents()
        assert upgrade.snapshot() == before

        upgrade.check_that_the_trials_finish(before)
        upgrade.check_that_a_failed_change_waits_for_a_retry(before)
        upgrade.check_that_no_copy_hides_a_later_edit()
        upgrade.check_that_uninstalling_leaves_no_trace()


class Upgrade:
    def __init__(self, cluster):
        self.cluster, self.client = cluster, product.connect(cluster)
        self.nodes = cluster.add_nodes(*INSTALL_OPTIONS)
        for node in map(cluster.node, FAILED):
            node.write(f"{DROP_INS}/20-own.conf", f"[Service]\n{OWN_COMMAND}\n")
            product.add_start_hook(node, "maxPods: 123", "test -e /run/repaired")
            node.run("systemctl", "restart", "kubelet")
        cluster.run_pods(per_node=1)
        self.first_containers = product.list_containers(cluster)
        self.first_appearance = self.appearance()

    def appearance(self):
        return {
            node.name: (
                self.cluster.configz(node.name),
                product.find_traces(node),
                node.run("systemctl", "cat", "kubelet").stdout,
            )
            for node in self.nodes
        }

    def snapshot(self):
        """Return, by node, all that the upgrade must leave as it is."""
        found = {}
        for node in self.nodes:
            status, profile = self.status(node.name), self.client.get(PROFILES, node.name)
            found[node.name] = {
                "kubelet": product.read_kubelet_run(node),
                "drop-in": node.run("cat", product.DROP_IN, check=False).stdout,
                "revision": profile.status.revision,
                "assignments": (status.assigned, status.active, status.last_known_good),
                "state": status.state,
                "trial": status.trial and status.trial.started_at,
                "drift": status.drift,
            }
        return found

    def status(self, name):
        return product.node_status(self.client, name)

    def wait_for(self, name, condition, what):
        try:
            wait_for(condition, f"{name} {what}")
        except SandboxError as error:
            error.add_note(f"{self.status(name)}\n{self.client.get(PROFILES, name).status}")
            raise

    def wait_for_node(self, name, condition, what):
        """Wait until the agent has answered the node's latest spec, and `condition` holds."""

        def holds():
            found = self.client.get(NODE_CONFIGS, name)
            answered = found.status.observed_generation == found.metadata.generation
            return answered and condition(found)

        self.wait_for(name, holds, what)

    def wait_for_profile(self, name, reason):
        def holds():
            ready = find_condition(self.client.get(PROFILES, name).status.conditions, "Ready")
            return ready and ready.reason == reason

        self.wait_for(name, holds, f"to be {reason}")

    def apply(self, name, config, soak="0s", **spec):
        text = product.profile(name, config, soak, nodeSelector=None, nodeNames=[name], **spec)
        self.client.apply(PROFILES, name, json.loads(text))

    def set_soak(self, soak):
        for name in ON_TRIAL:
            self.client.patch(PROFILES, name, {"spec": {"rollout": {"soak": soak}}})

    def install_agents(self, files):
        def install(node):
            product.copy_bundle(node, files)
            product.install_agent(self.cluster, node, *INSTALL_OPTIONS[node.name])
            program = node.run("readlink", f"/proc/{product.agent_pid(node)}/exe").stdout
            assert files["BUNDLE"].content.decode().strip() in program

        with ThreadPoolExecutor() as pool:
            list(pool.map(install, self.nodes))

    def install(self, release):
        product.install_crds(self.cluster, release / "bin/kubedial")
        self.controller = product.start_controller(self.cluster, release / "bin/kubedial")
        self.install_agents(read_files(release))
        # In so small a cluster, the profiles would otherwise take turns.
        cap = f"kubedial.io/max-unavailable={len(self.nodes)}"
        self.cluster.kubectl("annotate", "namespace", NAMESPACE, cap)

    def begin_trials_and_fail_changes(self):
        header = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
        data = {"kubelet": json.dumps(header | GOOD), "sibling": "text"}
        config_map = {"metadata": {"name": "good"}, "data": data}
        self.client.create(CONFIG_MAPS.within("kube-system"), config_map)
        source = {"namespace": "kube-system", "name": "good", "kubeletConfigKey": "kubelet"}
        self.apply(ON_TRIAL[0], None, soak="1h", configMap=source)
        self.apply(ON_TRIAL[1], GOOD, soak="1h")
        for name in FAILED:
            self.apply(name, FATAL)
        for name in FAILED:
            self.wait_for_profile(name, "Failed")
            assert self.status(name).state == "RolledBack"
        for name in ON_TRIAL:
            self.wait_for_node(name, is_soaking, "to soak")

    def replace_the_controller(self):
        product.install_crds(self.cluster)
        self.controller.terminate()
        self.controller = product.start_controller(self.cluster)
        # This shows that the new controller has planned, and that the old agents understand it.
        self.set_soak("2h")
        for name in ON_TRIAL:
            self.wait_for_node(name, lambda node: node.spec.assignment.soak == "2h", "to answer")

    def replace_the_agents(self):
        for name in FAILED:
            assert CONFIG in self.cluster.node(name).read(f"{DROP_INS}/zz-kubedial.conf")
        self.install_agents(bundle.build().files)
        for name in INSTALL_OPTIONS:
            # The first release does not report this field.
            self.wait_for_node(name, lambda node: node.status.local_config, "to report again")

    def check_that_the_trials_finish(self, before):
        self.set_soak("0s")
        for name in ON_TRIAL:
            self.wait_for_profile(name, "Promoted")
            tried, _, _ = before[name]["assignments"]
            promoted = {"assignments": (tried, tried, tried), "state": "Promoted", "trial": None}
            assert self.snapshot()[name] == before[name] | promoted
            assert self.cluster.configz(name)["maxPods"] == 150

    def check_that_a_failed_change_waits_for_a_retry(self, before):
        for name in FAILED:
            self.wait_for_profile(name, "Failed")
            assert self.snapshot()[name] == before[name]
            assert self.status(name).error.reason == "KubeletCrashed"
        # One node keeps what the first release left, for the uninstall to find.
        name = FAILED[0]
        self.cluster.node(name).run("touch", "/run/repaired")
        self.cluster.run("kubedial", "rollout", "retry", name, timeout=180)
        assert self.cluster.configz(name)["maxPods"] == 123

    def check_that_no_copy_hides_a_later_edit(self):
        for node in self.nodes:
            assert "zz-kubedial.conf" not in node.run("ls", DROP_INS, check=False).stdout
        for name, edit in LATER_EDITS.items():
            node, before = self.cluster.node(name), self.cluster.configz(name)
            node.write(f"{DROP_INS}/30-later.conf", f"[Service]\n{edit}\n")
            node.run("sh", "-c", RELOAD_AND_RESTART)
            assert self.cluster.configz(name) == before
            assert LATER_FLAG in product.read_kubelet_command(node)
            node.run("sh", "-c", f"rm {DROP_INS}/30-later.conf; {RELOAD_AND_RESTART}")
            assert self.cluster.configz(name) == before

    def check_that_uninstalling_leaves_no_trace(self):
        self.cluster.run("kubedial", "uninstall", "--yes", timeout=300)
        for node in self.nodes:
            _, traces, _ = self.first_appearance[node.name]
            wait_for(lambda n=node, t=traces: product.find_traces(n) == t, "the last files to go")
        assert self.appearance() == self.first_appearance
        assert product.list_containers(self.cluster) == self.first_containers
        assert "kubedial" not in self.cluster.kubectl("get", "ns,crd,clusterroles")


def is_soaking(node):
    return node.status.trial and node.status.trial.ends_at
