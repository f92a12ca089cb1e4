"""The container image: the bundle, and the little of a system that it needs. It has no shell."""

from pathlib import PurePosixPath

from bundling.bundle import IMAGE_FOLDER, Bundle
from bundling.project import PROJECT, Arch
from bundling.runtime import Files, cached_files, conda_files
from kubedial.api.manifests import IMAGE_USER
from sandbox.archives import File, Folder, Link, Tree, oci_archive, read_files, under

CONFIG = {
    "User": f"{IMAGE_USER}:{IMAGE_USER}",
    "Env": [f"PATH={IMAGE_FOLDER}/libexec:{IMAGE_FOLDER}/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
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


def archive(bundle: Bundle, name: str) -> bytes:
    return oci_archive(name, bundle.arch.name, layers(bundle), CONFIG)


def layers(bundle: Bundle) -> list[Tree]:
    """What changes least comes first, so that a new release pulls only the last."""
    folder = IMAGE_FOLDER.lstrip("/")
    return [_system(bundle.arch), under(folder, bundle.runtime), under(folder, bundle.product)]


def _system(arch: Arch) -> Tree:
    users = f"root:x:0:0::/:/sbin/nologin\nnonroot:x:{IMAGE_USER}:{IMAGE_USER}::/:/sbin/nologin\n"
    return {
        **read_files(cached_files(f"system-{arch.name}", lambda: _downloads(arch))),
        "lib": Link("lib64"),
        "etc/passwd": File(users.encode()),
        "etc/group": File(f"root:x:0:\nnonroot:x:{IMAGE_USER}:\n".encode()),
        "etc/nsswitch.conf": File(b"hosts: files dns\n"),
        "tmp": Folder(0o1777),
    }


def _downloads(arch: Arch) -> Files:
    libraries = [f"*/sysroot/lib64/{part}.so.?" for part in _GLIBC_PARTS.split()]
    glibc = conda_files(f"sysroot_{arch.conda}=={_GLIBC}", "noarch", libraries)
    roots = conda_files(_CA_ROOTS, "noarch", ["ssl/cacert.pem"])
    files = {"etc/ssl/certs/ca-certificates.crt": roots.pop("ssl/cacert.pem")}
    for name, file in (glibc | roots).items():
        is_licence = name.startswith("licenses/")
        files[f"usr/share/{name}" if is_licence else f"lib64/{PurePosixPath(name).name}"] = file
    return files
