"""The parts of the sandbox that need no cluster, and no root."""

import os
import platform
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bundling.cache import cached
from sandbox import Sandbox, SandboxError, wait_for, why_unavailable
from sandbox.interrupts import interrupt_on_termination, uninterrupted
from sandbox.packages import packages
from sandbox.processes import Process

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's own files")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("KUBEDIAL_CACHE", str(tmp_path))


def test_a_wait_returns_the_first_truthy_value() -> None:
    answers = iter([None, "", "found", "later"])
    assert wait_for(lambda: next(answers), "an answer") == "found"


def test_a_wait_that_runs_out_says_what_for() -> None:
    with pytest.raises(SandboxError, match=r"after 0\.05 s waiting for Godot"):
        wait_for(lambda: False, "Godot", timeout=0.05)


@pytest.mark.parametrize(
    ("machine", "user", "reason"),
    [("aarch64", 0, "this is aarch64 Linux"), ("x86_64", 1000, "needs root"), ("x86_64", 0, None)],
)
def test_only_root_on_x86_linux_gets_a_sandbox(
    monkeypatch: pytest.MonkeyPatch, machine: str, user: int, reason: str | None
) -> None:
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    if reason is None:
        assert why_unavailable() is None
    else:
        with pytest.raises(SandboxError, match=reason):
            Sandbox("sbx-refused")


def test_callers_at_the_same_time_share_one_download() -> None:
    together = threading.Barrier(8)
    fills = []

    def fill(directory: Path) -> None:
        fills.append(directory)
        (directory / "file").write_bytes(bytes(1 << 24))

    def fetch(_: int) -> int:
        together.wait()
        return (cached("entry", fill) / "file").stat().st_size

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(fetch, range(8))) == {1 << 24}
    assert len(fills) == 1


def test_a_broken_download_is_not_taken_for_a_whole_one() -> None:
    def break_off(directory: Path) -> None:
        (directory / "half").touch()
        raise ConnectionError

    with pytest.raises(ConnectionError):
        cached("entry", break_off)
    entry = cached("entry", lambda directory: (directory / "whole").touch())
    assert [file.name for file in entry.iterdir()] == ["whole"]


@linux_only
def test_a_machine_without_apt_is_told_what_to_do(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(SandboxError, match="Debian or Ubuntu virtual machine"):
        packages()


@linux_only
def test_a_process_that_inherited_the_pid_is_spared() -> None:
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        current = Process.of(child.pid)
        assert current.started is not None
        Process(child.pid, current.started - 1).end()
        assert child.poll() is None
        current.end()
        assert child.poll() == -signal.SIGKILL


def test_a_signal_waits_for_the_clean_up_and_is_not_lost() -> None:
    steps = []

    def clean_up() -> None:
        with interrupt_on_termination(), uninterrupted():
            signal.raise_signal(signal.SIGTERM)
            steps.append("finished")

    with pytest.raises(KeyboardInterrupt):
        clean_up()
    assert steps == ["finished"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
