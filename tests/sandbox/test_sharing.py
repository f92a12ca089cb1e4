"""When the tests of a file get a new cluster. A counter stands in for the cluster."""

import sys

from bundling.project import CHECKOUT
from sandbox.processes import run

TESTS = """
import itertools, pytest
from tests.real.sharing import shared_fixture

numbers = itertools.count(1)

@shared_fixture
def cluster():
    yield (number := next(numbers))
    print(f"<removed {number}>")

@pytest.mark.fresh_cluster
def test_first(cluster): print(f"<first {cluster}>")
def test_fails(cluster): print(f"<fails {cluster}>"); pytest.fail("on purpose")
@pytest.mark.spoils_cluster
def test_spoils(cluster): print(f"<spoils {cluster}>")
def test_next(cluster): print(f"<next {cluster}>")
@pytest.mark.fresh_cluster
def test_fresh(cluster): print(f"<fresh {cluster}>")
"""


def test_a_cluster_is_replaced_only_after_a_failure_or_for_a_mark(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    (tmp_path / "test_example.py").write_text(TESTS)
    options = ("-qs", "--tb=no", "-p", "no:cacheprovider", "-c", CHECKOUT / "pyproject.toml")
    output = run(sys.executable, "-m", "pytest", *options, tmp_path, check=False).stdout
    assert [each.partition(">")[0] for each in output.split("<")[1:]] == [
        *("first 1", "fails 1", "removed 1"),
        *("spoils 2", "removed 2"),
        *("next 3", "removed 3"),
        *("fresh 4", "removed 4"),
    ]
