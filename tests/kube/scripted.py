"""An HTTP server on loopback that gives the replies that a test has written down."""

import contextlib
import email.utils
import http.server
import json
import queue
import threading
import urllib.parse
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from kubedial.kube.client import Client
from kubedial.kube.kubeconfig import Cluster, Kubeconfig, User
from kubedial.kube.transport import Transport

SILENCE = object()
"""In place of a document: say no more, and keep the connection open."""
CUT = object()
"""In place of a reply: close the connection."""


class Request(NamedTuple):
    method: str
    path: str
    query: dict[str, str]
    headers: Any
    body: Any


class Server:
    """A reply is a status, its headers, and any number of documents.

    A request waits for the next reply of the script, unless `answer` is set to make one.
    """

    def __init__(self):
        self.requests, self.answer, self.ahead = [], None, timedelta()
        self._replies, self._port = queue.SimpleQueue(), 0

    def __enter__(self):
        self._listen()
        self.client = self.new_client()
        return self

    def __exit__(self, *_):
        self._close()

    def new_client(self):
        # There is no TLS to verify, and loading the system's authorities takes long.
        cluster = Cluster(server=f"http://127.0.0.1:{self._port}", insecure_skip_tls_verify=True)
        return Client(Transport(Kubeconfig(cluster, User(), "a test")))

    def now(self):
        return datetime.now(UTC) + self.ahead

    def script(self, *replies):
        for reply in replies:
            self._replies.put(reply)

    @contextlib.contextmanager
    def closed(self):
        """The port is closed, and the one request that is waiting is cut."""
        self._close()
        self.script(CUT)
        yield
        self._listen()

    def reply_to(self, request):
        answer = self.answer
        self.requests.append(request)
        return answer(request) if answer else self._replies.get()

    def _listen(self):
        self._http = http.server.ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
        self._http.owner, self._port = self, self._http.server_port
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def _close(self):
        self._http.shutdown()
        self._http.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        reply = self.server.owner.reply_to(
            Request(self.command, url.path, query, self.headers, body)
        )
        if reply is not CUT:
            with contextlib.suppress(ConnectionError):
                self._send(*reply)

    do_POST = do_PATCH = do_DELETE = do_GET  # noqa: N815

    def _send(self, status, headers, *documents):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for document in documents:
            if document is SILENCE:
                self.rfile.read()
            elif isinstance(document, bytes):
                self.wfile.write(document)
            else:
                self.wfile.write(json.dumps(document).encode() + b"\n")

    def date_time_string(self, *_):
        return email.utils.format_datetime(self.server.owner.now(), usegmt=True)

    def log_message(self, *_):
        pass
