"""`python -m sandbox.vm COMMAND...`: run a command on a kernel that has cgroup v2 alone.

The machine is emulated by QEMU, and has no network. It sees the host's files read-only, under a
scratch disk that takes its writes, so the cache must hold whatever the command needs.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from sandbox.cache import cache_folder, cached
from sandbox.errors import SandboxError
from sandbox.footprint import HOME
from sandbox.host import why_unavailable
from sandbox.interrupts import termination_interrupts
from sandbox.packages import distribution, packages, unpack
from sandbox.processes import run
from sandbox.releases import LATEST, binaries, etcd_binary, server_binaries

_PACKAGES = ("qemu-system-x86", "linux-image-amd64", "busybox-static", "e2fsprogs")
_MODULES = (
    *("virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "crc32c_generic", "ext4", "overlay"),
    *("veth", "bridge", "nft_compat", "xt_comment", "xt_conntrack"),
)

# The guest's clock counts instructions, so that no time-out depends on how busy the host is.
_MACHINE = (
    *("-accel", "tcg", "-icount", "shift=0", "-cpu", "max", "-m", "4G"),
    *("-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
)

_HOST_FILES = "local,path=/,readonly=on,mount_tag=host,security_model=none,multidevs=remap"

_INIT = f"""\
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
mkdir -p /dev /host /scratch /guest
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module 2> /dev/null || true; done
mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
mount -t ext4 /dev/vda /scratch
mkdir /scratch/upper /scratch/work /scratch/sandboxes
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work root /guest
# A node's disk holds overlays, which cannot lie on another.
mkdir -p /guest{HOME}
mount --bind /scratch/sandboxes /guest{HOME}
mount -t proc proc /guest/proc
mount -t sysfs sys /guest/sys
mount -t devtmpfs dev /guest/dev
mount -t tmpfs run /guest/run
mount -t cgroup2 -o nsdelegate cgroup2 /guest/sys/fs/cgroup
echo +cpu +cpuset +memory +pids > /guest/sys/fs/cgroup/cgroup.subtree_control
hostname guest
ip link set lo up
cp /bin/busybox /job /guest/run
exec switch_root /guest /run/busybox sh /run/job
"""

_VERDICT = "The command exited with "


def _job(command: Sequence[str]) -> str:
    environment = (f"PATH={os.environ['PATH']}", f"KUBEDIAL_CACHE={cache_folder()}", "HOME=/root")
    line = shlex.join(("/usr/bin/env", *environment, "LANG=C.UTF-8", *command))
    return f"cd {shlex.quote(str(Path.cwd()))}\n{line}\necho {_VERDICT}$?\nreboot -f\n"


def _pack_initramfs(tools: Path, command: Sequence[str], archive: Path) -> None:
    tree = archive.with_suffix("")
    (tree / "modules").mkdir(parents=True)
    (tree / "bin").mkdir()
    busybox = shutil.copy(tools / "usr/bin/busybox", tree / "bin")
    (modules,) = (tools / "usr/lib/modules").iterdir()
    files = {file.name.partition(".")[0]: file for file in modules.rglob("*.ko*")}
    needs = dict(line.split(":") for line in (modules / "modules.dep").read_text().splitlines())
    in_order: list[Path] = []
    for file in (files[name] for name in _MODULES if name in files):  # the others are built in
        needed = needs[str(file.relative_to(modules))].split()
        in_order += [*(modules / each for each in reversed(needed)), file]
    for position, file in enumerate(dict.fromkeys(in_order)):
        shutil.copy(file, tree / "modules" / f"{position:03}-{file.name}")
    (tree / "job").write_text(_job(command))
    (tree / "init").write_text(_INIT)
    (tree / "init").chmod(0o755)
    run("sh", "-c", '"$0" find . | "$0" cpio -o -H newc > "$1"', busybox, archive, cwd=tree)


def _fill(root: Path) -> None:
    unpack(root, _PACKAGES, ("kmod",))
    (modules,) = (root / "usr/lib/modules").iterdir()
    path = f"PATH={root}/usr/bin:/usr/bin"
    run("env", path, "bash", "-c", 'exec -a depmod kmod -b "$0" "$1"', root / "usr", modules.name)


def main(command: Sequence[str]) -> int:
    if not command:
        raise SandboxError("no command was given", "Usage: python -m sandbox.vm COMMAND...")
    if reason := why_unavailable():
        raise SandboxError(reason)
    _ = packages(), etcd_binary(), binaries(LATEST), server_binaries(LATEST)
    tools = cached(f"qemu/{distribution()}", _fill)
    usr = tools / "usr"
    libraries = usr / "lib/x86_64-linux-gnu"
    unpacked = ("env", f"LD_LIBRARY_PATH={libraries}", f"QEMU_MODULE_DIR={libraries}/qemu")
    with termination_interrupts(), tempfile.TemporaryDirectory() as scratch:
        initramfs, disk = Path(scratch, "initramfs.cpio"), Path(scratch, "disk")
        _pack_initramfs(tools, command, initramfs)
        run(*unpacked, usr / "sbin/mke2fs", "-q", "-t", "ext4", disk, "20G")
        qemu = (
            *(*unpacked, "nice", usr / "bin/qemu-system-x86_64", *_MACHINE),
            *("-L", usr / "share/qemu", "-L", usr / "share/seabios"),
            *("-kernel", next(tools.glob("boot/vmlinuz-*")), "-initrd", initramfs),
            *("-append", "console=ttyS0 quiet panic=-1 cgroup_no_v1=all mitigations=off"),
            *("-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"),
            *("-virtfs", _HOST_FILES),
        )  # fmt: skip
        return _relay(qemu)


def _relay(qemu: Sequence[str | Path]) -> int:
    """Show the guest's console, and return the command's exit status."""
    with subprocess.Popen(
        qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, errors="replace"
    ) as machine:
        try:
            for line in machine.stdout or ():
                if line.startswith(_VERDICT):
                    return int(line.removeprefix(_VERDICT))
                print(line, end="", flush=True)
        finally:
            machine.kill()
    raise SandboxError("the machine stopped before the command had ended")


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (SandboxError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
