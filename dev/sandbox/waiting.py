"""Waiting for a condition, with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

from sandbox.errors import SandboxError

T = TypeVar("T")

# Most conditions start a process, so a long wait must not take the CPU from what it waits for.
_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 0.25


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 180) -> T:
    """Return the first truthy value of `condition`. An exception from it ends the wait."""
    deadline = time.monotonic() + timeout
    pause = _SHORTEST_PAUSE
    while not (value := condition()):
        if time.monotonic() >= deadline:
            raise SandboxError(f"timed out after {timeout:g} s waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)
    return value
