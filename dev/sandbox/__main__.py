"""`python -m sandbox`: a cluster that stays up between commands."""

import os
import sys
from pathlib import Path

import click

from kubedial.errors import KubedialError
from sandbox import product
from sandbox.cluster import Sandbox
from sandbox.layouts import LAYOUTS
from sandbox.releases import LATEST, binaries

_DEFAULT_NAME = "dev"
_PASS_THROUGH = {"allow_interspersed_args": False}

name_option = click.option(
    "--name", default=_DEFAULT_NAME, show_default=True, help="Which sandbox."
)
command_argument = click.argument("command", nargs=-1, required=True)


@click.group()
def cli() -> None:
    """A real Kubernetes cluster on this machine."""


@cli.command()
@name_option
@click.option("--nodes", default=3, show_default=True, type=click.IntRange(0, 100))
@click.option(
    "--own-kernel",
    default=0,
    type=click.IntRange(0, 10),
    metavar="COUNT",
    help="Add this many production-like nodes, m1 and so on, each with a kernel of its own.",
)
@click.option(
    "--layout",
    "layouts",
    multiple=True,
    type=click.Choice(list(LAYOUTS)),
    help="Add a node of this name, with that distribution's units and files. Repeatable.",
)
@click.option("--release", default=LATEST, show_default=True, help="Of Kubernetes.")
@click.option("--bare", is_flag=True, help="Without pods, and without kubedial.")
def up(
    name: str, nodes: int, own_kernel: int, layouts: tuple[str, ...], release: str, bare: bool
) -> None:
    """Start a cluster with pods, the controller and agents, and leave it up."""
    with Sandbox(name, release) as cluster:
        cluster.add_nodes(*(f"n{number}" for number in range(1, nodes + 1)))
        for number in range(1, own_kernel + 1):
            cluster.add_node(f"m{number}", own_kernel=True)
        for layout in dict.fromkeys(layouts):
            cluster.add_node(layout, layout=layout)
        if not bare:
            if cluster.nodes:
                cluster.run_pods()
            product.install(cluster)
        cluster.keep()
    sandbox = f"{sys.executable} -m sandbox"
    which = "" if name == _DEFAULT_NAME else f" --name {name}"
    apply = "" if bare else "  kubedial apply -f examples/dense.yaml\n  kubedial status\n"
    node = layouts[0] if layouts else "m1" if own_kernel else "n1"
    click.echo(
        f"Sandbox {name} is up. As root:\n\n"
        f"  export KUBECONFIG={cluster.kubeconfig}\n"
        f"  export PATH={binaries(release)}:{Path(sys.executable).parent}:$PATH\n"
        f"  kubectl get nodes\n{apply}"
        f"  {sandbox} on{which} {node} journalctl -u kubelet\n"
        f"  {sandbox} down{which}"
    )


@cli.command()
@name_option
def down(name: str) -> None:
    """Remove a cluster, and whatever killed runs have left."""
    cluster = Sandbox(name)
    was_there = cluster.directory.exists()
    cluster.down()
    click.echo(f"Sandbox {name} is down." if was_there else f"No sandbox named {name} was up.")


@cli.command(context_settings=_PASS_THROUGH)
@name_option
@click.argument("node")
@command_argument
def on(name: str, node: str, command: tuple[str, ...]) -> None:
    """Run a command on a node."""
    argv = [*Sandbox.attach(name).node(node).command_prefix(), *command]
    os.execvp(argv[0], argv)


@cli.command(context_settings=_PASS_THROUGH)
@name_option
@command_argument
def run(name: str, command: tuple[str, ...]) -> None:
    """Run a command, such as kubectl, beside the control plane."""
    cluster = Sandbox.attach(name)
    argv = [*cluster.command_prefix(), *command]
    os.execve(argv[0], argv, cluster.env)


if __name__ == "__main__":
    try:
        cli(prog_name="python -m sandbox")
    except (KubedialError, OSError) as error:
        sys.exit(f"error: {error}")
