"""The `kubedial` command. Each subcommand is the `command` of its module in `commands`.

A command parses its `options`, reads its `inputs`, calls `kubedial.convert` or
`kubedial.operations`, and prints through `output`.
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

from kubedial.cli import options
from kubedial.cli.output.terminal import print_error
from kubedial.errors import KubedialError

COMMANDS = (
    "render",
    "explain",
    "validate",
    "diff",
    "audit",
    "recommend",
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


def _import_command(module: str) -> ModuleType:
    """Import a command. Its objects live until exit, so the garbage collector can skip them."""
    gc.disable()
    try:
        return importlib.import_module(f"{__name__}.commands.{module}")
    finally:
        gc.freeze()
        gc.enable()


def normalize_args(command: click.Command, words: list[str]) -> list[str]:
    """Rewrite kubectl's `-o=json` and `--wait=false` for click. Words after `--` are kept."""
    if isinstance(command, click.Group) and words and words[0] in command.commands:
        return [words[0], *normalize_args(command.commands[words[0]], words[1:])]
    known = {name: p for p in command.params if isinstance(p, click.Option) for name in p.opts}
    end = words.index("--") if "--" in words else len(words)
    return [*(part for word in words[:end] for part in _rewrite(word, known)), *words[end:]]


def _rewrite(word: str, known: dict[str, click.Option]) -> list[str]:
    name, equals, value = word.partition("=")
    option = known.get(name)
    if not equals or option is None:
        return [word]
    if not option.is_flag:
        return [name, value]
    return {"true": [name], "false": option.secondary_opts[:1]}.get(value, [word])


class _LazyGroup(click.Group):
    """Imports only the command that runs, so that `validate` never loads an HTTP client."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = cmd_name.replace("-", "_") + "_" * keyword.iskeyword(cmd_name)
        command: click.Command = _import_command(module).command
        if ctx.resilient_parsing:  # A shell is completing.
            _import_command("completion").add_completions(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands with their whole first sentences, which click would cut off."""
        commands = {name: self.get_command(ctx, name) for name in COMMANDS}
        rows = [(name, each.get_short_help_str(200)) for name, each in commands.items() if each]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        return name, command, normalize_args(command, words) if command else words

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
@options.cluster
def main() -> None:
    """Change kubelet configuration on live nodes safely, and see where every value came from.

    \b
    Examples:
      kubedial audit
      kubedial explain maxPods
      kubedial apply -f dense.yaml
    """
