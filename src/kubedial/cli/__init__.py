"""The `kubedial` command. Each subcommand is the `command` of the module with its name.

What the commands share is in the subpackages.
"""

import errno
import gc
import importlib
import keyword
import os
import signal
import sys
from types import ModuleType

import click

from kubedial.cli.options.cluster import cluster_options
from kubedial.cli.options.habits import respelt
from kubedial.cli.printing.terminal import print_error
from kubedial.errors import KubedialError

COMMANDS = (
    "render",
    "explain",
    "validate",
    "diff",
    "audit",
    "plan",
    "apply",
    "status",
    "rollout",
    "doctor",
    "import",
    "export",
    "upgrade-check",
    "manifests",
    "uninstall",
    "controller",
    "agent",
    "completion",
)


def _load(module: str) -> ModuleType:
    """What is imported stays to the end, so no collection need walk it, now or at exit."""
    gc.disable()
    try:
        return importlib.import_module(f"{__name__}.{module}")
    finally:
        gc.freeze()
        gc.enable()


class _LazyGroup(click.Group):
    """Imports only the command that runs, so that `validate` never pays for an HTTP client."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = cmd_name.replace("-", "_") + "_" * keyword.iskeyword(cmd_name)
        command: click.Command = _load(module).command
        if ctx.resilient_parsing:  # A shell is completing.
            _load("completion").teach(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """With each first sentence whole, where click would cut it off."""
        commands = {name: self.get_command(ctx, name) for name in COMMANDS}
        rows = [(name, each.get_short_help_str(200)) for name, each in commands.items() if each]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        return name, command, respelt(command, words) if command else words

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.info_name == "kubectl-dial":
            ctx.info_name = "kubectl dial"
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KubedialError as error:
            print_error(error)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT) or error.filename:
                raise
            # Python flushes stdout once more on exit, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if error.errno == errno.EPIPE:
                ctx.exit(128 + signal.SIGPIPE)
            print_error(KubedialError(f"cannot write: {error.strerror}", "Free some space."))
            ctx.exit(1)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kubedial")
@cluster_options
def main(kubeconfig: str | None, context: str | None) -> None:
    """Change kubelet configuration on live nodes safely, and see where every value came from.

    \b
    Examples:
      kubedial audit
      kubedial explain maxPods
      kubedial apply -f dense.yaml
    """
