"""Reconstructs a kubelet's file from /configz, for a node that has no agent to report it."""

import functools
import json
import posixpath
from collections.abc import Mapping
from typing import Any

from kubedial.engine.change.dropin import flatten
from kubedial.engine.change.reexpress import as_file, find_non_defaults, overlay, reexpress_as_file
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load_best_effort
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.loading.defaults import eviction_defaults
from kubedial.engine.release import Release

CONFIGZ = "/configz"

_THRESHOLDS = "evictionHard"
_SELF_SIGNED = {("tlsCertFile",): "kubelet.crt", ("tlsPrivateKeyFile",): "kubelet.key"}
_DRIVER_FROM_RUNTIME = Release(1, 35)


def infer_layers(configz: Mapping[str, Any], release: Release) -> Layers:
    """Return one file that gives these values. It omits defaults, so an upgrade can change them."""
    content = json.dumps({_THRESHOLDS: {}, **configz, **HEADER}).encode()
    return Layers(config=_infer_file(content, release))


@functools.lru_cache(maxsize=256)
def _infer_file(content: bytes, release: Release) -> File:
    running = load_best_effort(Layers(config=File(CONFIGZ, content)), release)
    values = find_non_defaults(running)
    # A file that sets any threshold gets none of the default ones.
    if (thresholds := running.get(_THRESHOLDS, default={})) != eviction_defaults(release):
        values = overlay(values, flatten({_THRESHOLDS: thresholds}) or {(_THRESHOLDS,): {}})
    values = reexpress_as_file(running, values).values
    # /configz shows the certificate and the cgroup driver even if nobody configured them.
    if all(posixpath.basename(values.get(p, name)) == name for p, name in _SELF_SIGNED.items()):
        values = {path: value for path, value in values.items() if path not in _SELF_SIGNED}
    if release >= _DRIVER_FROM_RUNTIME:
        values.pop(("cgroupDriver",), None)
    return as_file(values, CONFIGZ)
