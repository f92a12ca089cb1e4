"""The options that several commands share."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from kubedial.engine.scalars import SECOND, parse_duration
from kubedial.errors import UsageError

if TYPE_CHECKING:
    from kubedial.kube.client import Client
    from kubedial.prometheus import Prometheus

CommandT = TypeVar("CommandT", bound=Callable[..., Any])

CONTEXTS = "--context"

yes = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
dry_run = click.option("--dry-run", is_flag=True, help="Only show the plan.")
selector = click.option(
    "-l",
    "--selector",
    metavar="LABELS",
    default="",
    help="Only the nodes with these labels, as for kubectl: pool=dense,zone!=b",
)
source_namespace = click.option(
    "--source-namespace",
    "source_namespaces",
    metavar="NAME",
    multiple=True,
    help="Let profiles use ConfigMaps here too, besides kube-system and kubedial-system.",
)


def output(*formats: str) -> Callable[[CommandT], CommandT]:
    """Add -o with these formats. The first is the default."""
    return click.option(
        "-o",
        "--output",
        type=click.Choice(formats),
        default=formats[0],
        show_default=True,
        help="How to print the result.",
    )


def daemon(default_address: str) -> Callable[[CommandT], CommandT]:
    metrics = click.option(
        "--metrics-address",
        metavar="HOST:PORT",
        default=default_address,
        show_default=True,
        help="Where to serve /metrics, /healthz and /readyz, or off.",
    )
    logs = click.option(
        "--log-format",
        type=click.Choice(["logfmt", "json"]),
        default="logfmt",
        show_default=True,
        help="The format of the log.",
    )
    return lambda command: metrics(logs(command))


def waiting(command: CommandT) -> CommandT:
    wait = click.option(
        "--wait/--no-wait", "-w", "--watch", default=True, help="Follow the rollout to its end."
    )
    timeout = click.option(
        "--timeout",
        type=_parse_seconds,
        metavar="DURATION",
        help="Stop following after this long, and exit with 1. The rollout continues.",
    )
    return wait(timeout(command))


def _parse_seconds(text: str) -> float:
    try:
        return parse_duration(text) / SECOND
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a duration. Write it as 90s or 10m.") from None


def cluster(command: CommandT) -> CommandT:
    """Add the options that `connect` reads. They may come before or after the command."""
    option = functools.partial(click.option, expose_value=False, callback=_store)
    group_help = "A group to impersonate. May be repeated."
    for add in (
        option("--as-group", metavar="GROUP", multiple=True, help=group_help),
        option("--as", metavar="USER", help="The user to impersonate."),
        option("--context", metavar="NAME", multiple=True, help="The kubeconfig context to use."),
        option("--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG, then ~/.kube/config."),
    ):
        command = add(command)
    return command


def clusters(command: CommandT) -> CommandT:
    """Add the cluster options for a command that takes several contexts."""
    text = "Answer for every context of the kubeconfig. To choose some, repeat --context."
    every = click.option(
        "--all-contexts", is_flag=True, help=text, expose_value=False, callback=_store
    )
    return every(cluster(command))


def _store(ctx: click.Context, param: click.Parameter, value: str | tuple[str, ...]) -> None:
    if value:  # A command shares `meta` with the groups above it.
        ctx.meta[param.opts[0]] = value


def get_cluster_option(name: str, default: Any = None) -> Any:
    return click.get_current_context().meta.get(name, default)


def get_context() -> str | None:
    names: list[str | None] = list(dict.fromkeys(get_cluster_option(CONTEXTS, [None])))
    if len(names) > 1:
        raise UsageError("this command works on one cluster at a time", "Give --context once.")
    return names[0]


def connect(timeout: float = 30) -> "Client":
    """Return a client for the cluster options. Commands get theirs in no other way."""
    # These are imported here, so that the commands that work on files start faster.
    from msgspec.structs import replace

    from kubedial.kube.client import Client
    from kubedial.kube.kubeconfig import load_kubeconfig
    from kubedial.kube.transport import Transport

    config = load_kubeconfig(get_cluster_option("--kubeconfig"), get_context())
    name = get_cluster_option("--as", config.user.impersonate)
    groups = get_cluster_option("--as-group", config.user.as_groups)
    if groups and not name:
        raise UsageError("a group cannot be impersonated without a user", "Give --as too.")
    if not "".join((name, *groups)).isprintable():
        raise UsageError("a name to impersonate has a control character", "Remove that character.")
    user = replace(config.user, impersonate=name, as_groups=groups)
    return Client(Transport(replace(config, user=user)), timeout)


def prometheus(command: CommandT) -> CommandT:
    """Add the options that `find_prometheus` reads."""
    for name, metavar, text in (
        ("headers-file", "FILE", "Headers to send to it, one `Name: value` on each line."),
        ("ca-file", "FILE", "The authorities to trust for it, in place of the system's."),
        ("token-file", "FILE", "A bearer token for it. The file is read for each query."),
        ("url", "URL", "The Prometheus that answers the profiles' checks."),
    ):
        command = click.option(
            f"--prometheus-{name}",
            metavar=metavar,
            help=text,
            envvar=f"KUBEDIAL_PROMETHEUS_{name.upper().replace('-', '_')}",
            show_envvar=True,
            expose_value=False,
            callback=_store,
        )(command)
    return command


def find_prometheus() -> "Prometheus | None":
    """Return the server that the options name, if they name one."""
    from kubedial.prometheus import Prometheus, check_url

    given = click.get_current_context().meta
    token, ca, headers = (
        given.get(f"--prometheus-{each}-file") for each in ("token", "ca", "headers")
    )
    if url := given.get("--prometheus-url"):
        check_url(url)
        return Prometheus(url, token, ca, headers)
    if token or ca or headers:
        raise UsageError("a file for Prometheus is given, but no address", "Add --prometheus-url.")
    return None


def is_release_given() -> bool:
    """Return whether the user gave --kubelet-version, which otherwise has a default."""
    source = click.get_current_context().get_parameter_source("kubelet_version")
    return source is not click.core.ParameterSource.DEFAULT


def refuse_release_option() -> None:
    if is_release_given():
        problem = "--kubelet-version applies only to files, since a live node has its own release"
        raise UsageError(problem, "Remove that option.")
