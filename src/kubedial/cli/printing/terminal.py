"""Printing that every command shares. Results go to stdout, everything else to stderr."""

import json
import os
import re
import signal
import sys
import textwrap
from typing import Any

import click
import msgspec

from kubedial.errors import KubedialError, UsageError

# Control characters, and those that reorder text or that no encoding can write.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Someone else's text as one line that cannot steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def styled(text: str, **style: Any) -> str:
    """Colour `text`. click.echo drops the colour again where the stream is not a terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, **style)


def terminal_width(*, err: bool = False) -> int | None:
    """The columns that a line may fill. None for a pipe, where grep must find whole lines."""
    if not (sys.stderr if err else sys.stdout).isatty():
        return None
    import shutil  # Slow to import.

    return max(shutil.get_terminal_size().columns - 1, 40)


def print_error(error: KubedialError) -> None:
    message = "\n".join(map(printable, error.message.split("\n")))
    click.echo(f"{styled('error:', fg='red', bold=True)} {message}", err=True)
    if error.fix:
        fix = "\n".join(map(printable, error.fix.split("\n")))
        click.echo(textwrap.indent(fix, "  "), err=True)


def print_note(text: str) -> None:
    click.echo(f"{styled('note:', bold=True)} {printable(text)}", err=True)


def confirm(question: str, *, can_ask: bool = True) -> None:
    """Raises unless the operator says yes. For a command with --yes that has changed nothing."""
    if not (can_ask and sys.stdin and sys.stdin.isatty()):
        raise UsageError(
            "there is no terminal to ask on; nothing was changed", "Pass --yes to go ahead."
        )
    if not click.confirm(question, err=True):
        raise KubedialError("not confirmed; nothing was changed")


def end_as_on_ctrl_c() -> None:
    """So that a dropped SSH session or a time-out lets a command undo what it has begun."""
    for ending in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)


def print_data(data: object, output: str) -> None:
    """Print a result for `-o json` or `-o yaml`."""
    plain = msgspec.to_builtins(data)
    if output == "json":
        click.echo(json.dumps(plain, indent=2))
        return
    from kubedial.engine.emit import to_yaml

    click.echo(to_yaml(plain), nl=False)
