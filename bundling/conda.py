"""Single packages from conda-forge, without their dependencies and without conda."""

import asyncio
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bundling.cache import cache_directory
from kubedial.errors import KubedialError


@contextmanager
def download_package(spec: str, platform: str) -> Iterator[Path]:
    """Yield a temporary directory with the latest build that matches `spec`."""
    with tempfile.TemporaryDirectory(dir=cache_directory(), prefix="download-") as directory:
        asyncio.run(_unpack(spec, platform, Path(directory)))
        yield Path(directory)


async def _unpack(spec: str, platform: str, directory: Path) -> None:
    # Imported here so that a run with a warm cache does not pay for loading it.
    import rattler
    from rattler.package_streaming import download_and_extract

    try:
        gateway = rattler.Gateway(cache_dir=cache_directory() / "conda-index")
        subdirs = [rattler.Subdir(platform)]
        (builds,) = await gateway.query(["conda-forge"], subdirs, [spec], recursive=False)
        build = max(builds, key=lambda record: (record.build_number, record.file_name))
        await download_and_extract(rattler.Client(), build.url, directory, build.sha256)
    except Exception as error:  # rattler's exceptions have no common base
        raise KubedialError(
            f"cannot fetch {spec} from conda-forge: {error}", "Check the network, and try again."
        ) from error
