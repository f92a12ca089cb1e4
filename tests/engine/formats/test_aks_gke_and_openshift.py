import json
import textwrap

import pytest

from tests.engine.formats.platform_files import check_text, discover_text, list_faults, load_text


def kubelet_config(config, more=""):
    """Return OpenShift's object, with the configuration on line 4."""
    header = "apiVersion: machineconfiguration.openshift.io/v1\nkind: KubeletConfig\n"
    return f"{header}spec:\n  kubeletConfig: {config}\n  {more}\n"


def in_template(text):
    return f"kind: Template\nobjects:\n-{textwrap.indent(text, '  ')[1:]}"


def aks_pool(config):
    return json.dumps([{"name": "a", "vmSize": "Standard_D4s_v5", "kubeletConfig": config}])


@pytest.mark.parametrize(
    "text",
    [
        '{"cpuManagerPolicy": "static", "podMaxPids": 4096, "cpuCfsQuotaPeriod": "200ms"}',
        '{"cpu_manager_policy": "static", "pod_max_pids": "4096"}',
        aks_pool({"podMaxPids": 4096, "containerLogMaxSizeMb": 20, "failSwapOn": None}),
        aks_pool({"podMaxPids": 4096, "containerLogMaxSizeMB": "[parameters('size')]"}),
        "apiVersion: karpenter.azure.com/v1beta1\nkind: AKSNodeClass\n"
        "spec: {kubelet: {cpuManagerPolicy: static, podPidsLimit: 4096}}",
        "kubeletConfig: {cpuManagerPolicy: static, podPidsLimit: 4096, cpuCFSQuotaPeriod: 50ms}",
        "kubeletConfig: {podPidsLimit: 4096, memoryManager: {policy: Static}}\nlinuxConfig: {}",
        "kubeletConfig: {podPidsLimit: 4096, topologyManager: {policy: BestEffort, scope: pod}}",
        "config: {machineType: e2, kubeletConfig: {podPidsLimit: '4096', cpuCfsQuota: true}}",
        "config: {machine_type: e2, kubelet_config: {pod_pids_limit: 4096}}",
        kubelet_config("{cpuManagerPolicy: static}"),
        kubelet_config("{PodPidsLimit: 4096, syncFrequency: 0s}"),
        in_template(kubelet_config("{cpuManagerPolicy: static, maxPods: '${PODS}'}")),
    ],
)
def test_a_good_file_passes_and_gives_its_value(text):
    assert check_text(text) == []
    assert load_text(text).get("podPidsLimit") == 4096


@pytest.mark.parametrize(
    ("text", "fault", "words"),
    [
        ('{\n"imageGcHighThreshold": 70}', ("error", "image-gc-order", 2), "imageGcLowThreshold"),
        (
            '{"podMaxPids": 4096,\n"maxPods": 50}',
            ("warning", "platform-key-unknown", 2),
            "AKS has no setting maxPods",
        ),
        (
            '{"cpuCfsQuota": true, "podMaxPid": 100}',
            ("warning", "platform-key-unknown", 1),
            "Did you mean podMaxPids",
        ),
        ('{"seccompDefault": "On"}', ("error", "platform-refuses", 1), "RuntimeDefault"),
        ("kubeletConfig:\n  podPidsLimit: 500", ("error", "platform-refuses", 2), "from 1024"),
        (
            "linuxConfig: {}\nkubeletConfig: {maxPods: 50}",
            ("error", "platform-refuses", 2),
            "GKE has no setting maxPods",
        ),
        ("linuxConfig: {}", ("warning", "settings-absent", 1), "nothing was checked"),
        (kubelet_config("{featureGates: {A: true}}"), ("error", "platform-refuses", 4), "Feature"),
        (kubelet_config("{maxPods: 0}"), ("warning", "platform-ignores", 4), "for unset"),
        (kubelet_config("{}", "logLevel: 11"), ("error", "platform-refuses", 5), "logLevel"),
        (
            kubelet_config("{systemReserved: {cpu: '1'}}", "autoSizingReserved: true"),
            ("error", "platform-refuses", 4),
            "autoSizingReserved",
        ),
        (in_template(kubelet_config("{maxPods: -1}")), ("error", "value-out-of-range", 6), "-1"),
        (in_template(kubelet_config("${{ALL}}")), ("warning", "settings-absent", 3), "could be"),
    ],
)
def test_a_fault_is_found_at_its_line_in_the_platforms_words(text, fault, words):
    assert fault in list_faults(text)
    assert any(words in f"{f.message} {f.fix}" for f in check_text(text) if f.rule == fault[1])


def test_the_name_decides_for_a_file_with_only_the_kubelets_names():
    text = '{"cpuManagerPolicy": "static"}'

    assert discover_text(text, "linuxkubeletconfig.json")[0].file.overlay.platform.name == "AKS"
    assert discover_text(text, "config.json")[0].file.overlay is None
    assert discover_text('{"failSwapOn": false, "maxPods": 9}', "aks.json")[0].file.overlay is None
