"""`kubedial explain`: where each value came from."""

import os
import textwrap
from itertools import zip_longest

import click

from kubedial.cli import options
from kubedial.cli.inputs.layer_options import InputCommand, input_options, node_options
from kubedial.cli.inputs.layers import Input, InputOptions
from kubedial.cli.inputs.loading import load_input
from kubedial.cli.output.tables import NEEDS, format_place, format_value, print_table
from kubedial.cli.output.terminal import colourize, dim, escape, measure_terminal, print_data
from kubedial.engine.effective import Setting
from kubedial.engine.explanation import (
    Description,
    Explanation,
    GivenFlag,
    Value,
    describe,
    explain,
)
from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.layers import Layers
from kubedial.engine.loading.config_file import find_overlay
from kubedial.engine.schema import Schema, schema_for
from kubedial.errors import UsageError

_TEXT_WIDTH = 88


@click.command("explain", cls=InputCommand)
@click.argument("arguments", nargs=-1, metavar="[FIELD] [FILE]")
@input_options
@node_options
@click.option("--host", is_flag=True, help="This machine's kubelet, as it will start next.")
@options.output("text", "json", "yaml")
def command(inputs: InputOptions, arguments: tuple[str, ...], host: bool, output: str) -> None:
    """Show which file, flag or default set each value, and what it overrode.

    It names the file and line of each flag, and the flags that profiles remove or set.
    With a FIELD, also show its type, default and flag, and what changing it on a live node needs.
    FILE is anything with a kubelet configuration in it, or - for standard input.

    \b
    Examples:
      kubedial explain --config config.yaml --config-dir conf.d
      kubedial explain evictionHard.memory.available config.yaml
      kubedial explain cpuManagerPolicy
      kubedial explain maxPods --node worker-7
      sudo kubedial explain --host
    """
    schema = schema_for(inputs.release)
    field, file = _parse_arguments(arguments, schema)
    path = parse_path(field) if field else ()
    if path and file is None and not (inputs.has_layers or inputs.node or host):
        description = describe(schema, path)
        if output == "text":
            _print_description(description, str(schema.release))
        else:
            print_data({"release": str(inputs.release), "field": description}, output)
        return
    source = _read_host(inputs, file) if host else inputs.read_one(file)
    if field and (overlay := find_overlay(source.layers.config)):
        path = parse_path(overlay.find_field(field))
    explanation = explain(source.layers, load_input(source), path, source.set_by)
    if output == "text":
        _print_explanation(explanation, source.layers)
    else:
        print_data(explanation, output)


def _read_host(inputs: InputOptions, file: str | None) -> Input:
    from kubedial.agent.node.host import open_host  # Files need none of the agent.

    if file or inputs.node or inputs.has_layers:
        raise UsageError("--host is the whole input", "Give no file, flag or --node with it.")
    kubelet = open_host().on_disk
    release = inputs.release if inputs.is_release_given else kubelet.release
    return Input(name="this host", layers=kubelet.layers, release=release, arguments=("--host",))


def _parse_arguments(arguments: tuple[str, ...], schema: Schema) -> tuple[str | None, str | None]:
    """Return the field and the file. They may come in either order, as they rarely look alike."""

    def is_file(argument: str) -> bool:
        if argument.endswith((".yaml", ".yml", ".json", ".conf", ".toml")):
            return True
        is_path = argument == "-" or "/" in argument or os.path.lexists(argument)
        return is_path and not schema.field(parse_path(argument))

    files = [argument for argument in arguments if is_file(argument)]
    fields = [argument for argument in arguments if argument not in files]
    if len(files) > 1 or len(fields) > 1:
        given = f"files: {', '.join(files)}" if len(files) > 1 else f"fields: {', '.join(fields)}"
        fix = "Pass drop-ins with --config-dir, and leave the field out to see them all."
        raise UsageError(f"explain takes one field and one file, but got these {given}", fix)
    return next(iter(fields), None), next(iter(files), None)


def _print_explanation(explanation: Explanation, layers: Layers) -> None:
    if explanation.field:
        _print_description(explanation.field, explanation.release)
        click.echo()
    _print_heading(f"Layers of kubelet {explanation.release}, lowest first")
    overlay = find_overlay(layers.config)
    has_flags = layers.flags or explanation.flags or (overlay and overlay.flags)
    names = ["defaults", *explanation.files, *(["flags"] if has_flags else [])]
    if overlay and overlay.platform.base:
        names.insert(1, f"what {overlay.platform.name} sets")
    print_table([(dim(str(n)), escape(name)) for n, name in enumerate(names, 1)], "  ")
    if explanation.skipped:
        _print_heading("\nSkipped")
        print_table([(escape(s.path), dim(s.reason)) for s in explanation.skipped], "  ")

    if explanation.field:
        _print_values("Value", list(explanation.values))
        if not explanation.values:
            click.echo("\nNo layer sets it.")
        _print_dropped_flags(explanation.command_line)
        return
    values = [_drop_noise(value) for value in explanation.values]
    _print_values("Set by a file or flag", [value for value in values if _was_set(value)])
    _print_values("Left at the default", [value for value in values if not _was_set(value)])
    if zeros := sum(map(_was_set, explanation.values)) - sum(map(_was_set, values)):
        click.echo(dim(f"  A file sets {zeros} of these to zero, which selects the default."))
    _print_fieldless_flags(explanation)
    _print_dropped_flags(explanation.command_line)


def _print_fieldless_flags(explanation: Explanation) -> None:
    rows = []
    for flag, value in explanation.flags.items():
        given = (each for each in explanation.command_line if each.flag == flag)
        places = (format_place(each.origin) for each in given if not each.dropped)
        place = ", ".join(dict.fromkeys(filter(None, places)))
        rows.append((flag, format_value(value), colourize(escape(place), fg="cyan")))
    if rows:
        _print_heading("\nFlags that have no field")
        print_table(rows, "  ")


def _print_dropped_flags(command_line: tuple[GivenFlag, ...]) -> None:
    rows = [
        (
            escape(each.flag),
            dim("(not given)") if each.value is None else format_value(each.value),
            dim(escape(format_place(each.origin))),
            colourize(escape(f"by {format_place(each.dropped)}"), fg="cyan"),
        )
        for each in command_line
        if each.dropped
    ]
    if rows:
        _print_heading("\nFlags that a profile removes or replaces")
        print_table(rows, "  ")


def _drop_noise(value: Value) -> Value:
    """Return the value without the earlier settings that tell an operator nothing.

    These are a default that a layer merely restates, and a zero that stands for the default, as
    kubeadm writes `syncFrequency: 0s`. A zero that resets another layer's value is kept.
    """
    settings = [Setting(value.value, value.origin), *value.overrides]
    overrides: list[Setting] = []
    for position, setting in reversed(list(enumerate(value.overrides, 1))):
        if setting.origin.kind == "default":
            is_noise = setting.value == settings[position - 1].value
        else:
            is_first = all(each.origin.kind == "default" for each in overrides)
            is_defaulted = any(each.origin.kind == "default" for each in settings[:position])
            is_noise = setting.value in (None, 0, "", "0s") and is_first and is_defaulted
        if not is_noise:
            overrides.insert(0, setting)
    return Value(value.field, value.value, value.origin, tuple(overrides))


def _was_set(value: Value) -> bool:
    origins = [value.origin, *(setting.origin for setting in value.overrides)]
    return any(origin.kind != "default" for origin in origins)


def _print_values(title: str, values: list[Value]) -> None:
    rows = []
    for value in values:
        origin = escape(str(value.origin))
        place = dim(origin) if value.origin.kind == "default" else colourize(origin, fg="cyan")
        rows.append((escape(value.field), colourize(format_value(value.value), bold=True), place))
        rows += [
            (dim("  overrides"), dim(format_value(setting.value)), dim(escape(str(setting.origin))))
            for setting in value.overrides
        ]
    if rows:
        _print_heading(f"\n{title}")
        print_table(rows, "  ")


def _print_description(field: Description, release: str) -> None:
    default = field.default_note or "none"
    if field.default is not None:
        note = f" ({field.default_note})" if field.default_note else ""
        default = format_value(field.default) + note
    _print_heading(f"{escape(field.name)} in kubelet {release}")
    rows = [
        ("Type", field.type),
        *zip_longest(["Default"], _wrap(default), fillvalue=""),
        ("Flag", field.flag or "none"),
        ("To change", NEEDS[field.needs]),
        *(("", line) for line in _wrap(field.advice)),
    ]
    print_table([(dim(label), text) for label, text in rows], "  ")


def _wrap(text: str) -> list[str]:
    """Wrap text for a pipe or a file. On a terminal, the table does the wrapping."""
    return [text] if measure_terminal() else textwrap.wrap(text, _TEXT_WIDTH)


def _print_heading(text: str) -> None:
    click.echo(colourize(text, bold=True))
