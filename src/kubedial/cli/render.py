"""`kubedial render`: the configuration that the kubelet ends up with."""

import click

from kubedial.cli.inputs import InputCommand, InputOptions, input_options
from kubedial.cli.results import load_input, output_option
from kubedial.cli.terminal import print_data
from kubedial.engine.reading import HEADER
from kubedial.engine.redaction import redact


@click.command("render", cls=InputCommand)
@click.argument("file", required=False)
@input_options
@output_option("yaml", "json")
def command(inputs: InputOptions, file: str | None, output: str) -> None:
    """Print the effective configuration, as /configz would show it.

    FILE is anything with a kubelet configuration in it, or - for standard input. Secrets are
    redacted. To learn whether the kubelet would start, use `kubedial validate`.

    \b
    Examples:
      kubedial render config.yaml
      kubedial render --config config.yaml --config-dir conf.d -- --max-pods=50
    """
    effective = load_input(inputs.read_one(file))
    print_data(HEADER | redact(effective.values), output)
