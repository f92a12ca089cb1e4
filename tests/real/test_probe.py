"""A canary passes only after a new pod has worked on it. With the real controller and CoreDNS."""

import contextlib
import json

import pytest

from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.probe import PROBE_NAMESPACE
from sandbox import Sandbox, product, wait_for
from sandbox.dns import SECOND_DNS_ADDRESS, start_dns
from tests.real.bench import Bench
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

_VERDICTS = ("Promoted", "RolledBack", "Inconclusive", "Refused", "NodeFault")


class Canary(Bench):
    """One empty node, changed through profiles."""

    def apply(self, config, **spec):
        before = self.client.get(NODE_CONFIGS, "n1").metadata.generation
        self.cluster.kubectl("apply", "-f-", input=product.profile("test", config, **spec))
        self._generation = before + 1

    def verdict(self, config, **spec):
        self.apply(config, **spec)
        return self.wait(lambda status: status.state in _VERDICTS, "a verdict", 180)

    def probe_pods(self):
        return self.cluster.kubectl("get", "pods", "-n", PROBE_NAMESPACE, "-o", "name").split()

    def doctor(self):
        return self.cluster.run("kubedial", "doctor", check=False)


@shared_fixture
def shared():
    with Sandbox("test-probe") as cluster:
        node = cluster.add_node("n1")
        controller = product.install(cluster)
        canary = Canary(cluster, node)
        canary.controller, canary.dns = controller, start_dns(cluster)
        yield canary


@pytest.fixture
def canary(shared):
    product.delete_profiles(shared.cluster)
    yield shared
    wait_for(lambda: not shared.probe_pods(), "the probe pod to go")
    wait_for(
        lambda: not shared.client.get(NODE_CONFIGS, "n1").metadata.annotations, "its report to go"
    )


@pytest.mark.parametrize(
    ("config", "reason", "words"),
    [
        ({"podPidsLimit": 1}, "NewPodFailed", "sandbox"),
        ({"clusterDNS": ["10.96.0.99"]}, "DNSFailed", "no answer for kubernetes.default from 10."),
        ({"runtimeRequestTimeout": "20ms"}, "NewPodFailed", "eadline"),
        ({"address": "127.0.0.1"}, "KubeletUnreachable", "connection refused"),
    ],
)
def test_a_change_under_which_a_new_pod_does_not_work_is_rolled_back(canary, config, reason, words):
    status = canary.verdict(config)
    # On a busy machine, the kubelet's own first calls to the runtime take over 20 ms, and it exits.
    reasons = (reason, "KubeletCrashed") if "runtimeRequestTimeout" in config else (reason,)
    assert status.state == "RolledBack"
    assert status.error.reason in reasons
    assert words in status.error.message or status.error.reason != reason
    assert canary.configz() == canary.first_configz
    assert canary.doctor().returncode == 1


def test_the_same_fields_with_good_values_pass(canary):
    config = {"podPidsLimit": 1024, "clusterDNS": [SECOND_DNS_ADDRESS], "address": "10.199.0.2"}
    started = canary.node.run("date", "+@%s").stdout.strip()
    assert canary.verdict(config | {"runtimeRequestTimeout": "5m"}).state == "Promoted"
    journal = canary.node.run("journalctl", "--since", started, "-o", "cat").stdout
    assert f'pod="{PROBE_NAMESPACE}/probe-' in journal
    assert "DNS was not tested" not in journal


def test_a_cluster_without_dns_can_roll_out(canary):
    canary.dns.terminate()
    assert canary.verdict({"clusterDNS": ["10.96.0.98"]}).state == "Promoted"
    canary.dns = start_dns(canary.cluster)


@contextlib.contextmanager
def kubelet_port_blocked(node):
    rule = ("INPUT", "-i", "eth0", "-p", "tcp", "--dport", "10250", "-j", "DROP")
    node.run("iptables", "-A", *rule)
    try:
        yield
    finally:
        node.run("iptables", "-D", *rule)


@pytest.mark.extended
def test_what_fails_on_last_known_good_too_is_not_blamed_and_can_be_acknowledged(canary):
    with kubelet_port_blocked(canary.node):
        status = canary.verdict({"maxPods": 120})
        assert (status.state, status.error.reason) == ("Inconclusive", "KubeletUnreachable")
        assert "on last-known-good too" in status.error.message
        assert "kubelet-unreachable" in canary.doctor().stdout
        status = canary.verdict({"maxPods": 120}, acknowledge=["kubelet-unreachable"])
        assert status.state == "Promoted"


def test_a_probe_that_cannot_run_is_no_pass(canary):
    quota = ("quota", "none", "-n", PROBE_NAMESPACE)
    canary.cluster.kubectl("create", *quota, "--hard=pods=0")
    canary.apply({"maxPods": 121})
    canary.wait(lambda s: s.error and "quota" in s.error.message, "the refusal to be told")
    assert (canary.status.state, canary.status.error.reason) == ("Trial", "ProbeNotRun")
    canary.controller.terminate()
    canary.cluster.kubectl("delete", *quota)
    # A new controller takes the probe over.
    canary.controller = product.restart_controller(canary.cluster)
    canary.reach("Promoted")


def test_the_controller_cannot_make_a_probe_pod_that_escapes(shared):
    container = {"name": "main", "image": "any", "securityContext": {"privileged": True}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "escape"}}
    pod["spec"] = {"containers": [container]}
    kubeconfig = f"--kubeconfig={shared.cluster.directory}/kubedial-controller.conf"
    for namespace, refusal in (
        (PROBE_NAMESPACE, "PodSecurity"),
        ("kubedial-system", "cannot create"),
    ):
        argv = ("kubectl", kubeconfig, "create", "--validate=false", "-n", namespace, "-f-")
        assert refusal in shared.cluster.run(*argv, input=json.dumps(pod), check=False).stderr


@pytest.mark.spoils_cluster
@pytest.mark.extended
def test_a_full_node_waits_for_another_canary_and_loses_no_pod(canary):
    cluster = canary.cluster
    canary.pod("filler")
    containers = product.list_containers(cluster)
    with canary.untouched():
        canary.apply({"maxPods": 1})
        canary.reach("Held", "NoRoomForProbe")
    product.install_agent(cluster, cluster.add_node("n2"))
    canary.reach("Promoted")
    assert product.list_containers(cluster) == containers
