"""Replies that a real API server gives only when it is in trouble."""

import http.server
import json
import queue
import threading

import pytest

from kubedial.api.core import NODES
from kubedial.kube import errors, mirror
from kubedial.kube.client import Client
from kubedial.kube.kubeconfig import Cluster, Kubeconfig, User
from kubedial.kube.transport import Transport
from sandbox import wait_for

SILENCE = object()


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.paths.append(self.path)
            status, headers, *documents = served.replies.get()
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for document in documents:
                if document is SILENCE:
                    self.rfile.read()
                else:
                    self.wfile.write(json.dumps(document).encode() + b"\n")

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.replies, served.paths = queue.Queue(), []
        cluster = Cluster(server=f"http://127.0.0.1:{served.server_port}")
        served.client = Client(Transport(Kubeconfig(cluster, User(), "a test")))
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def node(name, version="1", **more):
    return {"metadata": {"name": name, "resourceVersion": version}} | more


def page(*items, **metadata):
    return 200, {}, {"metadata": {"resourceVersion": "5"} | metadata, "items": items}


def test_a_429_is_tried_again_after_the_time_that_it_names(server, monkeypatch):
    waits = []
    monkeypatch.setattr("kubedial.kube.client.time.sleep", waits.append)
    server.replies.put((429, {"Retry-After": "7"}, {}))
    server.replies.put((200, {}, node("a")))
    assert server.client.get(NODES, "a").metadata.name == "a"
    assert waits == [7]


def test_pages_are_joined_and_one_bad_object_hides_no_other(server):
    server.replies.put(page(node("a"), node("bad", spec=1), **{"continue": "more"}))
    server.replies.put(page(node("b")))
    listing = server.client.list(NODES)
    assert [each.metadata.name for each in listing.items] == ["a", "b"]
    assert [each.metadata.name for each in listing.unreadable] == ["bad"]
    assert "continue=more" in server.paths[1]


def test_something_that_is_no_api_server_is_an_error_of_ours(server):
    server.replies.put((200, {}, "hello"))
    with pytest.raises(errors.ClusterError, match="cannot read the reply"):
        server.client.list(NODES)


def test_a_mirror_resumes_at_bookmarks_and_reports_what_an_expired_watch_missed(
    server, monkeypatch
):
    monkeypatch.setattr(mirror, "_SILENCE_LIMIT", 1)
    changed = []
    for reply in (
        page(node("stays"), node("goes")),
        (200, {}, {"type": "BOOKMARK", "object": node("", "9")}),
        (200, {}, SILENCE),
        (200, {}, {"type": "ERROR", "object": {"code": 410}}),
        page(node("stays"), node("comes")),
    ):
        server.replies.put(reply)
    copy = mirror.Mirror(server.client, NODES, changed.append)
    copy.start()
    wait_for(lambda: len(changed) == 5, "the second list")
    copy.stop()
    assert (sorted(copy.snapshot()), sorted(changed[3:])) == (["comes", "stays"], ["comes", "goes"])
    assert ["resourceVersion=9" in path for path in server.paths[1:4]] == [False, True, True]
