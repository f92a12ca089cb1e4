"""The live picture of a rollout on a terminal."""

import contextlib
import math
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from kubedial.api.meta import clipped
from kubedial.api.profile import NodeCounts
from kubedial.cli.printing.terminal import printable
from kubedial.cli.printing.wording import colour_of, spoken_duration
from kubedial.fleet.summary import nodes_of
from kubedial.fleet.view import View

_BAR_WIDTH = 24
_MOST_PROBLEMS = 3


@contextlib.contextmanager
def live_display() -> Iterator[Callable[[list[View], float], None]]:
    with Live(console=Console(stderr=True), transient=True, auto_refresh=False) as live:

        def show(views: list[View], elapsed: float) -> None:
            live.update(Text("\n").join(_picture(view, elapsed) for view in views), refresh=True)

        yield show


def _picture(view: View, elapsed: float) -> Text:
    status = view.profile.status if view.profile and view.ready else None
    text = Text.assemble((view.name, "bold"), "  ")
    if status and status.nodes:
        text += _bar(status.nodes)
        text.append(f"  {status.nodes.updated:,}/{status.nodes.selected:,}  ")
    text.append(printable(view.reason), colour_of(view.reason))
    text.append(f"  {spoken_duration(elapsed)}", "dim")
    text.append(f"\n  {printable(view.message)}")
    for problem in view.further_problems[:_MOST_PROBLEMS]:
        line = f"{problem.state} on {nodes_of(problem)}: {clipped(problem.message, 160)}"
        text.append(f"\n  {printable(line)}", colour_of(problem.state))
    return text


def _bar(counts: NodeCounts) -> Text:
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
