"""Digests the node's own kubelet settings. Nodes with the same digest can share a canary."""

import functools
from pathlib import Path

from msgspec.structs import replace

from kubedial.agent.decide.state import compute_digest
from kubedial.engine.change.difference import flatten_settings
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.effective import Effective
from kubedial.engine.loading.flags import IDENTITY_FLAGS
from kubedial.engine.loading.normal_form import without_random_port
from kubedial.sources.facts import cgroup_version

_NODE_SPECIFIC = {
    *(flag.rstrip("=") for flag in IDENTITY_FLAGS),
    *("providerID", "podCIDR", "address", "healthzBindAddress", "registerWithTaints"),
    *("tlsCertFile", "tlsPrivateKeyFile"),
    "staticPodURLHeader",  # A secret, of which not even a digest is published.
}


@functools.lru_cache(maxsize=1)
def digest_local_config(inputs: KubeletInputs) -> str:
    own = inputs.with_values({})
    # A profile that removes a flag uncovers what the files say, so that sets nodes apart too.
    flags = tuple(f"--{name}={value}" for name, value in own.config.flags.items())
    uncovered = replace(own, layers=replace(own.layers, flags=flags, flag_lines=()))
    shared, beneath = _select_shared(own.config), _select_shared(uncovered.config)
    more = [beneath] if beneath != shared else []
    return compute_digest(shared, cgroup_version(Path("/sys/fs/cgroup")), *more)


def _select_shared(config: Effective) -> object:
    settings = flatten_settings(config)
    shared = {"/".join(path): value for path, value in settings if path[0] not in _NODE_SPECIFIC}
    return without_random_port(shared)
