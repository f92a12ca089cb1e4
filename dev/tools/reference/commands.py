"""The page on every command and option, from click's own definitions."""

import inspect
import textwrap
from collections.abc import Iterator

import click

from kubedial.cli import main, options
from tools.reference.markdown import notice, prose, table

_INTRODUCTION = """\
# Commands

This page repeats every command's `--help`. [The command line](../cli.md) explains what they share.
"""
_CLUSTER = click.command()(options.cluster(lambda: None))


def every_command(parent: click.Context | None = None) -> Iterator[click.Context]:
    """Yield `kubedial` and every command below it, in the order of the help."""
    parent = parent or click.Context(main, info_name="kubedial")
    yield parent
    if isinstance(group := parent.command, click.Group):
        for name in group.list_commands(parent):
            if (command := group.get_command(parent, name)) and not command.hidden:
                yield from every_command(click.Context(command, parent, name))


def page() -> str:
    root, *commands = every_command()
    index = (
        (f"[`{_name(each)}`](#{_name(each)})", prose(each.command.get_short_help_str(200)))
        for each in commands
        if each.parent is root
    )
    parts = [
        _INTRODUCTION,
        table(("Command", "Job"), index),
        "## Cluster options\n",
        "These may come before or after a command that uses a cluster.\n",
        _options(_CLUSTER.params, root),
        *(part for each in commands for part in _section(each)),
    ]
    return "\n".join([notice("src/kubedial/cli"), *parts])


def _name(ctx: click.Context) -> str:
    return " ".join(filter(None, (_name(ctx.parent), ctx.info_name))) if ctx.parent else ""


def _section(ctx: click.Context) -> Iterator[str]:
    command, name = ctx.command, _name(ctx)
    yield f"{'#' * (1 + len(name.split()))} {name}\n"
    yield f"```\nkubedial {name} {' '.join(command.collect_usage_pieces(ctx))}\n```\n"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("\b\nExample"):
            examples = textwrap.dedent(paragraph.split("\n", 2)[2])
            yield f"```sh\n{examples}\n```\n"
        else:
            yield textwrap.fill(prose(paragraph.lstrip("\b")), 100, break_on_hyphens=False) + "\n"
    shared = {each.name for each in _CLUSTER.params}
    takes_shared = shared <= {each.name for each in command.params}
    own = [each for each in command.params if not (takes_shared and each.name in shared)]
    if any(isinstance(each, click.Option) for each in own):
        yield _options(own, ctx)
    if takes_shared:
        yield "It takes the [cluster options](#cluster-options).\n"


def _options(params: list[click.Parameter], ctx: click.Context) -> str:
    records = (each.get_help_record(ctx) for each in params if isinstance(each, click.Option))
    rows = ((f"`{spelling}`", prose(meaning)) for spelling, meaning in filter(None, records))
    return table(("Option", "Meaning"), rows)
