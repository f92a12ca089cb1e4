"""The options by which a command finds its cluster, and chooses among its nodes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from kubedial.errors import UsageError

if TYPE_CHECKING:
    from kubedial.kube.client import Client

CommandT = TypeVar("CommandT", bound=Callable[..., Any])


def cluster_options(command: CommandT) -> CommandT:
    """Adds the parameters `kubeconfig` and `context`, for `connect`."""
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
    user = click.option(
        "--as",
        "as_user",
        metavar="USER",
        expose_value=False,
        callback=_remember,
        help="The user to impersonate.",
    )
    groups = click.option(
        "--as-group",
        "as_groups",
        metavar="GROUP",
        multiple=True,
        expose_value=False,
        callback=_remember,
        help="A group to impersonate. May be repeated.",
    )
    return kubeconfig(context(user(groups(command))))


def connect(kubeconfig: str | None, context: str | None, timeout: float = 30) -> "Client":
    """A client that obeys --as. Commands get theirs in no other way."""
    # Commands that work on files pay for none of these.
    from msgspec.structs import replace

    from kubedial.kube.client import Client
    from kubedial.kube.kubeconfig import load_kubeconfig
    from kubedial.kube.transport import Transport

    given, config = click.get_current_context().meta, load_kubeconfig(kubeconfig, context)
    user = replace(
        config.user,
        impersonate=given.get("kubedial.as_user", config.user.impersonate),
        as_groups=given.get("kubedial.as_groups", config.user.as_groups),
    )
    if user.as_groups and not user.impersonate:
        raise UsageError("a group cannot be impersonated without a user", "Give --as too.")
    return Client(Transport(replace(config, user=user)), timeout)


def _remember(ctx: click.Context, param: click.Parameter, value: str | tuple[str, ...]) -> None:
    """In `meta`, which a command shares with those above it."""
    if not "".join(value or "").isprintable():
        raise click.BadParameter("a name cannot hold a control character")
    if value:
        ctx.meta[f"kubedial.{param.name}"] = value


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
