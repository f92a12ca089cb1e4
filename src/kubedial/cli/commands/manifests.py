"""`kubedial manifests`: print what a cluster needs, ready for kubectl apply."""

import click

from kubedial.api.install.manifests import manifests
from kubedial.cli import options
from kubedial.cli.output.terminal import print_objects
from kubedial.errors import UsageError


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
@click.option("--no-controller", is_flag=True, help="Leave the Deployment out.")
@options.output("yaml", "json")
@options.source_namespace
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
    objects = manifests(controller_image, source_namespaces, agent_image, agent_options)
    print_objects(objects, output)
