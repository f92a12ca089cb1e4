"""The container image: the bundle, and the little of a system that it needs. It has no shell."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from bundling.archives import Directory, File, Link, Tree, move_under, oci_archive, read_files
from bundling.bundle import IMAGE_DIRECTORY, Bundle
from bundling.project import PROJECT, Arch
from bundling.runtime import Files, cached_files, fetch_conda_files
from kubedial.api.install.manifests import IMAGE_USER

CONFIG = {
    "User": f"{IMAGE_USER}:{IMAGE_USER}",
    "Env": [f"PATH={IMAGE_DIRECTORY}/libexec:{IMAGE_DIRECTORY}/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
    "Entrypoint": ["kubedial"],
    "Labels": {
        "org.opencontainers.image.title": PROJECT["name"],
        "org.opencontainers.image.description": PROJECT["description"],
        "org.opencontainers.image.version": PROJECT["version"],
        "org.opencontainers.image.licenses": PROJECT["license"],
    },
}

# AlmaLinux 8's. The later ones on conda-forge refuse to run on older x86-64 processors.
_GLIBC = "2.28 *_9"
_GLIBC_PARTS = (
    "ld-linux-* libc libdl libm libnss_dns libnss_files libpthread libresolv librt libutil"
)
_CA_ROOTS = "ca-certificates==2026.10.18 hbd8a1cb_0"


def archive(bundles: Iterable[Bundle], name: str) -> bytes:
    """Return one image for the architectures of all these bundles."""
    return oci_archive(name, {each.arch.name: layers(each) for each in bundles}, CONFIG)


def list_system_packages(arch: Arch) -> tuple[str, str]:
    """Return the conda packages that glibc and the root certificates come from."""
    return f"sysroot_{arch.conda}=={_GLIBC}", _CA_ROOTS


def layers(bundle: Bundle) -> list[Tree]:
    """Return the layers. What changes least is first, so a new release pulls only the last."""
    directory = IMAGE_DIRECTORY.lstrip("/")
    return [
        _system(bundle.arch),
        move_under(directory, bundle.runtime),
        move_under(directory, bundle.product),
    ]


def _system(arch: Arch) -> Tree:
    users = f"root:x:0:0::/:/sbin/nologin\nnonroot:x:{IMAGE_USER}:{IMAGE_USER}::/:/sbin/nologin\n"
    return {
        **read_files(cached_files(f"system-{arch.name}", lambda: _fetch_system_files(arch))),
        "lib": Link("lib64"),
        "etc/passwd": File(users.encode()),
        "etc/group": File(f"root:x:0:\nnonroot:x:{IMAGE_USER}:\n".encode()),
        "etc/nsswitch.conf": File(b"hosts: files dns\n"),
        "tmp": Directory(0o1777),
    }


def _fetch_system_files(arch: Arch) -> Files:
    libraries = [f"*/sysroot/lib64/{part}.so.?" for part in _GLIBC_PARTS.split()]
    sysroot, certificates = list_system_packages(arch)
    glibc = fetch_conda_files(sysroot, "noarch", libraries)
    roots = fetch_conda_files(certificates, "noarch", ["ssl/cacert.pem"])
    files = {"etc/ssl/certs/ca-certificates.crt": roots.pop("ssl/cacert.pem")}
    for name, file in (glibc | roots).items():
        is_licence = name.startswith("licenses/")
        files[f"usr/share/{name}" if is_licence else f"lib64/{PurePosixPath(name).name}"] = file
    return files
