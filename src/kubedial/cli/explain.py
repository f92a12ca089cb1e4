"""`kubedial explain`: where each value came from."""

import os
import textwrap
from itertools import zip_longest

import click

from kubedial.cli.options.output import output_option
from kubedial.cli.printing.tables import NEEDS, dim, print_table, show
from kubedial.cli.printing.terminal import print_data, printable, styled, terminal_width
from kubedial.cli.reading.inputs import InputCommand, InputOptions, input_options, node_options
from kubedial.cli.reading.loading import load_input
from kubedial.engine.explanation import Description, Explanation, Value, describe, explain
from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.layers import Layers
from kubedial.engine.schema import Schema, schema_for
from kubedial.errors import UsageError

_TEXT_WIDTH = 88


@click.command("explain", cls=InputCommand)
@click.argument("arguments", nargs=-1, metavar="[FIELD] [FILE]")
@input_options
@node_options
@output_option("text", "json", "yaml")
def command(inputs: InputOptions, arguments: tuple[str, ...], output: str) -> None:
    """Show which file, flag or default set each value, and what it overrode.

    With a FIELD, also show its type, default and flag, and what changing it on a live node needs.
    FILE is anything with a kubelet configuration in it, or - for standard input.

    \b
    Examples:
      kubedial explain --config config.yaml --config-dir conf.d
      kubedial explain evictionHard.memory.available config.yaml
      kubedial explain cpuManagerPolicy
      kubedial explain maxPods --node worker-7
    """
    schema = schema_for(inputs.release)
    field, file = _field_and_file(arguments, schema)
    path = parse_path(field) if field else ()
    if path and file is None and inputs == InputOptions(release=inputs.release):
        description = describe(schema, path)
        if output == "text":
            _print_description(description, str(schema.release))
        else:
            print_data({"release": str(inputs.release), "field": description}, output)
        return
    source = inputs.read_one(file)
    explanation = explain(source.layers, load_input(source), path)
    if output == "text":
        _print_explanation(explanation, source.layers)
    else:
        print_data(explanation, output)


def _field_and_file(arguments: tuple[str, ...], schema: Schema) -> tuple[str | None, str | None]:
    """The two may come in either order, since a field's name and a file's rarely look alike."""

    def is_file(argument: str) -> bool:
        if schema.field(parse_path(argument)) and not argument.endswith(suffixes):
            return False
        return (
            argument == "-"
            or "/" in argument
            or argument.endswith(suffixes)
            or os.path.lexists(argument)
        )

    suffixes = (".yaml", ".yml", ".json", ".conf")
    files = [argument for argument in arguments if is_file(argument)]
    fields = [argument for argument in arguments if argument not in files]
    if len(files) > 1 or len(fields) > 1:
        given = f"files: {', '.join(files)}" if len(files) > 1 else f"fields: {', '.join(fields)}"
        fix = "Give drop-ins with --config-dir, and leave the field out to see them all."
        raise UsageError(f"explain takes one field and one file, but got these {given}", fix)
    return next(iter(fields), None), next(iter(files), None)


def _print_explanation(explanation: Explanation, layers: Layers) -> None:
    if explanation.field:
        _print_description(explanation.field, explanation.release)
        click.echo()
    _heading(f"Layers of kubelet {explanation.release}, lowest first")
    names = ["defaults", *explanation.files, *(["flags"] if layers.flags else [])]
    print_table([(dim(str(n)), printable(name)) for n, name in enumerate(names, 1)], "  ")
    if explanation.skipped:
        _heading("\nSkipped")
        print_table([(printable(s.path), dim(s.reason)) for s in explanation.skipped], "  ")

    if explanation.field:
        _print_values("Value", list(explanation.values))
        if not explanation.values:
            click.echo("\nNo layer sets it.")
        return
    untouched = [v for v in explanation.values if v.origin.kind == "default" and not _was_set(v)]
    _print_values("Set by a file or flag", [v for v in explanation.values if _was_set(v)])
    _print_values("Left at the default", untouched)
    if explanation.flags:
        _heading("\nFlags that have no field")
        print_table([(name, show(value)) for name, value in explanation.flags.items()], "  ")


def _was_set(value: Value) -> bool:
    origins = [value.origin, *(setting.origin for setting in value.overrides)]
    return any(origin.kind != "default" for origin in origins)


def _print_values(title: str, values: list[Value]) -> None:
    rows = []
    for value in values:
        origin = printable(str(value.origin))
        place = dim(origin) if value.origin.kind == "default" else styled(origin, fg="cyan")
        rows.append((printable(value.field), styled(show(value.value), bold=True), place))
        rows += [
            (dim("  overrides"), dim(show(setting.value)), dim(printable(str(setting.origin))))
            for setting in value.overrides
        ]
    if rows:
        _heading(f"\n{title}")
        print_table(rows, "  ")


def _print_description(field: Description, release: str) -> None:
    default = "none" if field.default is None else show(field.default)
    if field.default_note:
        default = (
            field.default_note if field.default is None else f"{default} ({field.default_note})"
        )
    _heading(f"{printable(field.name)} in kubelet {release}")
    rows = [
        ("Type", field.type),
        *zip_longest(["Default"], _lines(default), fillvalue=""),
        ("Flag", field.flag or "none"),
        ("To change", NEEDS[field.needs]),
        *(("", line) for line in _lines(field.advice)),
    ]
    print_table([(dim(label), text) for label, text in rows], "  ")


def _lines(text: str) -> list[str]:
    """On a terminal, the table does the wrapping."""
    return [text] if terminal_width() else textwrap.wrap(text, _TEXT_WIDTH)


def _heading(text: str) -> None:
    click.echo(styled(text, bold=True))
