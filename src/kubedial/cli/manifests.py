"""`kubedial manifests`: what a cluster needs, ready for kubectl apply."""

import click

from kubedial.api.manifests import manifests
from kubedial.cli.options.cluster import source_namespace_option
from kubedial.cli.printing.terminal import print_data
from kubedial.engine.emit import to_yaml
from kubedial.errors import UsageError


@click.command("manifests")
@click.option("--image", metavar="IMAGE", help="Your image of kubedial, for the Deployment.")
@click.option("--no-controller", is_flag=True, help="Leave the Deployment out.")
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml")
@source_namespace_option
def command(
    image: str | None, no_controller: bool, source_namespaces: tuple[str, ...], output: str
) -> None:
    """Print the CRDs, RBAC and controller Deployment.

    \b
    Examples:
      kubedial manifests --image registry.example/kubedial:0.1 | kubectl apply -f -
      kubedial manifests --no-controller | kubectl apply -f -
    """
    if image and no_controller:
        raise UsageError("--image is for the Deployment, which --no-controller leaves out")
    if not image and not no_controller:
        raise UsageError(
            "the controller's Deployment needs an image, and kubedial publishes none",
            "Name one that you have built with --image, or pass --no-controller and run\n"
            "`kubedial controller` anywhere with a kubeconfig.",
        )
    objects = manifests(image, source_namespaces)
    if output == "json":
        print_data({"apiVersion": "v1", "kind": "List", "items": objects}, output)
    else:
        click.echo("---\n".join(map(to_yaml, objects)), nl=False)
