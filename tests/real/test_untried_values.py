"""Nothing becomes last-known-good that a real kubelet has not run."""

import pytest

from sandbox import product
from tests.real.bench import single_node
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

FATAL = 123


@shared_fixture
def shared():
    with single_node("test-untried") as bench:
        product.add_start_hook(
            bench.node, f"maxPods: {FATAL}", "grep max-pods /etc/default/kubelet"
        )
        yield bench


@pytest.fixture
def bench(shared):
    """Its kubelet runs with --max-pods=50."""
    set_flags(shared, "--max-pods=50")
    shared.restart_kubelet()
    shared.promote(None)
    return shared


def set_flags(bench, flags):
    bench.node.write("/etc/default/kubelet", f"KUBELET_EXTRA_ARGS={flags}\n")


def test_a_value_that_only_a_removed_flag_masks_is_not_promoted_untried(bench):
    set_flags(bench, "")
    with bench.untouched():
        status = bench.outcome({"maxPods": FATAL})
        assert (status.state, status.error.reason) == ("Held", "PendingEdits")
        assert "maxPods (--max-pods removed)" in status.error.message
        assert status.error.message.endswith("kubedial rollout restart test")
        assert status.last_known_good.name == "local"
        # The kubelet has shown that this value works.
        assert bench.outcome({"maxPods": 50}).unchanged


@pytest.mark.parametrize(
    ("value", "state", "runs"), [(FATAL, "RolledBack", 110), (60, "Promoted", 60)]
)
def test_a_masked_value_gets_its_trial_when_the_flag_goes(bench, value, state, runs):
    with bench.untouched():
        bench.promote({"maxPods": value}, soak="3s", acknowledge=("value-masked",))
    set_flags(bench, "")
    bench.node.run("systemctl", "restart", "kubelet", check=False)
    bench.wait(lambda status: status.state != "Promoted", "a trial")
    bench.reach(state)
    assert bench.configz()["maxPods"] == runs


def test_an_empty_rule_acknowledges_nothing(shared):
    profile = product.profile("unset", {"maxPods": 70}, acknowledge=[""])
    refused = shared.cluster.run("kubectl", "apply", "-f-", input=profile, check=False)
    assert "spec.acknowledge[0]" in refused.stderr
