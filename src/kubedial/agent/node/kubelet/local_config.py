"""Digests the node's own kubelet settings. Nodes with the same digest can share a canary."""

import functools
from pathlib import Path

from kubedial.agent.decide.state import compute_digest
from kubedial.engine.change.difference import flatten_settings
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.loading.flags import IDENTITY_FLAGS
from kubedial.sources.facts import cgroup_version

_NODE_SPECIFIC = {
    *(flag.rstrip("=") for flag in IDENTITY_FLAGS),
    *("providerID", "podCIDR", "address", "healthzBindAddress", "registerWithTaints"),
    *("tlsCertFile", "tlsPrivateKeyFile"),
    "staticPodURLHeader",  # A secret, of which not even a digest is published.
}


@functools.lru_cache(maxsize=1)
def digest_local_config(inputs: KubeletInputs) -> str:
    settings = flatten_settings(inputs.loaded_with({}))
    shared = {"/".join(path): value for path, value in settings if path[0] not in _NODE_SPECIFIC}
    return compute_digest(shared, cgroup_version(Path("/sys/fs/cgroup")))
