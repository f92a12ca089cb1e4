"""The first process of a node: builds its view of the machine, then becomes systemd.

Runs as a script in fresh namespaces. It reads its plan from standard input, which the sandbox
sends once the node's network is wired.

A kubelet and systemd both assume that the machine is theirs. This file is what keeps the host's
sysctls, devices, cgroups and files out of their reach.
"""

import ctypes
import json
import os
import socket
import stat
import sys
import uuid
from pathlib import Path

MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 1, 1 << 5, 1 << 12, 1 << 14
MS_PRIVATE, MS_SHARED = 1 << 18, 1 << 20
MNT_DETACH = 2

# The kubelet sets these for the whole machine, unless they already read as it wants them.
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": "1",
    "vm/panic_on_oom": "0",
    "kernel/panic": "10",
    "kernel/panic_on_oops": "1",
    "kernel/keys/root_maxkeys": "1000000",
    "kernel/keys/root_maxbytes": "25000000",
}

libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *args: str | Path | int) -> None:
    c_args = [ctypes.c_ulong(arg) if isinstance(arg, int) else os.fsencode(arg) for arg in args]
    if getattr(libc, function)(*c_args) != 0:
        raise OSError(f"{function}{args}: {os.strerror(ctypes.get_errno())}")


def mount(kind: str, target: Path, options: str = "", flags: int = 0) -> None:
    target.mkdir(parents=True, exist_ok=True)
    call("mount", kind, target, kind, flags, options)


def bind(source: Path, target: Path, *, writable: bool = False) -> None:
    if not target.exists():
        target.mkdir(parents=True)
    call("mount", source, target, "", MS_BIND, "")
    call("mount", "", target, "", MS_REMOUNT | MS_BIND | (0 if writable else MS_RDONLY), "")


def mount_run(root: Path) -> None:
    mount("tmpfs", root / "run", "mode=755")
    # Tells journald that /var is there, so that the journal outlives a power cut.
    (root / "run/systemd/journal").mkdir(parents=True)
    (root / "run/systemd/journal/flushed").touch()


def mount_proc(root: Path) -> None:
    """Mount /proc. Of the kernel's settings, a node may change only its network's."""
    mount("proc", root / "proc")
    for name in ("sys", "sysrq-trigger", "irq", "bus"):
        if (root / "proc" / name).exists():
            bind(root / "proc" / name, root / "proc" / name)
    sysctls = root / "proc/sys"
    bind(sysctls / "net", sysctls / "net", writable=True)
    (sysctls / "net/ipv4/ip_forward").write_text("1")

    stand_ins = root / "run/sysctls"
    stand_ins.mkdir()
    for name, value in {**KUBELET_SYSCTLS, "kernel/random/boot_id": uuid.uuid4()}.items():
        stand_in = stand_ins / name.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        bind(stand_in, sysctls / name, writable=True)


def mount_dev(root: Path) -> None:
    """Mount a /dev with only harmless devices: no disk, no console and no kernel log."""
    dev = root / "dev"
    mount("tmpfs", dev, "mode=755")
    harmless = {name: name for name in ("null", "zero", "full", "random", "urandom", "tty")}
    for name, like in {**harmless, "kmsg": "null"}.items():
        os.mknod(dev / name, stat.S_IFCHR, Path("/dev", like).stat().st_rdev)
        (dev / name).chmod(0o666)
    mount("tmpfs", dev / "shm")
    mount("devpts", dev / "pts", "newinstance,ptmxmode=666")
    (dev / "ptmx").symlink_to("pts/ptmx")
    (dev / "fd").symlink_to("/proc/self/fd")


def mount_sys(root: Path, hierarchies: list[list[str]]) -> None:
    """Mount /sys, in which each cgroup hierarchy shows only the node's own part."""
    mount("sysfs", root / "sys", flags=MS_RDONLY)
    cgroups = root / "sys/fs/cgroup"
    if len(hierarchies) > 1:
        mount("tmpfs", cgroups, "mode=755")
    for mount_point, kind, options in hierarchies:
        target = root / mount_point.lstrip("/")
        mount(kind, target, options)
        if "," in target.name:  # such as cpu,cpuacct, which programs look up by either name
            for controller in target.name.split(","):
                (cgroups / controller).symlink_to(target.name)


def switch_root(root: Path) -> None:
    os.chdir(root)
    call("pivot_root", ".", ".")
    call("umount2", ".", MNT_DETACH)  # the host's tree, which now lies on top of ours
    os.chdir("/")
    call("mount", "", "/", "", MS_REC | MS_SHARED, "")  # for the volumes of pods


def main() -> None:
    if os.getpid() != 1:
        sys.exit("this script runs only as the first process of a sandbox node")
    plan = json.load(sys.stdin)
    root = Path(plan["root"])
    os.umask(0o022)
    call("mount", "", "/", "", MS_REC | MS_PRIVATE, "")
    bind(root, root, writable=True)
    mount("overlay", root / "usr", plan["usr_overlay"])
    mount_run(root)
    mount_proc(root)
    mount_dev(root)
    mount_sys(root, plan["hierarchies"])
    for target, source in plan["read_only"].items():
        bind(Path(source), root / target.lstrip("/"))
    socket.sethostname(plan["hostname"])
    switch_root(root)
    os.execve("/usr/lib/systemd/systemd", ["systemd"], {"container": "kubedial-sandbox"})


if __name__ == "__main__":
    main()
