"""Reads the configuration that kubelets run with, through the API server or on the node itself."""

import contextlib
import http.client
import queue
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from kubedial.api.core import NODES, Node
from kubedial.kube import errors
from kubedial.kube.certificates import decode_certificate
from kubedial.kube.client import Client, build_path
from kubedial.kube.credentials import Credentials
from kubedial.kube.kubeconfig import Kubeconfig

Reason = Literal[
    "Forbidden", "Unreachable", "ConfigzOff", "CertificateRefused", "Malformed", "Gone"
]

_Answer = TypeVar("_Answer")

_LARGEST_REPLY = 2**20
_TRIES = 5
_NOT_READY_SECONDS = 3
"""The timeout for a node that is not Ready. A dead node uses all of it, and there may be many."""


class Limits(NamedTuple):
    concurrency: int = 32
    per_second: int = 500
    timeout: float = 10


class ConfigzFailure(NamedTuple):
    reason: Reason
    message: str


class _Reply(msgspec.Struct):
    kubeletconfig: dict[str, Any]


class _Decision(msgspec.Struct):
    allowed: bool


class _AccessReview(msgspec.Struct):
    status: _Decision


def may_read_configz(client: Client, node: str) -> bool:
    """Return True if these credentials may get the `nodes/configz` subresource of the node."""
    what = {"verb": "get", "resource": "nodes", "subresource": "configz", "name": node}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    reply = client.request("POST", path, {"spec": {"resourceAttributes": what}}, tries=1)
    return client.decode(reply, _AccessReview).status.allowed


def read_own_configz(config: Kubeconfig, host: str, port: int, serving: str) -> dict[str, Any]:
    """Return the configuration of the kubelet on this machine. Raises OSError.

    A kubelet's certificate is often self-signed, so it is not verified. Whoever listens on the port
    could reuse a token, so that goes only to one who shows the certificate in the file `serving`.
    """
    tls, token = Credentials(config).current()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection(host, port, timeout=Limits().timeout, context=tls)
    try:
        connection.connect()
        is_trusted = token and _shows_certificate(connection.sock, serving)
        headers = {"Authorization": f"Bearer {token}"} if is_trusted else {}
        connection.request("GET", "/configz", headers=headers)
        response = connection.getresponse()
        if response.status != 200:
            raise OSError(f"the kubelet answers the node's credentials with {response.status}")
        return msgspec.json.decode(response.read(_LARGEST_REPLY), type=_Reply).kubeletconfig
    except (http.client.HTTPException, ValueError, RecursionError):
        raise OSError("the reply is not a kubelet configuration") from None
    finally:
        connection.close()


def _shows_certificate(peer: ssl.SSLSocket, path: str) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return peer.getpeercert(binary_form=True) == decode_certificate(Path(path).read_bytes())
    return False


def read_configz(client: Client, node: Node, timeout: float) -> dict[str, Any] | ConfigzFailure:
    """Return the node's configuration, including its secrets, or why it cannot be read.

    Raises only KubeconfigError, because a problem with our own credentials is not the node's.
    """
    path = build_path(NODES, node.metadata.name, "proxy/configz")
    timeout = timeout if node.ready else min(timeout, _NOT_READY_SECONDS)
    try:
        reply = client.request("GET", path, tries=_TRIES, timeout=timeout)
    except errors.KubeconfigError:
        raise
    except errors.ClusterError as error:
        return _classify_failure(error)
    if len(reply) > _LARGEST_REPLY:
        return ConfigzFailure("Malformed", f"its reply has {len(reply):,} bytes")
    try:
        return msgspec.json.decode(reply, type=_Reply).kubeletconfig
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return ConfigzFailure("Malformed", "its reply is not a kubelet configuration")


def read_each_configz(
    client: Client, nodes: Sequence[Node], limits: Limits
) -> Iterator[tuple[Node, dict[str, Any] | ConfigzFailure]]:
    return ask_each_node(nodes, limits, lambda node: read_configz(client, node, limits.timeout))


def ask_each_node(
    nodes: Sequence[Node], limits: Limits, ask: Callable[[Node], _Answer]
) -> Iterator[tuple[Node, _Answer]]:
    """Run `ask` for many nodes at once, and yield the results as they arrive."""
    waiting: queue.SimpleQueue[Node] = queue.SimpleQueue()
    answers: queue.SimpleQueue[tuple[Node, _Answer] | Exception] = queue.SimpleQueue()
    limiter, abandoned = _RateLimiter(limits.per_second), threading.Event()

    def work() -> None:
        try:
            while True:
                node = waiting.get_nowait()
                if abandoned.wait(limiter.delay()):
                    return
                answers.put((node, ask(node)))
        except queue.Empty:
            return
        except Exception as error:
            answers.put(error)

    # Nodes that may never answer go last, so that they delay no others.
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


class _RateLimiter:
    """Spaces requests evenly. `delay` returns how long the caller must wait for its turn."""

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


def _classify_failure(error: errors.ClusterError) -> ConfigzFailure:
    match error:
        case errors.RelayedError(code=404 | 405):
            return ConfigzFailure("ConfigzOff", "its kubelet does not serve /configz")
        case errors.RelayedError(code=401 | 403):
            return ConfigzFailure(
                "CertificateRefused", f"its kubelet answered the API server {error.code}"
            )
        case errors.DeniedError():
            return ConfigzFailure("Forbidden", error.message)
        case errors.NotFoundError():
            return ConfigzFailure("Gone", "it has left the cluster")
        case errors.UnreachableError(timed_out=True):
            return ConfigzFailure("Unreachable", "it did not answer in time")
    return ConfigzFailure("Unreachable", error.message)
