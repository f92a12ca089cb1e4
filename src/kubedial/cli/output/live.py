"""Draws the progress of rollouts on a terminal."""

import contextlib
import math
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from kubedial.api.meta import clipped
from kubedial.api.profile import NodeCounts
from kubedial.cli.output.profile_view import choose_colour
from kubedial.cli.output.tables import format_age
from kubedial.cli.output.terminal import escape
from kubedial.fleet.rollout.problems import format_problem_nodes
from kubedial.fleet.views.profile_state import ProfileState

_BAR_WIDTH = 24
_MOST_PROBLEMS = 3


@contextlib.contextmanager
def open_live_display() -> Iterator[Callable[[list[ProfileState], float], None]]:
    with Live(console=Console(stderr=True), transient=True, auto_refresh=False) as live:

        def redraw(states: list[ProfileState], elapsed: float) -> None:
            live.update(Text("\n").join(_draw(state, elapsed) for state in states), refresh=True)

        yield redraw


def _draw(state: ProfileState, elapsed: float) -> Text:
    status = state.profile.status if state.profile and state.ready else None
    text = Text.assemble((state.name, "bold"), "  ")
    if status and status.nodes:
        text += _draw_bar(status.nodes)
        text.append(f"  {status.nodes.updated:,}/{status.nodes.selected:,}  ")
    text.append(escape(state.reason), choose_colour(state.reason))
    text.append(f"  {format_age(elapsed)}", "dim")
    text.append(f"\n  {escape(state.message)}")
    for problem in state.further_problems[:_MOST_PROBLEMS]:
        message = clipped(problem.message, 160)
        line = f"{problem.state} on {format_problem_nodes(problem)}: {message}"
        text.append(f"\n  {escape(line)}", choose_colour(problem.state))
    return text


def _draw_bar(counts: NodeCounts) -> Text:
    shares = (
        (counts.updated, "█", "green"),
        (counts.failed, "█", "red"),
        (counts.changing, "▓", "cyan"),
        (counts.held + counts.unreachable, "▒", "yellow"),
        (counts.waiting, "░", "dim"),
    )
    total = max(sum(count for count, *_ in shares), 1)
    bar, so_far = Text(), 0
    for count, cell, style in shares:
        so_far += count
        bar.append(cell * (math.ceil(so_far * _BAR_WIDTH / total) - len(bar)), style)
    return bar
