"""The one table of formats."""

from kubedial.engine.formats import aks, bottlerocket, eksctl, gke, karpenter, nodeadm, openshift

FORMATS = (
    # A document goes to the first format that claims it. Those without a `kind` come last.
    nodeadm.FORMAT,
    eksctl.FORMAT,
    karpenter.FORMAT,
    bottlerocket.FORMAT,
    openshift.FORMAT,
    aks.FORMAT,
    gke.FORMAT,
)

WRITABLE = {each.name: each for each in FORMATS if each.write}
"""The formats that `export` writes, by name."""
