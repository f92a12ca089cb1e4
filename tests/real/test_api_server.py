"""The CRDs, the client and the commands' handling of bad input, against a real API server."""

import json
import subprocess

import pytest

from kubedial.api.core import CONFIG_MAPS, LEASES
from kubedial.api.profile import PROFILES
from kubedial.api.profile_reader import profile_problems
from kubedial.kube import errors
from kubedial.kube.client import build_path
from kubedial.kube.informer import Informer
from sandbox import Sandbox, product, wait_for
from tests.real.sharing import shared_fixture

pytestmark = [pytest.mark.real, pytest.mark.extended]

GOOD = product.profile("p", {"maxPods": 150})


@shared_fixture
def cluster():
    with Sandbox("test-api-server") as cluster:
        cluster.has_crds = False
        yield cluster


@pytest.fixture
def crds(cluster):
    if not cluster.has_crds:
        product.install_crds(cluster)
        cluster.has_crds = True


def check_refusal(done, status, *words):
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    for word in words:
        assert word in done.stderr


@pytest.mark.fresh_cluster
def test_a_cluster_that_cannot_be_used_is_explained(cluster, tmp_path):
    def check(kubeconfig, *words):
        for command in (["status"], ["apply", "--yes", "-f", "-"], ["controller"]):
            argv = ["kubedial", *command, f"--kubeconfig={kubeconfig}"]
            check_refusal(cluster.run(*argv, input=GOOD, check=False, timeout=30), 2, *words)

    check(cluster.kubeconfig, "CRDs are not installed", "kubedial manifests")
    check(tmp_path / "none", "no kubeconfig at")
    config = json.loads(cluster.kubectl("config", "view", "--raw", "-o", "json"))
    config["clusters"][0]["cluster"]["server"] = "https://127.0.0.1:1"
    (tmp_path / "closed").write_text(json.dumps(config))
    check(tmp_path / "closed", "cannot reach the API server at https://127.0.0.1:1")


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
@pytest.mark.usefixtures("crds")
def test_a_file_is_judged_as_the_api_server_judges_it(cluster, spec, valid):
    document = json.loads(GOOD)
    document["spec"] |= spec
    argv = ("kubectl", "apply", "--dry-run=server", "-f-")
    done = cluster.run(*argv, input=json.dumps(document), check=False)
    assert (done.returncode == 0, not profile_problems(document)) == (valid, valid), done.stderr


@pytest.mark.usefixtures("crds")
def test_one_malformed_profile_keeps_the_whole_file_from_being_applied(cluster):
    header = "apiVersion: kubedial.io/v1beta1\nkind: KubeletProfile\n"
    bad = header + "metadata: {name: q}\nspec:\n  nodeSelectr: {}\n"
    done = cluster.run(
        "kubedial", "apply", "--yes", "-f-", input=f"---\n{GOOD}\n---\n{bad}", check=False
    )
    check_refusal(done, 1, ":8", "nodeSelectr", "nodeSelector")
    assert product.connect(cluster).list(PROFILES).items == []


@pytest.mark.usefixtures("crds")
def test_failures_arrive_as_our_own_errors(cluster):
    client, leases = product.connect(cluster), LEASES.within("default")
    assert client.find(PROFILES, "none") is None
    client.create(leases, {"metadata": {"name": "twice"}})
    with pytest.raises(errors.ConflictError):
        client.create(leases, {"metadata": {"name": "twice"}})
    with pytest.raises(errors.RequestError, match="Invalid value"):
        client.create(leases, {"metadata": {"name": "Not A Name"}})


def test_the_server_behaves_as_the_scripted_one_is_told_to(cluster):
    client, maps = product.connect(cluster), CONFIG_MAPS.within("kube-node-lease")
    # Above 128 KiB, the reply is compressed.
    client.create(maps, {"metadata": {"name": "large"}, "data": {"text": "x" * 200_000}})
    assert len(client.get(maps, "large").data["text"]) == 200_000
    future = str(int(client.list(maps).version) + 10**6)
    assert list(client.watch(maps, future, 1, 30)) == []
    with pytest.raises(errors.ExpiredError, match="Too large resource version"):
        client.request("GET", build_path(maps, resourceVersion=future))


def test_an_informer_outlives_a_restart_of_the_api_server(cluster):
    client, leases = product.connect(cluster), LEASES.within("kube-public")
    informer = Informer(client, leases, lambda _: None)
    informer.start()
    client.create(leases, {"metadata": {"name": "before"}})
    wait_for(lambda: informer.get("before"), "an event")
    cluster.stop_api_server()
    wait_for(lambda: informer.error, "the outage to be noticed")
    assert informer.get("before")
    cluster.start_api_server()
    cluster.kubectl("delete", "lease", "before", "--namespace=kube-public")
    wait_for(lambda: not informer.snapshot() and not informer.error, "the deletion")
    informer.stop()


def test_installing_needs_root():
    script = "import os, kubedial.cli.commands.agent; os.setuid(65534); kubedial.cli.main()"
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

    node.write(f"{units}/kubedial-agent.service.d/a.conf", "[Service]\nExecStartPre=/bin/false\n")
    unit = node.run("systemctl", "cat", "kubelet").stdout
    check_install_fails("the agent did not start", "It is not installed")
    assert node.run("systemctl", "cat", "kubelet").stdout == unit

    node.swap_kubelet("1.29")
    check_install_fails("v1.29", "1.30 or later")

    node.run("sh", "-c", "systemctl stop kubelet; rm /usr/lib/systemd/system/kubelet.service")
    node.run("systemctl", "daemon-reload")
    check_install_fails("no kubelet")


@pytest.mark.usefixtures("crds")
@pytest.mark.spoils_cluster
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

    cluster.kubectl("delete", "node", "alias")
    says = ("systemctl", "show", "--property=StatusText", "kubedial-agent")
    wait_for(lambda: "has no Node alias" in node.run(*says).stdout, "the agent to say so")
