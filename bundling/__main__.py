"""`make bundle`, `make image` and `make release`."""

import re
import shutil
from pathlib import Path

import click

from bundling import bundle, image, release
from bundling.archives import write_tree
from bundling.project import ARCHES, CHECKOUT, PROJECT, Arch
from kubedial.cli.output.terminal import print_error
from kubedial.errors import KubedialError, UsageError

# containerd files an image under the name as written, and a kubelet asks for one with a host.
_HOST = r"(localhost(:\d+)?|[a-z0-9-]+((\.[a-z0-9-]+)+(:\d+)?|:\d+))"
_IMAGE_NAME = re.compile(_HOST + r"(/[a-z0-9]+([._-]+[a-z0-9]+)*)+:\w[\w.-]{0,127}", re.ASCII)


@click.group()
@click.option("--arch", type=click.Choice(list(ARCHES)), help="Build only for this one.")
@click.pass_context
def main(ctx: click.Context, arch: str | None) -> None:
    """Build kubedial's self-contained forms into dist/."""
    ctx.obj = ARCHES[arch] if arch else None


@main.command("bundle")
@click.pass_obj
def write_bundle(arch: Arch | None) -> None:
    """Build kubedial with a Python of its own, for nodes."""
    built = bundle.build(arch)
    _save(release.name_bundle(built.arch), built.archive(), f"bundle {built.id}")


@main.command("image")
@click.argument("name", default=f"localhost/kubedial:{PROJECT['version']}")
@click.pass_obj
def write_image(arch: Arch | None, name: str) -> None:
    """Build an OCI image archive, by default for every architecture."""
    _check_image_name(name, f"registry.example/kubedial:{PROJECT['version']}")
    built = [bundle.build(each) for each in ([arch] if arch else ARCHES.values())]
    file = f"kubedial-{PROJECT['version']}{f'-linux-{arch.name}' if arch else ''}.image.tar"
    what = f"image {name} for {' and '.join(each.arch.name for each in built)}"
    _save(file, image.archive(built, name), what)


@main.command("release")
@click.option("--image", "name", default="localhost/kubedial", help="The image, without a tag.")
@click.option("--repository", default="https://git.example/kubedial", help="Its address on GitHub.")
def write_release(name: str, repository: str) -> None:
    """Build every file of a release into dist/release/. This publishes nothing."""
    _check_image_name(f"{name}:{PROJECT['version']}", "registry.example/kubedial, without a tag")
    files = release.build(name, repository.rstrip("/"))
    shutil.rmtree(CHECKOUT / "dist/release", ignore_errors=True)
    for file, content in files.items():
        _save(f"release/{file}", content)


def _check_image_name(name: str, example: str) -> None:
    if not _IMAGE_NAME.fullmatch(name):
        problem = f"{name!r} is not an image name with a host and a tag"
        raise UsageError(problem, f"Write it in lower case, as {example}.")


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


def _save(name: str, content: bytes, what: str = "") -> None:
    path = CHECKOUT / "dist" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    click.echo(f"dist/{name}: {what and f'{what}, '}{len(content) / 2**20:.1f} MiB")


if __name__ == "__main__":
    try:
        main()
    except KubedialError as error:
        print_error(error)
        raise SystemExit(error.exit_code) from None
