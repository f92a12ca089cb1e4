"""The one table of formats."""

from kubedial.engine.formats import (
    aks,
    bottlerocket,
    cluster_api,
    eksctl,
    gke,
    k0s,
    k3s,
    k3s_wrappers,
    karpenter,
    kind,
    kops,
    kubeadm,
    kubespray,
    launch_template,
    microk8s,
    nodeadm,
    openshift,
    talos,
)

FORMATS = (
    # A document goes to the first format that claims it. Those without a `kind` come last.
    nodeadm.FORMAT,
    eksctl.FORMAT,
    karpenter.FORMAT,
    bottlerocket.FORMAT,
    openshift.FORMAT,
    cluster_api.FORMAT,
    kind.FORMAT,
    kops.FORMAT,
    k0s.FORMAT,
    kubeadm.FORMAT,
    talos.FORMAT,
    k3s_wrappers.FORMAT,
    k3s.FORMAT,
    microk8s.FORMAT,
    kubespray.FORMAT,
    aks.FORMAT,
    gke.FORMAT,
    launch_template.FORMAT,
)

WRITABLE = {each.name: each for each in FORMATS if each.write}
"""The formats that `export` writes, by name."""
