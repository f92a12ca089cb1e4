"""A node under the real kubeadm: patches, a join, adoption, an upgrade."""

import json

import pytest
import yaml

from sandbox import Sandbox, product, wait_for
from sandbox.control_plane import CRI_SOCKET
from tests.real import kubeadm_oracle as oracle
from tests.real.kubeadm_cases import CASES
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

CONFIG = "/var/lib/kubelet/config.yaml"
OWN = {"maxPods": 77, "kubeReserved": {"cpu": "100m"}, "podPidsLimit": 4096}
FLAGS = {"remove": ["pod-infra-container-image"], "set": {"housekeeping-interval": "15s"}}


@shared_fixture
def cluster():
    with Sandbox("adm-kubeadm") as cluster:
        cluster.boot_node("special", "1.33")
        product.install_crds(cluster)
        product.start_controller(cluster)
        yield cluster


def kubedial(cluster, *args, code=0, input=None):  # noqa: A002
    done = cluster.run("kubedial", *args, check=False, input=input)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def own_values(cluster):
    return {name: cluster.configz("special").get(name) for name in OWN}


def upgrade_issues(cluster, *args, code=0):
    found = json.loads(kubedial(cluster, "upgrade-check", "-o", "json", *args, code=code))["issues"]
    return [issue for issue in found if issue["outcome"] != "GateChanges"]


def test_patches_give_the_file_that_kubeadm_writes(cluster):
    cases = CASES | oracle.generated(seed=1, count=25)
    differing, refused = oracle.disagreements(cluster.node("special"), cases)
    assert differing == {}
    assert len(cases) / 5 < refused < len(cases) / 2


@pytest.mark.spoils_cluster
@pytest.mark.extended
def test_a_nodes_own_settings_last_from_its_join_to_an_upgrade(cluster):
    check_that_a_join_starts_with_the_exported_settings(cluster)
    check_that_upgrade_check_names_what_kubeadm_would_discard(cluster)
    check_that_import_then_apply_restarts_no_kubelet(cluster)
    check_that_adopted_settings_outlive_an_upgrade(cluster)
    check_that_the_node_is_exported_as_kubeadm_would_write_it(cluster)


def check_that_a_join_starts_with_the_exported_settings(cluster):
    node = cluster.node("special")
    join = cluster.join_configuration(criSocket=CRI_SOCKET)
    node.write("/root/node.yaml", yaml.safe_dump_all([join, json.loads(product.profile("p", OWN))]))
    node.run("kubedial", "agent", "install")
    said = node.run("kubedial", "export", "/root/node.yaml", "--output-dir=/root/out")
    node.join("--config=/root/out/join.yaml")
    first_run = product.read_kubelet_run(node)

    assert cluster.join_token not in said.stdout + said.stderr
    assert own_values(cluster) == OWN
    assert yaml.safe_load(node.read(CONFIG))["maxPods"] == 77
    client = product.connect(cluster)
    wait_for(lambda: product.node_status(client, "special").state, "the agent to report")
    render = ("kubedial", "render", "--node=special")
    wait_for(lambda: cluster.run(*render, check=False).stdout, "the node's report")
    assert product.read_kubelet_run(node) == first_run


def check_that_upgrade_check_names_what_kubeadm_would_discard(cluster):
    lost = [each["field"] for each in upgrade_issues(cluster) if each["outcome"] == "Lost"]
    assert lost == ["kubeReserved.cpu", "maxPods", "podPidsLimit"]


def check_that_import_then_apply_restarts_no_kubelet(cluster):
    plain = cluster.add_node("plain", "1.31")
    without_agent = kubedial(cluster, "import", "--all-nodes")
    product.install_agent(cluster, plain)

    def running():
        return [
            (product.read_kubelet_run(node), cluster.configz(node.name)) for node in cluster.nodes
        ]

    before, profiles = running(), kubedial(cluster, "import", "--all-nodes")
    kubedial(cluster, "apply", "--yes", "-f", "-", input=profiles)

    assert running() == before
    assert profiles == without_agent == kubedial(cluster, "import", "--all-nodes")
    shared, particular = (each["spec"] for each in yaml.safe_load_all(profiles))
    assert (shared["nodeSelector"], shared["config"]["failSwapOn"]) == ({}, False)
    assert (particular["nodeNames"], particular["config"]) == (["special"], OWN)
    assert "maxPods: 77" in cluster.node("special").read(product.DROP_IN)


def check_that_adopted_settings_outlive_an_upgrade(cluster):
    node = cluster.node("special")
    adopted = kubedial(cluster, "import", "--node=special")
    assert yaml.safe_load(adopted)["spec"]["config"] == OWN
    kubedial(cluster, "apply", "--yes", "-f", "-", input=adopted)
    flags = product.profile("flags", None, nodeSelector=None, nodeNames=["special"], flags=FLAGS)
    kubedial(cluster, "apply", "--yes", "-f", "-", input=flags)
    assert upgrade_issues(cluster, "--node=special", "--strict") == []

    node.run("kubeadm", "upgrade", "node", "--ignore-preflight-errors=all")
    assert "maxPods" not in node.read(CONFIG)
    node.swap_kubelet("1.34")

    version = ("get", "node", "special", "--output=jsonpath={.status.nodeInfo.kubeletVersion}")
    wait_for(lambda: cluster.kubectl(*version).startswith("v1.34"), "the new kubelet")
    assert own_values(cluster) == OWN
    assert "--pod-infra-container-image" in node.read("/var/lib/kubelet/kubeadm-flags.env")
    command = " ".join(product.read_kubelet_command(node))
    assert "--pod-infra-container-image" not in command
    assert "--housekeeping-interval=15s" in command


def check_that_the_node_is_exported_as_kubeadm_would_write_it(cluster):
    patch = yaml.safe_load(kubedial(cluster, "export", "--node=special", "--format=patches"))
    whole = kubedial(cluster, "export", "--node=special", "--format=file")
    rendered = kubedial(cluster, "render", "--config=-", "-o", "json", input=whole)

    assert OWN.items() <= patch.items()
    assert json.loads(rendered).items() >= cluster.configz("special").items()
