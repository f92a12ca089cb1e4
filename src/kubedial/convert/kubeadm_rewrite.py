"""Predicts a node's layers after `kubeadm upgrade node` has rewritten its kubelet's file."""

import json
import posixpath

from msgspec.structs import replace

from kubedial.engine.change.dropin import Values, nest
from kubedial.engine.kubeadm.writing import KUBEADM_FILE, NO_PATCHES, SOCKET
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load_best_effort
from kubedial.engine.loading.config_file import DEFAULT_CONFIG
from kubedial.fleet.model.reported_config import NodeKubelet

KUBEADM_CONFIG_MAP = "ConfigMap kubelet-config"
"""The path of the `File` that holds the content of kubeadm's ConfigMap."""

_SYSTEMD_RESOLVER = "/run/systemd/resolve/resolv.conf"


def predict_rewrite(kubelet: NodeKubelet, config_map: File | None) -> NodeKubelet | None:
    """Return the kubelet after a rewrite without patches, or None if its file is not kubeadm's."""
    own = kubelet.layers.config
    if config_map is None or own is None or own.path != KUBEADM_FILE:
        return None
    # kubeadm detects the runtime's socket and systemd's resolver on each node.
    local = load_best_effort(Layers(config=own), kubelet.release)
    detected: Values = {SOCKET: local.get(*SOCKET)}
    if local.get("resolvConf") == _SYSTEMD_RESOLVER:
        detected["resolvConf",] = _SYSTEMD_RESOLVER
    layers = replace(
        kubelet.layers,
        config=config_map,
        patches=NO_PATCHES,
        instance_config=File("instance-config.yaml", json.dumps(nest(detected)).encode()),
        working_directory=posixpath.dirname(KUBEADM_FILE),
    )
    return kubelet._replace(layers=layers)


def build_baseline(kubelet: NodeKubelet, config_map: File | None) -> Layers:
    """Return the node's layers with kubeadm's ConfigMap, or else an empty file, as their base."""
    if rewritten := predict_rewrite(kubelet, config_map):
        return rewritten.layers
    base = DEFAULT_CONFIG if kubelet.is_reported else config_map or DEFAULT_CONFIG
    return Layers(config=base, drop_ins=kubelet.layers.drop_ins, flags=kubelet.layers.flags)
