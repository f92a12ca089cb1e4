"""The options by which a command finds its cluster."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

CommandT = TypeVar("CommandT", bound=Callable[..., Any])


def cluster_options(command: CommandT) -> CommandT:
    """Adds the parameters `kubeconfig` and `context`, as Client.connect takes them."""
    kubeconfig = click.option(
        "--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG, then ~/.kube/config."
    )
    context = click.option("--context", metavar="NAME", help="The kubeconfig context to use.")
    return kubeconfig(context(command))
