"""One small file in each distribution's format. MAX_PODS stands where it sets maxPods."""

from textwrap import indent

CLUSTER_API = """\
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata: {name: pool}
spec:
  template:
    spec:
"""
K0S = "apiVersion: k0s.k0sproject.io/v1beta1\nkind: ClusterConfig\nspec:\n"
KIND = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n"
KOPS = "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: c}\nspec:\n"


def kubeadm_file(version, args, kind="InitConfiguration"):
    header = f"apiVersion: kubeadm.k8s.io/{version}\nkind: {kind}\n"
    return f"{header}nodeRegistration:\n  kubeletExtraArgs: {args}\n"


def cluster_api_file(spec):
    return CLUSTER_API + indent(spec, " " * 6)


def cluster_api_patch(name, content, directory="/etc/patches"):
    return cluster_api_file(
        f"joinConfiguration: {{patches: {{directory: {directory}}}}}\n"
        f"files:\n- path: /etc/patches/{name}\n  content: |\n    {content}\n"
    )


SAMPLES = {
    "k3s list": "disable: [traefik]\nkubelet-arg:\n- max-pods=MAX_PODS\n",
    "k3s string": 'kubelet-arg: "--max-pods=MAX_PODS"\n',
    "k3s plus": "kubelet-arg: [v=2]\nkubelet-arg+:\n- max-pods=MAX_PODS\n",
    "k3s in cloud-init": "write_files:\n- content: |\n    kubelet-arg:\n    - max-pods=MAX_PODS\n",
    "k3s in Ansible": "all:\n  vars:\n    extra_server_args: --kubelet-arg max-pods=MAX_PODS\n",
    "k3s in a list of words": 'k3s:\n  args: [--kubelet-arg, "max-pods=MAX_PODS"]\n',
    "k3s script": '#!/bin/sh\nINSTALL_K3S_EXEC="agent \\\n --kubelet-arg=max-pods=MAX_PODS" sh\n',
    "k3s unit": "[Service]\nExecStart=/bin/k3s \\\n  '--kubelet-arg' \\\n  'max-pods=MAX_PODS'\n",
    "k3d": """\
apiVersion: k3d.io/v1alpha5
kind: Simple
options:
  k3s:
    extraArgs:
    - arg: --kubelet-arg=max-pods=MAX_PODS
      nodeFilters: ["server:*", "agent:*"]
""",
    "Rancher": """\
apiVersion: provisioning.cattle.io/v1
kind: Cluster
spec:
  rkeConfig:
    machineSelectorConfig:
    - config:
        kubelet-arg: [max-pods=MAX_PODS]
""",
    "RKE2 in Cluster API": """\
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: RKE2ControlPlane
spec:
  agentConfig:
    kubelet: {extraArgs: [max-pods=MAX_PODS]}
""",
    "k0s": K0S + "  workerProfiles:\n  - name: dense\n    values: {maxPods: MAX_PODS}\n",
    "k0sctl": """\
apiVersion: k0sctl.k0sproject.io/v1beta1
kind: Cluster
spec:
  hosts:
  - installFlags: ['--kubelet-extra-args="--v=2 --max-pods=MAX_PODS"']
""",
    "Talos field": "machine:\n  kubelet:\n    extraConfig:\n      maxPods: MAX_PODS\n",
    "Talos flag": "machine:\n  kubelet:\n    extraArgs:\n      max-pods: MAX_PODS\n",
    "Talos document": "apiVersion: v1alpha1\nkind: KubeletConfig\nconfig: {maxPods: MAX_PODS}\n",
    "Talos JSON patch": "- {op: add, path: /machine/kubelet/extraConfig/maxPods, value: MAX_PODS}",
    "Talos in talhelper": "patches:\n- |-\n  machine:\n"
    "    kubelet: {extraConfig: {maxPods: MAX_PODS}}\n",
    "kOps": KOPS + "  kubelet:\n    anonymousAuth: false\n    maxPods: MAX_PODS\n",
    "Kubespray variable": "kube_network_plugin: cilium\nkubelet_max_pods: MAX_PODS\n",
    "Kubespray field": "kubelet_config_extra_args:\n  maxPods: MAX_PODS\n",
    "Kubespray flag": "all:\n  vars:\n    kubelet_custom_flags: [--max-pods=MAX_PODS]\n",
    "Cluster API flag": cluster_api_file(
        'joinConfiguration:\n  nodeRegistration:\n    kubeletExtraArgs: {max-pods: "MAX_PODS"}\n'
    ),
    "Cluster API strategic patch": cluster_api_patch(
        "kubeletconfiguration0+strategic.json", '{"maxPods": MAX_PODS}'
    ),
    "Cluster API JSON patch": cluster_api_patch(
        "kubeletconfiguration+json.yaml",
        "[{op: replace, path: /syncFrequency, value: 9s}, "
        "{op: add, path: /maxPods, value: MAX_PODS}]",
    ),
    "ClusterClass": """\
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
spec:
  patches:
  - definitions:
    - jsonPatches:
      - op: add
        path: /spec/template/spec/joinConfiguration/nodeRegistration/kubeletExtraArgs/-
        value: {name: max-pods, value: "MAX_PODS"}
""",
    "kind": KIND + "kubeadmConfigPatches:\n- |\n  kind: KubeletConfiguration\n"
    "  maxPods: MAX_PODS\n",
    "kind node": KIND + "nodes:\n- kubeadmConfigPatches:\n  - |\n    kind: InitConfiguration\n"
    '    nodeRegistration: {kubeletExtraArgs: {max-pods: "MAX_PODS"}}\n',
    "kind JSON patch": KIND + "kubeadmConfigPatchesJSON6902:\n- kind: KubeletConfiguration\n"
    "  patch: |\n    - {op: add, path: /maxPods, value: MAX_PODS}\n",
    "kubeadm v1beta3": kubeadm_file("v1beta3", '{max-pods: "MAX_PODS"}'),
    "kubeadm v1beta4": kubeadm_file("v1beta4", '[{name: max-pods, value: "MAX_PODS"}]'),
    "kubeadm in cloud-init": "write_files:\n- content: |\n"
    + indent(kubeadm_file("v1beta3", '{max-pods: "MAX_PODS"}', "JoinConfiguration"), "    "),
    "MicroK8s": "--kubeconfig=${SNAP_DATA}/credentials/kubelet.config\n--max-pods MAX_PODS\n",
    "MicroK8s launch": "version: 0.1.0\nextraKubeletArgs:\n  --max-pods: MAX_PODS\n",
}
