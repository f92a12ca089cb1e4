"""`kubedial render`: the configuration that the kubelet ends up with."""

import click

from kubedial.cli.options.output import output_option
from kubedial.cli.printing.terminal import print_data, print_note
from kubedial.cli.reading.inputs import InputCommand, InputOptions, input_options, node_options
from kubedial.cli.reading.loading import load_input
from kubedial.engine.reading import HEADER
from kubedial.engine.redaction import redact
from kubedial.engine.validation import check


@click.command("render", cls=InputCommand)
@click.argument("file", required=False)
@input_options
@node_options
@output_option("yaml", "json")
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
    # A profile's verdict depends on the node that it goes to.
    if source.profile is None and any(f.severity == "error" for f in check(effective)):
        print_note("the kubelet would load this, but not start: `kubedial validate` says why")
