"""Tells a provisioner that writes the kubelet's files at each boot from an edit, or a reset."""

import contextlib
import functools
import time

import msgspec

from kubedial.agent.decide.state import compute_digest
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.store import STORE_PATH
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.loading.flags import flag_value
from kubedial.engine.loading.normal_form import normalize_file
from kubedial.kube.errors import KubeconfigError
from kubedial.kube.kubeconfig import load_kubeconfig
from kubedial.sources.files import file_stamp

_RECORD = STORE_PATH / "meta/other-files.json"

_Sightings = dict[str, tuple[str, float]]
"""By path, a digest of the file's values, and since when by the wall clock it has had them."""


@functools.lru_cache(maxsize=1)  # The same inputs have been recorded already.
def record_files(inputs: KubeletInputs) -> None:
    """Remember the values in other people's files, over a boot too."""
    earlier, now = _read_record(), {}
    for path, digest in _digest_files(inputs).items():
        is_known = path in earlier and earlier[path][0] == digest
        now[path] = earlier[path] if is_known else (digest, _read_change_time(path))
    with contextlib.suppress(OSError, UnicodeError):
        atomic_files.ensure(_RECORD, msgspec.json.encode(now))


def list_unchanged_files(inputs: KubeletInputs, moment: float) -> list[str]:
    """Return the files that have had their present values since before this time."""
    digests = _digest_files(inputs)
    recorded = _read_record().items()
    return [path for path, (old, since) in recorded if old == digests.get(path) and since <= moment]


def digest_kubeconfig(kubelet: KubeletInputs) -> str:
    """Return a digest that changes when the node joins a cluster, or "" without a kubeconfig."""
    if not (stamp := file_stamp(kubelet.kubeconfig)):
        return ""
    if _writes_own_kubeconfig(kubelet):  # It does so once for each join, with the same text.
        return compute_digest(stamp)
    return _digest_cluster(kubelet.kubeconfig, stamp)


def describe_missing_file(kubelet: KubeletInputs) -> str:
    """Return what a provisioner has yet to write before the kubelet can start, or ""."""
    config = kubelet.layers.config
    if _writes_own_kubeconfig(kubelet):  # Its files stay over a boot, so this would be a reset.
        return ""
    if config and config.unreadable:
        return config.path
    return "" if digest_kubeconfig(kubelet) else kubelet.kubeconfig or "the flag --kubeconfig"


def read_write_time(kubelet: KubeletInputs) -> float:
    """Return when its kubeconfig or --config file was last written, in monotonic seconds."""
    config = kubelet.layers.config
    latest = max(map(_read_change_time, (kubelet.kubeconfig, config.path if config else "")))
    written = latest - time.time() + time.monotonic()
    return written if latest <= time.time() else 0  # The clock may have been set back.


def _writes_own_kubeconfig(kubelet: KubeletInputs) -> bool:
    return bool(flag_value(kubelet.layers.flags, "bootstrap-kubeconfig"))


@functools.lru_cache(maxsize=1)
def _digest_cluster(kubeconfig: str, _stamp: object) -> str:
    try:
        cluster = load_kubeconfig(kubeconfig).cluster
    except KubeconfigError:
        return ""
    return compute_digest(cluster.server, cluster.certificate_authority_data)


def _digest_files(inputs: KubeletInputs) -> dict[str, str]:
    return {file.path: compute_digest(normalize_file(file)) for file in inputs.list_other_files()}


def _read_record() -> _Sightings:
    return atomic_files.read_json(_RECORD, _Sightings) or {}


def _read_change_time(path: str) -> float:
    return stamp[-1] / 1e9 if (stamp := file_stamp(path)) else 0
