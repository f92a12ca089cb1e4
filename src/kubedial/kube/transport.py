"""Sends HTTP requests to one API server, and turns their failures into ClusterErrors."""

import contextlib
import re
import socket
import ssl
import threading
import time
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import urllib3
from urllib3.contrib.socks import SOCKSProxyManager

from kubedial.api.meta import GROUP
from kubedial.kube import errors
from kubedial.kube.clock import ServerClock
from kubedial.kube.credentials import Credentials
from kubedial.kube.kubeconfig import Kubeconfig, proxy_from_environment

_CONNECT_SECONDS = 10  # With the TLS handshake, which is slow on a busy server.
_POOL_SIZE = 32
_RETRY_AFTER_BOUNDS = (0.1, 30)
_RELAYED = re.compile(r"/api/v1/nodes/[^/]+/proxy/")

# A watch is silent for most of its life. Keep-alives find a dead peer within half a minute.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in _KEEP_ALIVE.items()
        if hasattr(socket, name)
    ),
]


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct, rename="camel"):
    name: str = ""
    causes: list[_Cause] | None = None
    retry_after_seconds: int | None = None


class ApiStatus(msgspec.Struct):
    """The Status object that the server sends in place of an answer."""

    code: int = 0
    message: str = ""
    details: _Details | None = None


class Transport:
    """Safe to share between threads."""

    def __init__(self, config: Kubeconfig) -> None:
        server = _without_login(config.cluster.server.rstrip("/"))
        self.server = server if "://" in server else f"https://{server}"
        self.clock = ServerClock()
        self._config = config
        environment = config.caller.environment
        self._proxy = config.cluster.proxy_url or proxy_from_environment(self.server, environment)
        self._credentials = Credentials(config)
        self._lock = threading.Lock()
        self._tls: ssl.SSLContext | None = None
        self._pools = urllib3.PoolManager()

    def fetch(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> bytes:
        """Return the body of the reply. The server is told the timeout, and answers within it."""
        relayed, began = _RELAYED.match(path), time.monotonic()
        if not relayed:
            # The fairness queue keeps a request for a quarter of this, and then answers 429.
            path += f"{'&' if '?' in path else '?'}timeout={timeout:g}s"
            if not self._config.cluster.disable_compression:
                headers = {**headers, "Accept-Encoding": "gzip"}
        try:
            with self._translate_errors():
                return self._send(method, path, body, headers, timeout, preload_content=True).data
        except errors.UnreachableError as error:
            if error.cut and time.monotonic() - began >= timeout:
                error.cut, error.timed_out = False, True  # The server cut it at the timeout.
            if error.timed_out and not relayed:
                # The idle connections may lead to the same dead server behind a load balancer.
                self._pools.clear()
            raise

    def lines(self, path: str, silence_limit: float) -> Iterator[bytes]:
        """Yield the lines of a streamed reply, until it ends or is silent for `silence_limit`."""
        with self._translate_errors():
            response = self._send("GET", path, None, {}, silence_limit, preload_content=False)
            with contextlib.closing(response), contextlib.suppress(urllib3.exceptions.TimeoutError):
                unfinished = b""
                for chunk in response.stream(2**16):
                    *complete, unfinished = (unfinished + chunk).split(b"\n")
                    yield from filter(None, complete)

    def error_for(self, failure: ApiStatus, path: str) -> errors.ClusterError:
        details = failure.details or _Details()
        error = self._classify_failure(failure, details, path)
        if (seconds := details.retry_after_seconds) is not None:
            shortest, longest = _RETRY_AFTER_BOUNDS
            error.retry_after = min(max(seconds, shortest), longest)
        return error

    def _classify_failure(
        self, failure: ApiStatus, details: _Details, path: str
    ) -> errors.ClusterError:
        message = failure.message or f"{self.server} answered {failure.code}"
        too_new = any(each.reason == "ResourceVersionTooLarge" for each in details.causes or ())
        match failure.code:
            case 401:
                self._credentials.forget()
                return errors.DeniedError(
                    f"{self.server} does not accept the credentials in {self._config.source}",
                    "Sign in again, or choose another context.",
                )
            case 403:
                return errors.DeniedError(message, "Use credentials that have this permission.")
            case 404 if f"/{GROUP}/" in path and not details.name:
                return errors.NotInstalledError(
                    f"kubedial's CRDs are not installed in the cluster at {self.server}",
                    "Install them: kubedial manifests --no-controller | kubectl apply -f -",
                )
            case code if code >= 500 and not too_new:
                error = errors.UnreachableError(message, "Check the API server, and try again.")
                error.code = code
                return error
        kinds = {
            404: errors.NotFoundError,
            409: errors.ConflictError,
            410: errors.ExpiredError,
            429: errors.ThrottledError,
            504: errors.ExpiredError,
        }
        return kinds.get(failure.code, errors.RequestError)(message)

    def _send(
        self,
        method: str,
        path: str,
        body: bytes | None,
        headers: Mapping[str, str],
        timeout: float,
        *,
        preload_content: bool,
    ) -> urllib3.BaseHTTPResponse:
        identity = self._credentials.current()
        sent = urllib3.HTTPHeaderDict({"User-Agent": "kubedial", "Accept": "application/json"})
        sent.update(headers)
        if identity.token:
            sent["Authorization"] = f"Bearer {identity.token}"
        user = self._config.user
        roles = [("User", user.impersonate), ("Uid", user.as_uid)]
        for role, name in (*roles, *(("Group", group) for group in user.as_groups)):
            if name:
                sent.add(f"Impersonate-{role}", name)
        began = time.monotonic()
        response = self._current_pools(identity.tls).urlopen(
            method,
            self.server + path,
            body=body,
            headers=sent,
            timeout=urllib3.Timeout(connect=min(timeout, _CONNECT_SECONDS), read=timeout),
            retries=False,
            redirect=False,
            preload_content=preload_content,
        )
        # A relayed reply has the node's date, and a 5xx may have a load balancer's.
        if not _RELAYED.match(path) and response.status < 500:
            self.clock.observe(response.headers.get("Date", ""), began, time.monotonic())
        if response.status < 300:
            return response
        try:
            failure = msgspec.json.decode(response.data, type=ApiStatus)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            # A kubelet's 401 says nothing of our credentials. The server's 429 is plain text too.
            if _RELAYED.match(path) and response.status != 429:
                raise errors.RelayedError(response.status) from None
            failure = ApiStatus()
        failure.code = response.status
        if re.fullmatch(r"[0-9]{1,9}", retry_after := response.headers.get("Retry-After", "")):
            failure.details = failure.details or _Details()
            failure.details.retry_after_seconds = int(retry_after)
        raise self.error_for(failure, path)

    def _current_pools(self, tls: ssl.SSLContext) -> urllib3.PoolManager:
        """Return the pools for the current certificate, closing those of an earlier one."""
        with self._lock:
            if tls is not self._tls:
                self._pools.clear()
                self._pools, self._tls = self._new_pools(tls), tls
            return self._pools

    def _new_pools(self, tls: ssl.SSLContext) -> urllib3.PoolManager:
        cluster = self._config.cluster
        options: dict[str, Any] = {"maxsize": _POOL_SIZE, "socket_options": _SOCKET_OPTIONS}
        if self.server.startswith("https:"):
            options |= {"ssl_context": tls, "cert_reqs": tls.verify_mode}
            options |= {"server_hostname": cluster.tls_server_name or None}
        if cluster.insecure_skip_tls_verify:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        if not (proxy := self._proxy):
            return urllib3.PoolManager(**options)
        url = urllib3.util.parse_url(proxy)
        login = urllib.parse.unquote(url.auth or "")
        if url.scheme in ("socks5", "socks5h"):
            # As in Go, it is the proxy that looks up the server's name.
            name, _, password = login.partition(":")
            address = f"socks5h://{url.netloc}"
            return SOCKSProxyManager(address, name or None, password or None, **options)
        if login:
            options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=login)
        return urllib3.ProxyManager(proxy, **options)

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            way = f" through the proxy {self._proxy}" if self._proxy else ""
            message = f"cannot reach the API server at {self.server}{way}: {_root_cause(error)}"
            fix = f"Check that the cluster is up, and that {self._config.source} is the right one."
            unreachable = errors.UnreachableError(_without_login(message), fix)
            unreachable.timed_out = isinstance(error, urllib3.exceptions.ReadTimeoutError)
            unreachable.cut = _is_cut(error)
            raise unreachable from error


def _without_login(text: str) -> str:
    return re.sub(r"(?<=://)\S*@", "", text)


def _is_cut(error: BaseException) -> bool:
    if isinstance(error, urllib3.exceptions.SSLError):
        return any(isinstance(each, ssl.SSLEOFError) for each in error.args)
    return isinstance(error, urllib3.exceptions.ProtocolError)


def _root_cause(error: BaseException) -> str:
    if _is_cut(error):
        return "the connection was cut"  # The root cause is about chunks or status lines.
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return getattr(error, "strerror", None) or str(error)
