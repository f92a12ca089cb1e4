"""ConfigMaps as sources, on real nodes of two releases."""

import json

import pytest

from kubedial.api.core import CONFIG_MAPS
from kubedial.api.meta import find_condition
from kubedial.api.profile import PROFILES
from sandbox import IMAGE, Sandbox, product, wait_for
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

HEADER = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
IN_KUBE_SYSTEM = CONFIG_MAPS.within("kube-system")


@shared_fixture
def cluster():
    with Sandbox("test-config-maps") as cluster:
        cluster.add_nodes("new", "old", releases={"old": "1.33"})
        product.install(cluster)
        # The whole files below leave out what kubeadm sets these to.
        product.allow(cluster.node("new"), "rotateCertificates", "staticPodPath")
        cluster.client = product.connect(cluster)
        yield cluster


@pytest.fixture(autouse=True)
def without_profiles(cluster):
    product.delete_profiles(cluster)


def put(cluster, name, config, **files):
    text = config if isinstance(config, str) else json.dumps(HEADER | config)
    return cluster.client.apply(
        IN_KUBE_SYSTEM, name, {"metadata": {"name": name}, "data": {"kubelet": text, **files}}
    )


def follow(cluster, name, nodes=("new",), per_release=False, namespace="kube-system", **spec):
    source = {"namespace": namespace, "name": name, "kubeletConfigKey": "kubelet"}
    spec |= {"configMap": source | {"perRelease": per_release}, "nodeNames": nodes}
    text = product.profile("p", None, nodeSelector=None, **spec)
    cluster.kubectl("apply", "-f-", input=text)
    return text


def ready(cluster, reason, words=""):
    def found():
        profile = cluster.client.get(PROFILES, "p")
        condition = find_condition(profile.status.conditions, "Ready")
        current = condition and condition.observed_generation == profile.metadata.generation
        return current and condition.reason == reason and words in condition.message and profile

    return wait_for(found, f"the profile to be {reason}: {words}").status


def promoted_from(cluster, node, config_map):
    def found():
        status = product.node_status(cluster.client, node)
        sources = [each.config_map for each in status.last_known_good.revisions]
        versions = [each.resource_version for each in sources]
        return versions == [config_map.metadata.resource_version] and status

    return wait_for(found, f"{node} to promote {config_map.metadata.name}")


def test_a_config_map_is_followed_through_its_edits_and_its_faults(cluster):
    node = cluster.node("new")
    follow(cluster, "mine", namespace="default")
    ready(cluster, "SourceUnavailable", "namespace default may not be read")
    follow(cluster, "mine")
    ready(cluster, "SourceUnavailable", "there is no ConfigMap kube-system/mine")

    for max_pods in (150, 160):
        config_map = put(cluster, "mine", {"maxPods": max_pods, "syncFrequency": "0s"})
        status = promoted_from(cluster, "new", config_map)
        assert cluster.configz("new")["maxPods"] == max_pods
    assert status.assigned == status.active == status.last_known_good
    source = status.active.revisions[0].config_map
    assert (source.namespace, source.name, source.uid, source.kubelet_config_key) == (
        *("kube-system", "mine", config_map.metadata.uid, "kubelet"),
    )

    revision, kubelet = ready(cluster, "Promoted").revision, product.read_kubelet_run(node)
    cluster.kubectl("label", "configmap", "mine", "-n", "kube-system", "team=a")
    put(cluster, "mine", "maxPods: [")
    ready(cluster, "SourceUnavailable", "kube-system/mine, key kubelet, line")
    cluster.client.patch(IN_KUBE_SYSTEM, "mine", {"data": {"kubelet": None, "other": ""}})
    ready(cluster, "SourceUnavailable", "has no key kubelet")
    cluster.client.patch(IN_KUBE_SYSTEM, "mine", {"data": {"other": None}})
    put(cluster, "mine", {"maxPods": 160})
    assert ready(cluster, "Promoted").revision == revision
    assert product.read_kubelet_run(node) == kubelet
    who = ("--as=system:node:new", "--as-group=system:nodes", "-n", "kube-system")
    assert cluster.kubectl("auth", "can-i", "get", "configmap/mine", *who, check=False)[:2] == "no"


@pytest.mark.extended
def test_a_sibling_file_is_in_use_and_is_rolled_back(cluster):
    def name_server(pod):
        cluster.kubectl("run", pod, f"--image={IMAGE}", f"--overrides={on_new}")
        cluster.kubectl("wait", "--for=condition=Ready", f"pod/{pod}")
        return cluster.kubectl("exec", pod, "--", "cat", "/etc/resolv.conf").split()[-1]

    spec = {"nodeName": "new", "dnsPolicy": "Default", "terminationGracePeriodSeconds": 0}
    on_new, node = json.dumps({"spec": spec}), cluster.node("new")
    follow(cluster, "dns")
    put(cluster, "dns", {"resolvConf": "resolv.conf"}, **{"resolv.conf": "nameserver 127.0.0.9\n"})
    ready(cluster, "Failed", "allow: [rotateCertificates, staticPodPath, resolvConf]")
    product.allow(node, "rotateCertificates", "staticPodPath", "resolvConf")
    for last in (1, 2):
        files = {"resolv.conf": f"nameserver 127.0.0.{last}\n"}
        promoted_from(cluster, "new", put(cluster, "dns", {"resolvConf": "resolv.conf"}, **files))
    assert name_server("before") == "127.0.0.2"

    product.add_start_hook(node, "maxPods: 123", "exit 1")
    files = {"resolv.conf": "nameserver 127.0.0.3\n"}
    put(cluster, "dns", {"resolvConf": "./resolv.conf", "maxPods": 123}, **files)
    ready(cluster, "Failed")
    assert name_server("after") == "127.0.0.2"
    assert len(node.run("find", "/var/lib/kubedial", "-name", "resolv.conf").stdout.split()) == 1
    cluster.kubectl("delete", "pods", "--all")


WHOLE_FILE = {
    "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
    "clusterDomain": "cluster.local",
    "failSwapOn": False,
    "staticPodPath": "/etc/kubernetes/manifests",
    "maxPods": 77,
    "registryBurst": 21,
    "kubeReserved": {"cpu": "20m"},
    "evictionHard": {"memory.available": "50Mi"},
    "imageGCHighThresholdPercent": 100,
    "nodeStatusUpdateFrequency": "7s",
    "featureGates": {"QOSReserved": True},
}


def test_replace_gives_what_the_file_itself_would_and_flags_still_win(cluster):
    node, local = cluster.node("new"), "/var/lib/kubelet/config.yaml"
    original = node.read(local)
    node.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--max-pods=88\n")
    node.write(local, json.dumps(HEADER | WHOLE_FILE))
    node.run("systemctl", "restart", "kubelet")
    as_a_file = cluster.configz("new")

    mine = "kubeReserved: {pid: '5'}\nfeatureGates: {MemoryQoS: false}\neventBurst: 3\n"
    node.write(local, original + mine)
    node.run("systemctl", "restart", "kubelet")
    report = ("get", "nodekubeletreport", "new", "-n", "kubedial-system", "-o", "json")
    wait_for(lambda: "eventBurst: 3" in cluster.kubectl(*report), "the node's report")
    config_map = put(cluster, "whole", WHOLE_FILE)
    source = {"namespace": "kube-system", "name": "whole", "kubeletConfigKey": "kubelet"}
    text = product.profile("p", None, configMap=source, mode="Replace")
    plan = cluster.run("kubedial", "plan", "-o", "json", "-f-", input=text, check=False).stdout
    refused, group = json.loads(plan)["profiles"][0]["groups"]
    assert (refused["nodes"], refused["outcome"]) == (["old"], "Refused")
    assert refused["remarks"][0]["message"].endswith("allow: [rotateCertificates]")
    assert (group["nodes"], group["outcome"]) == (["new"], "Restart")
    falling_back = {each["field"]: each["after"] for each in group["changes"]}
    assert (falling_back["eventBurst"], falling_back["clusterDNS"]) == (100, None)

    follow(cluster, "whole", mode="Replace")
    status = promoted_from(cluster, "new", config_map)
    gates = {"featureGates": {"MemoryQoS": False, "QOSReserved": True}}
    assert cluster.configz("new") == as_a_file | gates
    assert (as_a_file["maxPods"], [each.field for each in status.unapplied]) == (88, ["maxPods"])

    cluster.kubectl("delete", "kubeletprofile", "p")
    node.write(local, original)
    node.run("sh", "-c", "rm /etc/default/kubelet; systemctl restart kubelet")


@pytest.mark.extended
def test_the_original_feature_and_kubedial_agree_on_one_config_map(cluster):
    config = {key: value for key, value in WHOLE_FILE.items() if key != "staticPodPath"}
    config_map = put(cluster, "both", config)
    follow(cluster, "both", mode="Replace")
    with Sandbox("test-original", "1.21") as original:
        node = original.boot_node("n1")
        node.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--dynamic-config-dir=/var/lib/dkc\n")
        node.join()
        literal = f"--from-literal=kubelet={config_map.data['kubelet']}"
        original.kubectl("create", "configmap", "both", literal)
        source = {"namespace": "default", "name": "both", "kubeletConfigKey": "kubelet"}
        patch = json.dumps({"spec": {"configSource": {"configMap": source}}})
        original.kubectl("patch", "node", "n1", f"--patch={patch}")
        wait_for(lambda: original.configz("n1")["maxPods"] == 77, "the original to apply it", 120)
        theirs = original.configz("n1")
    promoted_from(cluster, "new", config_map)
    ours = cluster.configz("new")
    for field in (*config, "clusterDNS", "rotateCertificates", "nodeStatusReportFrequency"):
        assert ours.get(field) == theirs.get(field), field


@pytest.mark.extended
def test_each_node_gets_the_config_map_of_its_own_release(cluster):
    old = cluster.node("old")
    for_old = put(cluster, "kubelet-config-1.33", {"maxPods": 133})
    follow(cluster, "kubelet-config", nodes=("new", "old"), per_release=True)
    promoted_from(cluster, "old", for_old)
    ready(cluster, "NodesHeld", "new: there is no ConfigMap kube-system/kubelet-config-1.34")
    for_new = put(cluster, "kubelet-config-1.34", {"maxPods": 134})
    promoted_from(cluster, "new", for_new)
    ready(cluster, "Promoted")
    assert [cluster.configz(name)["maxPods"] for name in ("new", "old")] == [134, 133]

    old.swap_kubelet("1.34")
    promoted_from(cluster, "old", for_new)
    assert cluster.configz("old")["maxPods"] == 134
    ready(cluster, "Promoted")

    old.swap_kubelet("1.32")
    ready(cluster, "NodesHeld", "old: there is no ConfigMap kube-system/kubelet-config-1.32")
    said = wait_for(lambda: product.node_status(cluster.client, "old").unapplied, "its status")
    assert (said[0].rule, cluster.configz("old")["maxPods"]) == ("no-config-for-release", 134)


@pytest.mark.parametrize("agent_sees_it", [True, False])
def test_a_reset_and_a_rejoin_leave_nothing_stale_in_force(cluster, agent_sees_it):
    node = cluster.node("new")
    cluster.kubectl("label", "node", "new", "pool=old-life")
    selector = {"matchLabels": {"pool": "old-life"}}
    cluster.kubectl(
        "apply", "-f-", input=product.profile("p", {"maxPods": 55}, nodeSelector=selector)
    )
    ready(cluster, "Promoted", "1 node")
    if not agent_sees_it:
        node.run("systemctl", "stop", "kubedial-agent")
    node.run("kubeadm", "reset", "--force")
    cluster.kubectl("delete", "node", "new")
    node.join()
    assert cluster.configz("new")["maxPods"] == (110 if agent_sees_it else 55)
    node.run("systemctl", "start", "kubedial-agent")

    def local():
        status = product.node_status(cluster.client, "new")
        return status.state == "Promoted" and status.active.name == "local"

    wait_for(local, "the node to report its local configuration")
    assert cluster.configz("new")["maxPods"] == 110
