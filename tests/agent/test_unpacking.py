"""When the agent writes the files that come with an assignment."""

import pytest

from tests.agent.world import CRASHES, INVALID, World


@pytest.mark.parametrize(("max_pods", "verdict"), [(INVALID, "Refused"), (CRASHES, "RolledBack")])
def test_the_files_of_a_failed_assignment_are_written_again_only_for_a_retry(max_pods, verdict):
    world = World()
    world.assign(max_pods)
    world.run_until(verdict, 30)
    world.unpacked.clear()
    world.run(2)
    assert world.unpacked == []
    world.assign(max_pods, retry="again")
    assert world.unpacked
