"""`kubedial manifests`: print what a cluster needs, ready for kubectl apply."""

import re
from collections.abc import Callable

import click

from kubedial.api.install.installer import list_policy_options
from kubedial.api.install.manifests import PrometheusAccess, manifests
from kubedial.cli import options
from kubedial.cli.inputs.layers import read_named
from kubedial.cli.output.terminal import print_objects
from kubedial.engine.change.policy import parse_policy
from kubedial.engine.names import is_domain_name
from kubedial.errors import KubedialError, UsageError
from kubedial.prometheus import check_url


def _secret_option(name: str, content: str) -> Callable[[options.CommandT], options.CommandT]:
    text = f"The key of a Secret in kubedial-system that holds {content}."
    return click.option(f"--prometheus-{name}-secret", name, metavar="NAME/KEY", help=text)


def _read_prometheus(url: str | None, secrets: dict[str, str | None]) -> PrometheusAccess | None:
    keys = {}
    for name, value in secrets.items():
        if value is None:
            continue
        if not url:
            raise UsageError(f"--prometheus-{name}-secret has no address", "Add --prometheus-url.")
        secret, _, key = value.partition("/")
        if not (is_domain_name(secret) and re.fullmatch(r"[-._a-zA-Z0-9]+", key)):
            fix = f"Name a Secret and one of its keys, such as prometheus/{name}."
            raise UsageError(f"--prometheus-{name}-secret is not NAME/KEY", fix)
        keys[name] = secret, key
    if not url:
        return None
    check_url(url)
    return PrometheusAccess(url, dict(sorted(keys.items())))


def _read_policy_options(path: str) -> list[str]:
    policy = parse_policy(read_named(path))
    if policy.problem:
        fix = "Write it with the lists allow and deny."
        raise KubedialError(f"{path} cannot be used as a policy: {policy.problem}", fix)
    return list_policy_options(policy.allow, policy.deny)


@click.command("manifests")
@click.option("--image", metavar="IMAGE", help="Your image of kubedial.")
@click.option("--agents", is_flag=True, help="Add a DaemonSet that installs each node's agent.")
@click.option(
    "--agent-option",
    "agent_options",
    metavar="OPTION",
    multiple=True,
    help="An option for its `agent install`, such as --agent-option=--on-drift=report.",
)
@click.option("--policy", metavar="FILE", help="The node policy that the DaemonSet installs.")
@click.option("--no-controller", is_flag=True, help="Leave the Deployment out.")
@click.option("--prometheus-url", metavar="URL", help="The Prometheus that answers the checks.")
@_secret_option("token", "a bearer token for it")
@_secret_option("ca", "the authorities to trust for it")
@_secret_option("headers", "headers to send to it, one `Name: value` on each line")
@options.output("yaml", "json")
@options.source_namespace
def command(
    image: str | None,
    agents: bool,
    agent_options: tuple[str, ...],
    policy: str | None,
    no_controller: bool,
    source_namespaces: tuple[str, ...],
    output: str,
    prometheus_url: str | None,
    **secrets: str | None,
) -> None:
    """Print the CRDs, RBAC and controller Deployment, and the agents' installer if asked.

    \b
    Examples:
      kubedial manifests --image registry.example/kubedial:0.1 --agents | kubectl apply -f -
      kubedial manifests --no-controller | kubectl apply -f -
    """
    prometheus = _read_prometheus(prometheus_url, secrets)
    if prometheus and no_controller:
        problem = "--prometheus-url is for the Deployment, which --no-controller leaves out"
        raise UsageError(problem, "Pass it to `kubedial controller` instead.")
    if (agent_options or policy) and not agents:
        option = "--policy" if policy else "--agent-option"
        raise UsageError(f"{option} is for the DaemonSet", "Pass --agents as well.")
    if policy:
        agent_options += tuple(_read_policy_options(policy))
    if image and no_controller and not agents:
        problem = "--image is for the Deployment, which --no-controller leaves out"
        raise UsageError(problem, "Remove one of the two options.")
    if not image and (agents or not no_controller):
        what = "the agents' DaemonSet" if agents else "the controller's Deployment"
        raise UsageError(
            f"{what} needs an image, and kubedial publishes none",
            "Build one with `make image`, and name it with --image. Or pass only --no-controller,\n"
            "run `kubedial controller` anywhere, and `kubedial agent install` on each node.",
        )
    controller_image, agent_image = None if no_controller else image, image if agents else None
    objects = manifests(controller_image, source_namespaces, agent_image, agent_options, prometheus)
    print_objects(objects, output)
