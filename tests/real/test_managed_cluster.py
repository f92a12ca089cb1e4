"""What a cloud's cluster does otherwise than kubeadm's, on nodes with the clouds' layouts."""

import shutil

import pytest

from bundling.archives import read_files
from kubedial.api.core import CONFIG_MAPS, NODES
from kubedial.api.nodeconfig import NODE_CONFIGS
from sandbox import Sandbox, product, wait_for
from tests.real.first_release import build_first_release
from tests.real.sharing import shared_fixture
from tests.real.test_layouts import FATAL, GOOD, LayoutNode

pytestmark = [pytest.mark.real, pytest.mark.extended]


@shared_fixture
def cluster():
    with Sandbox("layouts-managed") as cluster:
        product.install(cluster)
        for name in ("kubeadm-config", "kubelet-config"):
            product.connect(cluster).delete(CONFIG_MAPS.within("kube-system"), name)
        yield cluster


@pytest.mark.fresh_cluster
def test_the_commands_need_nothing_of_kubeadm_and_an_import_restarts_nothing(cluster):
    nodes = [cluster.add_node(layout, layout=layout) for layout in ("aks", "eks-config-dir")]
    for node in nodes:
        product.install_agent(cluster, node)
    runs = list(map(product.read_kubelet_run, nodes))

    def run(*arguments, **options):
        done = cluster.run("kubedial", *arguments, **options)
        print(arguments, done.stdout, done.stderr)
        return done.stdout

    assert "--max-pods" in run("explain", "maxPods", "--node=aks")
    assert "40-nodeadm.conf" in run("explain", "maxPods", "--node=eks-config-dir")
    assert "Read 2 of 2 nodes" in run("audit")
    upgrade = run("upgrade-check", "--to=1.35", check=False)  # It fails on a host with cgroup v1.
    assert ("2 checked" in upgrade, "kubeadm" in upgrade) == (True, False)
    run("apply", "--yes", "-f-", input=run("import", "--all-nodes"), timeout=300)
    run("doctor")
    assert list(map(product.read_kubelet_run, nodes)) == runs
    product.delete_profiles(cluster)


@pytest.mark.parametrize(("layout", "keeps_its_node"), [("gke", True), ("kops", False)])
def test_a_machine_with_a_new_disk_gets_its_profile_again(
    cluster, tmp_path, layout, keeps_its_node
):
    """A repair gives the machine a new disk. An autoscaler deletes its Node as well."""
    machine = LayoutNode(cluster, layout)
    node = machine.node = cluster.add_node(layout, layout=layout)
    shutil.copytree(node.disk.root / "etc", tmp_path / "etc", symlinks=True)
    machine.install()
    before = machine.apply(GOOD, machine.case.removed_for_good, until="Promoted")

    node.cut_power()
    if not keeps_its_node:
        machine.client.delete(NODES, layout)
        wait_for(lambda: not machine.client.find(NODE_CONFIGS, layout), "the node's objects to go")
    for path in ("etc", "var/lib/kubedial", "var/lib/kubelet/kubedial-joined"):
        cluster.run("rm", "-r", node.disk.root / path)
    shutil.copytree(tmp_path / "etc", node.disk.root / "etc", symlinks=True)
    node.power_on()
    assert cluster.configz(layout, 180)["maxPods"] == 110

    machine.install()
    wait_for(lambda: cluster.configz(layout)["maxPods"] == 150, "the profile to come back")
    wait_for(lambda: machine.status.state == "Promoted", "its trial to end")
    assert machine.status.active.name == before.active.name


def test_a_failure_that_the_first_release_stored_outlasts_flags_in_a_new_order(cluster):
    machine = LayoutNode(cluster, "eks")
    node = machine.node = cluster.add_node("eks", layout="eks")
    # That release ran the plugin with its own variables.
    variables = (
        "PATH=/opt/aws/bin:/usr/sbin:/usr/bin HTTPS_PROXY=http://127.0.0.1:3128 "
        "NO_PROXY=10.0.0.0/8,10.199.0.1 AWS_SHARED_CREDENTIALS_FILE=/eks-hybrid/.aws/credentials"
    )
    unit = f"[Service]\nEnvironment={variables}\n"
    node.write("/run/systemd/system/kubedial-agent.service.d/plugin.conf", unit)
    product.copy_bundle(node, read_files(build_first_release()))
    product.install_agent(cluster, node, "--no-restart")
    machine.apply(GOOD, (), until="Promoted")
    machine.apply(FATAL, (), until="RolledBack", reason="KubeletCrashed")

    product.copy_bundle(node)
    machine.install()
    wait_for(lambda: machine.status.local_config, "the new agent to report")
    machine.own_configz = cluster.configz("eks")
    machine.check_that_a_boot_changes_nothing()


def test_a_profile_takes_over_from_the_images_drop_in_once_that_is_removed():
    reserved = {"systemReserved": {"cpu": "9m", "memory": "99Mi"}}
    with Sandbox("layouts-sizing") as cluster:  # This node needs kubeadm's ConfigMaps to join.
        product.install(cluster)
        machine = LayoutNode(cluster, "cluster-api")
        node = machine.node = cluster.add_node("cluster-api", layout="cluster-api")
        own = cluster.configz(node.name)
        machine.install()
        machine.apply(reserved, (), until="Held", reason="ValueMasked")
        node.run("rm", "/var/lib/kubelet/kubelet.conf.d/kubelet-resource-sizing.conf")
        machine.apply(reserved, (), until="Held", reason="PendingEdits")
        cluster.run("kubedial", "rollout", "restart", node.name, timeout=300)
        assert cluster.configz(node.name) == own | reserved
        assert (machine.status.state, machine.status.drift) == ("Promoted", ())
