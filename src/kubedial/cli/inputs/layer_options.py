"""The options that name a kubelet's layers, or a live node. A command gets them as `inputs`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from kubedial.cli import options
from kubedial.cli.inputs.layers import InputOptions, NodeSource
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE, schema_for
from kubedial.errors import UsageError

_KUBELET_FLAGS = "kubedial.kubelet_flags"
_FILE_OPTIONS = ("config", "config_dir", "patches", "instance_config", "flags_files", "select")


class InputCommand(click.Command):
    """A command that takes the words after `--` as the kubelet's flags."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        flags = args[split + 1 :]
        if flags and not flags[0].startswith("-") and Path(flags[0]).name == "kubelet":
            del flags[0]  # It is a whole command line, pasted from ps.
        ctx.meta[_KUBELET_FLAGS] = tuple(flags)
        try:
            return super().parse_args(ctx, args[:split])
        except click.NoSuchOption as error:
            flag = error.option_name
            if flag.removeprefix("--") not in schema_for(DEFAULT_RELEASE).flags:
                raise
            fix = f"Put the kubelet's flags last, after two dashes: -- {flag}"
            raise UsageError(f"{flag} is a flag of the kubelet, not of kubedial", fix) from None

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- KUBELET_FLAG...]"]


def input_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options that name files to an `InputCommand`."""

    @click.option("--config", metavar="FILE", help="The base file, read as the kubelet reads it.")
    @click.option("--config-dir", metavar="DIR", help="The directory of drop-ins.")
    @click.option("--patches", metavar="DIR", help="The patches that kubeadm applies to the base.")
    @click.option(
        "--instance-config",
        metavar="FILE",
        help="With --patches: the node's instance-config.yaml. Default: the one beside --config.",
    )
    @click.option(
        "--flags-file",
        "flags_files",
        metavar="FILE",
        multiple=True,
        help="Flags from an environment file, a unit or the output of ps. May be repeated.",
    )
    @click.option("--select", metavar="NAME", help="The node group or other part of FILE to read.")
    @click.option(
        "--kubelet-version",
        metavar="RELEASE",
        default=str(DEFAULT_RELEASE),
        show_default=True,
        help="The kubelet release that reads the input. It overrides one that FILE names.",
    )
    @functools.wraps(function)
    def with_inputs(kubelet_version: str, **others: Any) -> None:
        files = {name: others.pop(name) for name in _FILE_OPTIONS}
        if files["instance_config"] and not (files["patches"] or others.get("to_patches")):
            fix = "Give --patches too. An empty directory will do."
            raise UsageError("only kubeadm reads --instance-config", fix)
        flags = click.get_current_context().meta[_KUBELET_FLAGS]
        inputs = InputOptions(
            **files,
            flags=flags,
            release=Release.parse(kubelet_version),
            is_release_given=options.is_release_given(),
        )
        function(inputs=inputs, **others)

    return with_inputs


def node_options(function: Callable[..., None]) -> Callable[..., None]:
    """Let the input be a live node. This goes below `input_options`."""

    @click.option("--node", metavar="NAME", help="A node of the cluster, with its active profiles.")
    @options.cluster
    @functools.wraps(function)
    def with_node(inputs: InputOptions, node: str | None, **others: Any) -> None:
        if node:
            release = inputs.release if options.is_release_given() else None
            inputs = replace(inputs, node=NodeSource(node, release))
        function(inputs=inputs, **others)

    return with_node
