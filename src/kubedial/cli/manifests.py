"""`kubedial manifests`: what a cluster needs, ready for kubectl apply."""

import click

from kubedial.api.manifests import manifests
from kubedial.cli.options.cluster import source_namespace_option
from kubedial.cli.options.output import output_option
from kubedial.cli.printing.terminal import print_data
from kubedial.engine.emit import to_yaml
from kubedial.errors import UsageError


@click.command("manifests")
@click.option("--image", metavar="IMAGE", help="Your image of kubedial.")
@click.option("--agents", is_flag=True, help="Add a DaemonSet that installs each node's agent.")
@click.option(
    "--agent-option",
    "agent_options",
    metavar="OPTION",
    multiple=True,
    help="For `agent install` in that DaemonSet, such as --agent-option=--on-drift=report.",
)
@click.option("--no-controller", is_flag=True, help="Leave the Deployment out.")
@output_option("yaml", "json")
@source_namespace_option
def command(
    image: str | None,
    agents: bool,
    agent_options: tuple[str, ...],
    no_controller: bool,
    source_namespaces: tuple[str, ...],
    output: str,
) -> None:
    """Print the CRDs, RBAC and controller Deployment, and the agents' installer if asked.

    \b
    Examples:
      kubedial manifests --image registry.example/kubedial:0.1 --agents | kubectl apply -f -
      kubedial manifests --no-controller | kubectl apply -f -
    """
    if agent_options and not agents:
        raise UsageError("--agent-option is for the DaemonSet", "Pass --agents as well.")
    if image and no_controller and not agents:
        raise UsageError("--image is for the Deployment, which --no-controller leaves out")
    if not image and (agents or not no_controller):
        what = "the agents' DaemonSet" if agents else "the controller's Deployment"
        raise UsageError(
            f"{what} needs an image, and kubedial publishes none",
            "Build one with `make image`, and name it with --image. Or pass only --no-controller,\n"
            "run `kubedial controller` anywhere, and `kubedial agent install` on each node.",
        )
    objects = manifests(
        None if no_controller else image,
        source_namespaces,
        image if agents else None,
        agent_options,
    )
    if output == "json":
        print_data({"apiVersion": "v1", "kind": "List", "items": objects}, output)
    else:
        click.echo("---\n".join(map(to_yaml, objects)), nl=False)
