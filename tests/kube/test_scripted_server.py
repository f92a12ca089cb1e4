"""Replies that a real API server gives only when it is in trouble."""

import gzip
import json
import queue
import threading
import time
import types
from datetime import UTC, datetime, timedelta

import pytest

from kubedial.agent.node.kubelet.sign_in import SignIn
from kubedial.agent.reporting import api_sync
from kubedial.api.core import NODES, Node
from kubedial.api.meta import ObjectMeta
from kubedial.api.nodeconfig import NodeConfigStatus, TrialStatus
from kubedial.controller.cache import Cache
from kubedial.kube import client, errors, events, informer
from kubedial.kube.election import Election, Timings
from kubedial.kube.kubeconfig import Caller
from kubedial.operations.snapshot import is_controller_running
from sandbox import wait_for
from tests.kube.scripted import CUT, SILENCE, Server

ENDS = (200, {})
"""A watch in which nothing happens."""
TOO_NEW = {"code": 504, "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}}


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def waits(monkeypatch):
    """The client's waits between tries, which take no time."""
    waits = []
    clock = types.SimpleNamespace(sleep=waits.append, monotonic=lambda: sum(waits))
    monkeypatch.setattr(client, "time", clock)
    return waits


@pytest.fixture
def follow(server, monkeypatch):
    """Starts a mirror of Nodes."""
    monkeypatch.setattr(informer, "_LONGEST_WAIT", 0.02)
    copy = informer.Informer(server.client.limited(30, tries=1), NODES, lambda _: None)

    def start(*replies):
        server.script(*replies)
        copy.start()
        return copy

    yield start
    copy.stop()


def node(name, version="1", **more):
    return {"metadata": {"name": name, "resourceVersion": version}} | more


def page(*items, **metadata):
    return 200, {}, {"metadata": {"resourceVersion": "5"} | metadata, "items": items}


def event(type_, document):
    return {"type": type_, "object": document}


def steps(server, count):
    """Waits for this many requests of a mirror, and says what each was for."""

    def step(query):
        if "watch" in query:
            return f"watch {query['resourceVersion']}"
        return query.get("fieldSelector", "list").replace("metadata.name=", "check ")

    wait_for(lambda: len(server.requests) >= count, f"{count} requests")
    return [step(each.query) for each in server.requests]


@pytest.mark.parametrize(
    ("method", "reply", "expected"),
    [
        ("GET", (429, {"Retry-After": "7"}, {}), [7]),
        ("GET", (429, {"Retry-After": "0"}, {}), [0.1]),
        ("GET", (429, {"Retry-After": "86400"}, {}), [30]),
        ("GET", (500, {"Retry-After": "2"}, {}), [2]),
        ("GET", (504, {"Retry-After": "2"}, {}), [2]),
        ("GET", CUT, [0.2]),
        ("GET", (200, {"Content-Length": "999"}, {}), [0.2]),
        ("POST", (429, {"Retry-After": "1"}, {}), [1]),
        ("PATCH", (503, {"Retry-After": "1"}, {}), [1]),
    ],
)
def test_a_passing_failure_is_tried_again(server, waits, method, reply, expected):
    server.script(reply, (200, {}, "done"))
    assert json.loads(server.client.request(method, "/api")) == "done"
    assert waits == expected


@pytest.mark.parametrize(
    ("method", "reply"),
    [
        ("POST", CUT),
        ("DELETE", CUT),
        ("PATCH", (200, {"Content-Length": "999"}, {})),
        ("POST", (500, {"Retry-After": "2"}, {})),
        ("PATCH", (504, {"Retry-After": "2"}, {})),
        ("POST", (429, {}, {})),
        ("GET", (500, {}, {})),
        ("GET", (403, {"Retry-After": "1"}, {})),
    ],
)
def test_a_write_that_may_have_landed_and_a_refusal_are_not(server, waits, method, reply):
    server.script(reply, (200, {}, "done"))
    with pytest.raises(errors.ClusterError):
        server.client.request(method, "/api")
    assert len(server.requests) == 1


@pytest.mark.parametrize(("retry_after", "tries"), [("1", 10), ("12", 3)])
def test_tries_end_by_their_number_or_with_the_timeout(server, waits, retry_after, tries):
    server.script(*[(429, {"Retry-After": retry_after}, {})] * 11)
    with pytest.raises(errors.ThrottledError):
        server.client.get(NODES, "a")
    assert len(server.requests) == tries


def test_the_server_is_told_the_timeout_and_may_compress_but_a_node_gets_neither(server):
    packed = gzip.compress(json.dumps(page(node("a"))[2]).encode())
    server.script((200, {"Content-Encoding": "gzip"}, packed), ENDS)
    assert len(server.client.limited(2.5).list(NODES).items) == 1
    server.client.request("GET", "/api/v1/nodes/a/proxy/configz")
    assert [(each.query, each.headers["Accept-Encoding"]) for each in server.requests] == [
        ({"limit": "500", "timeout": "2.5s"}, "gzip"),
        ({}, "identity"),
    ]


def test_a_list_whose_pages_expire_is_taken_in_one_piece(server):
    first = page(node("gone"), **{"continue": "more"})
    server.script(first, (410, {}, {}), page(node("a"), node("b")))
    listing = server.client.list(NODES, labelSelector="x")
    assert [each.metadata.name for each in listing.items] == ["a", "b"]
    assert server.requests[2].query == {"labelSelector": "x", "timeout": "30s"}


def test_the_clock_is_set_by_the_api_server_and_by_nothing_in_front_of_or_behind_it(server):
    server.ahead = timedelta(hours=1)
    server.script(ENDS, (502, {}), ENDS)
    server.client.request("GET", "/api/v1/nodes/a/proxy/configz")
    with pytest.raises(errors.UnreachableError):
        server.client.request("GET", "/api")
    assert not server.client.clock_ahead()
    server.client.request("GET", "/api")
    assert abs(server.client.now() - server.now()) < timedelta(seconds=10)


def test_pages_are_joined_and_one_bad_object_hides_no_other(server):
    server.script(page(node("a"), node("bad", spec=1), **{"continue": "more"}), page(node("b")))
    listing = server.client.list(NODES)
    assert [each.metadata.name for each in listing.items] == ["a", "b"]
    assert [each.metadata.name for each in listing.unreadable] == ["bad"]
    assert server.requests[1].query["continue"] == "more"


def test_something_that_is_no_api_server_is_an_error_of_ours(server):
    server.script((200, {}, "hello"))
    with pytest.raises(errors.ClusterError, match="cannot read the reply"):
        server.client.list(NODES)


def test_a_mirror_resumes_at_bookmarks_and_reports_what_an_expired_watch_missed(
    server, monkeypatch
):
    monkeypatch.setattr(informer, "_SILENCE_LIMIT", 1)
    changed = []
    server.script(
        page(node("stays"), node("goes")),
        (200, {}, {"type": "BOOKMARK", "object": node("", "9")}),
        (200, {}, SILENCE),
        (200, {}, {"type": "ERROR", "object": {"code": 410}}),
        page(node("stays"), node("comes")),
    )
    copy = informer.Informer(server.client, NODES, changed.append)
    copy.start()
    wait_for(lambda: len(changed) == 5, "the second list")
    copy.stop()
    assert (sorted(copy.snapshot()), sorted(changed[3:])) == (["comes", "stays"], ["comes", "goes"])
    assert steps(server, 5)[:5] == ["list", "watch 5", "watch 9", "watch 9", "list"]


@pytest.mark.parametrize("refusal", [(429, {}, {}), (200, {}, event("ERROR", {"code": 429}))])
def test_a_throttled_watch_keeps_its_version_and_is_stale_until_it_has_caught_up(
    server, follow, refusal
):
    copy = follow(page(node("a")), refusal, refusal)
    assert steps(server, 4) == ["list", "watch 5", "watch 5", "watch 5"]
    assert isinstance(copy.error, errors.ThrottledError)
    server.script((200, {}, event("ADDED", node("b", "6"))))
    assert steps(server, 5)[4:] == ["watch 6"]
    assert (copy.error, sorted(copy.snapshot())) == (None, ["a", "b"])
    assert [int(each.query["timeoutSeconds"]) > 1 for each in server.requests[3:]] == [False, True]


def test_a_watch_that_meets_a_closed_port_keeps_its_version(server, follow):
    copy = follow(page(node("a"), node("b", "4")))
    steps(server, 2)
    with server.closed():
        wait_for(lambda: copy.error and "refused" in copy.error.message, "the closed port")
        server.script(page(node("b", "4"), resourceVersion="8"), ENDS)
    assert steps(server, 5) == ["list", "watch 5", "check b", "watch 5", "watch 5"]
    assert (copy.error, sorted(copy.snapshot())) == (None, ["a", "b"])


@pytest.mark.parametrize(
    "check",
    [
        pytest.param(page(node("b", "4"), resourceVersion="4"), id="the version is not reached"),
        pytest.param(page(node("b", "2"), resourceVersion="70"), id="an edit is undone"),
        pytest.param(page(resourceVersion="70"), id="a creation is undone"),
    ],
)
def test_a_mirror_lists_again_after_a_restore_of_etcd(server, follow, check):
    copy = follow(page(node("a"), node("b", "4")), CUT, check, page(node("c"), resourceVersion="3"))
    assert steps(server, 5) == ["list", "watch 5", "check b", "list", "watch 3"]
    assert list(copy.snapshot()) == ["c"]


def test_a_restore_that_undoes_only_a_deletion_is_noticed_too(server, follow):
    deletion = (200, {}, event("DELETED", node("a", "6")))
    both = page(node("a"), node("b"), resourceVersion="70")
    copy = follow(
        page(node("a"), node("b")), deletion, CUT, page(node("a"), resourceVersion="70"), both
    )
    assert steps(server, 6)[3:] == ["check a", "list", "watch 70"]
    assert sorted(copy.snapshot()) == ["a", "b"]


@pytest.mark.parametrize(
    "refusal",
    [
        (410, {}, {}),
        (504, {"Retry-After": "1"}, TOO_NEW),
        (200, {}, event("ERROR", TOO_NEW)),
        (200, {}, event("ERROR", {"code": 500})),
    ],
)
def test_a_version_that_the_server_cannot_serve_is_given_up(server, follow, refusal):
    follow(page(node("a")), refusal, page(resourceVersion="2"))
    assert steps(server, 4) == ["list", "watch 5", "list", "watch 2"]


def test_the_controller_forgets_a_write_that_a_restore_has_undone(server):
    cache = Cache(server.client, NODES, lambda: None)
    server.script(page(node("a")))
    cache.informer.start()
    steps(server, 2)
    cache.record_write(Node(metadata=ObjectMeta(name="a", resource_version="9")))
    server.script((503, {}, {}), page(node("a")), ENDS)
    steps(server, 5)
    server.answer = lambda _: page(node("a"))
    cache.refresh()
    cache.informer.stop()
    assert cache.objects["a"].metadata.resource_version == "1"


def test_an_event_outlasts_an_outage_under_one_name_and_a_refused_one_is_dropped(
    server, monkeypatch
):
    monkeypatch.setattr(events, "_FIRST_WAIT", 0.01)
    server.script((403, {}, {}), CUT, (500, {}, {}), (201, {}, node("e")))
    recorder = events.Recorder(lambda: server.client, "test")
    for reason in ("Refused", "Kept"):
        recorder.record(events.InvolvedObject("v1", "Node", "n", "n"), events.Event(reason, ""))
    wait_for(lambda: len(server.requests) == 4, "four tries")
    first, *others = (each.body for each in server.requests)
    assert (first["reason"], others[0]["reason"]) == ("Refused", "Kept")
    assert others[0]["metadata"]["name"]
    assert others == others[:1] * 3


class LeaseStore:
    """Keeps one Lease. A mishap replaces the next reply, after the request has had its effect."""

    def __init__(self):
        self.spec, self.version, self.mishaps = None, 0, queue.SimpleQueue()
        self._lock = threading.Lock()

    def write(self, spec):
        merged = (self.spec or {}) | spec
        self.spec = {key: value for key, value in merged.items() if value is not None}
        self.version += 1

    def __call__(self, request):
        with self._lock:
            if request.method != "GET":
                if request.body["metadata"].get("resourceVersion", "0") != str(self.version):
                    return 409, {}, {}
                self.write(request.body["spec"])
            if not self.mishaps.empty():
                return self.mishaps.get()
            return (
                (200, {}, node("l", str(self.version), spec=self.spec))
                if self.spec
                else (404, {}, {})
            )


@pytest.fixture
def lease(server):
    server.answer = LeaseStore()
    return server.answer


def campaign(server, identity="us"):
    timings = Timings(lease=6, leading=4, request=1, retry=0.05)
    return Election(server.client, "ns", "l", identity, lambda: None, timings)


@pytest.mark.parametrize("mishap", [(200, {}, SILENCE), CUT, (429, {"Retry-After": "30"}, {})])
def test_one_bad_lease_request_does_not_cost_leadership(server, lease, mishap):
    with campaign(server) as election:
        wait_for(lambda: election.leading, "leadership")
        lease.mishaps.put(mishap)
        version = lease.version
        wait_for(lambda: lease.version > version + 4, "more renewals", timeout=20)
        assert (election.leading, election.term) == (True, 1)
    assert "holderIdentity" not in lease.spec


def test_a_leader_that_finds_a_rival_in_the_lease_stops_and_leaves_it_there(server, lease):
    with campaign(server) as election:
        wait_for(lambda: election.leading, "leadership")
        # A date long past must not tempt it either: that is by the rival's clock.
        lease.write({"holderIdentity": "rival", "renewTime": "2001-01-01T00:00:00.000000Z"})
        asked = len(server.requests)
        wait_for(lambda: len(server.requests) > asked + 4, "more tries")
        assert not election.leading
    assert lease.spec["holderIdentity"] == "rival"


@pytest.mark.parametrize("hours", [-1, 1])
def test_whether_a_controller_runs_is_judged_by_the_clock_of_the_server(server, lease, hours):
    server.ahead = timedelta(hours=hours)
    with campaign(server) as election:
        wait_for(lambda: election.leading, "leadership")
        assert is_controller_running(server.new_client())
    ago = server.now() - timedelta(minutes=1)
    lease.write({"holderIdentity": "dead", "renewTime": ago.isoformat()})
    assert not is_controller_running(server.new_client())


class NodeApi:
    """Answers an agent. `replies` are by the last word of the path."""

    def __init__(self):
        user = {"status": {"userInfo": {"username": "system:node:n"}}}
        self.replies = {
            "selfsubjectreviews": (201, {}, user),
            "pods": page(),
            "nodekubeletconfigs": page(),
            "nodekubeletreports": page(),
            "n": (200, {}, node("n")),
            "status": (200, {}, node("n")),
        }

    def __call__(self, request):
        if "watch" in request.query:
            return 200, {}, SILENCE
        return self.replies[request.path.rpartition("/")[2]]


@pytest.fixture
def agent(server, tmp_path):
    """An uplink that is not started yet."""
    server.answer = NodeApi()
    kubeconfig = tmp_path / "kubeconfig"
    cluster = {"server": server.client.server, "insecure-skip-tls-verify": True}
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {}}],
    }
    kubeconfig.write_text(json.dumps(config))

    class Host:
        @property
        def sign_in(self):
            if not kubeconfig.exists() and threading.current_thread().name == "api-sync":
                threading.Event().wait()  # An uplink never ends. This keeps it from the next tests.
            return SignIn(kubeconfig=str(kubeconfig), caller=Caller({}), hostname_override="n")

    line = api_sync.ApiSync(Host(), lambda: None)
    yield line
    kubeconfig.unlink()
    line.check_credentials()


def view_of(agent):
    wait_for(lambda: agent.session, "the sign-in")
    agent.refresh_snapshot(0, with_certificate_requests=False)
    return agent.await_snapshot(wait=30, max_age=60)


@pytest.mark.parametrize(
    ("code", "reason", "words"),
    [
        (404, "NodeDeleted", "has no Node n"),
        (401, "CredentialsRefused", "does not accept the credentials"),
        (403, "CredentialsRefused", "credentials do not work"),
        (429, "APIServerUnreachable", "answered 429"),
    ],
)
def test_an_agent_says_what_the_server_answers_until_that_passes(
    server, agent, code, reason, words
):
    replies = server.answer.replies
    good, replies["n"] = replies["n"], (code, {}, {})
    agent.start()
    assert view_of(agent) is None
    assert agent.obstacle.reason == reason
    assert words in agent.obstacle.message
    if code == 404:
        wait_for(lambda: words in agent.problem, "the agent's readiness to say so")
    replies["n"] = good
    assert view_of(agent)
    assert agent.obstacle is None


def test_an_agent_that_cannot_sign_in_says_why(server, agent):
    server.answer.replies["selfsubjectreviews"] = (401, {}, {})
    agent.start()
    wait_for(lambda: agent.has_tried, "a try")
    assert agent.obstacle.reason == "CredentialsRefused"
    assert "does not accept the credentials" in agent.problem


@pytest.mark.parametrize("user", ["kubelet", "system:node:shared"])
def test_an_agent_whose_kubelet_is_another_user_names_both(server, agent, user):
    replies = server.answer.replies
    replies["selfsubjectreviews"] = (201, {}, {"status": {"userInfo": {"username": user}}})
    replies["nodekubeletconfigs"] = (403, {}, {})
    agent.start()
    words = f"signs in as {user}, but only system:node:n may"
    wait_for(lambda: words in agent.problem, "the agent's readiness to say so", 30)


def test_an_agent_outwaits_the_fairness_queue_but_not_on_its_own_thread(server, agent):
    server.answer.replies["pods"] = (200, {}, SILENCE)
    agent.start()
    wait_for(lambda: agent.session, "the sign-in")
    agent.refresh_snapshot(0, with_certificate_requests=False)
    wait_for(lambda: len(server.requests) >= 7, "the lists and watches")
    began = time.monotonic()
    assert agent.await_snapshot(wait=30, max_age=0) is None
    assert time.monotonic() - began < 5
    told = {each.query.get("timeout") for each in server.requests if "watch" not in each.query}
    assert told == {"10s", "30s"}


def test_times_that_pass_between_a_node_and_the_cluster_are_converted(server, agent):
    server.ahead, replies = timedelta(hours=1), server.answer.replies
    pod = {"metadata": {"name": "p", "creationTimestamp": server.now().isoformat()}}
    replies["pods"], replies["nodekubeletconfigs"] = page(pod), page(node("n"))
    agent.start()
    now, close = datetime.now(UTC).replace(microsecond=0), timedelta(minutes=1)
    assert abs(view_of(agent).pods[0].metadata.creation_timestamp - now) < close
    status = NodeConfigStatus(trial=TrialStatus(started_at=now, ends_at=now))
    agent.publish_status(wait_for(lambda: agent.config, "the node's object"), status)
    write = wait_for(lambda: [it for it in server.requests if it.method == "PATCH"], "the status")
    ends_at = datetime.fromisoformat(write[0].body[1]["value"]["trial"]["endsAt"])
    assert abs(ends_at - server.now()) < close
