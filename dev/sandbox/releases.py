"""The binaries of Kubernetes, etcd and the tools that install kubedial, from conda-forge."""

from pathlib import Path

from bundling.cache import cached
from bundling.conda import download_package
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
_TOOLS = {
    "helm": ("kubernetes-helm", "4.2.0"),
    "helm3": ("kubernetes-helm", "3.19.0"),
    "kustomize": ("kustomize", "5.8.1"),
    "flux": ("flux", "2.8.8"),
    "actionlint": ("actionlint", "1.7.12"),
}
LATEST = "1.34"


def resolve_version(release: str) -> str:
    if release not in _VERSIONS:
        raise SandboxError(
            f"the sandbox has no Kubernetes {release!r}", f"Choose from {', '.join(_VERSIONS)}."
        )
    return _VERSIONS[release]


def binaries(release: str) -> Path:
    """Return the directory with this release's kubelet, kubeadm and kubectl."""
    version = resolve_version(release)
    return _fetch(f"kubernetes/{version}", version, "kubernetes-node", "kubernetes-client")


def server_binaries(release: str) -> Path:
    """Return the directory with this release's API server, controller manager and scheduler."""
    version = resolve_version(release)
    return _fetch(f"kubernetes/{version}-server", version, "kubernetes-server")


def etcd_binary() -> Path:
    return _fetch(f"etcd/{_ETCD_VERSION}", _ETCD_VERSION, "etcd") / "etcd"


def tool_binary(name: str) -> Path:
    """Return the program helm, helm3, kustomize, flux or actionlint."""
    package, version = _TOOLS[name]
    return _fetch(f"{package}/{version}", version, package) / name.removesuffix("3")


def _fetch(name: str, version: str, *packages: str) -> Path:
    def fill(directory: Path) -> None:
        (directory / "bin").mkdir()
        for package in packages:
            # Go programs need only the host's libc.
            with download_package(f"{package}=={version}", "linux-64") as download:
                for program in (download / "bin").iterdir():
                    program.rename(directory / "bin" / program.name)

    return cached(name, fill) / "bin"
