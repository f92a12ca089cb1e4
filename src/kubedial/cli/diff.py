"""`kubedial diff`: what would change in the kubelet's behaviour."""

import shlex
from typing import Any

import click
import msgspec

from kubedial.cli.options.output import output_option
from kubedial.cli.printing.tables import NEEDS, dim, print_table, show
from kubedial.cli.printing.terminal import print_data, printable, styled
from kubedial.cli.reading.inputs import (
    Input,
    InputCommand,
    InputOptions,
    input_options,
    node_options,
)
from kubedial.cli.reading.loading import load_input
from kubedial.engine.difference import Change, diff
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import Origin
from kubedial.engine.release import Release
from kubedial.engine.schema import ALL_NEEDS
from kubedial.engine.words import counted
from kubedial.errors import UsageError

_TITLES: dict[str, str] = {
    **{str(needs): words.capitalize() for needs, words in NEEDS.items()},
    "gates": "Feature gates that change with the release",
}
_COLOURS = {"new-pods": "cyan", "drain": "yellow", "reboot": "red", "never": "red"}


@click.command("diff", cls=InputCommand)
@click.argument("files", nargs=-1, metavar="[BEFORE] [AFTER]")
@input_options
@node_options
@click.option("--to-config", metavar="FILE", help="The base file afterwards.")
@click.option("--to-config-dir", metavar="DIR", help="The folder of drop-ins afterwards.")
@click.option("--to-patches", metavar="DIR", help="The folder of kubeadm patches afterwards.")
@click.option("--to-flags-file", metavar="FILE", multiple=True, help="The flags files afterwards.")
@click.option("--to-flags", metavar="FLAGS", help="Afterwards, these in place of those after --.")
@click.option("--to-kubelet-version", metavar="RELEASE", help="The release afterwards.")
@click.option("--to-node", metavar="NAME", help="With --node, the node to compare it with.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if anything differs.")
@output_option("text", "json", "yaml")
def command(
    inputs: InputOptions, files: tuple[str, ...], exit_code: bool, output: str, **to: Any
) -> None:
    """Compare effective values, and say what each change needs.

    Give two files, or one input and the --to-* options that say how the other differs. Values that
    change by themselves are shown; a mere change of spelling is not. --node alone shows what
    profiles have changed on that node.

    \b
    Examples:
      kubedial diff old.yaml new.yaml
      kubedial diff config.yaml --kubelet-version 1.33 --to-kubelet-version 1.34
      kubedial diff --config config.yaml --to-config-dir conf.d
      kubedial diff --node worker-7 --to-node worker-8
    """
    old, new = _sides(inputs, _afterwards(inputs, to), files)
    before = load_input(old)
    after = load_input(new, already_said=before.findings)
    changes = diff(before, after)
    if output == "text":
        _print_changes(changes, before, after)
    else:
        rows = [
            msgspec.structs.asdict(change)
            | {"field": format_path(change.field), "origin": _cause(change, after)}
            for change in changes
        ]
        print_data({"before": _side(old), "after": _side(new), "changes": rows}, output)
    if changes and exit_code:
        raise click.exceptions.Exit(1)


def _afterwards(inputs: InputOptions, to: dict[str, Any]) -> InputOptions:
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
    }
    if inputs.node:
        name, release = to["to_node"] or inputs.node.name, changed["release"] or inputs.node.release
        changed["node"] = msgspec.structs.replace(inputs.node, name=name, release=release)
    elif to["to_node"]:
        raise UsageError("--to-node has nothing to be compared with", "Give --node too.")
    return msgspec.structs.replace(inputs, **{k: v for k, v in changed.items() if v is not None})


def _sides(
    before: InputOptions, after: InputOptions, files: tuple[str, ...]
) -> tuple[Input, Input]:
    if before.node and before == after and not files:
        own = msgspec.structs.replace(before.node, profiles=False)
        return msgspec.structs.replace(before, node=own).read_one(None), after.read_one(None)
    if len(files) == 2 and files != ("-", "-"):
        return before.read_one(files[0]), after.read_one(files[1])
    if len(files) == 1 and before.config and after.config == before.config:
        return before.read_one(None), msgspec.structs.replace(after, config=None).read_one(files[0])
    if len(files) > 1 or (before == after and not before.node):
        raise UsageError(
            "diff needs two things to compare",
            "Give two files, or one input and --to-kubelet-version or another --to-* option.",
        )
    file = files[0] if files else None
    return before.read_one(file), after.read_one(None if after.config else file)


def _side(source: Input) -> dict[str, str]:
    return {"name": source.name, "release": str(source.release)}


def _cause(change: Change, after: Effective) -> Origin | None:
    """What sets the new value. None for one that nothing sets any more."""
    if change.field[0].startswith("--"):
        return None if change.after is None else Origin("flag", change.field[0])
    return after.origin(*change.field) or (None if change.after is None else Origin("default"))


def _print_changes(changes: tuple[Change, ...], before: Effective, after: Effective) -> None:
    if not changes:
        click.echo("No change: the kubelet gets the same settings.")
        return
    # Each release turns on dozens of gates, which would bury the rest.
    sections: dict[str, list[Change]] = {name: [] for name in (*reversed(ALL_NEEDS), "gates")}
    for change in changes:
        sections["gates" if _is_gate_default(change, before, after) else change.needs].append(
            change
        )
    for name, members in sections.items():
        if members:
            click.echo(styled(_TITLES[name], fg=_COLOURS.get(name), bold=True))
            print_table([_row(change, after) for change in members], "  ")
            click.echo()
    count = counted(len(changes), "change")
    click.echo(f"{count}. `kubedial explain FIELD` gives the advice on a field.")


def _is_gate_default(change: Change, *sides: Effective) -> bool:
    is_gate = change.field[0] == "featureGates"
    untouched = all(side.origin(*change.field) is None for side in sides)
    return is_gate and untouched and sides[0].release != sides[1].release


def _row(change: Change, after: Effective) -> tuple[str, ...]:
    new = "(another secret)" if change.before == change.after else show(change.after)
    values = f"{show(change.before)} {dim('->')} {styled(new, bold=True)}"
    cause = dim(printable(str(_cause(change, after) or "")))
    return printable(format_path(change.field)), values, cause
