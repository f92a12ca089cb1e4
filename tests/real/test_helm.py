"""The chart on real nodes: installed anew, and taking over from the first release's manifests."""

import json

import pytest

from bundling import bundle, image
from bundling.archives import read_files
from bundling.project import CHECKOUT
from kubedial.api.install.installer import INSTALLER
from kubedial.api.meta import NAMESPACE
from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.profile import PROFILES
from kubedial.api.report import NODE_REPORTS
from kubedial.engine.change.policy import POLICY_FILE
from sandbox import Sandbox, product, wait_for
from sandbox.releases import tool_binary
from tests.real.first_release import build_first_release

pytestmark = [pytest.mark.real, pytest.mark.extended, pytest.mark.timeout(900)]

CHART, OURS = CHECKOUT / "deploy/helm/kubedial", f"--namespace={NAMESPACE}"


def helm(cluster, *args, version="helm", check=True):
    return cluster.run(tool_binary(version), *args, "--timeout=5m", timeout=320, check=check)


def install(cluster, name, *options, version="helm"):
    repository, _, tag = name.rpartition(":")
    chosen = f"--set=image.repository={repository},image.tag={tag},controller.replicas=1"
    command = ("upgrade", "--install", "kubedial", CHART, OURS, "--create-namespace", "--wait")
    helm(cluster, *command, chosen, *options, version=version)
    # Helm 3 allows a DaemonSet its maxUnavailable, which on one node is all of it.
    cluster.kubectl("rollout", "status", f"daemonset/{INSTALLER}", OURS, timeout=200)


def roll_out_with_helm(cluster, max_pods):
    chart = cluster.directory / "profiles"
    (chart / "templates").mkdir(parents=True, exist_ok=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: profiles, version: 1.0.0}")
    (chart / "templates/dense.yaml").write_text(
        product.profile("dense", {"maxPods": max_pods}, "5s")
    )
    helm(cluster, "upgrade", "--install", "profiles", chart, "--wait")


def test_helm_installs_waits_for_a_rollout_and_uninstalls_without_harm():
    with Sandbox("helm-test") as cluster:
        node, client = cluster.add_node("n1"), product.connect(cluster)
        traces, kubelet = product.find_traces(node), product.read_kubelet_run(node)
        name = product.load_image(cluster)

        def await_policy(allow, deny):
            def is_reported():
                report = client.find(NODE_REPORTS, "n1")
                policy = report and report.status.layers and report.status.policy
                return policy and (policy.allow, policy.deny) == (allow, deny)

            wait_for(is_reported, "the node's policy")

        install(cluster, name, "--set=agents.policy.allow={--lock-file},agents.policy.deny={port}")
        await_policy(("--lock-file",), ("port",))
        assert product.read_kubelet_run(node) == kubelet

        for max_pods in (150, 160):
            roll_out_with_helm(cluster, max_pods)
            assert client.get(PROFILES, "dense").status.nodes.updated == 1
            assert cluster.configz("n1")["maxPods"] == max_pods

        kubelet, written = product.read_kubelet_run(node), node.read(POLICY_FILE)
        install(cluster, name)
        await_policy((), ())
        node.write(POLICY_FILE, "deny: [maxPods]\n")
        install(cluster, name, "--set=agents.policy.allow={maxPods}")
        assert node.read(POLICY_FILE) == "deny: [maxPods]\n"
        node.write(POLICY_FILE, written)

        removed = helm(cluster, "uninstall", "kubedial", OURS, "--wait")
        print(removed.stdout, removed.stderr)
        assert "kubedial uninstall --keep-settings" in removed.stderr
        assert not client.get(PROFILES, "dense").metadata.deletion_timestamp
        assert client.get(NODE_CONFIGS, "n1").status.state == "Promoted"
        assert product.read_kubelet_run(node) == kubelet

        cluster.run("kubedial", "uninstall", "--keep-settings", "--yes", timeout=200)
        wait_for(lambda: not product.agent_pid(node), "the agent to go")
        assert product.read_kubelet_run(node) == kubelet
        assert "/etc/kubedial" not in {*product.find_traces(node), *traces}


@pytest.mark.parametrize(
    ("version", "options"), [("helm", ["--force-conflicts"]), ("helm3", [])], ids=["4", "3"]
)
def test_helm_takes_over_from_the_first_releases_manifests(version, options):
    first = build_first_release()
    with Sandbox(f"takeover-{version}") as cluster:
        node, client = cluster.add_node("n1"), product.connect(cluster)
        old, today = "localhost/kubedial:first", bundle.build()
        files = {n: f for n, f in read_files(first).items() if n not in today.runtime}
        archive = image.archive([bundle.Bundle(today.arch, today.runtime, files)], old)
        node.run("ctr", "--namespace=k8s.io", "images", "import", "-", input=archive)
        command = first / "bin/kubedial"
        manifests = cluster.run(command, "manifests", f"--image={old}", "--agents").stdout
        cluster.kubectl("apply", "--filename=-", input=manifests)
        cluster.kubectl("rollout", "status", f"daemonset/{INSTALLER}", OURS, timeout=200)
        wait_for(lambda: product.node_status(client, "n1").state, "the agent")
        profile = product.profile("old", {"maxPods": 150})
        cluster.run(command, "apply", "--yes", "-f-", input=profile, timeout=200)
        kubelet, before = product.read_kubelet_run(node), product.node_status(client, "n1").active

        install(cluster, product.load_image(cluster), "--take-ownership", *options, version=version)

        assert node.read("/opt/kubedial-agent/current/BUNDLE").strip() == today.id
        crd = json.loads(cluster.kubectl("get", "crd", "kubeletprofiles.kubedial.io", "-ojson"))
        assert '"checks"' in json.dumps(crd["spec"])
        wait_for(lambda: product.node_status(client, "n1").features, "the new agent's status")
        assert product.node_status(client, "n1").active == before
        assert product.read_kubelet_run(node) == kubelet
        profile = product.profile("old", {"maxPods": 160})
        cluster.run("kubedial", "apply", "--yes", "-f-", input=profile, timeout=200)
