"""Builds the kubelet's --config file as kubeadm does: base, defaults, patches, then the socket."""

PATCH_SUFFIXES = (".yaml", ".json")
