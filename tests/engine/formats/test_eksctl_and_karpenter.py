import textwrap

import pytest

from kubedial.engine import Release
from tests.engine.formats.platform_files import check_text, discover_text, list_faults, load_text

CLUSTER = "apiVersion: eksctl.io/v1alpha5\nkind: ClusterConfig\nmetadata: {version: 1.30}\n"
NODE_CONFIG = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  kubelet:\n    %s\n"
SCRIPT = "#!/bin/bash\n/etc/eks/bootstrap.sh c --kubelet-extra-args --no-such\n"


def group(lines, key="nodeGroups"):
    """Return a ClusterConfig in which the lines start on line 6."""
    return f"{CLUSTER}{key}:\n- name: a\n{textwrap.indent(lines, '  ')}\n"


def node_class(family, kubelet="{}", user_data=""):
    """Return an EC2NodeClass with `kubelet` on line 5, and the user data from line 7."""
    return (
        "apiVersion: karpenter.k8s.aws/v1\nkind: EC2NodeClass\nspec:\n"
        f"  amiSelectorTerms: [{{alias: {family}@latest}}]\n  kubelet: {kubelet}\n"
        f"  userData: |\n{textwrap.indent(user_data, '    ')}"
    )


def block(key, text):
    return f"{key}: |\n{textwrap.indent(text, '  ')}"


def test_each_node_group_is_a_configuration_for_the_release_of_the_cluster():
    text = group("maxPodsPerNode: 20") + "managedNodeGroups: [{name: b, maxPodsPerNode: 30}]"
    found = [(f.name, f.release, f.file.document.root.get("maxPods")) for f in discover_text(text)]
    assert found == [("a", Release(1, 30), 20), ("b", Release(1, 30), 30)]


@pytest.mark.parametrize(
    "text",
    [
        group("kubeletExtraConfig: {cpuManagerPolicy: static}"),
        group("amiFamily: Ubuntu2404\nkubeletExtraConfig: {maxPods: 50}"),
        group("taints: [{key: a, effect: NoSchedule}]\nlabels: {b: true}"),
        group("taints: {a: NoSchedule, b: 'c:NoExecute'}"),
        "nodeGroups:\n- kubeletExtraConfig: {cpuManagerPolicy: static}",
        "kubeletExtraConfig: {cpuManagerPolicy: static}",
        node_class("al2023", "{maxPods: 'vcpus * 10'}", NODE_CONFIG % "flags: [--v=2]"),
        node_class("al2023", user_data=NODE_CONFIG % "config: {cpuManagerPolicy: static}"),
        node_class("bottlerocket", "{maxPods: 50}", "[settings.kubernetes]\nkube-api-qps = 30"),
        node_class("al2", "{maxPods: 50}", "#!/bin/bash\necho a: b: c"),
        "apiVersion: karpenter.sh/v1alpha5\nkind: Provisioner\n"
        "spec: {kubeletConfiguration: {containerRuntime: containerd, kubeReserved: {cpu: 1}}}",
    ],
)
def test_a_good_file_passes(text):
    assert check_text(text) == []


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (group("labels: {k8s.io/a: b}"), ("error", "node-label-invalid", 6)),
        (group("kubeletExtraConfig: {address: 10.0.0.1}"), ("error", "platform-refuses", 6)),
        (group("kubeletConfig: {maxPods: 9}"), ("error", "platform-refuses", 6)),
        (
            group("kubeletExtraConfig: {maxPods: 9}", "managedNodeGroups"),
            ("error", "platform-refuses", 6),
        ),
        (group(block("overrideBootstrapCommand", SCRIPT)), ("error", "flag-unknown", 8)),
        (
            group(block("overrideBootstrapCommand", NODE_CONFIG % "flags: [--no-such]")),
            ("error", "flag-unknown", 11),
        ),
        (
            group(
                "amiFamily: Bottlerocket\nbottlerocket: {settings: {kubernetes: {max-pods: -1}}}"
            ),
            ("error", "value-out-of-range", 7),
        ),
        (group("instanceType: m5.large"), ("warning", "settings-absent", 1)),
        (node_class("al2023", "{maxPods: -1}"), ("error", "value-out-of-range", 5)),
        ("pool:\n  amiFamily: AL2\n  kubelet: {maxPods: -1}", ("error", "value-out-of-range", 3)),
        (node_class("al2023", "{podPidsLimit: 9000}"), ("warning", "platform-key-unknown", 5)),
        (
            node_class("al2023", "{evictionSoftGracePeriod: {memory.available: 1m}}"),
            ("error", "platform-refuses", 5),
        ),
        (
            node_class("al2023", user_data=NODE_CONFIG % "flags: [--no-such]"),
            ("error", "flag-unknown", 11),
        ),
        (
            node_class("al2023", user_data=NODE_CONFIG % "config: {maxPods: 50}"),
            ("warning", "platform-ignores", 11),
        ),
        (node_class("al2", "{maxPods: 50}", SCRIPT), ("error", "flag-unknown", 8)),
        (node_class("al2023", user_data=SCRIPT), ("warning", "platform-ignores", 6)),
        (
            node_class("al2", user_data=NODE_CONFIG % "flags: [--v=2]"),
            ("warning", "platform-ignores", 6),
        ),
        (
            node_class("bottlerocket", user_data="[settings.kubernetes]\nevent-qps = -1"),
            ("error", "value-out-of-range", 8),
        ),
    ],
)
def test_a_fault_is_found_at_its_line(text, fault):
    assert list_faults(text)[0] == fault


def test_the_kubelet_section_wins_over_the_user_data():
    user_data = NODE_CONFIG % "config: {kubeReserved: {cpu: '1', memory: 2Gi}}"
    effective = load_text(node_class("al2023", "{kubeReserved: {cpu: '2'}}", user_data))
    assert effective.get("kubeReserved") == {
        "cpu": "2",
        "ephemeral-storage": "1Gi",
        "memory": "2Gi",
    }


def test_each_item_of_a_list_is_judged():
    items = (textwrap.indent(node_class("al2023", f"{{maxPods: {n}}}"), "  ") for n in (50, -1))
    text = "apiVersion: v1\nkind: List\nitems:\n" + "".join(f"-{item[1:]}" for item in items)
    assert list_faults(text) == [("error", "value-out-of-range", 14)]
