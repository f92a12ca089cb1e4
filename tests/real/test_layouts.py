"""A node's whole life with kubedial, under each distribution's way of starting the kubelet.

All nodes share one control plane. A few of them live at a time, each on a thread of its own, and
each test waits for the node of its layout.
"""

import json
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec
import pytest

from kubedial.api.core import NODES
from kubedial.api.install.installer import INSTALLER
from kubedial.api.meta import NAMESPACE, find_condition
from kubedial.api.nodeconfig import CONFIRMED, NodeConfigStatus
from kubedial.api.profile import PROFILES
from kubedial.api.report import NODE_REPORTS
from kubedial.engine.change.dropin import DEFAULT_DIRECTORY
from sandbox import Sandbox, product, wait_for
from sandbox.control_plane import is_ready
from sandbox.layouts.frame import BOOT_DELAY

# A test that runs out of order may wait for all other nodes.
pytestmark = [pytest.mark.real, pytest.mark.timeout(1200)]

# Fewer would leave the control plane idling for longer, and more would starve other clusters.
NODES_AT_ONCE = 3

GOOD = {"maxPods": 150}
# The kubelet's binary accepts this, and then exits. The agent tries it only if acknowledged.
FATAL = {
    "maxPods": 123,
    "enforceNodeAllocatable": ["pods", "kube-reserved"],
    "kubeReserved": {"cpu": "10m"},
    "kubeReservedCgroup": "/missing",
}


class Case(NamedTuple):
    masked: tuple[Mapping[str, object], str] | None = None
    """Values that the layout overrides, and a part of the message with which they are held."""
    removed_for_good: tuple[str, ...] = ()
    removed_for_fatal: tuple[str, ...] = ()
    """The flags that would override GOOD, and those that would override only FATAL."""
    written_at_boot: tuple[str, ...] = ()
    """These are removed while the power is off, so that the agent starts without them."""
    unit: str = "kubelet"
    has_supervisor: bool = False
    """The kubelet is a child of the unit's process, which starts it again."""
    stays_until_restart: str = ""
    """An empty directory that an uninstall has to leave for as long as the unit runs."""


CASES = {
    "aks": Case(
        masked=(GOOD, "--max-pods (/etc/default/kubelet:1)"),
        removed_for_good=("max-pods",),
        removed_for_fatal=("enforce-node-allocatable", "kube-reserved"),
    ),
    "cluster-api": Case(masked=({"systemReserved": {"cpu": "9m"}}, "kubelet-resource-sizing.conf")),
    "eks": Case(written_at_boot=("var/lib/kubelet",)),
    "eks-config-dir": Case(written_at_boot=("etc/eks/kubelet/environment",)),
    "gke": Case(
        masked=(GOOD, "--max-pods (/etc/default/kubelet:1)"),
        removed_for_good=("max-pods",),
        written_at_boot=("etc/systemd/system/kubelet.service", "etc/default/kubelet"),
    ),
    "k0s": Case(
        masked=({"podsPerCore": 80}, "--pods-per-core (/etc/systemd/system/k0sworker.service:3)"),
        unit="k0sworker",
        has_supervisor=True,
        stays_until_restart=DEFAULT_DIRECTORY,
    ),
    "k3s": Case(
        masked=({"podsPerCore": 80}, "--pods-per-core (/etc/rancher/k3s/config.yaml:1)"), unit="k3s"
    ),
    "kind": Case(),
    "kops": Case(),
    "kubespray": Case(
        masked=(GOOD, "--max-pods (/etc/kubernetes/kubelet.env.d/site.env:1)"),
        removed_for_good=("max-pods",),
    ),
    "rke2": Case(
        masked=({"podsPerCore": 80}, "--pods-per-core (/etc/rancher/rke2/config.yaml:1)"),
        unit="rke2-agent",
        has_supervisor=True,
    ),
}


@pytest.mark.parametrize("layout", CASES)
def test_a_node_is_changed_saved_rebooted_and_left_as_it_was(installed_by_hand, layout):
    installed_by_hand[layout].result()


@pytest.mark.extended
@pytest.mark.parametrize("layout", CASES)
def test_the_daemon_set_serves_as_well(installed_by_daemon_set, layout):
    installed_by_daemon_set[layout].result()


@pytest.fixture(scope="module")
def installed_by_hand(request):
    with Sandbox("layouts-by-hand") as cluster:
        product.install(cluster)
        yield from start_lives(request, cluster, LayoutNode)


@pytest.fixture(scope="module")
def installed_by_daemon_set(request):
    with Sandbox("layouts-by-pod") as cluster:
        product.install(cluster)
        options = ("--no-controller", "--agents", "--image", product.load_image(cluster))
        manifests = cluster.run("kubedial", "manifests", *options).stdout
        cluster.kubectl("apply", "--filename=-", input=manifests)
        # The pod has to wait until the test has seen the node without kubedial.
        patch = json.dumps({"spec": {"template": {"spec": {"nodeSelector": {"seen": "true"}}}}})
        cluster.kubectl("patch", "daemonset", INSTALLER, "-n", NAMESPACE, "--patch", patch)
        yield from start_lives(request, cluster, DaemonSetNode)


def start_lives(request, cluster, node_class):
    """Yield a future for each layout whose test uses this fixture, and has been selected."""
    tests = (each for each in request.session.items if request.fixturename in each.fixturenames)
    layouts = [test.callspec.params["layout"] for test in tests]
    # In so small a cluster, the profiles would otherwise take turns.
    cap = f"kubedial.io/max-unavailable={NODES_AT_ONCE}"
    cluster.kubectl("annotate", "namespace", NAMESPACE, cap)
    pool = ThreadPoolExecutor(NODES_AT_ONCE)
    yield {layout: pool.submit(node_class(cluster, layout).live) for layout in layouts}
    cluster.stop_api_server()  # After an interrupt, this ends the lives that are under way.
    pool.shutdown(cancel_futures=True)


class LayoutNode:
    def __init__(self, cluster, layout):
        self.cluster, self.name, self.case = cluster, layout, CASES[layout]
        self.client = product.connect(cluster)

    def live(self):
        self.node = self.cluster.add_node(self.name, layout=self.name)
        try:
            self.cluster.run_pods(1, [self.name])
            self.own_configz, self.own_files = self.cluster.configz(self.name), self.list_files()
            containers = self.read_containers()
            self.check_that_an_install_restarts_no_kubelet()
            self.check_that_a_masked_value_is_held()
            self.check_that_a_change_is_promoted()
            self.check_that_a_fatal_change_is_undone()
            assert self.read_containers() == containers
            self.check_that_a_boot_changes_nothing()
            self.check_that_an_uninstall_leaves_no_trace()
        except Exception as error:
            journal = self.node.powered and self.read_journal("-n", "40", "-u", "kubedial-*")
            error.add_note(f"Under the layout {self.name}: {self.status}\n{journal}")
            raise
        finally:
            self.node.cut_power()
            self.client.delete(NODES, self.name)
        self.client.delete(PROFILES, self.name)

    def check_that_an_install_restarts_no_kubelet(self):
        run = self.read_kubelet_run()
        self.install()
        assert self.read_kubelet_run() == run

    def check_that_a_masked_value_is_held(self):
        if self.case.masked:
            config, cause = self.case.masked
            error = self.apply(config, (), until="Held", reason="ValueMasked").error
            assert cause in error.message

    def check_that_a_change_is_promoted(self):
        status = self.apply(GOOD, self.case.removed_for_good, until="Promoted")
        assert self.cluster.configz(self.name) == self.own_configz | GOOD
        assert (status.drift, status.unapplied) == ((), ())
        wait_for(lambda: is_confirmed(self.status), "the agent to read /configz")

    def check_that_a_fatal_change_is_undone(self):
        removed = (*self.case.removed_for_good, *self.case.removed_for_fatal)
        status = self.apply(FATAL, removed, until="RolledBack", reason="KubeletCrashed")
        assert "missing" in status.error.message
        assert self.cluster.configz(self.name) == self.own_configz | GOOD

    def check_that_a_boot_changes_nothing(self):
        before = self.status
        layers = self.read_reported_layers()
        self.reboot()
        assert self.cluster.configz(self.name, 180) == self.own_configz | GOOD
        run = self.read_kubelet_run()

        def find_settled():
            # The status in the cluster is still that from before the boot.
            seen, shown = (self.read_runtime_file(name) for name in ("run.json", "status.json"))
            status = msgspec.json.decode(shown or "{}", type=NodeConfigStatus)
            has_spec = status.observed_generation >= before.observed_generation
            return run in seen and has_spec and is_confirmed(status) and status

        after = wait_for(find_settled, "the agent to see the kubelet and its assignment")
        assert (after.state, after.error, after.drift) == ("RolledBack", before.error, ())
        assert (after.active, after.local_config) == (before.active, before.local_config)
        # The agent may have reported while the provisioner was in the middle of a file.
        wait_for(lambda: self.read_reported_layers() == layers, "the same layers as before")
        assert self.read_kubelet_run() == run
        restarts = self.node.run("systemctl", "show", "--value", "-pNRestarts", "kubedial-agent")
        assert restarts.stdout.strip() == "0"
        self.await_ready_since_boot()

    def check_that_an_uninstall_leaves_no_trace(self):
        self.uninstall()
        if directory := self.case.stays_until_restart:  # The uninstall prints this command.
            self.node.run("sh", "-c", f"systemctl restart {self.case.unit} && rmdir {directory}")
        assert self.cluster.configz(self.name) == self.own_configz
        assert self.list_files() == self.own_files

    def install(self):
        product.install_agent(self.cluster, self.node)

    def uninstall(self):
        self.node.run("kubedial", "agent", "uninstall", timeout=300)

    @property
    def status(self):
        return product.node_status(self.client, self.name)

    def apply(self, config, removed_flags, until, reason=None):
        """Return the node's status once it has reached this state with the new revision."""
        profile = product.profile(
            self.name,
            config,
            nodeSelector={"matchLabels": {"kubernetes.io/hostname": self.name}},
            flags={"remove": removed_flags} if removed_flags else None,
            acknowledge=["cgroup-missing"],
            # A rollback would take the failed revision away, which the node is to remember.
            rollout={"soak": "0s", "onFailure": "Stay"},
        )
        self.client.apply(PROFILES, self.name, json.loads(profile))

        def find_revision():
            found = self.client.get(PROFILES, self.name)
            is_read = found.status.observed_generation == found.metadata.generation
            return is_read and found.status.revision

        assignment = f"{self.name}@{wait_for(find_revision, 'the revision')}"

        def find_outcome():
            status = self.status
            is_final = status.state in ("Promoted", "RolledBack", "Refused", "Inconclusive")
            has_reason = status.state == until and status.error and status.error.reason == reason
            is_assigned = status.assigned and status.assigned.name == assignment
            return is_assigned and (is_final or has_reason) and status

        status = wait_for(find_outcome, f"the node to be {until}", 300)
        assert (status.state, status.error and status.error.reason) == (until, reason)
        return status

    def reboot(self):
        root, late_files = self.node.disk.root, self.case.written_at_boot
        self.node.cut_power()
        for path in map(root.joinpath, late_files):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        if late_files:
            (root / BOOT_DELAY.lstrip("/")).touch()
        self.node.power_on()
        if late_files:
            wait_for(
                lambda: "the kubelet" in self.read_journal("--boot", "-u", "kubedial-agent"),
                "the agent to miss the kubelet",
            )
            self.node.run("rm", BOOT_DELAY)

    def await_ready_since_boot(self):
        boot_id = self.node.read("/proc/sys/kernel/random/boot_id").strip()

        def is_ready_in_this_boot():
            node = json.loads(self.client.request("GET", f"/api/v1/nodes/{self.name}"))
            return node["status"]["nodeInfo"]["bootID"] == boot_id and is_ready(node)

        wait_for(is_ready_in_this_boot, "the node to be Ready after the boot")

    def list_files(self):
        units = ("find", "/etc/systemd", "/run/systemd", "-path", f"*{self.case.unit}.service.d*")
        traces = {*product.find_traces(self.node)} - {self.case.stays_until_restart}
        return traces, sorted(self.node.run(*units).stdout.split())

    def read_kubelet_run(self):
        """Return how the agent's name for this run of the kubelet begins."""
        if self.case.has_supervisor:
            return self.node.run("pidof", "kubelet").stdout.strip() + "@"
        return self.read_unit_run()

    def read_unit_run(self):
        show = ("systemctl", "show", "--value", "--property=InvocationID", self.case.unit)
        return self.node.run(*show).stdout.strip()

    def read_reported_layers(self):
        return self.client.get(NODE_REPORTS, self.name).status.layers

    def read_containers(self):
        return product.list_containers(self.cluster)[f"web-{self.name}-0"]

    def read_runtime_file(self, name):
        return self.node.run("cat", f"/run/kubedial/{name}", check=False).stdout

    def read_journal(self, *options):
        return self.node.run("journalctl", "--output=cat", *options).stdout


class DaemonSetNode(LayoutNode):
    """A node that the operator never logs in to."""

    def install(self):
        product.load_image(self.cluster, [self.node])
        self.cluster.kubectl("label", "node", self.name, "seen=true")
        wait_for(lambda: self.status.state, "the agent to report", 300)

    def uninstall(self):
        self.cluster.run("kubedial", "uninstall", f"--node={self.name}", "--yes", timeout=300)
        wait_for(lambda: self.list_files() == self.own_files, "the last files to go")


def is_confirmed(status):
    confirmed = find_condition(status.conditions, CONFIRMED)
    return confirmed is not None and confirmed.status == "True"
