"""`kubedial diff`: show what would change in the kubelet's behaviour."""

import shlex
from typing import Any

import click
from msgspec.structs import asdict, replace

from kubedial.cli import options
from kubedial.cli.inputs.layer_options import InputCommand, input_options, node_options
from kubedial.cli.inputs.layers import Input, InputOptions
from kubedial.cli.inputs.loading import load_input
from kubedial.cli.output.flag_view import build_flag_row
from kubedial.cli.output.tables import NEEDS, format_change, print_table
from kubedial.cli.output.terminal import colourize, dim, escape, print_data
from kubedial.convert.diff import NEW_GATE_DEFAULTS, find_cause, group_by_need
from kubedial.engine.change.difference import Change, diff
from kubedial.engine.change.flag_changes import FlagChange, diff_flag_edits
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.release import Release
from kubedial.engine.words import format_count
from kubedial.errors import UsageError

_TITLES: dict[str, str] = {
    **{str(needs): words.capitalize() for needs, words in NEEDS.items()},
    NEW_GATE_DEFAULTS: "Feature gates that change with the release",
}
_COLOURS = {"new-pods": "cyan", "drain": "yellow", "reboot": "red", "never": "red"}


@click.command("diff", cls=InputCommand)
@click.argument("files", nargs=-1, metavar="[BEFORE] [AFTER]")
@input_options
@node_options
@click.option("--to-config", metavar="FILE", help="The base file afterwards.")
@click.option("--to-config-dir", metavar="DIR", help="The directory of drop-ins afterwards.")
@click.option("--to-patches", metavar="DIR", help="The kubeadm patches afterwards.")
@click.option("--to-flags-file", metavar="FILE", multiple=True, help="The flags files afterwards.")
@click.option("--to-flags", metavar="FLAGS", help="Flags that replace those given after --.")
@click.option("--to-kubelet-version", metavar="RELEASE", help="The release afterwards.")
@click.option("--to-node", metavar="NAME", help="With --node, the node to compare it with.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if anything differs.")
@options.output("text", "json", "yaml")
def command(
    inputs: InputOptions, files: tuple[str, ...], exit_code: bool, output: str, **to: Any
) -> None:
    """Compare effective values, and say what each change needs.

    Give two files, or one input and the --to-* options that say how the other differs. It shows
    defaults that change too, but not values that are only spelt differently. With --node alone, it
    shows what profiles have changed on that node.

    \b
    Examples:
      kubedial diff old.yaml new.yaml
      kubedial diff config.yaml --kubelet-version 1.33 --to-kubelet-version 1.34
      kubedial diff --config config.yaml --to-config-dir conf.d
      kubedial diff --node worker-7 --to-node worker-8
    """
    old, new = _read_sides(inputs, _apply_to_options(inputs, to), files)
    before = load_input(old)
    after = load_input(new, already_printed=before.findings)
    changes = diff(before, after)
    # A profile's edit matters even without a node, on whose command line it would show.
    edits = diff_flag_edits(old.layers, new.layers, new.set_by)
    flags = [each for each in edits if new.profile or old.profile or each.before != each.after]
    if output == "text":
        _print_changes(changes, flags, before, after)
    else:
        rows = [
            asdict(each) | {"field": format_path(each.field), "origin": find_cause(each, after)}
            for each in changes
        ]
        sides = [{"name": side.name, "release": str(side.release)} for side in (old, new)]
        print_data({"before": sides[0], "after": sides[1], "changes": rows, "flags": flags}, output)
    if (changes or flags) and exit_code:
        raise click.exceptions.Exit(1)


def _apply_to_options(inputs: InputOptions, to: dict[str, Any]) -> InputOptions:
    """Return the second input, which is the first as the --to-* options change it."""
    version, flags = to["to_kubelet_version"], to["to_flags"]
    try:
        words = None if flags is None else tuple(shlex.split(flags))
    except ValueError:
        raise UsageError("--to-flags has a quote that is not closed", "Close it.") from None
    changed = {
        "config": to["to_config"],
        "config_dir": to["to_config_dir"],
        "patches": to["to_patches"],
        "flags_files": to["to_flags_file"] or None,
        "flags": words,
        "release": Release.parse(version) if version else None,
        "is_release_given": True if version else None,
    }
    if inputs.node:
        name, release = to["to_node"] or inputs.node.name, changed["release"] or inputs.node.release
        changed["node"] = replace(inputs.node, name=name, release=release)
    elif to["to_node"]:
        raise UsageError("--to-node has nothing to be compared with", "Give --node too.")
    return replace(inputs, **{k: v for k, v in changed.items() if v is not None})


def _read_sides(
    before: InputOptions, after: InputOptions, files: tuple[str, ...]
) -> tuple[Input, Input]:
    """Read a node without and with its profiles, two files, or one input in two ways."""
    if before.node and before == after and not files:
        own = replace(before.node, with_profiles=False)
        return replace(before, node=own).read_one(None), after.read_one(None)
    if len(files) == 2 and files != ("-", "-"):
        return before.read_one(files[0]), after.read_one(files[1])
    if len(files) == 1 and before.config and after.config == before.config:
        return before.read_one(None), replace(after, config=None).read_one(files[0])
    if len(files) > 1 or (before == after and not before.node):
        fix = "Give two files, or one input and --to-kubelet-version or another --to-* option."
        raise UsageError("diff needs two things to compare", fix)
    file = files[0] if files else None
    return before.read_one(file), after.read_one(None if after.config else file)


def _print_changes(
    changes: tuple[Change, ...], flags: list[FlagChange], before: Effective, after: Effective
) -> None:
    named = {format_path(each.field) for each in changes}
    if rows := [build_flag_row(each) for each in flags if each.flag not in named]:
        click.echo(colourize("Flags that profiles edit", bold=True))
        print_table(rows, "  ")
        click.echo()
    if not changes:
        click.echo(
            "No value changes." if flags else "No change: the kubelet gets the same settings."
        )
        return
    for name, members in group_by_need(changes, before, after).items():
        click.echo(colourize(_TITLES[name], fg=_COLOURS.get(name), bold=True))
        print_table([_build_row(change, after) for change in members], "  ")
        click.echo()
    count = format_count(len(changes), "change")
    click.echo(f"{count}. `kubedial explain FIELD` says how to change a field safely.")


def _build_row(change: Change, after: Effective) -> tuple[str, ...]:
    cause = dim(escape(str(find_cause(change, after) or "")))
    return escape(format_path(change.field)), format_change(change.before, change.after), cause
