"""What kubelets are running with, asked of each through the API server."""

import queue
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from kubedial.api.core import NODES, Node
from kubedial.kube import errors
from kubedial.kube.client import Client, path_of

Reason = Literal["Forbidden", "Unreachable", "ConfigzOff", "KubeletRefused", "Malformed", "Gone"]

_LARGEST_REPLY = 2**20
_NOT_READY_SECONDS = 3
"""A dead node holds a request for as long as we wait, and a fleet can have hundreds."""


class Limits(NamedTuple):
    concurrency: int = 32
    per_second: int = 500
    timeout: float = 10


class Unread(NamedTuple):
    reason: Reason
    message: str


class _Reply(msgspec.Struct):
    kubeletconfig: dict[str, Any]


def read_configz(client: Client, node: Node, timeout: float) -> dict[str, Any] | Unread:
    """The node's configuration, with its secrets, or why there is none to be had.

    Raises KubeconfigError only: what is wrong with our own credentials is no fault of a node.
    """
    path = path_of(NODES, node.metadata.name, "proxy/configz")
    try:
        reply = client.request(
            "GET", path, timeout=timeout if node.ready else min(timeout, _NOT_READY_SECONDS)
        )
    except errors.KubeconfigError:
        raise
    except errors.ClusterError as error:
        return _unread(error)
    if len(reply) > _LARGEST_REPLY:
        return Unread("Malformed", f"its reply has {len(reply):,} bytes")
    try:
        return msgspec.json.decode(reply, type=_Reply).kubeletconfig
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return Unread("Malformed", "its reply is not a kubelet configuration")


def read_each_configz(
    client: Client, nodes: Sequence[Node], limits: Limits
) -> Iterator[tuple[Node, dict[str, Any] | Unread]]:
    """As `read_configz`, for many nodes, in the order of their answers."""
    waiting: queue.SimpleQueue[Node] = queue.SimpleQueue()
    answers: queue.SimpleQueue[tuple[Node, dict[str, Any] | Unread] | Exception]
    answers = queue.SimpleQueue()
    pace, abandoned = _Pace(limits.per_second), threading.Event()

    def work() -> None:
        try:
            while True:
                node = waiting.get_nowait()
                if abandoned.wait(pace.delay()):
                    return
                answers.put((node, read_configz(client, node, limits.timeout)))
        except queue.Empty:
            return
        except Exception as error:
            answers.put(error)

    # Nodes that may never answer go last, so that they hold up no others.
    for node in sorted(nodes, key=lambda node: not node.ready):
        waiting.put(node)
    for _ in range(min(limits.concurrency, len(nodes))):
        # A pool would make Ctrl-C wait for every request in flight.
        threading.Thread(target=work, daemon=True).start()
    try:
        for _ in nodes:
            answer = answers.get()
            if isinstance(answer, Exception):
                raise answer
            yield answer
    finally:
        abandoned.set()


class _Pace:
    """Hands out evenly spaced moments."""

    def __init__(self, per_second: float) -> None:
        self._interval = 1 / per_second
        self._lock = threading.Lock()
        self._next = 0.0

    def delay(self) -> float:
        with self._lock:
            now = time.monotonic()
            start = max(self._next, now)
            self._next = start + self._interval
            return start - now


def _unread(error: errors.ClusterError) -> Unread:
    match error:
        case errors.RelayedError(code=404 | 405):
            return Unread("ConfigzOff", "its kubelet does not serve /configz")
        case errors.RelayedError(code=401 | 403):
            return Unread("KubeletRefused", f"its kubelet answered the API server {error.code}")
        case errors.DeniedError():
            return Unread("Forbidden", error.message)
        case errors.NotFoundError():
            return Unread("Gone", "it has left the cluster")
        case errors.UnreachableError(timed_out=True):
            return Unread("Unreachable", "it did not answer in time")
    return Unread("Unreachable", error.message)
