"""What kubelets are running with: asked through the API server, or by a node of its own."""

import http.client
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from kubedial.api.core import NODES, Node
from kubedial.kube import errors
from kubedial.kube.client import Client, path_of
from kubedial.kube.credentials import Credentials
from kubedial.kube.kubeconfig import load_kubeconfig

Reason = Literal[
    "Forbidden", "Unreachable", "ConfigzOff", "CertificateRefused", "Malformed", "Gone"
]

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


class _Decision(msgspec.Struct):
    allowed: bool


class _AccessReview(msgspec.Struct):
    status: _Decision


def may_read_configz(client: Client, node: str) -> bool:
    """Whether the node's kubelet would let these credentials read /configz and nothing more."""
    what = {"verb": "get", "resource": "nodes", "subresource": "configz", "name": node}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    reply = client.request("POST", path, {"spec": {"resourceAttributes": what}}, tries=1)
    return client.decode(reply, _AccessReview).status.allowed


def read_own_configz(kubeconfig: str, host: str, port: int) -> dict[str, Any]:
    """From the kubelet on this machine. Raises OSError.

    A kubelet's certificate is often signed by nobody. So only our own certificate is presented,
    and never a token, which whoever listens there could use again.
    """
    config = load_kubeconfig(kubeconfig)
    trusting = msgspec.structs.replace(config.cluster, insecure_skip_tls_verify=True)
    tls = Credentials(msgspec.structs.replace(config, cluster=trusting)).current().tls
    connection = http.client.HTTPSConnection(host, port, timeout=Limits().timeout, context=tls)
    try:
        connection.request("GET", "/configz")
        response = connection.getresponse()
        if response.status != 200:
            raise OSError(f"the kubelet answers the node's certificate with {response.status}")
        return msgspec.json.decode(response.read(_LARGEST_REPLY), type=_Reply).kubeletconfig
    except (http.client.HTTPException, msgspec.DecodeError, ValueError):
        raise OSError("the reply is not a kubelet configuration") from None
    finally:
        connection.close()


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
            return Unread("CertificateRefused", f"its kubelet answered the API server {error.code}")
        case errors.DeniedError():
            return Unread("Forbidden", error.message)
        case errors.NotFoundError():
            return Unread("Gone", "it has left the cluster")
        case errors.UnreachableError(timed_out=True):
            return Unread("Unreachable", "it did not answer in time")
    return Unread("Unreachable", error.message)
