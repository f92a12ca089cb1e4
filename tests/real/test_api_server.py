"""The CRDs, the client and the commands' handling of bad input, against a real API server."""

import json
import subprocess

import pytest

from kubedial.api.core import LEASES
from kubedial.api.profile import PROFILES
from kubedial.api.reading import profile_problems
from kubedial.kube import errors
from kubedial.kube.mirror import Mirror
from sandbox import Sandbox, product, wait_for

pytestmark = pytest.mark.real

GOOD = product.profile("p", {"maxPods": 150})


@pytest.fixture(scope="module")
def cluster():
    with Sandbox("test-api-server") as cluster:
        yield cluster


def check_refusal(done, status, *words):
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    for word in words:
        assert word in done.stderr


@pytest.mark.parametrize("command", [["status"], ["apply", "--yes", "-f", "-"], ["controller"]])
def test_a_cluster_that_cannot_be_used_is_explained(cluster, tmp_path, command):
    def run(kubeconfig):
        argv = ["kubedial", *command, f"--kubeconfig={kubeconfig}"]
        return cluster.run(*argv, input=GOOD, check=False, timeout=30)

    check_refusal(run(cluster.kubeconfig), 2, "CRDs are not installed", "kubedial manifests")
    check_refusal(run(tmp_path / "none"), 2, "no kubeconfig at")
    config = json.loads(cluster.kubectl("config", "view", "--raw", "-o", "json"))
    config["clusters"][0]["cluster"]["server"] = "https://127.0.0.1:1"
    (tmp_path / "closed").write_text(json.dumps(config))
    check_refusal(run(tmp_path / "closed"), 2, "cannot reach the API server at https://127.0.0.1:1")


@pytest.mark.parametrize(
    ("spec", "valid"),
    [
        ({}, True),
        ({"nodeSelector": None, "nodeNames": ["a"], "priority": -5}, True),
        ({"rollout": {"canary": 2, "maxUnavailable": "25%", "soak": "1h30m"}}, True),
        ({"rollout": {"maxUnavailable": 3}, "unset": ["featureGates.A"]}, True),
        ({"nodeNames": ["a"]}, False),
        ({"nodeSelector": None}, False),
        ({"nodeSelector": {"pool": "a"}}, False),
        ({"nodeSelector": {"matchLabels": {"pool": 1}}}, False),
        ({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, False),
        ({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}, False),
        ({"priority": "high"}, False),
        ({"config": "maxPods: 1"}, False),
        ({"rollout": {"soak": 10}}, False),
        ({"rollout": {"soak": "1d"}}, False),
        ({"rollout": {"soak": "999999h" * 3}}, False),
        ({"rollout": {"canary": 0}}, False),
        ({"rollout": {"maxUnavailable": "101%"}}, False),
        ({"rollout": {"maxUnavailable": 0}}, False),
        ({"rolout": {}}, False),
    ],
)
def test_a_file_is_judged_as_the_api_server_judges_it(cluster, spec, valid):
    if not cluster.kubectl("get", "crd"):
        product.install_crds(cluster)
    document = json.loads(GOOD)
    document["spec"] |= spec
    argv = ("kubectl", "apply", "--dry-run=server", "-f-")
    done = cluster.run(*argv, input=json.dumps(document), check=False)
    assert (done.returncode == 0, not profile_problems(document)) == (valid, valid), done.stderr


def test_one_malformed_profile_keeps_the_whole_file_from_being_applied(cluster):
    header = "apiVersion: kubedial.io/v1beta1\nkind: KubeletProfile\n"
    bad = header + "metadata: {name: q}\nspec:\n  nodeSelectr: {}\n"
    done = cluster.run(
        "kubedial", "apply", "--yes", "-f-", input=f"---\n{GOOD}\n---\n{bad}", check=False
    )
    check_refusal(done, 1, ":8", "nodeSelectr", "nodeSelector")
    assert product.connect(cluster).list(PROFILES).items == []


def test_failures_arrive_as_our_own_errors(cluster):
    client, leases = product.connect(cluster), LEASES.within("default")
    assert client.find(PROFILES, "none") is None
    client.create(leases, {"metadata": {"name": "twice"}})
    with pytest.raises(errors.ConflictError):
        client.create(leases, {"metadata": {"name": "twice"}})
    with pytest.raises(errors.RequestError, match="Invalid value"):
        client.create(leases, {"metadata": {"name": "Not A Name"}})


def test_a_mirror_outlives_a_restart_of_the_api_server(cluster):
    client, leases = product.connect(cluster), LEASES.within("kube-public")
    mirror = Mirror(client, leases, lambda _: None)
    mirror.start()
    client.create(leases, {"metadata": {"name": "before"}})
    wait_for(lambda: mirror.get("before"), "an event")
    cluster.stop_api_server()
    wait_for(lambda: mirror.error, "the outage to be noticed")
    assert mirror.get("before")
    cluster.start_api_server()
    cluster.kubectl("delete", "lease", "before", "--namespace=kube-public")
    wait_for(lambda: not mirror.snapshot() and not mirror.error, "the deletion")
    mirror.stop()


def test_installing_needs_root(cluster):
    script = (
        "import os; import kubedial.cli.agent as a, kubedial.cli as c; os.setuid(65534); c.main()"
    )
    done = subprocess.run(
        [product.PYTHON, "-c", script, "agent", "install"],
        capture_output=True,
        text=True,
        check=False,
    )
    check_refusal(done, 2, "needs root", "sudo")


def test_an_install_that_cannot_work_changes_nothing(cluster):
    node = cluster.add_node("n1")
    units = "/etc/systemd/system"

    def check_install_fails(*words):
        files = ("find", "/etc", "/var/lib", "/run", "-maxdepth", "4", "-name", "*kube*")
        before = node.run(*files).stdout
        check_refusal(node.run("kubedial", "agent", "install", check=False), 1, *words)
        assert sorted(node.run(*files).stdout.split()) == sorted(before.split())

    node.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--max-pods=7\n")
    check_install_fails("not safe now", "maxPods (--max-pods)")
    node.run("rm", "/etc/default/kubelet")

    refuse = "[Service]\nExecStartPre=/bin/sh -c '! ls -d /etc/kubernetes/kubelet.conf.d'\n"
    node.write(f"{units}/kubelet.service.d/20-picky.conf", refuse)
    node.run("systemctl", "daemon-reload")
    check_install_fails("did not come back", "has been undone")
    assert cluster.configz("n1")["maxPods"] == 110

    node.swap_kubelet("1.29")
    check_install_fails("v1.29", "1.30 or later")

    node.run("sh", "-c", "systemctl stop kubelet; rm /usr/lib/systemd/system/kubelet.service")
    node.run("systemctl", "daemon-reload")
    check_install_fails("no kubelet")


def test_a_plain_unit_under_another_node_name_keeps_all_of_its_flags(cluster):
    node = cluster.boot_node("host")
    login = (f"--token={cluster.join_token}", "--discovery-token-unsafe-skip-ca-verification")
    options = ("--node-name=alias", "--ignore-preflight-errors=all")
    node.run("kubeadm", "join", cluster.endpoint, *login, *options)
    flags = "--kubeconfig /etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml \\\n"
    flags += ' --hostname-override=alias "--kube-reserved=cpu=10m, pid=5" ${MORE}'
    unit = "[Service]\nEnvironment=MORE=--max-pods=77\nExecStart=\n"
    unit += f"ExecStart=/usr/bin/kubelet {flags}\n"
    wait_for(lambda: "alias" in cluster.kubectl("get", "nodes"), "the node")
    node.write("/etc/systemd/system/kubelet.service.d/20-plain.conf", unit)
    node.run("sh", "-c", "systemctl daemon-reload; systemctl restart kubelet")
    before = cluster.configz("alias")
    product.start_controller(cluster)
    node.run("kubedial", "agent", "install")
    text = product.profile("p", {"registryBurst": 11}, nodeSelector=None, nodeNames=["alias"])
    cluster.kubectl("apply", "-f-", input=text)
    cluster.kubectl("wait", "--for=condition=Ready", "kubeletprofile/p", "--timeout=90s")
    assert cluster.configz("alias") == before | {"registryBurst": 11}
