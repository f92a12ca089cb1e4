"""`make bundle` and `make image`."""

import re
from pathlib import Path

import click

from bundling import bundle, image
from bundling.archives import write_tree
from bundling.project import ARCHES, CHECKOUT, PROJECT, Arch
from kubedial.cli.output.terminal import print_error
from kubedial.errors import KubedialError, UsageError

# containerd files an image under the name as written, and a kubelet asks for one with a host.
_HOST = r"(localhost(:\d+)?|[a-z0-9-]+((\.[a-z0-9-]+)+(:\d+)?|:\d+))"
_IMAGE_NAME = re.compile(_HOST + r"(/[a-z0-9]+([._-]+[a-z0-9]+)*)+:\w[\w.-]{0,127}", re.ASCII)


@click.group()
@click.option("--arch", type=click.Choice(list(ARCHES)), help="The default is this machine's.")
@click.pass_context
def main(ctx: click.Context, arch: str | None) -> None:
    """Build kubedial's self-contained forms into dist/."""
    ctx.obj = ARCHES[arch] if arch else None


@main.command("bundle")
@click.pass_obj
def write_bundle(arch: Arch | None) -> None:
    """Build kubedial with a Python of its own, for nodes."""
    built = bundle.build(arch)
    _save(built, ".tar.gz", built.archive(), f"bundle {built.id}")


@main.command("image")
@click.argument("name", default=f"localhost/kubedial:{PROJECT['version']}")
@click.pass_obj
def write_image(arch: Arch | None, name: str) -> None:
    """Build an OCI image archive."""
    if not _IMAGE_NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} is not an image name with a host and a tag",
            f"Write it as registry.example/kubedial:{PROJECT['version']}, in lower case.",
        )
    built = bundle.build(arch)
    _save(built, ".image.tar", image.archive(built, name), f"image {name} of bundle {built.id}")


@main.command("root")
@click.argument("directory", type=click.Path(path_type=Path))
@click.pass_obj
def write_root(arch: Arch | None, directory: Path) -> None:
    """Write the image's files into a new directory, for the Containerfile."""
    if directory.exists():
        raise UsageError(f"{directory} exists", "Name a directory that does not.")
    layers = image.layers(bundle.build(arch))
    directory.mkdir(parents=True)
    for layer in layers:
        write_tree(directory, layer)


def _save(built: bundle.Bundle, ending: str, content: bytes, what: str) -> None:
    name = f"dist/kubedial-{PROJECT['version']}-linux-{built.arch.name}{ending}"
    (CHECKOUT / "dist").mkdir(exist_ok=True)
    (CHECKOUT / name).write_bytes(content)
    click.echo(f"{name}: {what}, {len(content) / 2**20:.0f} MiB")


if __name__ == "__main__":
    try:
        main()
    except KubedialError as error:
        print_error(error)
        raise SystemExit(error.exit_code) from None
