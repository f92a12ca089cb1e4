"""Shows rollouts until they end: as a live view on a terminal, and as plain lines elsewhere."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence

from kubedial.api.profile import KubeletProfile
from kubedial.cli.output.profile_view import print_state
from kubedial.cli.output.tables import format_age
from kubedial.cli.output.terminal import print_note, print_progress
from kubedial.errors import KubedialError
from kubedial.fleet.views.profile_state import ProfileState
from kubedial.kube.client import Client
from kubedial.operations.watching import await_rollouts


def follow(
    client: Client, profiles: Sequence[KubeletProfile], timeout: float | None = None, goal: str = ""
) -> bool:
    """Return True if each profile ends Ready, or with the reason `goal`, or deleted as asked."""
    advice = f"To follow it again: kubedial rollout status {profiles[0].metadata.name}"
    try:
        with _open_display() as on_progress:
            states = await_rollouts(client, profiles, timeout, on_progress)
    except KeyboardInterrupt:
        print_note(f"the rollout continues. {advice}")
        raise
    if states is None:
        waited = format_age(timeout or 0)
        raise KubedialError(f"the rollout has not ended within {waited}, and continues", advice)
    succeeded = True
    for profile, state in zip(profiles, states, strict=True):
        print_state(state)
        if state.profile and state.profile.metadata.generation != profile.metadata.generation:
            print_note(f"profile {state.name} was changed meanwhile; this is its latest state")
        expected = goal or ("Deleted" if profile.metadata.deletion_timestamp else "")
        succeeded &= state.has("Ready") or state.reason == expected
    return succeeded


@contextlib.contextmanager
def _open_display() -> Iterator[Callable[[list[ProfileState], float], None]]:
    printed: dict[str, str] = {}

    def print_changes(states: list[ProfileState], elapsed: float) -> None:
        for state in states:
            line = f"{state.name} {state.reason}: {state.message}"
            if (state.ready or elapsed > 1) and printed.get(state.name) != line:
                printed[state.name] = line
                print_progress(f"[{format_age(elapsed):>5}] {line}")

    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield print_changes
        return
    from kubedial.cli.output.live import open_live_display  # It imports rich, which is slow.

    with open_live_display() as redraw:
        yield redraw
