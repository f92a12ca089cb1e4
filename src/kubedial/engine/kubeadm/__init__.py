"""How kubeadm arrives at the kubelet's --config file: a base, its defaults, patches, the socket."""

PATCH_SUFFIXES = (".yaml", ".json")
