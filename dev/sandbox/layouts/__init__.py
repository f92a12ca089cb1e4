"""Other distributions' units, flags and files, under which a node can run its real kubelet.

Each is written after the distribution's source. None of them runs that distribution's programs.
"""

from sandbox.layouts import aks, eks, gke, kops, kubeadm_images, kubespray, supervised
from sandbox.layouts.frame import Layout

LAYOUTS: dict[str, Layout] = {
    "aks": aks.LAYOUT,
    "cluster-api": kubeadm_images.CLUSTER_API,
    "eks": eks.LAYOUT,
    "eks-config-dir": eks.WITH_CONFIG_DIR,
    "gke": gke.LAYOUT,
    "k0s": supervised.K0S,
    "k3s": supervised.K3S,
    "kind": kubeadm_images.KIND,
    "kops": kops.LAYOUT,
    "kubespray": kubespray.LAYOUT,
    "rke2": supervised.RKE2,
}
