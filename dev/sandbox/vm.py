"""A machine with a kernel of its own: User-Mode Linux, which is a process and needs no KVM.

Its page cache is that process's memory, so killing it loses what a power cut would. Commands
reach it over one SSH connection, which lasts as long as the boot.
"""

import os
import shlex
import shutil
from pathlib import Path

from bundling.archives import Directory, File, Link, Tree, read_files
from sandbox import disk, network
from sandbox.debian import debian
from sandbox.image import IMAGE
from sandbox.machine import BOOT_TIMEOUT, Machine
from sandbox.processes import Daemon, run
from sandbox.releases import binaries
from sandbox.waiting import wait_for

_PACKAGE = Path(__file__).resolve().parent
_SHARED_WITH_NAMESPACE_NODES = (
    "etc/resolv.conf",
    "usr/lib/systemd/system/kubelet.service",
    "usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
)
_ENABLED_UNITS = ("containerd", "kubelet", "sandbox-commands")
_MASKED_UNITS = ("getty.target", "modprobe@.service", "systemd-firstboot.service")

# Installing the packages would have left these choices to update-alternatives.
_ALTERNATIVES = {
    "usr/bin/awk": "mawk",
    **{
        f"usr/sbin/{name}{suffix}": "xtables-nft-multi"
        for name in ("iptables", "ip6tables")
        for suffix in ("", "-save", "-restore")
    },
}

MEMORY = "2G"

_KERNEL_OPTIONS = (
    *("seccomp=on", "ubd0=disk", "root=/dev/ubda", "rw"),
    *("con=null", "con0=null,fd:1", "uml_dir=.", "umid=uml"),
    # Left to itself, Linux writes a file out after 30 s, or when it is renamed over another.
    # Either would hide a missing fsync.
    *("sysctl.vm.dirty_writeback_centisecs=0", "rootflags=noauto_da_alloc"),
)

# The kernel keeps the machine's memory in a file in /dev/shm. The host's may be small, or noexec.
_WITH_OWN_SHM = (
    *("unshare", "--mount", "sh", "-c"),
    *('mount -t tmpfs -o size=100% memory /dev/shm && exec "$@"', "sh"),
)

# The whole machine runs as one thread at a time. On a busy host, one thread's share would be too
# little for the kubelet to start within the agent's time limits.
_CPU_WEIGHT = 8

# Relative to the node's directory, since the path of a socket may have only 107 bytes.
_SOCKET = "ssh.sock"
_SSH_OPTIONS = (
    *("-F", "none", "-S", _SOCKET, "-i", "key", "-o", "BatchMode=yes", "-o", "LogLevel=error"),
    # Only this machine is on the link.
    *("-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"),
)


class VirtualMachine(Machine):
    # They undo what the cluster's kubelet configuration concedes to namespace nodes.
    join_options = ("--patches=/etc/kubeadm-patches",)

    def install(self, *, kubelet: str, kubeadm: str) -> None:
        system, key = debian(), self._directory / "key"
        run(*system.command("bin/ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key)
        system.write_kernel(self._directory / "linux")
        own: Tree = {
            "root/.ssh/authorized_keys": File(key.with_suffix(".pub").read_bytes()),
            "usr/bin/kubelet": Link(str(disk.program_on_node(kubelet, "kubelet"))),
            "usr/bin/kubeadm": Link(str(disk.program_on_node(kubeadm, "kubeadm"))),
        }
        common = disk.build_common_files(self._name, self.number)
        system.write_disk(self._directory / "disk", {**_system_files(self.number), **common, **own})

    def power_on(self) -> None:
        self._cgroup.create()
        self._footprint.cgroup.set_cpu_weight(_CPU_WEIGHT)
        # The kernel and its processes take turns at each system call, which is faster on one CPU.
        cpus = sorted(os.sched_getaffinity(0))
        on_one_cpu = ("taskset", "--cpu-list", str(cpus[self.number % len(cpus)]))
        interfaces = self._network.attach_taps(self.number)
        self._apply_link_state()
        self._spawn(
            self.console.log.stem,
            *(
                *_WITH_OWN_SHM,
                *on_one_cpu,
                "./linux",
                f"mem={MEMORY}",
                *_KERNEL_OPTIONS,
                *interfaces,
            ),
            # The only directory of the host that the machine can mount.
            f"hostfs={binaries(self._cluster_release).parents[1]}",
        )
        wait_for(self._connect, f"node {self._name} to take commands", BOOT_TIMEOUT)

    @property
    def powered(self) -> bool:
        return self.console.running and self._connection.running

    def command_prefix(self) -> tuple[str, ...]:
        # Should the connection have gone, ssh would make a new one from the host's own network.
        ssh = shlex.join(self._ssh("-o", "ProxyCommand=false"))
        # ssh hands its arguments to a shell as one line, so each has to be quoted.
        script = f'cd "$0" && exec {ssh} "cd / && exec ${{*@Q}}"'
        return ("bash", "-c", script, str(self._directory))

    def cut_power(self) -> None:
        super().cut_power()
        (self._directory / _SOCKET).unlink(missing_ok=True)
        shutil.rmtree(self._directory / "uml", ignore_errors=True)

    def _switch_link(self, *, up: bool) -> None:
        self._network.set_tap(self.number, up=up)

    @property
    def _connection(self) -> Daemon:
        return self._footprint.daemon(f"node-{self._name}-ssh")

    def _connect(self) -> bool:
        """Return whether the connection is open. Start an attempt, unless one is under way."""
        self.console.require_running()
        if not self._connection.running:
            self._spawn(self._connection.log.stem, *self._ssh("-MN", "-o", "ConnectTimeout=20"))
        return (self._directory / _SOCKET).exists()

    def _ssh(self, *options: str) -> tuple[str, ...]:
        _, address = network.service_link(self.number)
        return (*debian().command("bin/ssh"), *_SSH_OPTIONS, *options, f"root@{address}")

    def _spawn(self, name: str, *argv: str) -> None:
        """Start a daemon in the machine's cgroup and directory, and in the sandbox's network."""
        place = ("env", "-i", f"--chdir={self._directory}", "PATH=/usr/sbin:/usr/bin")
        inside = (*self._cgroup.cgroup_prefix(), *self._network.command_prefix(), *place)
        self._footprint.spawn(name, *inside, *argv)


def _system_files(number: int) -> Tree:
    """Return the files that turn Debian's packages into a node."""
    values = {
        "$IMAGE": IMAGE,
        "$NODE_ADDRESS": network.node_address(number),
        "$GATEWAY": network.CONTROL_PLANE_ADDRESS,
        "$SERVICE_ADDRESS": network.service_link(number)[1],
        "$RELEASES": str(disk.RELEASES),
    }

    def filled_in(file: File) -> File:
        text = file.content.decode()
        for placeholder, value in values.items():
            text = text.replace(placeholder, value)
        return File(text.encode(), file.mode)

    shared, units = read_files(_PACKAGE / "rootfs"), "etc/systemd/system"
    return {
        **{name: shared[name] for name in _SHARED_WITH_NAMESPACE_NODES},
        **{name: filled_in(file) for name, file in read_files(_PACKAGE / "rootfs-vm").items()},
        **{name: Link(target) for name, target in _ALTERNATIVES.items()},
        **{f"{units}/{unit}": Link("/dev/null") for unit in _MASKED_UNITS},
        **{
            f"{units}/multi-user.target.wants/{unit}.service": Link(
                f"/usr/lib/systemd/system/{unit}.service"
            )
            for unit in _ENABLED_UNITS
        },
        **dict.fromkeys(
            ("etc/dropbear", "etc/kubernetes/manifests", "var/log/journal"), Directory()
        ),
    }
