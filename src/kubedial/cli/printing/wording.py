"""Sentences and states, as the commands that look at a fleet print them."""

import textwrap

import click

from kubedial.api.meta import clipped
from kubedial.api.profile import Problem
from kubedial.cli.printing.terminal import printable, styled, terminal_width
from kubedial.fleet.summary import nodes_of

_COLOURS = {
    "green": ("Promoted", "Updated"),
    "cyan": ("Canary", "Progressing", "Removing", "Trial", "Pending", "Changing", "Draining"),
    "red": (
        *("Failed", "Refused", "RolledBack", "RollingBack", "NodeFault", "Inconclusive", "Lost"),
        *("InvalidConfiguration", "SourceUnavailable", "Conflict"),
    ),
}
_LONGEST_MESSAGE = 400


def colour_of(state: str) -> str:
    """Whatever is neither well, under way nor failed waits for something."""
    return next((colour for colour, states in _COLOURS.items() if state in states), "yellow")


def coloured(state: str) -> str:
    return styled(printable(state), fg=colour_of(state))


def print_wrapped(
    text: str, *, indent: int = 0, label: str = "", colour: str | None = None, err: bool = False
) -> None:
    """Anyone's text after a label, wrapped to the terminal."""
    label = printable(label)
    line = f"{' ' * indent}{label} {printable(text)}" if label else " " * indent + printable(text)
    if width := terminal_width(err=err):
        line = textwrap.fill(
            line, width, subsequent_indent=" " * (indent + 2), break_on_hyphens=False
        )
    click.echo(line.replace(label, styled(label, fg=colour), 1) if label else line, err=err)


def print_problem(problem: Problem, indent: int = 2, *, err: bool = False) -> None:
    reason = "" if problem.reason == problem.state else f" ({problem.reason})"
    label = f"{problem.state}{reason} on {nodes_of(problem)}:"
    message = clipped(problem.message, _LONGEST_MESSAGE)
    print_wrapped(message, indent=indent, label=label, colour=colour_of(problem.state), err=err)


def spoken_duration(seconds: float) -> str:
    """The two largest units, as kubectl writes an age."""
    minutes, seconds = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = list(zip((days, hours, minutes, seconds), "dhms", strict=True))
    first = next((index for index, (amount, _) in enumerate(parts) if amount), 3)
    return "".join(f"{n}{unit}" for n, unit in parts[first : first + 2] if n) or "0s"
