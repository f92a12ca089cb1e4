"""The whole path, from a profile to real kubelets of two releases and back."""

import json

import pytest

from sandbox import Sandbox, product, wait_for
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

NODES = ("new", "old")


@shared_fixture
def cluster():
    with Sandbox("test-main-job") as cluster:
        cluster.add_nodes(*NODES, releases={"old": "1.30"})
        cluster.run_pods()
        cluster.first_configz = {name: cluster.configz(name) for name in NODES}
        cluster.first_files = {node.name: product.find_traces(node) for node in cluster.nodes}
        cluster.first_containers = product.list_containers(cluster)
        product.install(cluster)
        for node in cluster.nodes:
            product.add_start_hook(node, "maxPods: 123", "echo 'not 123 on this machine'; exit 1")
        yield cluster


@pytest.fixture(autouse=True)
def no_pod_is_restarted(cluster):
    yield
    assert product.list_containers(cluster) == cluster.first_containers


@pytest.fixture
def promoted(cluster):
    """Return each node's maxPods, which the profile `dense` has set."""
    if not product.has_profile(cluster, "dense"):
        assert apply(cluster, 150).returncode == 0
    return max_pods(cluster)


def apply(cluster, max_pods, soak="0s"):
    text = product.profile("dense", {"maxPods": max_pods}, soak)
    return cluster.run("kubedial", "apply", "--yes", "-f", "-", input=text, check=False)


def statuses(cluster):
    listed = cluster.kubectl("get", "nodekubeletconfigs", "--all-namespaces", "-o", "json")
    return {item["metadata"]["name"]: item["status"] for item in json.loads(listed)["items"]}


def max_pods(cluster):
    return [cluster.configz(name)["maxPods"] for name in NODES]


@pytest.mark.fresh_cluster
def test_a_value_arrives_in_configz_canary_first(cluster):
    done = apply(cluster, 150, soak="3s")
    assert done.returncode == 0, done.stderr
    for name in NODES:
        assert cluster.configz(name) == cluster.first_configz[name] | {"maxPods": 150}
    times = []
    for status in statuses(cluster).values():
        assert status["assigned"] == status["active"] == status["lastKnownGood"]
        assert status["active"]["revisions"][0]["profile"] == "dense"
        assert "error" not in status
        times += [c["lastTransitionTime"] for c in status["conditions"] if c["type"] == "Ready"]
    assert len(set(times)) == 2
    assert "\x1b" not in done.stdout + done.stderr
    assert "Promoted" in cluster.run("kubedial", "status").stdout


@pytest.mark.usefixtures("promoted")
def test_values_are_confirmed_where_that_needs_no_nodes_proxy(cluster):
    def verdicts():
        conditions = {name: status["conditions"] for name, status in statuses(cluster).items()}
        return {n: c["reason"] for n in NODES for c in conditions[n] if c["type"] == "Confirmed"}

    wait_for(lambda: verdicts() == {"new": "InConfigz", "old": "NeedsNodesProxy"}, "the verdicts")
    grants = ("get", "clusterroles,clusterrolebindings", "--output=name")
    wait_for(lambda: "kubedial-configz:" not in cluster.kubectl(*grants), "the grant to go")
    count = ("get", "kubeletprofile/dense", "--output=jsonpath={.status.nodes.unconfirmed}")
    wait_for(lambda: cluster.kubectl(*count) == "1", "the profile to count it")
    assert "old: the values are unconfirmed" in cluster.run("kubedial", "status").stdout


@pytest.mark.parametrize("target", NODES)
def test_an_unforeseeable_failure_is_undone_on_either_release(cluster, promoted, target):
    text = product.profile(
        "odd", {"maxPods": 123}, priority=1, nodeSelector=None, nodeNames=[target]
    )
    done = cluster.run("kubedial", "apply", "--yes", "-f", "-", input=text, check=False)
    assert done.returncode == 1
    assert "not 123 on this machine" in statuses(cluster)[target]["error"]["message"]
    assert max_pods(cluster) == promoted
    cluster.kubectl("delete", "kubeletprofile", "odd")


def test_a_failure_stops_at_the_canary_and_kubectl_alone_can_fix_it(cluster, promoted):
    runs = {node.name: product.read_kubelet_run(node) for node in cluster.nodes}
    done = apply(cluster, 123)
    assert done.returncode == 1
    assert "not 123 on this machine" in done.stdout + done.stderr
    (canary,) = [
        node.name for node in cluster.nodes if product.read_kubelet_run(node) != runs[node.name]
    ]
    status = statuses(cluster)[canary]
    assert (status["state"], status["error"]["reason"]) == ("RolledBack", "KubeletCrashed")
    assert status["assigned"] != status["active"] == status["lastKnownGood"]
    assert max_pods(cluster) == promoted
    ready = "jsonpath={.status.conditions[?(@.type=='Ready')].status}"
    assert cluster.kubectl("get", "kubeletprofile", "dense", "-o", ready) == "False"

    cluster.kubectl("apply", "-f-", input=product.profile("dense", {"maxPods": 160}))
    cluster.kubectl("wait", "--for=condition=Ready", "kubeletprofile/dense", "--timeout=90s")
    assert max_pods(cluster) == [160, 160]
    assert [status.get("error") for status in statuses(cluster).values()] == [None, None]


def test_a_node_can_read_and_write_only_what_is_its_own(cluster):
    def can(verb, resource, *more):
        who = ("--as=system:node:new", "--as-group=system:nodes", "-n", "kubedial-system")
        return cluster.kubectl("auth", "can-i", verb, resource, *more, *who, check=False) == "yes\n"

    assert can("patch", "nodekubeletconfigs/new", "--subresource=status")
    assert not can("patch", "nodekubeletconfigs/new")
    assert not can("get", "nodekubeletconfigs/old")
    assert not can("patch", "nodekubeletreports/old", "--subresource=status")
    assert not can("get", "kubeletprofiles")


@pytest.mark.usefixtures("promoted")
def test_deleting_the_profile_restores_the_first_configz(cluster):
    cluster.kubectl("delete", "kubeletprofile", "dense")
    assert {name: cluster.configz(name) for name in NODES} == cluster.first_configz
    assert {status["active"]["name"] for status in statuses(cluster).values()} == {"local"}


@pytest.mark.spoils_cluster
def test_uninstalling_leaves_no_trace_and_the_status_says_so(cluster):
    assert apply(cluster, 170).returncode == 0
    for node in cluster.nodes:
        node.run("kubedial", "agent", "uninstall")
        assert cluster.configz(node.name) == cluster.first_configz[node.name]
        assert product.find_traces(node) == cluster.first_files[node.name]
        assert "config-dir" not in node.run("systemctl", "cat", "kubelet").stdout
    wait_for(
        lambda: {status["state"] for status in statuses(cluster).values()} == {"Uninstalled"},
        "the statuses to say so",
    )
