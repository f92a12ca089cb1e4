"""Serves /metrics, /healthz and /readyz over plain HTTP."""

import http.server
import logging
import socket
import socketserver
import threading
from collections.abc import Callable
from typing import NamedTuple

from kubedial.errors import UsageError

log = logging.getLogger(__name__)

_TIMEOUT = 10
_TEXT_TYPE = "text/plain; charset=utf-8"
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address | None":
        """Parse HOST:PORT, or return None for `off`."""
        if text == "off":
            return None
        host, colon, port = text.rpartition(":")
        if not (colon and port.isascii() and port.isdigit() and 0 < int(port) < 2**16):
            raise UsageError(
                f"{text!r} is not an address to listen on",
                "Write HOST:PORT, or :PORT for every interface, or off.",
            )
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Checks(NamedTuple):
    """The health checks. Each returns what is wrong, or an empty string."""

    alive: Callable[[], str]
    ready: Callable[[], str]


def serve(address: Address | None, render_metrics: Callable[[], bytes], checks: Checks) -> None:
    """Serve on a background thread until the process ends."""
    if address is None:
        return
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET

    class Handler(http.server.BaseHTTPRequestHandler):
        timeout = _TIMEOUT

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            check = {"/healthz": checks.alive, "/readyz": checks.ready}.get(path)
            if path == "/metrics":
                self._reply(200, render_metrics(), _METRICS_TYPE)
            elif check:
                problem = check()
                self._reply(503 if problem else 200, f"{problem or 'ok'}\n".encode())
            else:
                self._reply(404, b"try /metrics, /healthz or /readyz\n")

        def _reply(self, status: int, body: bytes, content_type: str = _TEXT_TYPE) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Requests are not logged."""

    class Server(http.server.ThreadingHTTPServer):
        address_family = family

        def server_bind(self) -> None:
            # HTTPServer's version looks its own name up in DNS, which may hang.
            socketserver.TCPServer.server_bind(self)

        def handle_error(self, *_: object) -> None:
            log.debug("a request failed", exc_info=True)

    try:
        server = Server(address, Handler)
    except OSError as error:
        # A port that is taken must not leave a node without its agent.
        fields = {"address": str(address), "error": error.strerror}
        log.error("cannot serve metrics; choose another --metrics-address", extra=fields)
        return
    # Nothing shuts the server down, so it polls for that only once an hour.
    threading.Thread(target=server.serve_forever, args=(3600,), name="metrics", daemon=True).start()
    log.info("serving metrics", extra={"address": str(address)})
