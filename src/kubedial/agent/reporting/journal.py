"""What the agent says on the node itself: in the journal, and to `kubedial agent status`."""

import contextlib
import logging

import msgspec

from kubedial.agent.decide.state import State
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.store import RUNTIME_DIRECTORY, CorruptStoreError, Store
from kubedial.api.nodeconfig import NodeConfigStatus
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.loader import order_drop_ins
from kubedial.errors import KubedialError

log = logging.getLogger(__name__)

_STATUS_FILE = RUNTIME_DIRECTORY / "status.json"


def announce_status(status: NodeConfigStatus, before: NodeConfigStatus) -> None:
    """Log what has changed, and keep the status for `latest_status`."""
    if _summarize(status) != _summarize(before):
        log.info("status", extra=_summarize(status))
    for drift in (each for each in status.drift if each not in before.drift):
        fields = {"kind": drift.kind, "field": drift.field, "file": drift.file}
        log.warning("drift", extra=fields | {"detail": drift.message})
    with contextlib.suppress(OSError):  # `agent status` then reads the store.
        RUNTIME_DIRECTORY.mkdir(mode=0o700, exist_ok=True)
        atomic_files.write(_STATUS_FILE, msgspec.json.encode(status))


def _summarize(status: NodeConfigStatus) -> dict[str, str]:
    refs = {
        "assigned": status.assigned,
        "active": status.active,
        "lastKnownGood": status.last_known_good,
    }
    error = {"reason": status.error.reason, "error": status.error.message} if status.error else {}
    return {"state": status.state} | {key: ref.name for key, ref in refs.items() if ref} | error


def latest_status(store: Store) -> NodeConfigStatus:
    """Return the agent's last status in this boot, or else what its store says."""
    if status := atomic_files.read_json(_STATUS_FILE, NodeConfigStatus):
        return status
    try:
        state = store.load() or State()
    except CorruptStoreError as error:
        raise KubedialError(str(error), "The agent rebuilds its store when it starts.") from None
    return NodeConfigStatus(
        assigned=state.assigned,
        active=state.active.header.assignment,
        last_known_good=state.last_known_good.header.assignment,
    )


def announce_kubelet_start(inputs: KubeletInputs) -> None:
    layers = inputs.layers
    files = order_drop_ins(layers.drop_ins)[0] if layers.drop_ins else []
    fields = {
        "version": inputs.version,
        "config": layers.config.path if layers.config else "",
        "dropIns": ",".join(file.path for file in files),
    }
    log.info("the kubelet has read its configuration", extra=fields)
