"""`kubedial render`: print the configuration that the kubelet ends up with."""

import click

from kubedial.cli import options
from kubedial.cli.inputs.layer_options import InputCommand, input_options, node_options
from kubedial.cli.inputs.layers import InputOptions
from kubedial.cli.inputs.loading import load_input, suggest_validate
from kubedial.cli.output.flag_view import describe_flags
from kubedial.cli.output.terminal import print_data, print_note
from kubedial.engine.change.flag_changes import build_flags_spec
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.loading.flag_edits import find_flag_edits, flag_path
from kubedial.engine.redaction import redact
from kubedial.engine.validation import validate


@click.command("render", cls=InputCommand)
@click.argument("file", required=False)
@input_options
@node_options
@options.output("yaml", "json")
def command(inputs: InputOptions, file: str | None, output: str) -> None:
    """Print the effective configuration, as /configz would show it.

    FILE is anything with a kubelet configuration in it, or - for standard input. Secrets are
    redacted. To learn whether the kubelet would start, use `kubedial validate`.

    \b
    Examples:
      kubedial render config.yaml
      kubedial render --node worker-7
      kubedial render --config config.yaml --config-dir conf.d -- --max-pods=50
    """
    source = inputs.read_one(file)
    effective = load_input(source)
    print_data(HEADER | redact(effective.values), output)
    if edits := find_flag_edits(source.layers):
        spec = build_flags_spec({flag_path(name): value for name, value in edits.items()})
        print_note(f"on the command line, kubedial {describe_flags(spec)}")
    # A profile's verdict depends on the node that it goes to.
    findings = validate(source.layers, source.release) if source.profile is None else ()
    if any(f.severity == "error" for f in findings):
        print_note(
            f"the kubelet would load this, but not start: {suggest_validate(source)} says why"
        )
