"""The restart of an install or an uninstall, on a node that cannot reach its API server."""

from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec
import pytest

from kubedial.agent.decide.observation import KubeletUnit, Observation, Probes, Runtime
from kubedial.agent.node.kubelet.sign_in import SignIn
from kubedial.agent.setup import checked_restart
from kubedial.engine.change.launcher_info import KUBELET_SERVICE
from kubedial.engine.release import Release
from kubedial.errors import KubedialError
from kubedial.kube.kubeconfig import Caller

UNHEALTHY = {"probes": Probes(health_problem="connection refused")}
STARTING = {"kubelet": KubeletUnit(phase="starting")}
CRASHED = {"kubelet": KubeletUnit(phase="crashed", run="1", crash_message="no such flag")}


class Node:
    """`script` gives what is wrong at each second after the first restart. A second one heals."""

    sign_in = SignIn(kubeconfig="", caller=Caller(), hostname_override="")
    launcher = SimpleNamespace(info=KUBELET_SERVICE)

    def __init__(self, script):
        self.script, self.now, self.restarts = script, 1000, []

    def restart(self, set_aside):
        self.restarts.append(self.now)

    def observe(self):
        self.now += 1
        healthy = Observation(
            now=self.now,
            date=datetime(2030, 1, 1, tzinfo=UTC),
            boot_id="boot",
            kubelet=KubeletUnit(phase="running", run=str(len(self.restarts))),
            release=Release(1, 34),
            binary_digest="",
            other_layers_digest="",
            drop_in="",
        )
        wrong = self.script(self.now - self.restarts[0]) if len(self.restarts) == 1 else {}
        return msgspec.structs.replace(healthy, **wrong)


@pytest.fixture(autouse=True)
def without_a_real_node(monkeypatch):
    fallback = SimpleNamespace(is_armed=lambda: False, heartbeat=lambda: None, disarm=lambda: None)
    monkeypatch.setattr(checked_restart, "fallback", fallback)
    monkeypatch.setattr(checked_restart, "_POLL_INTERVAL", 0)


def restart(node, undone):
    with checked_restart.undo_on_failure(node, lambda: undone.append(True), print, None) as restart:
        restart(())


@pytest.mark.parametrize(
    "script",
    [
        lambda second: UNHEALTHY if second < 20 else {},
        lambda second: {"fallback_ran": True},
        # The 30 s of a failing health check count from when it begins to fail.
        lambda second: STARTING if second < 50 else UNHEALTHY if second < 70 else {},
    ],
    ids=["slow", "after an earlier fallback", "started late"],
)
def test_a_kubelet_that_comes_up_in_time_is_restarted_once(script):
    node, undone = Node(script), []
    restart(node, undone)
    assert (len(node.restarts), undone) == (1, [])


@pytest.mark.parametrize(
    ("wrong", "words", "seconds"),
    [
        (CRASHED, "no such flag", 1),
        (UNHEALTHY, "connection refused", 31),
        ({"runtime": Runtime(problem="no socket")}, "no socket", 60),
    ],
)
def test_a_kubelet_that_does_not_come_up_is_restarted_without_the_change(wrong, words, seconds):
    node, undone = Node(lambda second: wrong), []
    with pytest.raises(KubedialError, match=words):
        restart(node, undone)
    first, second = node.restarts
    assert (undone, second - first) == ([True], seconds + 1)
