"""Installing on each layout of a kubelet's unit, and uninstalling again. The order matters."""

import json

import pytest

from kubedial.api.nodeconfig import NODE_CONFIGS
from sandbox import Sandbox, product, wait_for

pytestmark = pytest.mark.real

UNITS = "/etc/systemd/system"
KUBEADM_UNIT = "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"
OWN_FOLDER = "/usr/local/etc/kubelet.d"
HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
NODES = ("own-dir", "plain", "rpm")


@pytest.fixture(scope="module")
def cluster():
    with Sandbox("test-install") as cluster:
        own, plain, rpm = cluster.add_nodes(*NODES)
        own.write(f"{OWN_FOLDER}/10-site.conf", f"{HEADER}registryBurst: 12\n")
        own.write("/etc/default/kubelet", f"KUBELET_EXTRA_ARGS=--config-dir {OWN_FOLDER}\n")
        flags = "--kubeconfig /etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml"
        command = f"[Service]\nExecStart=\nExecStart=/usr/bin/kubelet {flags}\n"
        plain.write(f"{UNITS}/kubelet.service.d/override.conf", command)
        rpm.run("sed", "-i", "s,/etc/default/,/etc/sysconfig/,", KUBEADM_UNIT)
        rpm.write("/etc/sysconfig/kubelet", "KUBELET_EXTRA_ARGS=--registry-burst=13\n")
        for node in cluster.nodes:
            node.run("sh", "-c", "systemctl daemon-reload; systemctl restart kubelet")
        cluster.run_pods(per_node=1)
        cluster.first = {node.name: appearance(cluster, node) for node in cluster.nodes}
        cluster.first_containers = product.containers(cluster)
        cluster.first_objects = objects(cluster)
        product.install_crds(cluster)
        cluster.controller = product.start_controller(cluster)
        cluster.client = product.connect(cluster)
        yield cluster


def appearance(cluster, node):
    unit = node.run("systemctl", "cat", "kubelet").stdout
    return cluster.configz(node.name), product.traces(node), unit


def objects(cluster):
    kinds = "ns,crd,clusterroles,clusterrolebindings,roles,rolebindings"
    kinds += ",validatingadmissionpolicies,validatingadmissionpolicybindings"
    nodes = json.loads(cluster.kubectl("get", "nodes", "--output=json"))["items"]
    marks = [(n["metadata"]["labels"], n["metadata"]["annotations"], n["spec"]) for n in nodes]
    for *_, spec in marks:  # Kubernetes taints a node for a moment when its kubelet restarts.
        taints = spec.get("taints", ())
        spec["taints"] = [each for each in taints if each["key"] != "node.kubernetes.io/not-ready"]
    return cluster.kubectl("get", kinds, "--all-namespaces", "--output=name"), marks


def runs(cluster):
    return {node.name: product.kubelet_run(node) for node in cluster.nodes}


def has_the_flag(node):
    command = "cat /proc/$(systemctl show --value --property=MainPID kubelet)/cmdline"
    return "--config-dir" in node.run("sh", "-c", command).stdout


def apply(cluster, config, name="dense", **spec):
    text = product.profile(name, config, **spec)
    return cluster.run("kubedial", "apply", "--yes", "-f-", input=text, check=False, timeout=180)


def test_a_dry_run_says_what_it_would_do_and_does_none_of_it(cluster):
    node, before = cluster.node("rpm"), runs(cluster)
    said = node.run("kubedial", "agent", "install", "--dry-run").stderr
    assert f"would write {UNITS}/kubelet.service.d/zz-kubedial.conf" in said
    assert "by a restart" in said
    assert (appearance(cluster, node), runs(cluster)) == (cluster.first["rpm"], before)


def test_drop_ins_that_the_flag_would_bring_to_life_stop_an_install(cluster):
    node, dormant = cluster.node("rpm"), "/etc/kubernetes/kubelet.conf.d/old.conf"
    node.write(dormant, f"{HEADER}maxPods: 1\n")
    done = node.run("kubedial", "agent", "install", "--no-restart", check=False)
    assert (done.returncode, dormant in done.stderr) == (1, True)
    node.run("rm", "-r", dormant.rpartition("/")[0])
    assert appearance(cluster, node) == cluster.first["rpm"]


def test_an_edit_that_systemd_has_not_read_stops_an_install(cluster):
    node, edit = cluster.node("rpm"), f"{UNITS}/kubelet.service.d/20-new.conf"
    for change in (f"mkdir -p $(dirname {edit}); echo > {edit}", f"echo >> {edit}", f"rm {edit}"):
        node.run("sh", "-c", change)
        done = node.run("kubedial", "agent", "install", "--no-restart", check=False)
        assert (done.returncode, edit in done.stderr) == (1, True)
        node.run("systemctl", "daemon-reload")
    node.run("rmdir", edit.rpartition("/")[0])


def test_an_install_that_loses_its_terminal_is_undone(cluster):
    node = cluster.node("rpm")
    script = "kubedial agent install 2>/tmp/said & until grep -qs restarting /tmp/said; do :; done"
    done = node.run("sh", "-c", f"{script}; kill -HUP $!; wait $!", check=False)
    assert (done.returncode, has_the_flag(node)) == (130, False)
    assert appearance(cluster, node) == cluster.first["rpm"]


def test_uninstalling_leaves_a_folder_that_someone_else_has_named_since(cluster):
    node, folder = cluster.node("rpm"), "/etc/kubernetes/kubelet.conf.d"
    node.run("kubedial", "agent", "install", "--no-restart")
    theirs = node.read("/etc/sysconfig/kubelet")
    node.write("/etc/sysconfig/kubelet", f"{theirs.strip()} --config-dir={folder}\n")
    node.run("kubedial", "agent", "uninstall")
    node.run("rmdir", folder)
    node.write("/etc/sysconfig/kubelet", theirs)
    assert appearance(cluster, node) == cluster.first["rpm"]


def test_a_node_whose_agent_has_never_answered_is_not_called_uninstalled(cluster):
    done = cluster.run("kubedial", "uninstall", "--node=plain", "--yes", check=False)
    assert (done.returncode, "no agent has answered on plain" in done.stderr) == (1, True)


def test_installing_restarts_no_kubelet_and_a_second_time_not_even_the_agent(cluster):
    before = runs(cluster)
    for node in cluster.nodes:
        product.install_agent(cluster, node, "--no-restart")
        assert product.node_status(cluster.client, node.name).drift == ()
    pid = product.agent_pid(node)
    assert "up to date" in node.run("kubedial", "agent", "install").stderr
    assert (product.agent_pid(node), runs(cluster)) == (pid, before)


def test_an_upgrade_that_was_cut_short_is_finished_by_the_next(cluster):
    node = cluster.node("plain")
    node.run("sed", "-i", "s/=logfmt/=json/", f"{UNITS}/kubedial-agent.service")
    node.run("kubedial", "agent", "install", "--log-format=json")
    assert "=json" in node.read(f"/proc/{product.agent_pid(node)}/cmdline")
    node.run("kubedial", "agent", "install")


def test_the_agent_is_confined(cluster):
    node = cluster.node("own-dir")
    pid = product.agent_pid(node)
    status = dict(line.split(":\t", 1) for line in node.read(f"/proc/{pid}/status").splitlines())
    assert (int(status["CapBnd"], 16).bit_count(), status["NoNewPrivs"]) == (2, "1")
    assert status["Seccomp"] == "2"
    for folder in ("/usr/bin", UNITS, "/etc/kubernetes/manifests"):
        done = node.run(
            "nsenter", "--mount", f"--target={pid}", "touch", f"{folder}/x", check=False
        )
        assert "Read-only" in done.stderr


def test_an_agent_that_does_not_start_gives_way_to_the_one_before(cluster):
    node = cluster.node("plain")
    unit = node.read(f"{UNITS}/kubedial-agent.service")
    picky = f"[Service]\nExecStartPre=/bin/sh -c '! grep =json {UNITS}/kubedial-agent.service'\n"
    node.write("/run/systemd/system/kubedial-agent.service.d/a.conf", picky)
    done = node.run("kubedial", "agent", "install", "--log-format=json", check=False)
    assert (done.returncode, "The earlier agent is back" in done.stderr) == (1, True)
    assert node.read(f"{UNITS}/kubedial-agent.service") == unit
    wait_for(lambda: product.agent_pid(node), "the earlier agent")
    node.run("sh", "-c", "rm -r /run/systemd/system/kubedial-*; systemctl daemon-reload")


def test_a_kubelet_that_cannot_take_the_flag_loses_it_again_and_no_other_gets_it(cluster):
    plain, rpm, before = cluster.node("plain"), cluster.node("rpm"), runs(cluster)
    picky = "[Service]\nExecStartPre=/bin/sh -c '! echo \"$KUBEDIAL_ARGS\" | grep config-dir'\n"
    plain.write(f"{UNITS}/kubelet.service.d/20-picky.conf", picky)
    plain.run("systemctl", "daemon-reload")
    done = apply(cluster, {"maxPods": 140}, nodeSelector=None, nodeNames=["plain", "rpm"])
    assert done.returncode == 1
    assert product.node_status(cluster.client, "plain").state == "RolledBack"
    assert cluster.configz("plain") == cluster.first["plain"][0]
    assert (has_the_flag(plain), product.kubelet_run(rpm)) == (False, before["rpm"])
    plain.run("sh", "-c", f"rm {UNITS}/kubelet.service.d/20-picky.conf; systemctl daemon-reload")


def test_the_first_change_brings_the_flag_and_keeps_every_other(cluster):
    done = apply(cluster, {"maxPods": 150}, rollout={"soak": "0s", "maxUnavailable": 3})
    assert done.returncode == 0, done.stderr
    for node in cluster.nodes:
        assert cluster.configz(node.name) == cluster.first[node.name][0] | {"maxPods": 150}
        assert product.node_status(cluster.client, node.name).drift == ()
    assert "maxPods: 150" in cluster.node("own-dir").read(f"{OWN_FOLDER}/90-kubedial.conf")


@pytest.mark.parametrize("victims", [("crd", "--all"), ("namespace", "kubedial-system")])
def test_deleting_our_objects_by_accident_restarts_no_kubelet(cluster, victims):
    before = runs(cluster)
    cluster.kubectl("delete", *victims, timeout=120)
    cluster.controller.terminate()
    product.install_crds(cluster)
    cluster.controller = product.start_controller(cluster)
    wait_for(lambda: all(product.node_status(cluster.client, n).state for n in NODES), "the agents")
    assert apply(cluster, {"maxPods": 150}).returncode == 0
    for name in NODES:
        assert product.node_status(cluster.client, name).active.name.startswith("dense@")
    assert runs(cluster) == before


def test_one_node_can_be_left_with_its_settings_and_taken_up_again(cluster):
    node, before = cluster.node("rpm"), runs(cluster)
    cluster.run("kubedial", "uninstall", "--node=rpm", "--keep-settings", "--yes")
    left = {
        path.rpartition("/")[2] for path in {*product.traces(node)} - {*cluster.first["rpm"][1]}
    }
    assert left == {"kubelet.conf.d", "90-kubedial.conf", ".kubedial-flag", "zz-kubedial.conf"}
    assert runs(cluster) == before
    node.run("systemctl", "restart", "kubelet")
    assert cluster.configz("rpm")["maxPods"] == 150
    before = runs(cluster)
    product.install_agent(cluster, node)
    assert apply(cluster, {"maxPods": 150}).returncode == 0
    assert runs(cluster) == before


def test_a_node_that_cannot_give_its_settings_up_keeps_its_agent_and_says_why(cluster):
    node = cluster.node("own-dir")
    node.write(f"{OWN_FOLDER}/20-edit.conf", f"{HEADER}eventBurst: 77\n")
    done = cluster.run("kubedial", "uninstall", "--node=own-dir", "--yes", check=False)
    assert (done.returncode, "eventBurst" in done.stderr) == (1, True), done.stderr
    assert product.agent_pid(node)
    assert cluster.client.get(NODE_CONFIGS, "own-dir").spec.uninstall is None
    node.run("rm", f"{OWN_FOLDER}/20-edit.conf")


def test_uninstalling_from_the_cluster_leaves_no_trace(cluster):
    # What a deleted profile has left on a node has no rollout to take it back.
    options = {"nodeSelector": None, "nodeNames": ["plain"], "deletionPolicy": "Retain"}
    assert apply(cluster, {"eventBurst": 99}, "left-behind", **options).returncode == 0
    cluster.kubectl("delete", "kubeletprofile", "left-behind")
    cluster.run("kubedial", "uninstall", "--yes", timeout=240)
    for node in cluster.nodes:
        assert appearance(cluster, node) == cluster.first[node.name]
    assert objects(cluster) == cluster.first_objects
    assert product.containers(cluster) == cluster.first_containers
