"""The `kubedial` command. Each subcommand is the `command` of the module with its name."""

import importlib
import os
import signal
import sys

import click

from kubedial.cli.terminal import print_error
from kubedial.errors import KubedialError

COMMANDS = (
    "render",
    "explain",
    "validate",
    "diff",
    "plan",
    "apply",
    "status",
    "rollout",
    "manifests",
    "controller",
    "agent",
)


class _LazyGroup(click.Group):
    """Imports only the command that runs, so that `validate` never pays for an HTTP client."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KubedialError as error:
            print_error(error)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            # Python flushes stdout once more on exit, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + signal.SIGPIPE)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kubedial")
def main() -> None:
    """Change kubelet configuration on live nodes safely, and see where every value came from."""
