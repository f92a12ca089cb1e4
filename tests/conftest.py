import pytest

from sandbox import why_unavailable


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Skip the tests marked `real` where no sandbox can run, and nowhere else."""
    if reason := why_unavailable():
        for item in items:
            if item.get_closest_marker("real"):
                item.add_marker(pytest.mark.skip(reason=f"NOT TESTED ON REAL NODES: {reason}"))
