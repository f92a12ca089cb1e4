import pytest

from sandbox import why_unavailable


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Skip the tests marked `real` where no sandbox can run, and nowhere else."""
    # The longest files go first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: item.path.parent.name != "real")
    if reason := why_unavailable():
        for item in items:
            if item.get_closest_marker("real"):
                item.add_marker(pytest.mark.skip(reason=f"NOT TESTED ON REAL NODES: {reason}"))
