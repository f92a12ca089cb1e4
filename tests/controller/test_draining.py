"""The drainer's requests, against a scripted client. test_controller.py has a real server."""

import threading
from collections.abc import Iterator
from datetime import UTC, datetime

import pytest

from kubedial.api.budgets import BUDGETS
from kubedial.api.profile import Drain
from kubedial.controller import draining
from kubedial.fleet.rollout.drains import DrainOrder
from kubedial.kube import errors
from kubedial.kube.client import Listing
from kubedial.kube.events import Recorder
from sandbox.waiting import wait_for
from tests.fleet.test_drains import pod

EVICT = DrainOrder("p", Drain(), evict=True)


def pods(count: int) -> list:
    return [pod({"metadata": {"uid": str(n)}}, name=f"a{n}") for n in range(count)]


class Cluster:
    """One node's pods. `cached` is what the API server's cache shows, if that is behind."""

    def __init__(self) -> None:
        self.pods, self.cached, self.events, self.lists = [], None, [], []
        self.on_eviction = lambda dry: None
        self.may_list_budgets, self.closed = True, threading.Event()
        self.drainer = draining.Drainer(
            self, Recorder(lambda: self, "test"), lambda: None, lambda: True
        )

    def list(self, resource, **query):
        if resource is BUDGETS:
            if not self.may_list_budgets:
                raise errors.DeniedError("poddisruptionbudgets is forbidden")
            return Listing([], "1", [])
        from_cache = query.get("resourceVersion") == "0"
        self.lists.append("cache" if from_cache else "etcd")
        stale = from_cache and self.cached is not None
        return Listing([*(self.cached if stale else self.pods)], "1", [])

    def watch(self, *_, **__):
        self.closed.wait()
        return ()

    def request(self, _method, path, body, **_):
        self.on_eviction("dryRun" in path)
        if "dryRun" not in path:
            name = body["metadata"]["name"]
            self.pods.remove(next(each for each in [*self.pods] if each.metadata.name == name))

    def now(self):
        return datetime.now(UTC)

    def create(self, _resource, body):
        self.events.append(body)

    def serve_until(self, condition):
        def served():
            self.drainer.serve({"n1": EVICT})
            return condition(self.drainer.checks.get("n1"))

        return wait_for(served, "the drain to get there")


@pytest.fixture
def cluster(monkeypatch) -> Iterator[Cluster]:
    monkeypatch.setattr(draining, "ROUND_SECONDS", 0.01)
    cluster = Cluster()
    yield cluster
    cluster.drainer.close()
    cluster.closed.set()


def raising(error: Exception):
    def refuse(_dry: bool) -> None:
        raise error

    return refuse


def test_evictions_run_side_by_side_and_each_is_an_event(cluster: Cluster) -> None:
    cluster.pods, together = pods(104), threading.Barrier(4, timeout=30)
    cluster.on_eviction = lambda dry: together.wait()
    cluster.serve_until(lambda check: check and not check.remaining)
    assert len({each["involvedObject"]["name"] for each in cluster.events}) == 104


def test_a_hung_eviction_keeps_nobody_waiting_and_a_withdrawal_stops_the_rest(cluster) -> None:
    cluster.pods, hung, release = pods(20), [], threading.Event()
    cluster.on_eviction = lambda dry: dry or hung.append(1) or release.wait(30)
    cluster.serve_until(lambda _: len(hung) == 8)
    cluster.drainer.serve({})
    release.set()
    wait_for(lambda: not any(t.name.startswith("evict") for t in threading.enumerate()), "the end")
    assert len(cluster.pods) == 12


def test_etcd_is_read_only_before_the_first_eviction_and_to_confirm_the_end(cluster) -> None:
    cluster.pods, cluster.on_eviction = pods(1), raising(errors.ThrottledError("budget"))
    cluster.serve_until(lambda _: len(cluster.lists) > 4)
    cluster.on_eviction = lambda dry: None
    cluster.serve_until(lambda check: not check.remaining and cluster.lists[-3:] == ["cache"] * 3)
    assert (cluster.lists[0], cluster.lists.count("etcd")) == ("etcd", 2)


def test_a_stale_cache_calls_no_node_drained(cluster: Cluster) -> None:
    cluster.pods, cluster.cached = pods(1), []
    cluster.on_eviction = raising(errors.ThrottledError("budget"))
    cluster.serve_until(lambda _: len(cluster.lists) > 4)
    assert cluster.drainer.checks["n1"].remaining == ("shop/a0",)


@pytest.mark.parametrize("kind", [errors.DeniedError, errors.UnreachableError])
def test_a_lasting_refusal_is_a_hazard(cluster: Cluster, kind: type) -> None:
    cluster.pods, cluster.on_eviction = pods(1), raising(kind("the webhook says no"))
    (hazard,) = cluster.serve_until(lambda check: check and check.hazards)
    assert (hazard.cause, "the webhook says no" in hazard.message) == ("EvictionRefused", True)


def test_without_the_right_to_read_budgets_nothing_is_evicted(cluster: Cluster) -> None:
    cluster.pods, cluster.may_list_budgets = pods(1), False
    assert "kubedial manifests" in cluster.serve_until(lambda check: check and check.problem)
    assert cluster.pods
