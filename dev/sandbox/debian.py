"""The operating system of virtual nodes: Debian's packages, as a disk image in the cache."""

import os
import platform
import shutil
import tempfile
from pathlib import Path

from bundling.archives import Directory, File, Link, Tree, list_entries
from bundling.cache import cached
from sandbox.errors import SandboxError, last_lines
from sandbox.packages import Apt, unpack
from sandbox.processes import run

# The first release with containerd 2, and with a User-Mode Linux that is fast without ptrace.
_SUITE = "forky"
_MIRROR_VARIABLE = "KUBEDIAL_DEBIAN_MIRROR"
_KEYRING = "usr/share/keyrings/debian-archive-keyring.gpg"
_DISK_SIZE = "6G"

_PACKAGES = (
    *("base-files", "bash", "coreutils", "dash", "diffutils", "findutils", "grep", "gzip"),
    *("hostname", "libc-bin", "mawk", "mount", "procps", "sed", "tar", "util-linux"),
    *("user-mode-linux", "kmod", "systemd", "systemd-sysv", "dbus", "dropbear-bin"),
    *("containerd", "runc", "containernetworking-plugins", "iproute2", "iptables"),
    *("e2fsprogs", "openssh-client", "patchelf"),  # these run on the host
)
_NEVER_USED = ("usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man")
_NOT_USED_ON_THE_HOST = ("usr/lib/cni", "usr/lib/containerd", "usr/lib/modules", "usr/share")

# With no package counted as installed, apt fetches every dependency.
_APT_CONFIG = """\
Dir::State::status "/dev/null";
Dir::Etc::SourceList "{directory}/sources.list";
Dir::Etc::SourceParts "-";
Dir::Etc::Preferences "-";
Dir::Etc::PreferencesParts "-";
APT::Default-Release "";
"""


class Debian:
    """The disk image, and the programs of the same release that the host needs to run it."""

    def __init__(self, directory: Path) -> None:
        self._image = directory / "disk"
        self._root = directory / "root"
        self._libraries = self._root / "usr/lib/x86_64-linux-gnu"
        self._loader = self._libraries / "ld-linux-x86-64.so.2"

    def command(self, program: str) -> tuple[str, ...]:
        """Return the command that runs a program on the host, whose C library may be older."""
        path = self._root / "usr" / program
        return (str(self._loader), "--library-path", str(self._libraries), str(path))

    def write_kernel(self, kernel: Path) -> None:
        """Write a copy of the kernel that runs on the host.

        It starts itself a second time, so it cannot be run through the loader like the others.
        """
        libc = ("--set-interpreter", self._loader, "--set-rpath", self._libraries)
        original = self._root / "usr/bin/linux.uml"
        run(*self.command("bin/patchelf"), *libc, "--output", kernel, original)
        kernel.chmod(0o755)

    def write_disk(self, disk: Path, files: Tree) -> None:
        """Write a copy of the disk image that also holds `files`. Nothing is mounted for that."""
        run("cp", "--sparse=always", self._image, disk)
        script = []
        with tempfile.TemporaryDirectory(dir=disk.parent) as scratch:
            for index, (name, entry) in enumerate(list_entries(files)):
                exists = os.path.lexists(self._root / name)
                if exists and not isinstance(entry, Directory):
                    script.append(f"rm {name}")
                match entry:
                    case File(content, mode):
                        Path(scratch, str(index)).write_bytes(content)
                        Path(scratch, str(index)).chmod(mode)
                        script.append(f"write {index} {name}")
                    case Link(target):
                        script.append(f"symlink {name} {target}")
                    case Directory() if not exists:
                        script.append(f"mkdir {name}")
            debugfs = (*self.command("sbin/debugfs"), "-w", "-f-", str(disk))
            done = run(*debugfs, input="\n".join(script), cwd=Path(scratch))
        # It exits with 0 whatever fails. Its first line is its version.
        if complaints := done.stderr.partition("\n")[2]:
            raise SandboxError(f"debugfs could not write to {disk}:\n{last_lines(complaints)}")

    def build(self) -> None:
        """Fetch the packages, and make the disk image of their files."""
        self._root.mkdir()
        with tempfile.TemporaryDirectory(dir=self._root.parent) as scratch:
            _download(Path(scratch)).extract_downloads(self._root)
        (self._root / "usr/lib/uml/modules").rename(self._root / "usr/lib/modules")
        for name in _NEVER_USED:
            shutil.rmtree(self._root / name, ignore_errors=True)
        settings = {**os.environ, "MKE2FS_CONFIG": str(self._root / "etc/mke2fs.conf")}
        contents = ("-q", "-t", "ext4", "-d", self._root)
        run(*self.command("sbin/mke2fs"), *contents, self._image, _DISK_SIZE, env=settings)
        for name in _NOT_USED_ON_THE_HOST:
            shutil.rmtree(self._root / name)


def debian() -> Debian:
    """Return the release from the cache, where it is built on first use."""
    return Debian(cached(f"debian/{_SUITE}", lambda directory: Debian(directory).build()))


def _download(directory: Path) -> Apt:
    source = (
        f"deb [arch=amd64 signed-by={_keyring(directory)}] {_mirror(directory)} {_SUITE} main\n"
    )
    (directory / "sources.list").write_text(source)
    apt = Apt(directory, _APT_CONFIG.format(directory=directory))
    apt.get("update", "--error-on=any")
    apt.get("install", "--download-only", "--yes", *_PACKAGES)
    return apt


def _mirror(scratch: Path) -> str:
    """Return the mirror that the host's apt uses for Debian, unless another is set."""
    if chosen := os.environ.get(_MIRROR_VARIABLE):
        return chosen
    system = platform.freedesktop_os_release()
    listing = ("indextargets", "--no-release-info", "--format=$(RELEASE) $(REPO_URI)")
    for line in Apt(scratch).get(*listing).splitlines() if system["ID"] == "debian" else ():
        release, _, address = line.partition(" ")
        if release in (system.get("VERSION_CODENAME"), "stable", "testing", "unstable", "sid"):
            return address
    raise SandboxError(
        f"a node with its own kernel runs Debian {_SUITE}, and apt knows no Debian mirror here",
        f"Set {_MIRROR_VARIABLE} to the address of one, as it would stand in sources.list.",
    )


def _keyring(scratch: Path) -> Path:
    """Return the file with the keys that sign Debian's archive."""
    if Path("/", _KEYRING).exists():
        return Path("/", _KEYRING)
    unpack(scratch, ["debian-archive-keyring"])
    return scratch / _KEYRING
