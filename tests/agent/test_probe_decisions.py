"""What a canary makes of its probe pod."""

import pytest

from tests.agent.busy_node import BusyNode

FAULTS = [
    ("exits", "NewPodFailed", 45),
    ("stuck", "NewPodFailed", 45),
    ("no logs", "KubeletUnreachable", 20),
    ("wrong DNS", "DNSFailed", 15),
]


@pytest.fixture
def node():
    return BusyNode()


@pytest.mark.parametrize("fault", ["", "cluster has no DNS"])
def test_a_canary_asks_for_a_probe_until_it_has_passed(node, fault):
    node.probe_fault = lambda: fault
    node.assign(150, soak="1m", probe=True)
    node.run(10)
    assert any(status.probe for status in node.statuses)
    assert (node.status.state, node.status.probe) == ("Trial", None)
    node.run_until("Promoted", 55)


def test_another_node_asks_for_none(node):
    node.probe_fault = lambda: "no controller"
    node.promote(150)
    assert not any(status.probe for status in node.statuses)


@pytest.mark.parametrize(("fault", "reason", "seconds"), FAULTS)
def test_a_fault_that_ends_with_last_known_good_is_blamed(node, fault, reason, seconds):
    node.probe_fault = lambda: fault * (node.max_pods == 150)
    node.assign(150, soak="0s", probe=True)
    assert node.run_until("RolledBack", seconds + 6) >= seconds
    assert (node.status.error.reason, node.max_pods, node.status.probe) == (reason, 110, None)


@pytest.mark.parametrize(("fault", "reason", "seconds"), FAULTS)
def test_a_fault_of_last_known_good_too_is_not_blamed(node, fault, reason, seconds):
    node.probe_fault = lambda: fault
    node.assign(150, soak="0s", probe=True)
    node.run_until("Inconclusive", 2 * seconds + 10)
    error = node.status.error
    assert (error.reason, "on last-known-good too" in error.message) == (reason, True)
    node.assign(150, soak="0s", probe=True, acknowledge=(error.rule,))
    node.run_until("Promoted", 10)


def test_a_probe_that_never_runs_is_no_pass_and_no_blame(node):
    node.probe_fault = lambda: "no controller"
    node.assign(150, soak="0s", probe=True)
    node.run(290)
    assert (node.status.state, node.status.error.reason) == ("Trial", "ProbeNotRun")
    node.run_until("Inconclusive", 15)
    assert node.max_pods == 110


def test_a_probe_that_fails_once_is_tried_again(node):
    node.probe_fault = lambda: "exits"
    node.assign(150, soak="0s", probe=True)
    node.run(15)
    node.probe_fault = lambda: ""
    node.run_until("Promoted", 5)
    assert len({status.probe.id for status in node.statuses if status.probe}) > 1


def test_a_reboot_takes_a_new_probe(node):
    node.assign(150, soak="30s", probe=True)
    node.run(10)
    node.probe_fault = lambda: "no controller"
    node.reboot()
    node.run(120)
    assert node.status.state == "Trial"
