"""The agent decides some things by the kubelet's English. Each release must still say them so."""

from pathlib import Path

import pytest

from kubedial import agent
from kubedial.engine.change.gate import OLDEST_RELEASE
from kubedial.engine.schema import CHECKED_RELEASES
from sandbox import binaries
from sandbox.packages import packages

# A Go binary has no separators between its strings, so the longer text is the better evidence.
MESSAGES = {
    "node is shutting down": "node is shutting down",
    "The node ": "The node had condition: %v. ",
    "low on resource: ": "The node was low on resource: %v. ",
    "Pod was rejected": "Pod was rejected: ",
    "unable to acquire file lock": "unable to acquire file lock on %q: %w",
    "command failed": "command failed",
    ", path: ": "failed to validate kubelet configuration, error: %w, path: %s",
    "Flag --": "Flag --%s has been deprecated, %s",
    "panic: ": "panic: ",
    "fatal error: ": "fatal error: ",
    "Error: ": "Error: %v\n",
}
"""What the agent looks for, and the kubelet's own text or format string that contains it."""

REASONS = """
    ContainerCreating ContainerStatusUnknown CrashLoopBackOff DeadlineExceeded ErrImageNeverPull
    Evicted NodeAffinity NodePorts NodeShutdown OutOf PodInitializing Preempting Terminated
"""
KUBELET_TEXTS = MESSAGES | {each: each for each in REASONS.split()} | {"Taint": "TaintToleration"}
RUNTIME_TEXTS = {"OOMKilled": "OOMKilled"}


def find_missing(texts, program):
    content = program.read_bytes()
    return [text for text in texts.values() if text.encode() not in content]


def test_the_agent_looks_for_each_of_these_texts():
    source = "".join(path.read_text() for path in Path(agent.__file__).parent.rglob("*.py"))
    for sought, text in (KUBELET_TEXTS | RUNTIME_TEXTS).items():
        assert sought in text
        assert sought in source


@pytest.mark.real
@pytest.mark.parametrize("release", [r for r in CHECKED_RELEASES if r >= OLDEST_RELEASE], ids=str)
def test_each_kubelet_has_the_texts(release):
    assert find_missing(KUBELET_TEXTS, binaries(str(release)) / "kubelet") == []


@pytest.mark.real
def test_containerd_has_the_texts():
    assert find_missing(RUNTIME_TEXTS, packages() / "bin/containerd") == []
