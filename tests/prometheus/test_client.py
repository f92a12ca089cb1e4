"""The client, against servers that misbehave in ways that a real Prometheus will not on demand."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kubedial.api.queries import Query
from kubedial.controller.querying import Querier
from kubedial.prometheus import MAX_ANSWER_MIB, Prometheus
from sandbox import wait_for

NOW = datetime(2026, 3, 2, tzinfo=UTC)
QUERY = Query("up", ("n1",))
ONE = {"status": "success", "data": {"resultType": "scalar", "result": [0, "1"]}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append(self.headers)
        self.server.may_answer.wait()
        status, body = self.server.reply
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.reply, server.may_answer = [], (200, ONE), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/private"
        server.handle_error = lambda *_: None  # The client may hang up.
        server.may_answer.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def test_the_token_and_the_headers_are_read_for_each_query(server, tmp_path):
    token, headers = tmp_path / "token", tmp_path / "headers"
    client = Prometheus(server.url, str(token), None, str(headers))
    assert "cannot read" in client.ask(QUERY, NOW).problem[1]
    headers.write_bytes(b"\xef\xbb\xbf# The tenant\r\nX-Scope-OrgID: a b \r\n\r\n")
    for value in ("first", "second"):
        token.write_text(f"{value}\n")
        assert client.ask(QUERY, NOW).highest.value == 1
        sent = server.seen[-1]
        assert (sent["Authorization"], sent["X-Scope-OrgID"]) == (f"Bearer {value}", "a b")
    headers.write_text("hunter2\n")
    assert client.ask(QUERY, NOW).problem[1] == f"line 1 of {headers} is not `Name: value`"


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (307, b"", "redirects"),
        (401, b"hunter2 is wrong", "refuses the credentials"),
        (502, b"<html>hunter2", "HTTP 502"),
        (200, b"<html>Sign in", "is not Prometheus's"),
        (200, b"[" * 100_000, "is not Prometheus's"),
        (200, ONE | {"data": {"resultType": "scalar", "result": [0, "x"]}}, "is not Prometheus's"),
        (503, {"status": "error", "error": "Bearer hunter2\x1b[2J"}, "query: Bearer ... [2J"),
        (200, ONE | {"warnings": ["a store is down"]}, "incomplete: a store is down"),
        (200, ONE | {"isPartial": True}, "incomplete"),
        (200, b" " * (MAX_ANSWER_MIB * 2**20 + 1), "exceeds 8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_no_result_and_shows_no_secret(server, tmp_path, status, body, words):
    (tmp_path / "token").write_text("hunter2")
    server.reply = status, body
    answer = Prometheus(server.url, str(tmp_path / "token")).ask(QUERY, NOW)
    assert (answer.highest, len(server.seen)) == (None, 1)
    assert words in answer.problem[1]
    assert "hunter2" not in answer.problem[1]
    assert "private" not in answer.problem[1]


def test_a_remark_about_the_query_is_no_gap_in_the_data(server):
    server.reply = 200, ONE | {"warnings": ["PromQL info: metric might not be a counter"]}
    assert Prometheus(server.url).ask(QUERY, NOW).highest.value == 1


def test_a_silent_server_times_out(server):
    server.may_answer.clear()
    answer = Prometheus(server.url, timeout=0.05).ask(QUERY, NOW)
    assert answer.problem == ("NoAnswer", "cannot reach Prometheus: no answer within 0.05 s")


def test_a_slow_server_blocks_no_pass_and_gets_each_query_once(server):
    server.may_answer.clear()
    woken, wanted = threading.Event(), {QUERY: timedelta(seconds=15)}
    querier = Querier(Prometheus(server.url), woken.set)
    for minutes in range(3):
        querier.serve(wanted, NOW + timedelta(minutes=minutes))
    wait_for(lambda: server.seen, "the query")
    assert querier.answers == {}
    server.may_answer.set()
    assert woken.wait(60)
    assert (querier.answers[QUERY].asked_at, len(server.seen)) == (NOW, 1)
    assert querier.serve(wanted, NOW + timedelta(seconds=5)) == 10
    querier.serve({}, NOW)
    assert querier.answers == {}
