import pytest

from kubedial.engine.change import gate
from sandbox import why_unavailable

_LONGEST_FILES = (
    "test_production_node.py",
    "test_layouts.py",
    "test_agent_harm.py",
    "test_way_back.py",
    "test_rollouts.py",
)


def _order(item: pytest.Item) -> tuple[bool, bool]:
    is_real = item.path.parent.name == "real"
    longest = is_real and item.path.name in _LONGEST_FILES
    return not longest, not is_real


def _has_a_later_seed(item: pytest.Item) -> bool:
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return 0 not in params.get("seeds", [params.get("seed", 0)])


@pytest.hookimpl(tryfirst=True)  # `-m` has to see the marks that are added here.
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # The longest files go first, so that no worker is left alone with one at the end.
    items.sort(key=_order)
    no_sandbox = why_unavailable()
    for item in items:
        if no_sandbox and item.get_closest_marker("real"):
            item.add_marker(pytest.mark.skip(reason=f"NOT TESTED ON REAL NODES: {no_sandbox}"))
        # `make test-quick` runs a randomized test with seed 0 only.
        if _has_a_later_seed(item):
            item.add_marker(pytest.mark.slow)


_PREDICTIONS = {}


@pytest.fixture
def cached_predictions(monkeypatch):
    """Long searches meet the same few changes again and again, and the prediction is pure."""
    predict = gate.predict

    def cached(node, change):
        running = node.running and node.running.inputs
        key = (node.next_start, running, repr((node.occupancy, node.cordoned, change)))
        if key not in _PREDICTIONS:
            _PREDICTIONS[key] = predict(node, change)
        return _PREDICTIONS[key]

    monkeypatch.setattr(gate, "predict", cached)
