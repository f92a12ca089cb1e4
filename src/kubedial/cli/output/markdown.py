"""Prints a plan as Markdown, for a pull request. Text from a cluster appears only as code."""

import contextlib
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from kubedial.cli.output.plan_view import HEADINGS, list_warnings, print_plan
from kubedial.cli.output.terminal import escape
from kubedial.engine.words import format_count
from kubedial.fleet.views.node_forecast import Outcome
from kubedial.fleet.views.plan_preview import Action, Preview


def print_plan_as_markdown(previews: Sequence[Preview]) -> None:
    click.echo("| Profile | Nodes | Verdict |\n|---|---|---|")
    for each in previews:
        name = format_code(each.profile) + (" (deleted)" if each.action is Action.DELETE else "")
        click.echo(f"| {name} | {', '.join(_count_nodes(each)) or 'none'} | {_judge(each)} |")
    with contextlib.redirect_stdout(io.StringIO()) as plan:
        print_plan(previews, every_group=True)
    text = click.unstyle(plan.getvalue()).rstrip()
    fence = _choose_backticks(text, 3)
    click.echo(f"\n{fence}text\n{text}\n{fence}")


def format_code(text: str) -> str:
    marks, space = _choose_backticks(text, 1), " " * ("`" in text)
    return f"{marks}{space}{escape(text)}{space}{marks}"


def _choose_backticks(text: str, least: int) -> str:
    """Return more backticks than the text has in a row, so that it cannot end the code."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _count_nodes(plan: Preview) -> Iterator[str]:
    counts: Counter[Outcome] = Counter()
    for group in plan.groups:
        counts[group.outcome] += len(group.nodes)
    return (f"{count:,} {HEADINGS[outcome][0]}" for outcome, count in counts.items())


def _judge(plan: Preview) -> str:
    if not plan.sound:
        return "**It would fail**"
    if plan.holds:
        return "**It would not reach every node**"
    if plan.costly:
        return "**It would cost pods, or weaken security**"
    warnings = list_warnings(plan)
    return format_count(len(warnings), "warning") if warnings else "No objection"
