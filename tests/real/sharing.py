"""Lets the tests of one file share a cluster, and still run alone or in any order.

Each test brings the cluster to the state that it starts from. Where that would be hard, a mark
asks for a new cluster instead:

- `fresh_cluster`: the test needs a cluster that no test has used. Put it first in its file.
- `spoils_cluster`: no other test can use the cluster afterwards. Put it last in its file.

In those places the marks cost nothing. A test that fails spoils its cluster too, so that one
failure does not become many.
"""

import contextlib

import pytest


def shared_fixture(build):
    """Return a fixture for the generator `build`, which runs only when a new cluster is needed."""
    cleanup = contextlib.ExitStack()
    value, reusable, failures = None, False, 0

    def discard():
        nonlocal reusable
        reusable = False
        cleanup.close()

    @pytest.fixture(name=build.__name__)
    def fixture(request):
        nonlocal value, reusable, failures
        has_mark = request.node.get_closest_marker
        if not reusable or has_mark("fresh_cluster") or request.session.testsfailed > failures:
            discard()
            request.node.getparent(pytest.Module).addfinalizer(discard)
            value = cleanup.enter_context(contextlib.contextmanager(build)())
        reusable, failures = not has_mark("spoils_cluster"), request.session.testsfailed
        return value

    return fixture
