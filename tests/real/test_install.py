"""Installing on each layout of a kubelet's unit, and uninstalling again."""

import json

import pytest

from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.profile import PROFILES
from sandbox import IMAGE, Sandbox, product, wait_for
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

UNITS = "/etc/systemd/system"
KUBEADM_UNIT = "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"
OWN_FOLDER = "/usr/local/etc/kubelet.d"
HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
NODES = ("own-dir", "plain", "rpm")
ALL_AT_ONCE = {"soak": "0s", "maxUnavailable": len(NODES)}


@shared_fixture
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
        cluster.first_containers = product.list_containers(cluster)
        cluster.first_objects = objects(cluster)
        product.install_crds(cluster)
        cluster.controller = product.start_controller(cluster)
        cluster.client = product.connect(cluster)
        yield cluster


@pytest.fixture
def without_agents(cluster):
    product.delete_profiles(cluster)
    for node in filter(product.agent_pid, cluster.nodes):
        node.run("kubedial", "agent", "uninstall")


@pytest.fixture
def with_agents(cluster):
    for node in cluster.nodes:
        if not product.agent_pid(node):
            product.install_agent(cluster, node, "--no-restart")


@pytest.fixture
def before_the_first_change(cluster, with_agents):
    product.delete_profiles(cluster)
    assert [node.name for node in filter(has_the_flag, cluster.nodes)] == ["own-dir"]


@pytest.fixture
def with_a_profile(cluster, with_agents):
    profile = cluster.client.find(PROFILES, "dense")
    if not profile or profile.spec.config != {"maxPods": 150}:
        assert apply(cluster, {"maxPods": 150}, rollout=ALL_AT_ONCE).returncode == 0


def appearance(cluster, node):
    unit = node.run("systemctl", "cat", "kubelet").stdout
    return cluster.configz(node.name), product.find_traces(node), unit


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
    return {node.name: product.read_kubelet_run(node) for node in cluster.nodes}


def has_the_flag(node):
    command = "cat /proc/$(systemctl show --value --property=MainPID kubelet)/cmdline"
    return "--config-dir" in node.run("sh", "-c", command).stdout


def reloads(node):
    return node.run("systemctl", "show", "--property=UnitsLoadTimestampMonotonic").stdout


def run_gpu_pod(cluster, name, node, privileged=False):
    """It has a device node as NVIDIA's hook would give it. No driver is behind that."""
    container = {
        "name": "main",
        "image": IMAGE,
        "command": ["sh", "-c", "mknod /dev/nvidia0 c 195 0; sleep 1d"],
        "readinessProbe": {"exec": {"command": ["test", "-c", "/dev/nvidia0"]}, "periodSeconds": 1},
        "securityContext": {"privileged": privileged},
    }
    spec = {"nodeName": node, "terminationGracePeriodSeconds": 1, "containers": [container]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    cluster.kubectl("create", "--validate=false", "-f-", input=json.dumps(pod))
    cluster.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=60s")


def apply(cluster, config, name="dense", **spec):
    text = product.profile(name, config, **spec)
    return cluster.run("kubedial", "apply", "--yes", "-f-", input=text, check=False, timeout=180)


@pytest.mark.usefixtures("without_agents")
def test_a_dry_run_says_what_it_would_do_and_does_none_of_it(cluster):
    node, before = cluster.node("rpm"), runs(cluster)
    said = node.run("kubedial", "agent", "install", "--dry-run").stderr
    assert f"would write {UNITS}/kubelet.service.d/zz-kubedial.conf" in said
    assert "by a restart" in said
    assert (appearance(cluster, node), runs(cluster)) == (cluster.first["rpm"], before)


@pytest.mark.usefixtures("without_agents")
def test_drop_ins_that_the_flag_would_bring_to_life_stop_an_install(cluster):
    node, dormant = cluster.node("rpm"), "/etc/kubernetes/kubelet.conf.d/old.conf"
    node.write(dormant, f"{HEADER}maxPods: 1\n")
    done = node.run("kubedial", "agent", "install", "--no-restart", check=False)
    assert (done.returncode, dormant in done.stderr) == (1, True)
    node.run("rm", "-r", dormant.rpartition("/")[0])
    assert appearance(cluster, node) == cluster.first["rpm"]


@pytest.mark.usefixtures("without_agents")
def test_an_edit_that_systemd_has_not_read_stops_an_install(cluster):
    node, edit = cluster.node("rpm"), f"{UNITS}/kubelet.service.d/20-new.conf"
    for change in (f"mkdir -p $(dirname {edit}); echo > {edit}", f"echo >> {edit}", f"rm {edit}"):
        node.run("sh", "-c", change)
        done = node.run("kubedial", "agent", "install", "--no-restart", check=False)
        assert (done.returncode, edit in done.stderr) == (1, True)
        node.run("systemctl", "daemon-reload")
    node.run("rmdir", edit.rpartition("/")[0])


@pytest.mark.usefixtures("without_agents")
def test_an_install_that_loses_its_terminal_is_undone(cluster):
    node = cluster.node("rpm")
    install = "env --default-signal=HUP kubedial agent install"  # The tests may run under nohup.
    script = f"{install} 2>/tmp/said & until grep -qs restarting /tmp/said; do :; done"
    done = node.run("sh", "-c", f"{script}; kill -HUP $!; wait $!", check=False)
    assert (done.returncode, has_the_flag(node)) == (130, False)
    assert appearance(cluster, node) == cluster.first["rpm"]


@pytest.mark.usefixtures("without_agents")
def test_uninstalling_leaves_a_folder_that_someone_else_has_named_since(cluster):
    node, folder = cluster.node("rpm"), "/etc/kubernetes/kubelet.conf.d"
    node.run("kubedial", "agent", "install", "--no-restart")
    theirs = node.read("/etc/sysconfig/kubelet")
    node.write("/etc/sysconfig/kubelet", f"{theirs.strip()} --config-dir={folder}\n")
    node.run("kubedial", "agent", "uninstall")
    node.run("rmdir", folder)
    node.write("/etc/sysconfig/kubelet", theirs)
    assert appearance(cluster, node) == cluster.first["rpm"]


@pytest.mark.usefixtures("without_agents")
@pytest.mark.parametrize("name", ["plain", "rpm"])
def test_the_flag_that_an_install_adds_at_once_stays_without_any_change(
    cluster, without_agents, name
):
    node = cluster.node(name)
    product.install_agent(cluster, node)
    assert has_the_flag(node)
    assert product.node_status(cluster.client, name).drift == ()
    node.run("systemctl", "restart", "kubelet")
    assert (cluster.configz(name), has_the_flag(node)) == (cluster.first[name][0], True)
    node.run("kubedial", "agent", "uninstall")
    node.run("systemctl", "restart", "kubelet")
    assert (appearance(cluster, node), has_the_flag(node)) == (cluster.first[name], False)


def test_a_kubelet_that_has_the_flag_needs_no_reload_to_install_upgrade_or_uninstall(cluster):
    node = cluster.node("own-dir")
    before = reloads(node)
    node.run("kubedial", "agent", "install")
    node.run("kubedial", "agent", "install", "--log-format=json")
    assert "=json" in node.read(f"/proc/{product.agent_pid(node)}/cmdline")
    node.run("kubedial", "agent", "uninstall")
    assert "kubedial" not in node.run("systemctl", "list-units", "--all").stdout
    assert (appearance(cluster, node), reloads(node)) == (cluster.first["own-dir"], before)


@pytest.mark.usefixtures("without_agents")
def test_no_reload_is_made_while_a_container_could_lose_its_gpu(cluster):
    node = cluster.node("rpm")
    run_gpu_pod(cluster, "driver", "rpm", privileged=True)
    run_gpu_pod(cluster, "training", "rpm")
    before = reloads(node), runs(cluster)
    said = node.run("kubedial", "agent", "install").stderr
    assert "drained or has booted" in said
    assert ("default/training (/dev/nvidia0)" in said, "default/driver" in said) == (True, False)
    text = product.profile("early", {"maxPods": 130}, nodeSelector=None, nodeNames=["rpm"])
    cluster.kubectl("apply", "-f-", input=text)
    held = wait_for(lambda: product.node_status(cluster.client, "rpm").error, "a hold")
    assert (held.reason, "default/training" in held.message) == ("DropInsUnavailable", True)
    assert (reloads(node), runs(cluster)) == before

    cluster.kubectl("delete", "pod", "training")
    cluster.kubectl("wait", "--for=condition=Ready", "kubeletprofile/early", "--timeout=90s")
    assert cluster.configz("rpm")["maxPods"] == 130
    cluster.kubectl("delete", "kubeletprofile", "early")

    run_gpu_pod(cluster, "training", "rpm")
    before = reloads(node)
    said = node.run("kubedial", "agent", "install", "--log-format=json").stderr
    assert "keeps its earlier command and options" in said
    said = cluster.run("kubedial", "uninstall", "--node=rpm", "--yes").stderr
    assert "systemd has not been reloaded" in said
    wait_for(lambda: product.find_traces(node) == cluster.first["rpm"][1], "the last files to go")
    assert product.agent_pid(node) == 0
    node.run("kubedial", "agent", "install")
    assert "zz-kubedial.conf" in node.run("ls", f"{UNITS}/kubelet.service.d").stdout
    assert reloads(node) == before

    cluster.kubectl("delete", "pod", "training", "driver")
    node.run("kubedial", "agent", "uninstall")
    assert appearance(cluster, node) == cluster.first["rpm"]


def test_a_flag_of_the_first_release_is_kept_by_an_install_that_cannot_reload(
    cluster, without_agents
):
    node, directory = cluster.node("rpm"), "/etc/kubernetes/kubelet.conf.d"
    flags = f"--config=/var/lib/kubelet/config.yaml --config-dir={directory}"
    text = f"[Service]\nExecStartPre=-/bin/mkdir -p {directory}\n"
    text += f'Environment="KUBELET_CONFIG_ARGS={flags}"\n'
    node.write(f"{UNITS}/kubelet.service.d/zz-kubedial.conf", text)
    reload_and_restart = ("sh", "-c", "systemctl daemon-reload; systemctl restart kubelet")
    node.run(*reload_and_restart)
    run_gpu_pod(cluster, "training", "rpm")
    before = reloads(node)
    assert "has not been reloaded" in node.run("kubedial", "agent", "uninstall").stderr
    product.install_agent(cluster, node)
    assert reloads(node) == before

    cluster.kubectl("delete", "pod", "training")
    node.run(*reload_and_restart)
    assert (cluster.configz("rpm"), has_the_flag(node)) == (cluster.first["rpm"][0], True)
    node.run("kubedial", "agent", "uninstall")
    node.run("systemctl", "restart", "kubelet")
    assert appearance(cluster, node) == cluster.first["rpm"]


@pytest.mark.usefixtures("without_agents")
def test_a_node_whose_agent_has_never_answered_is_not_called_uninstalled(cluster):
    if product.node_status(cluster.client, "plain").state:  # An earlier agent has answered.
        cluster.client.delete(NODE_CONFIGS, "plain")
    wait_for(lambda: cluster.client.find(NODE_CONFIGS, "plain"), "the node's object")
    done = cluster.run("kubedial", "uninstall", "--node=plain", "--yes", check=False)
    assert (done.returncode, "no agent has answered on plain" in done.stderr) == (1, True)


@pytest.mark.usefixtures("without_agents")
def test_installing_restarts_no_kubelet_and_a_second_time_not_even_the_agent(cluster):
    before = runs(cluster)
    for node in cluster.nodes:
        product.install_agent(cluster, node, "--no-restart")
        assert product.node_status(cluster.client, node.name).drift == ()
    pid = product.agent_pid(node)
    assert "up to date" in node.run("kubedial", "agent", "install").stderr
    assert (product.agent_pid(node), runs(cluster)) == (pid, before)


@pytest.mark.usefixtures("with_agents")
def test_an_upgrade_that_was_cut_short_is_finished_by_the_next(cluster):
    node = cluster.node("plain")
    node.run("sed", "-i", "s/=logfmt/=json/", f"{UNITS}/kubedial-agent.service")
    node.run("kubedial", "agent", "install", "--log-format=json")
    assert "=json" in node.read(f"/proc/{product.agent_pid(node)}/cmdline")
    node.run("kubedial", "agent", "install")


@pytest.mark.usefixtures("with_agents")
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


@pytest.mark.usefixtures("with_agents")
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


@pytest.mark.usefixtures("before_the_first_change")
def test_a_kubelet_that_cannot_take_the_flag_loses_it_again_and_no_other_gets_it(cluster):
    plain, rpm, before = cluster.node("plain"), cluster.node("rpm"), runs(cluster)
    picky = "[Service]\nExecStartPre=/bin/sh -c '! echo \"$KUBEDIAL_ARGS\" | grep config-dir'\n"
    plain.write(f"{UNITS}/kubelet.service.d/20-picky.conf", picky)
    plain.run("systemctl", "daemon-reload")
    done = apply(cluster, {"maxPods": 140}, nodeSelector=None, nodeNames=["plain", "rpm"])
    assert done.returncode == 1
    assert product.node_status(cluster.client, "plain").state == "RolledBack"
    assert cluster.configz("plain") == cluster.first["plain"][0]
    assert (has_the_flag(plain), product.read_kubelet_run(rpm)) == (False, before["rpm"])
    plain.run("sh", "-c", f"rm {UNITS}/kubelet.service.d/20-picky.conf; systemctl daemon-reload")


@pytest.mark.usefixtures("before_the_first_change")
def test_the_first_change_brings_the_flag_and_keeps_every_other(cluster):
    done = apply(cluster, {"maxPods": 150}, rollout=ALL_AT_ONCE)
    assert done.returncode == 0, done.stderr
    for node in cluster.nodes:
        assert cluster.configz(node.name) == cluster.first[node.name][0] | {"maxPods": 150}
        assert product.node_status(cluster.client, node.name).drift == ()
    assert "maxPods: 150" in cluster.node("own-dir").read(f"{OWN_FOLDER}/90-kubedial.conf")


@pytest.mark.parametrize("victims", [("crd", "--all"), ("namespace", "kubedial-system")])
@pytest.mark.usefixtures("with_a_profile")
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


@pytest.mark.usefixtures("with_a_profile")
def test_one_node_can_be_left_with_its_settings_and_taken_up_again(cluster):
    node, before = cluster.node("rpm"), runs(cluster)
    cluster.run("kubedial", "uninstall", "--node=rpm", "--keep-settings", "--yes")
    wait_for(lambda: "uninstall" not in " ".join(product.find_traces(node)), "its unit to end")
    left = {
        path.rpartition("/")[2]
        for path in {*product.find_traces(node)} - {*cluster.first["rpm"][1]}
    }
    assert left == {"kubelet.conf.d", "90-kubedial.conf", ".kubedial-flag", "zz-kubedial.conf"}
    assert runs(cluster) == before
    node.run("systemctl", "restart", "kubelet")
    assert cluster.configz("rpm")["maxPods"] == 150
    before = runs(cluster)
    product.install_agent(cluster, node)
    assert apply(cluster, {"maxPods": 150}).returncode == 0
    assert runs(cluster) == before


@pytest.mark.usefixtures("with_a_profile")
def test_a_node_that_cannot_give_its_settings_up_keeps_its_agent_and_says_why(cluster):
    node = cluster.node("own-dir")
    node.write(f"{OWN_FOLDER}/20-edit.conf", f"{HEADER}eventBurst: 77\n")
    done = cluster.run("kubedial", "uninstall", "--node=own-dir", "--yes", check=False)
    assert (done.returncode, "eventBurst" in done.stderr) == (1, True), done.stderr
    assert product.agent_pid(node)
    assert cluster.client.get(NODE_CONFIGS, "own-dir").spec.uninstall is None
    node.run("rm", f"{OWN_FOLDER}/20-edit.conf")


@pytest.mark.usefixtures("with_a_profile")
@pytest.mark.spoils_cluster
def test_uninstalling_from_the_cluster_leaves_no_trace(cluster):
    # What a deleted profile has left on a node has no rollout to take it back.
    options = {"nodeSelector": None, "nodeNames": ["plain"], "deletionPolicy": "Retain"}
    assert apply(cluster, {"eventBurst": 99}, "left-behind", **options).returncode == 0
    cluster.kubectl("delete", "kubeletprofile", "left-behind")
    cluster.run("kubedial", "uninstall", "--yes", timeout=240)
    for node in cluster.nodes:
        assert appearance(cluster, node) == cluster.first[node.name]
    assert objects(cluster) == cluster.first_objects
    assert product.list_containers(cluster) == cluster.first_containers
