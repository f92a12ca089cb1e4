"""A machine that is a set of namespaces on the host's kernel."""

import json
import os
import sys
from pathlib import Path

from sandbox.cgroups import hierarchies
from sandbox.disk import Disk, read_only_directories
from sandbox.machine import Machine
from sandbox.processes import Process
from sandbox.waiting import wait_for

_NAMESPACES = ("--mount", "--uts", "--ipc", "--net", "--pid")


class NamespaceMachine(Machine):
    @property
    def disk(self) -> Disk:
        return Disk(self._directory)

    def install(self, *, kubelet: str, kubeadm: str) -> None:
        self.disk.install(self._name, self.number, kubelet=kubelet, kubeadm=kubeadm)

    def power_on(self) -> None:
        self._cgroup.create()
        plan_reader, plan_writer = os.pipe()
        with open(plan_reader), open(plan_writer, "w") as plan:  # noqa: PTH123
            self._footprint.spawn(
                self.console.log.stem,
                *("unshare", *_NAMESPACES, "--fork", "--kill-child"),
                # A cgroup namespace is rooted where its creator is, so it comes after the move.
                *(*self._cgroup.cgroup_prefix(), "unshare", "--cgroup"),
                *(sys.executable, "-IS", Path(__file__).with_name("boot.py")),
                stdin=plan_reader,
            )
            (init,) = wait_for(self._first_process, f"node {self._name} to get a first process")
            init.save(self._directory / "init.pid")
            self._network.attach(self.number, init)
            self._apply_link_state()
            json.dump(self._boot_plan(), plan)

    @property
    def powered(self) -> bool:
        # Until the first process has become systemd, its namespaces still show the host's files.
        return self._init.name == "systemd"

    def command_prefix(self) -> tuple[str, ...]:
        return ("nsenter", f"--target={self._init.pid}", *_NAMESPACES, "--cgroup")

    def cut_power(self) -> None:
        self._init.end()  # with it, the kernel kills every process of its namespace
        super().cut_power()

    def _switch_link(self, *, up: bool) -> None:
        self._network.set_link(self.number, up=up)

    @property
    def _init(self) -> Process:
        return Process.load(self._directory / "init.pid")

    def _first_process(self) -> list[Process]:
        self.console.require_running()
        return self._cgroup.processes()

    def _boot_plan(self) -> dict[str, object]:
        return {
            "hostname": self._name,
            "root": str(self.disk.root),
            "usr_overlay": self.disk.usr_overlay(),
            "read_only": read_only_directories(self._cluster_release),
            "hierarchies": [(each.mount_point, each.type, each.options) for each in hierarchies()],
        }
