"""Kubernetes and etcd binaries, from conda-forge."""

import asyncio
import shutil
from pathlib import Path

from sandbox.cache import cache_folder, cached
from sandbox.errors import SandboxError

# Pinned, so that a test or a benchmark means the same on every machine.
_VERSIONS = {
    "1.21": "1.21.2",  # has Dynamic Kubelet Configuration, the benchmarks' baseline
    "1.29": "1.29.4",
    "1.30": "1.30.3",
    "1.31": "1.31.4",
    "1.32": "1.32.3",
    "1.33": "1.33.4",
    "1.34": "1.34.3",
}
_ETCD_VERSION = "3.4.16"
LATEST = "1.34"


def version_of(release: str) -> str:
    if release not in _VERSIONS:
        raise SandboxError(
            f"the sandbox has no Kubernetes {release!r}", f"Choose from {', '.join(_VERSIONS)}."
        )
    return _VERSIONS[release]


def binaries(release: str) -> Path:
    """The folder with this release's kubelet, kubeadm and kubectl."""
    version = version_of(release)
    return _fetch(f"kubernetes/{version}", version, "kubernetes-node", "kubernetes-client")


def server_binaries(release: str) -> Path:
    """The folder with this release's API server, controller manager and scheduler."""
    version = version_of(release)
    return _fetch(f"kubernetes/{version}-server", version, "kubernetes-server")


def etcd_binary() -> Path:
    return _fetch(f"etcd/{_ETCD_VERSION}", _ETCD_VERSION, "etcd") / "etcd"


def _fetch(name: str, version: str, *packages: str) -> Path:
    def fill(folder: Path) -> None:
        for package in packages:
            asyncio.run(_unpack(f"{package}=={version}", folder))

    return cached(name, fill) / "bin"


async def _unpack(spec: str, folder: Path) -> None:
    """Unpack one package without its dependencies: Go programs need only the host's libc."""
    # Imported here so that a run with a warm cache does not pay for loading it.
    import rattler
    from rattler.package_streaming import download_and_extract

    download = folder / "download"
    try:
        gateway = rattler.Gateway(cache_dir=cache_folder() / "conda-index")
        (builds,) = await gateway.query(["conda-forge"], ["linux-64"], [spec], recursive=False)
        build = max(builds, key=lambda record: record.build_number)
        await download_and_extract(rattler.Client(), build.url, download, build.sha256)
    except Exception as error:  # rattler's exceptions have no common base
        raise SandboxError(
            f"cannot fetch {spec} from conda-forge: {error}", "Check the network, and try again."
        ) from error
    (folder / "bin").mkdir(exist_ok=True)
    for program in (download / "bin").iterdir():
        program.rename(folder / "bin" / program.name)
    shutil.rmtree(download)
