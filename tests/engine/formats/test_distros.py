"""The formats of k3s, RKE2, k0s, Talos, kOps, Kubespray, Cluster API, kind, kubeadm, MicroK8s."""

import pytest
from click.testing import CliRunner

from kubedial.cli import main
from kubedial.convert.export_platforms import write_platform_file
from kubedial.engine import File, Layers, Release, load_best_effort
from kubedial.engine.formats import kubeadm
from kubedial.engine.formats.table import WRITABLE
from kubedial.engine.kubeadm.kubeadm_file import KubeadmFile
from kubedial.engine.loading.config_file import API_VERSION
from kubedial.engine.loading.overlay import read_base
from tests.engine.formats.distro_samples import (
    K0S,
    KIND,
    KOPS,
    SAMPLES,
    cluster_api_file,
    cluster_api_patch,
    kubeadm_file,
)
from tests.engine.formats.platform_files import RELEASE, check_text, discover_text, load_text

TALOS = "machine:\n  kubelet:\n"
KUBELET_PATCH = '"{kind: KubeletConfiguration, maxPods: 50}"'


def list_findings(text):
    return [each for each in check_text(text) if each.rule != "flag-deprecated"]


def load_by_name(text):
    found = discover_text(text)
    return {each.name: load_best_effort(Layers(config=each.file), RELEASE) for each in found}


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(text, *words):
        (tmp_path / "f").write_text(text)
        return CliRunner().invoke(main, [*words, "f"], catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize("name", SAMPLES)
def test_a_value_is_read_and_a_fault_has_its_line(name):
    text = SAMPLES[name]
    line = text[: text.index("MAX_PODS")].count("\n") + 1

    assert load_text(text.replace("MAX_PODS", "201")).get("maxPods") == 201
    assert list_findings(text.replace("MAX_PODS", "201")) == []
    [fault] = list_findings(text.replace("MAX_PODS", "-1"))
    assert (fault.severity, fault.rule, fault.origin.line) == ("error", "value-out-of-range", line)


@pytest.mark.parametrize("name", SAMPLES)
def test_every_command_takes_it(name, run):
    text = SAMPLES[name].replace("MAX_PODS", "201")
    shown = [run(text, *words) for words in (["render"], ["explain", "maxPods"], ["import"])]
    others = [run(text, *words) for words in (["diff", "f"], ["upgrade-check", "--to=1.35"])]

    assert [each.exit_code for each in (*shown, *others)] == [0] * 5
    assert all("201" in each.stdout for each in shown)


FAULTS = [
    ("kubelet-arg: [{max-pods: 1}]", "error", '"max-pods=200"'),
    ("kubelet-arg: [max-pods 9]", "error", "max-pods=VALUE"),
    ("kubelet-arg: ['max-pods=${N}']", "error", "placeholder"),
    ("kubelet-arg: [image-gc-low-threshold=95]", "error", "below image-gc-high-threshold"),
    ("kubelet-arg+: [image-gc-low-threshold=95]", "warning", "unless k3s"),
    ("cluster-init: true\nkubelet-arg: [log-file=/x]", "error", "log-file is not a flag"),
    ("kubelet-args: [v=2]", "warning", "Write kubelet-arg."),
    ("tls-san: [a]\nmax-pods: 9", "warning", "below kubelet-arg"),
    ("node-label: [a=b]\nkubelet-arg: [node-labels=c=d]", "warning", "does not reach"),
    ("tls-san: [a]\nnode-label: [node-role.kubernetes.io/x=y]", "error", "node-role"),
    (K0S + "  workerProfiles: [{name: a, values: {clusterDomain: x}}]", "error", "k0s refuses"),
    (K0S + "  workerProfiles: [{name: a, values: {reservedSystemCPUs: '0'}}]", "error", "k0s sets"),
    (K0S + "  featureGates: [{name: Gone, enabled: true}]", "error", "Gone"),
    (TALOS + "    maxPods: 9", "error", "extraConfig.maxPods"),
    (TALOS + "    extraConfig: {maxpods: 9}", "error", "wrong letter case, so Talos refuses"),
    (TALOS + "    extraConfig: {port: 9}", "error", "Talos refuses port"),
    (TALOS + "    extraConfig: {shutdownGracePeriod: 5s}", "error", "Talos sets"),
    (TALOS + "    extraArgs: {--v: 2}", "error", "no dashes"),
    ("machine: {}\nkubelet: {extraConfig: {maxPods: 9}}", "error", "not below machine"),
    (KOPS + "  kubelet: {evictionHard: {memory.available: 1Gi}}", "error", "as text"),
    (KOPS + "  kubelet: {featureGates: {MemoryQoS: true}}", "error", "in quotes"),
    (KOPS + "  kubelet: {maxPod: 9}", "warning", "Did you mean maxPods?"),
    ("kubelet_image_gc_low_threshold: 95", "error", "kubelet_image_gc_high_threshold"),
    ("kubelet_config_extra_args: {eventRecordQPS: 9}", "warning", "kubelet_event_record_qps"),
    ("kubelet_max_pod: 9", "warning", "kubelet_max_pods"),
    (kubeadm_file("v1beta4", "{v: '2'}"), "error", "must be a list"),
    (kubeadm_file("v1beta3", "[{name: v, value: '2'}]"), "error", "must be a mapping"),
    (kubeadm_file("v1beta3", "{v: 2}"), "error", "in quotes"),
    (kubeadm_file("v1beta3", "{node-labels: 'a=b, c=d'}"), "error", "only flags"),
    (
        kubeadm_file("v1beta3", "{image-gc-low-threshold: '95'}", "JoinConfiguration"),
        "warning",
        "unless kubeadm",
    ),
    (cluster_api_patch("kubeletconfiguration.yaml", "{}", "/other"), "warning", "does not apply"),
    (KIND.replace("Cluster", "cluster"), "error", "Write `kind: Cluster`."),
    (KIND + "featureGates: {Gone: true}", "error", "Gone"),
    (KIND + "kubeadmConfigPatches: ['kind: KubeletConfig']", "warning", "KubeletConfiguration"),
    (
        KIND + f"nodes: [{{}}, {{role: worker, kubeadmConfigPatches: [{KUBELET_PATCH}]}}]",
        "warning",
        "`kubeadm join`",
    ),
    ("extraKubeletArgs: {--log-dir: /x}", "warning", "MicroK8s deletes"),
    ("extraKubeletArgs: {--image-gc-low-threshold: 95}", "error", "--image-gc-high-threshold"),
]


@pytest.mark.parametrize(("text", "severity", "words"), FAULTS)
def test_a_fault_is_named_in_the_platforms_words(text, severity, words):
    [fault] = list_findings(text)

    assert fault.severity == severity
    assert words in f"{fault.message} {fault.fix}"


@pytest.mark.parametrize(
    "text",
    [
        "cni: cilium\nkubelet-arg: [log-file=/x, max-pods=50]",
        "k3s_server:\n  kubelet-arg: ['max-pods={{ n | int }}', '{{ more | join }}', v=2]",
        TALOS + "    extraConfig: {cpuManagerPolicy: static}",
        "kubelet_cpu_manager_policy: static\nkubelet_max_pods: '{{ n }}'",
        KOPS + "  kubelet: {featureGates: {MemoryQoS: 'true'}, clusterDNS: 10.0.0.2}",
        cluster_api_file(
            "joinConfiguration:\n  nodeRegistration:\n    kubeletExtraArgs:\n"
            "      max-pods: ${N}\n      node-ip: '{{ ds.meta_data.ip }}'\n      v: '2'\n"
        ),
    ],
)
def test_a_file_that_works_over_its_base_or_with_expressions_passes(text):
    assert list_findings(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "server: https://a:6443\ntoken: b",
        "kubelet-arg: [config=/etc/kubelet.yaml]",
        K0S + "  api: {}",
        "machine:\n  network: {}",
        KOPS + "  channel: stable",
        "kube_network_plugin: cilium",
        cluster_api_file("users: []"),
        KIND,
    ],
)
def test_a_file_without_settings_does_not_pass_in_silence(text):
    assert [each.rule for each in check_text(text)] == ["settings-absent"]


def test_flags_are_not_called_deprecated_where_they_are_the_only_way():
    assert check_text("kubelet-arg: [max-pods=50]") == []
    assert [f.rule for f in check_text(TALOS + "    extraArgs: {v: 2, max-pods: 50}")] == [
        "flag-deprecated"
    ]


def test_a_fragment_with_a_name_in_snake_case_is_not_taken_for_kubespray():
    assert [f.rule for f in check_text("maxPods: 50\nkube_reserved: {cpu: 1}")] == ["field-unknown"]


def test_every_node_of_kind_gets_the_first_nodes_configuration_and_its_own_flags():
    join = "{kind: JoinConfiguration, nodeRegistration: {kubeletExtraArgs: {pod-max-pids: '999'}}}"
    nodes = load_by_name(
        f"{KIND}nodes:\n- kubeadmConfigPatches: [{KUBELET_PATCH}]\n"
        f'- role: worker\n  kubeadmConfigPatches: ["{join}"]\n'
    )

    values = {name: (each.get("maxPods"), each.get("podPidsLimit")) for name, each in nodes.items()}
    assert values == {"control-plane": (50, -1), "worker": (50, 999)}


def test_a_kops_group_lies_over_its_cluster():
    group = KOPS.replace("Cluster", "InstanceGroup").replace("name: c", "name: big")
    found = load_by_name(
        f"{KOPS}  kubelet: {{maxPods: 50, podPidsLimit: 999}}\n"
        f"---\n{group}  kubelet: {{maxPods: 60}}"
    )

    assert found["cluster"].get("maxPods") == 50
    assert (found["big"].get("maxPods"), found["big"].get("podPidsLimit")) == (60, 999)


def test_a_cluster_api_template_has_the_release_of_its_machines():
    machines = """---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
spec: {template: {spec: {version: v1.31.4, bootstrap: {configRef: {name: pool}}}}}
"""
    [found] = discover_text(SAMPLES["Cluster API flag"] + machines)

    assert found.release == Release(1, 31)


def test_kubeadms_base_has_the_defaults_with_which_patches_are_judged():
    base = {path: value for path, value, _ in read_base(kubeadm.PLATFORM, RELEASE)}
    defaults = KubeadmFile(File("f")).kubelet_defaults()

    assert {path: value for path, value in base.items() if path[0][0] != "-"} == defaults


def test_a_join_files_flags_stay_out_of_its_patch(run, tmp_path):
    join = kubeadm_file("v1beta4", "[{name: max-pods, value: '50'}]", "JoinConfiguration")
    config = f"apiVersion: {API_VERSION}\nkind: KubeletConfiguration\npodPidsLimit: 999\n"
    done = run(f"{join}---\n{config}", "export", "--output-dir=o")
    assert done.exit_code == 0, done.output
    [patch] = (tmp_path / "o/patches").iterdir()

    assert "podPidsLimit" in patch.read_text()
    assert "maxPods" not in patch.read_text()
    assert "ignores" not in run(join, "validate").output


def test_a_token_beside_a_faulty_flag_is_not_quoted(run):
    script = "#!/bin/sh\nK3S_TOKEN=hunter2 k3s agent --token hunter3 --kubelet-arg 'v 2'\n"
    output = run(script, "validate").output

    assert "k3s agent" in output
    assert "hunter" not in output


@pytest.mark.parametrize(
    ("name", "left_out"),
    [
        ("k3s", ["imageMaximumGCAge"]),
        ("microk8s", ["imageMaximumGCAge"]),
        ("talos", ["port"]),
        ("k0s", ["clusterDomain", "--node-labels"]),
    ],
)
def test_export_names_what_the_platform_cannot_take(name, left_out):
    values = {"imageMaximumGCAge": "9h", "port": 9, "clusterDomain": "x", "--node-labels": "a=b"}
    paths = {(key,): value for key, value in values.items()}
    written = write_platform_file(WRITABLE[name], "dense", paths, RELEASE)

    assert written.left_out == [(key,) for key in left_out]
    assert all(key in written.notes[0] for key in left_out)


def test_export_keeps_the_other_thresholds_as_a_profile_does():
    values = {("evictionHard", "memory.available"): "1Gi"}
    written = write_platform_file(WRITABLE["talos"], "dense", values, RELEASE)
    thresholds = written.content["machine"]["kubelet"]["extraConfig"]["evictionHard"]

    assert (thresholds["memory.available"], thresholds["nodefs.available"]) == ("1Gi", "10%")


def test_export_keeps_the_other_thresholds_of_microk8s():
    values = {("evictionHard", "memory.available"): "2Gi"}
    written = write_platform_file(WRITABLE["microk8s"], "dense", values, RELEASE)

    expected = "memory.available<2Gi,nodefs.available<1Gi,imagefs.available<1Gi"
    assert written.content["extraKubeletArgs"] == {"--eviction-hard": expected}


def test_a_platform_is_not_told_of_a_field_that_it_may_lack():
    spec = "spec: {kubelet: {evictionHard: memory.available<1Gi}}"
    found = check_text(f"apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\n{spec}\n")
    (dropped,) = (each for each in found if each.rule == "eviction-defaults-dropped")
    assert "mergeDefault" not in dropped.fix
