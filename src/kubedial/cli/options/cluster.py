"""The options by which a command finds its cluster, and chooses among its nodes."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

CommandT = TypeVar("CommandT", bound=Callable[..., Any])


def cluster_options(command: CommandT) -> CommandT:
    """Adds the parameters `kubeconfig` and `context`, as Client.connect takes them."""
    kubeconfig = click.option(
        "--kubeconfig",
        metavar="FILE",
        callback=_or_before_the_command,
        help="Default: $KUBECONFIG, then ~/.kube/config.",
    )
    context = click.option(
        "--context",
        metavar="NAME",
        callback=_or_before_the_command,
        help="The kubeconfig context to use.",
    )
    return kubeconfig(context(command))


def _or_before_the_command(ctx: click.Context, param: click.Parameter, value: str | None) -> Any:
    return value or (ctx.parent and ctx.find_root().params.get(param.name or ""))


def selector_option(command: CommandT) -> CommandT:
    """Adds the parameter `selector`, which is empty for all nodes."""
    text = "Only the nodes with these labels, as for kubectl: pool=dense,zone!=b"
    return click.option("-l", "--selector", metavar="LABELS", default="", help=text)(command)


def source_namespace_option(command: CommandT) -> CommandT:
    """Adds the parameter `source_namespaces`."""
    return click.option(
        "--source-namespace",
        "source_namespaces",
        metavar="NAME",
        multiple=True,
        help="Let profiles use ConfigMaps here too, besides kube-system and kubedial-system.",
    )(command)
