"""The image, on real nodes, as the manifests run it."""

import json

import pytest

from kubedial.api.core import LEASES
from kubedial.api.install.installer import INSTALLER
from kubedial.api.install.rbac import CONTROLLER
from kubedial.api.meta import NAMESPACE
from sandbox import Sandbox, product, wait_for
from sandbox.control_plane import is_ready
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

NODES = ("n1", "n2")
OURS = f"--namespace={NAMESPACE}"


@shared_fixture
def cluster():
    with Sandbox("test-image") as cluster:
        cluster.add_nodes(*NODES)
        cluster.first = {node.name: product.find_traces(node) for node in cluster.nodes}
        cluster.first_runs = runs(cluster)
        cluster.first_configz = [cluster.configz(name) for name in NODES]
        cluster.variant, cluster.image = "", product.load_image(cluster)
        deploy(cluster, cluster.image)
        yield cluster


def deploy(cluster, image):
    option = "--agent-option=--log-format=json"
    manifests = cluster.run("kubedial", "manifests", "--image", image, "--agents", option).stdout
    cluster.kubectl("apply", "--filename=-", input=manifests)
    for workload in (f"deployment/{CONTROLLER}", f"daemonset/{INSTALLER}"):
        cluster.kubectl("rollout", "status", workload, OURS, "--timeout=200s", timeout=210)


def runs(cluster):
    return {name: product.read_kubelet_run(cluster.node(name)) for name in NODES}


def builds(node):
    """The bundles on a node, and the one that its agent runs."""
    program = node.run("readlink", f"/proc/{product.agent_pid(node)}/exe").stdout
    kept = node.run("ls", "-A", "--ignore=current", "/opt/kubedial-agent").stdout.split()
    return kept, program.split("/")[3]


def reloads(node):
    return node.run("systemctl", "show", "--property=UnitsLoadTimestampMonotonic").stdout


def controllers(cluster):
    selector = "--selector=app.kubernetes.io/component=controller"
    pods = json.loads(cluster.kubectl("get", "pods", OURS, selector, "--output=json"))["items"]
    return {pod["metadata"]["name"]: pod for pod in pods}


def leader(cluster):
    """Wait until a pod holds the lease, and return its name."""

    def find():
        lease = product.connect(cluster).find(LEASES.within(NAMESPACE), CONTROLLER)
        holder = lease.spec.holder_identity if lease else ""
        return next((name for name in controllers(cluster) if holder.startswith(name)), None)

    return wait_for(find, "a leader")


def python_in(cluster, pod, code):
    return cluster.kubectl("exec", OURS, pod, "--", "python3", "-I", "-c", code)


def roll_out(cluster, max_pods):
    text = product.profile("dense", {"maxPods": max_pods})
    cluster.run("kubedial", "apply", "--yes", "-f", "-", input=text)
    return [cluster.configz(name)["maxPods"] for name in NODES]


@pytest.mark.fresh_cluster
def test_the_manifests_bring_up_the_agents_and_the_controller(cluster):
    check_that_each_agent_is_installed_and_no_kubelet_restarts(cluster)
    check_that_two_replicas_are_ready_on_different_nodes_and_one_leads(cluster)


def check_that_each_agent_is_installed_and_no_kubelet_restarts(cluster):
    build, client = cluster.image.rpartition(":")[2], product.connect(cluster)
    for node in cluster.nodes:
        assert builds(node) == ([build], build)
        assert "--log-format=json" in node.run("systemctl", "cat", "kubedial-agent").stdout
        assert "running" in node.run("/usr/local/bin/kubedial", "agent", "status").stdout
    wait_for(lambda: all(product.node_status(client, name).state for name in NODES), "reports")
    assert runs(cluster) == cluster.first_runs


def check_that_two_replicas_are_ready_on_different_nodes_and_one_leads(cluster):
    pods = controllers(cluster)
    assert sorted(pod["spec"]["nodeName"] for pod in pods.values()) == list(NODES)
    assert all(map(is_ready, pods.values()))
    (other,) = set(pods) - {leader(cluster)}
    wait_for(lambda: "standing by" in cluster.kubectl("logs", OURS, other), "the other to stand by")
    assert "leading as" not in cluster.kubectl("logs", OURS, other)


def test_the_kernel_confines_the_controller(cluster):
    code = """
import json, os, pathlib
read = lambda path: pathlib.Path(path).read_text()
limits = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
print(json.dumps({
    "status": dict(line.split(":", 1) for line in read("/proc/1/status").splitlines()),
    "readOnly": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
    "memory": [int(read(path)) for path in limits if os.path.exists(path)],
}))"""
    seen = json.loads(python_in(cluster, leader(cluster), code))
    status = {name: value.split() for name, value in seen["status"].items()}
    assert set(status["Uid"]) == set(status["Gid"]) == {"65532"}
    assert int(status["CapBnd"][0], 16) == 0
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
    assert seen["readOnly"]
    assert seen["memory"] == [512 * 2**20]


def test_the_image_has_names_time_zones_and_ca_roots(cluster):
    code = """
import getpass, socket, ssl, zoneinfo
print(getpass.getuser(), socket.gethostbyname("localhost"), zoneinfo.ZoneInfo("Europe/Oslo"))
print(len(ssl.create_default_context().get_ca_certs()) > 100)"""
    printed = python_in(cluster, leader(cluster), code)
    assert printed.split() == ["nonroot", "127.0.0.1", "Europe/Oslo", "True"]


def test_the_liveness_probe_is_answered(cluster):
    for pod in controllers(cluster).values():
        (container,) = pod["spec"]["containers"]
        probe = container["livenessProbe"]["httpGet"]
        (port,) = (each for each in container["ports"] if each["name"] == probe["port"])
        pods = f"/api/v1/namespaces/{NAMESPACE}/pods"
        path = f"{pods}/{pod['metadata']['name']}:{port['containerPort']}/proxy{probe['path']}"
        assert cluster.kubectl("get", "--raw", path) == "ok\n"


def test_a_rollout_completes_and_the_controllers_outlive_their_kubelets(cluster):
    assert roll_out(cluster, 150) == [150, 150]
    for pod in controllers(cluster).values():
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0


def test_the_leader_resigns_when_its_pod_is_deleted(cluster):
    first = leader(cluster)
    watched = ("get", "pod", first, OURS, "--output=json")
    # The finalizer keeps the pod's last status to be read.
    cluster.kubectl("patch", "pod", first, OURS, '--patch={"metadata":{"finalizers":["a.b/c"]}}')
    cluster.kubectl("delete", "pod", first, OURS, "--wait=false")

    def ending():
        (status,) = json.loads(cluster.kubectl(*watched))["status"]["containerStatuses"]
        return status["state"].get("terminated")

    assert wait_for(ending, "the leader to end")["exitCode"] == 0
    cluster.kubectl("patch", "pod", first, OURS, '--patch={"metadata":{"finalizers":null}}')
    wait_for(lambda: leader(cluster) != first, "another pod to lead")
    assert roll_out(cluster, 160) == [160, 160]
    cluster.kubectl("rollout", "status", f"deployment/{CONTROLLER}", OURS, "--timeout=100s")


@pytest.mark.extended
def test_an_upgrade_replaces_each_agent_and_restarts_no_kubelet(cluster):
    before = runs(cluster), list(map(reloads, cluster.nodes))
    cluster.variant, cluster.image = "next", product.load_image(cluster, variant="next")
    deploy(cluster, cluster.image)
    build = cluster.image.rpartition(":")[2]
    assert [builds(node) for node in cluster.nodes] == [([build], build)] * 2
    assert (runs(cluster), list(map(reloads, cluster.nodes))) == before


@pytest.mark.extended
def test_a_build_that_does_not_start_is_tried_once_and_on_one_node(cluster):
    good, bad = cluster.image.rpartition(":")[2], product.load_image(cluster, variant="bad")
    refuse = f"! grep -q {bad.rpartition(':')[2]} /opt/kubedial-agent/current/BUNDLE"
    for node in cluster.nodes:
        picky = f"[Service]\nExecStartPre=/bin/sh -c '{refuse}'\n"
        node.write("/run/systemd/system/kubedial-agent.service.d/a.conf", picky)
        node.run("systemctl", "daemon-reload")
    agents = {node.name: product.agent_pid(node) for node in cluster.nodes}
    cluster.kubectl("set", "image", f"daemonset/{INSTALLER}", OURS, f"install={bad}")
    pods = ("get", "pods", OURS, "--output=json")
    wait_for(lambda: "delete this pod" in cluster.kubectl(*pods), "the installer to give up", 120)
    assert sum(product.agent_pid(node) != agents[node.name] for node in cluster.nodes) == 1
    for node in cluster.nodes:
        wait_for(lambda n=node: product.agent_pid(n), "an agent")
        assert builds(node) == ([good], good)
        node.run("sh", "-c", "rm -r /run/systemd/system/kubedial-*; systemctl daemon-reload")
    deploy(cluster, cluster.image)


@pytest.mark.spoils_cluster
@pytest.mark.extended
def test_a_new_node_is_set_up_and_uninstalled_without_access_to_any_node(cluster):
    if not product.has_profile(cluster, "dense"):
        roll_out(cluster, 170)
    max_pods = cluster.configz("n1")["maxPods"]
    node = cluster.boot_node("n3")
    cluster.first["n3"] = cluster.first["n1"]
    product.load_image(cluster, [node], cluster.variant)
    node.join()
    wait_for(lambda: cluster.configz("n3")["maxPods"] == max_pods, "the profile to reach n3", 200)
    cluster.kubectl("wait", "--for=condition=Ready", "kubeletprofile/dense")

    cluster.run("kubedial", "uninstall", "--node=n3", "--yes", timeout=200)
    pods = ("get", "pods", OURS, "--field-selector=spec.nodeName=n3")
    wait_for(lambda: INSTALLER not in cluster.kubectl(*pods), "the installer to leave n3")
    cluster.run("kubedial", "uninstall", "--yes", timeout=200)
    for node in cluster.nodes:
        wait_for(
            lambda n=node: product.find_traces(n) == cluster.first[n.name], "the last files to go"
        )
    assert [cluster.configz(name) for name in NODES] == cluster.first_configz
    assert "kubedial" not in cluster.kubectl("get", "nodes,ns,crd,clusterroles", "--show-labels")
