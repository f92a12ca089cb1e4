"""Prints for every command. Results go to stdout, everything else to stderr."""

import contextlib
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


def escape(text: str) -> str:
    """Escape untrusted text, so that it takes one line and cannot control the terminal."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def colourize(text: str, **style: Any) -> str:
    """Colour `text`. click.echo drops the colour again where the stream is not a terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, **style)


def dim(text: str) -> str:
    return colourize(text, dim=True) if text else ""


def measure_terminal(*, err: bool = False) -> int | None:
    """Return the width to wrap at, or None for a pipe, where grep must find whole lines."""
    if not (sys.stderr if err else sys.stdout).isatty():
        return None
    import shutil  # It is slow to import.

    return max(shutil.get_terminal_size().columns - 1, 40)


def print_wrapped(
    text: str, *, indent: int = 0, label: str = "", colour: str | None = None, err: bool = False
) -> None:
    """Print untrusted text after a coloured label, wrapped to the terminal."""
    label = escape(label)
    line = f"{' ' * indent}{label} {escape(text)}" if label else " " * indent + escape(text)
    if width := measure_terminal(err=err):
        hanging = " " * (indent + 2)
        line = textwrap.fill(line, width, subsequent_indent=hanging, break_on_hyphens=False)
    click.echo(line.replace(label, colourize(label, fg=colour), 1) if label else line, err=err)


def print_error(error: KubedialError) -> None:
    message = "\n".join(map(escape, error.message.split("\n")))
    click.echo(f"{colourize('error:', fg='red', bold=True)} {message}", err=True)
    if error.fix:
        fix = "\n".join(map(escape, error.fix.split("\n")))
        click.echo(textwrap.indent(fix, "  "), err=True)


def print_note(*notes: str) -> None:
    for each in notes:
        click.echo(f"{colourize('note:', bold=True)} {escape(each)}", err=True)


def print_progress(text: str) -> None:
    with contextlib.suppress(OSError):  # A terminal that has closed must not cut a step short.
        click.echo(escape(text), err=True)


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def confirm(question: str, *, can_ask: bool = True) -> None:
    """Raise unless the operator agrees. Call it before any change, unless --yes was given."""
    if not (can_ask and has_terminal()):
        problem = "there is no terminal to ask on; nothing was changed"
        raise UsageError(problem, "Pass --yes to go ahead.")
    if not click.confirm(question, err=True):
        raise KubedialError("not confirmed; nothing was changed")


def interrupt_on_signals() -> None:
    """Treat a dropped SSH session or SIGTERM as Ctrl-C, so that a command can clean up."""
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def format_data(data: object, output: str) -> str:
    """Return the text for `-o json` or `-o yaml`."""
    plain = msgspec.to_builtins(data)
    if output == "json":
        return json.dumps(plain, indent=2) + "\n"
    from kubedial.engine.documents.yaml_writer import to_yaml

    return to_yaml(plain)


def print_data(data: object, output: str) -> None:
    click.echo(format_data(data, output), nl=False)


def print_objects(objects: list[dict[str, Any]], output: str) -> None:
    """Print Kubernetes objects for `kubectl apply`: as a List in JSON, or as YAML documents."""
    if output == "json":
        print_data({"apiVersion": "v1", "kind": "List", "items": objects}, output)
    else:
        click.echo("---\n".join(format_data(each, output) for each in objects), nl=False)
