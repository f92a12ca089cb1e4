"""Installing, what the wrapper does to the kubelet's command, and uninstalling again."""

import json

import pytest

from kubedial.agent.node.units import wrapper
from kubedial.api.meta import find_condition
from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.profile import PROFILES
from sandbox import IMAGE, Sandbox, product, wait_for
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

UNITS = "/etc/systemd/system"
KUBEADM_UNIT = "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"
OWN_FOLDER = "/usr/local/etc/kubelet.d"
HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
NODES = ("own-dir", "rpm")
WRAPPER, GENERATOR = str(wrapper.SCRIPT), str(wrapper.GENERATOR)
FLAG = wrapper.CONFIG_DIR_FLAG
RELOAD_AND_RESTART = ("sh", "-c", "systemctl daemon-reload; systemctl restart kubelet")
OWN_FLAGS = "--kubeconfig /etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml"
OWN_FLAGS += f" --config-dir {OWN_FOLDER} --max_pods 99"
AWKWARD = """a "b" 'c' $HOME %n \\ * ; `d`"""
DENSE = {"maxPods": 150}
DENSE_FLAGS = {"remove": ["max-pods"], "set": {"storage-driver-table": AWKWARD}}
FATAL_FLAGS = {"set": {"lock-file": "/proc/none/lock"}}
ALL_AT_ONCE = {"soak": "0s", "maxUnavailable": len(NODES)}


@shared_fixture
def cluster():
    with Sandbox("test-install") as cluster:
        own, rpm = cluster.add_nodes(*NODES)
        own.write(f"{OWN_FOLDER}/10-site.conf", f"{HEADER}registryBurst: 12\n")
        set_command(own, "/usr/bin/kubelet")
        rpm.run("sed", "-i", "s,/etc/default/,/etc/sysconfig/,", KUBEADM_UNIT)
        rpm.write("/etc/sysconfig/kubelet", "KUBELET_EXTRA_ARGS=--max-pods=98\n")
        product.allow(rpm, "--lock-file")
        for node in cluster.nodes:
            node.run(*RELOAD_AND_RESTART)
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
            product.install_agent(cluster, node)


@pytest.fixture
def with_a_profile(cluster, with_agents):
    if not product.has_profile(cluster, "dense"):
        apply_dense(cluster)


def set_command(node, program):
    """Its name sorts after that of the generated drop-in, as an image's last word may."""
    command = f"[Service]\nExecStart=\nExecStart={program} \\\n  {OWN_FLAGS}\n"
    node.write(f"{UNITS}/kubelet.service.d/zzzz-image.conf", command)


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


def status(cluster, name):
    return product.node_status(cluster.client, name)


def wait_for_hold(cluster, name, reason):
    """Return the message with which the node is held."""
    wait_for(lambda: (e := status(cluster, name).error) and e.reason == reason, reason)
    return status(cluster, name).error.message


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


def apply_dense(cluster):
    done = apply(cluster, DENSE, flags=DENSE_FLAGS, rollout=ALL_AT_ONCE)
    assert done.returncode == 0, done.stdout + done.stderr


def assign(cluster, name, config, **spec):
    """Give one node a profile of the same name, and do not wait."""
    text = product.profile(name, config, nodeSelector=None, nodeNames=[name], **spec)
    cluster.kubectl("apply", "-f-", input=text)


def wait_until_ready(cluster, profile):
    def is_ready():
        found = cluster.client.get(PROFILES, profile)
        ready = find_condition(found.status.conditions, "Ready")
        is_current = found.status.observed_generation == found.metadata.generation
        return is_current and ready and ready.status == "True"

    wait_for(is_ready, f"profile {profile} to be ready", 120)


@pytest.mark.usefixtures("without_agents")
def test_a_dry_run_and_a_refused_install_change_nothing(cluster):
    node, dormant = cluster.node("rpm"), "/etc/kubernetes/kubelet.conf.d/old.conf"
    said = node.run("kubedial", "agent", "install", "--dry-run").stderr
    assert f"would write {WRAPPER} and {GENERATOR}, and reload systemd" in said
    node.write(dormant, f"{HEADER}maxPods: 1\n")
    done = node.run("kubedial", "agent", "install", check=False)
    assert (done.returncode, dormant in done.stderr) == (1, True)
    node.run("rm", "-r", dormant.rpartition("/")[0])
    assert appearance(cluster, node) == cluster.first["rpm"]


@pytest.mark.usefixtures("without_agents")
def test_an_edit_that_systemd_has_not_read_puts_the_reload_off(cluster):
    node, edit = cluster.node("rpm"), f"{UNITS}/kubelet.service.d/20-new.conf"
    for change in (f"mkdir -p $(dirname {edit}); echo > {edit}", f"echo >> {edit}", f"rm {edit}"):
        node.run("sh", "-c", change)
        said = node.run("kubedial", "agent", "install", "--dry-run").stderr
        assert (edit in said, "and reload systemd" in said) == (True, False)
        node.run("systemctl", "daemon-reload")
    node.run("rmdir", edit.rpartition("/")[0])


@pytest.mark.usefixtures("without_agents")
@pytest.mark.extended
def test_no_reload_is_made_while_a_container_could_lose_its_gpu(cluster):
    node = cluster.node("rpm")
    run_gpu_pod(cluster, "driver", "rpm", privileged=True)
    run_gpu_pod(cluster, "training", "rpm")
    before = reloads(node), runs(cluster)
    said = node.run("kubedial", "agent", "install").stderr
    assert ("default/training (/dev/nvidia0)" in said, "default/driver" in said) == (True, False)
    assign(cluster, "rpm", {"eventBurst": 130})
    assert "default/training" in wait_for_hold(cluster, "rpm", "DropInsUnavailable")
    assert (reloads(node), runs(cluster)) == before

    cluster.kubectl("delete", "pod", "training")
    wait_until_ready(cluster, "rpm")
    assert cluster.configz("rpm")["eventBurst"] == 130
    product.delete_profiles(cluster)

    run_gpu_pod(cluster, "training", "rpm")
    before = reloads(node)
    said = node.run("kubedial", "agent", "install", "--log-format=json").stderr
    assert "keeps its earlier command and options" in said
    said = cluster.run("kubedial", "uninstall", "--node=rpm", "--yes").stderr
    assert "systemd has not been reloaded" in said
    wait_for(lambda: product.find_traces(node) == cluster.first["rpm"][1], "the last files to go")
    node.run("systemctl", "restart", "kubelet")
    assert (cluster.configz("rpm"), reloads(node)) == (cluster.first["rpm"][0], before)

    cluster.kubectl("delete", "pod", "training", "driver")
    node.run("systemctl", "daemon-reload")
    assert appearance(cluster, node) == cluster.first["rpm"]


@pytest.mark.extended
@pytest.mark.usefixtures("without_agents")
def test_the_first_releases_copy_works_until_a_reload_and_then_hides_no_edit(cluster):
    node, directory = cluster.node("rpm"), "/etc/kubernetes/kubelet.conf.d"
    copy = f"[Service]\nExecStartPre=-/bin/mkdir -p {directory}\n"
    copy += f"EnvironmentFile=-{directory}/.kubedial-flag\nExecStart=\nExecStart=/usr/bin/kubelet "
    copy += "$KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBEDIAL_ARGS\n"
    node.write(f"{UNITS}/kubelet.service.d/zz-kubedial.conf", copy)  # It hides --max-pods.
    node.run(*RELOAD_AND_RESTART)
    run_gpu_pod(cluster, "training", "rpm")
    before = reloads(node)
    product.install_agent(cluster, node)
    assign(cluster, "rpm", {"eventBurst": 131})
    wait_until_ready(cluster, "rpm")
    assert cluster.configz("rpm").items() >= {"eventBurst": 131, "maxPods": 110}.items()
    assign(cluster, "rpm", {"eventBurst": 131}, flags={"set": {"housekeeping-interval": "15s"}})
    assert "default/training" in wait_for_hold(cluster, "rpm", "FlagsUnavailable")
    assert reloads(node) == before

    cluster.kubectl("delete", "pod", "training")
    assert "--max-pods" in wait_for_hold(cluster, "rpm", "PendingEdits")
    node.run("kubedial", "agent", "uninstall", "--force")
    product.delete_profiles(cluster)
    assert appearance(cluster, node) == cluster.first["rpm"]


@pytest.mark.usefixtures("without_agents")
def test_a_node_whose_agent_has_never_answered_is_not_called_uninstalled(cluster):
    if product.node_status(cluster.client, "rpm").state:  # An earlier agent has answered.
        cluster.client.delete(NODE_CONFIGS, "rpm")
    wait_for(lambda: cluster.client.find(NODE_CONFIGS, "rpm"), "the node's object")
    done = cluster.run("kubedial", "uninstall", "--node=rpm", "--yes", check=False)
    assert (done.returncode, "no agent has answered on rpm" in done.stderr) == (1, True)


@pytest.mark.usefixtures("without_agents")
def test_installing_restarts_no_kubelet_and_a_second_time_not_even_the_agent(cluster):
    before = runs(cluster)
    for node, options in zip(cluster.nodes, ([], ["--no-restart"]), strict=True):
        product.install_agent(cluster, node, *options)
        assert product.node_status(cluster.client, node.name).drift == ()
    pid = product.agent_pid(node)
    assert "up to date" in node.run("kubedial", "agent", "install").stderr
    assert (product.agent_pid(node), runs(cluster)) == (pid, before)


@pytest.mark.usefixtures("with_agents")
def test_an_upgrade_that_was_cut_short_is_finished_by_the_next(cluster):
    node = cluster.node("own-dir")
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
    node = cluster.node("rpm")
    unit = node.read(f"{UNITS}/kubedial-agent.service")
    picky = f"[Service]\nExecStartPre=/bin/sh -c '! grep =json {UNITS}/kubedial-agent.service'\n"
    node.write("/run/systemd/system/kubedial-agent.service.d/a.conf", picky)
    done = node.run("kubedial", "agent", "install", "--log-format=json", check=False)
    assert (done.returncode, "The earlier agent is back" in done.stderr) == (1, True)
    assert node.read(f"{UNITS}/kubedial-agent.service") == unit
    wait_for(lambda: product.agent_pid(node), "the earlier agent")
    node.run("sh", "-c", "rm -r /run/systemd/system/kubedial-*; systemctl daemon-reload")


@pytest.mark.usefixtures("with_agents")
def test_a_kubelet_that_a_flag_stops_gets_its_own_command_back(cluster):
    product.delete_profiles(cluster)
    node = cluster.node("rpm")
    before = product.read_kubelet_command(node)
    done = apply(cluster, None, "fatal", nodeSelector=None, nodeNames=["rpm"], flags=FATAL_FLAGS)
    assert (done.returncode, status(cluster, "rpm").state) == (1, "RolledBack"), done.stderr
    assert (product.read_kubelet_command(node), FLAG in before) == (before, False)
    product.delete_profiles(cluster)


@pytest.mark.usefixtures("with_agents")
def test_flags_are_removed_and_set_without_a_reload(cluster):
    product.delete_profiles(cluster)
    before = [(reloads(node), product.read_kubelet_command(node)) for node in cluster.nodes]
    apply_dense(cluster)
    for node, (reloaded, command) in zip(cluster.nodes, before, strict=True):
        kept = [each for each in command if each not in ("--max_pods", "99", "--max-pods=98")]
        added = [*[FLAG] * (node.name == "rpm"), f"--storage-driver-table={AWKWARD}"]
        assert (reloads(node), product.read_kubelet_command(node)) == (reloaded, kept + added)
        assert cluster.configz(node.name) == cluster.first[node.name][0] | DENSE
        assert status(cluster, node.name).drift == ()
        newest = node.run("journalctl", "_SYSTEMD_UNIT=kubelet.service", "--lines=1").stdout
        assert " kubelet[" in newest


@pytest.mark.usefixtures("with_a_profile")
def test_the_owners_later_edits_take_effect(cluster):
    own, rpm = cluster.nodes
    own.run("sh", "-c", "mkdir /opt/new; ln -s /usr/bin/kubelet /opt/new/kubelet")
    set_command(own, "/opt/new/kubelet")
    variable = "KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml --event-burst=77"
    rpm.write(f"{UNITS}/kubelet.service.d/20-more.conf", f'[Service]\nEnvironment="{variable}"\n')
    for node in cluster.nodes:
        node.run(*RELOAD_AND_RESTART)
    assert cluster.configz("rpm").items() >= (DENSE | {"eventBurst": 77}).items()
    assert cluster.configz("own-dir")["maxPods"] == 150
    assert product.read_kubelet_command(own)[0] == "/opt/new/kubelet"
    rpm.run("rm", "-r", f"{UNITS}/kubelet.service.d")
    rpm.run(*RELOAD_AND_RESTART)

    # systemd forgets a stopped unit that no target wants, and reads its files anew with no reload.
    target = "/run/systemd/system/multi-user.target"
    own.write(target, "[Unit]\nWants=systemd-journald.service containerd.service\n")
    own.run("sh", "-c", "systemctl daemon-reload; systemctl stop kubedial-agent kubelet")
    set_command(own, "/usr/bin/kubelet")
    # As after a boot, the agent has no record of an earlier kubelet.
    own.run("sh", "-c", "rm -r /opt/new /run/kubedial; systemctl start kubelet kubedial-agent")
    assert cluster.configz("own-dir", timeout=90)["maxPods"] == 150
    assert product.read_kubelet_command(own)[0] == "/usr/bin/kubelet"
    own.run("sh", "-c", f"rm {target}; systemctl daemon-reload")


@pytest.mark.usefixtures("with_a_profile")
def test_the_kubelet_starts_with_its_own_command_if_wrapper_or_generator_is_damaged(cluster):
    own, rpm = cluster.nodes
    own.run("truncate", "--size=-200", WRAPPER)
    rpm.run("truncate", "--size=-200", GENERATOR)
    wait_for(lambda: "maxPods" in str(status(cluster, "rpm").drift), "a warning before any boot")
    for node in cluster.nodes:
        node.run(*RELOAD_AND_RESTART)
    for node in cluster.nodes:
        assert cluster.configz(node.name) == cluster.first[node.name][0]
        wait_for(lambda n=node: status(cluster, n.name).unapplied, "the agent to say so")
        node.run("sh", "-c", "kubedial agent install; systemctl restart kubelet")
    for node in cluster.nodes:
        assert cluster.configz(node.name)["maxPods"] == 150
        wait_for(lambda n=node: not status(cluster, n.name).unapplied, "the agent to see it")


@pytest.mark.parametrize(
    "victims",
    [("crd", "--all"), pytest.param(("namespace", "kubedial-system"), marks=pytest.mark.extended)],
)
@pytest.mark.usefixtures("with_a_profile")
def test_deleting_our_objects_by_accident_restarts_no_kubelet(cluster, victims):
    before = runs(cluster)
    cluster.kubectl("delete", *victims, timeout=120)
    cluster.controller.terminate()
    product.install_crds(cluster)
    cluster.controller = product.start_controller(cluster)
    wait_for(lambda: all(product.node_status(cluster.client, n).state for n in NODES), "the agents")
    apply_dense(cluster)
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
    assert left == {
        "kubelet.conf.d",
        "90-kubedial.conf",
        "kubedial-wrapper.sh",
        "kubedial",
        "zzz-kubedial.conf",
    }
    assert runs(cluster) == before
    node.run("systemctl", "restart", "kubelet")
    assert cluster.configz("rpm")["maxPods"] == 150
    before = runs(cluster)
    product.install_agent(cluster, node)
    apply_dense(cluster)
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
    options = {"nodeSelector": None, "nodeNames": ["rpm"], "deletionPolicy": "Retain"}
    assert apply(cluster, {"eventBurst": 99}, "left-behind", **options).returncode == 0
    cluster.kubectl("delete", "kubeletprofile", "left-behind")
    cluster.run("kubedial", "uninstall", "--yes", timeout=240)
    for node in cluster.nodes:
        assert appearance(cluster, node) == cluster.first[node.name]
    assert objects(cluster) == cluster.first_objects
    assert product.list_containers(cluster) == cluster.first_containers
