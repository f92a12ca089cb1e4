"""However a sandbox ends, it leaves nothing; and it never ends another."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from bundling.cache import locked
from sandbox import Sandbox, SandboxError, wait_for
from sandbox.footprint import HOME, Footprint
from sandbox.processes import Process

pytestmark = pytest.mark.real

CHECKOUT = Path(__file__).parents[2]

OWNER = """
import signal, sys
from sandbox import Sandbox

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
with Sandbox(sys.argv[1]) as cluster:
    cluster.add_node("n1")
    cluster.run_pods(per_node=1)
    cluster.spawn("stray", "sh", "-c", "setsid sleep 1000 & sleep 1000")
    print("up", flush=True)
    sys.stdin.read()
"""

Owner = subprocess.Popen[str]


@pytest.fixture
def name() -> Iterator[str]:
    name = f"sbx-life-{os.getpid()}"
    yield name
    Sandbox(name).down()


@pytest.fixture
def owner(name: str) -> Iterator[Owner]:
    """Another process, which is building a sandbox."""
    command = [sys.executable, "-c", OWNER, name]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=CHECKOUT, stdin=pipe, stdout=pipe, text=True) as process:
        yield process
        process.kill()


def wait_until_up(owner: Owner) -> None:
    assert owner.stdout is not None
    assert owner.stdout.readline() == "up\n"


def processes_where(file: str, matches: Callable[[str], bool]) -> list[int]:
    found = []
    for path in Path("/proc").glob(f"[0-9]*/{file}"):
        with suppress(OSError):
            if matches(path.read_text(errors="replace")):
                found.append(int(path.parent.name))
    return found


def descendants(pid: int) -> list[Process]:
    """Found by parentage, so as not to rely on the sandbox's own bookkeeping."""
    children = processes_where("status", lambda status: f"\nPPid:\t{pid}\n" in status)
    return [each for child in children for each in (Process.of(child), *descendants(child))]


def traces(name: str) -> dict[str, object]:
    """All that the kernel or the disk still has under this name."""
    cgroups = [path for path, _, _ in os.walk("/sys/fs/cgroup") if path.endswith(name)]
    found = {
        "directory": (HOME / name).exists(),
        "cgroups": cgroups,
        "processes": [
            pid
            for pid in processes_where("cgroup", lambda text: f"{name}/" in text)
            if Process.of(pid).running
        ],
        "mounts": processes_where("mountinfo", lambda text: f"{name}/" in text),
    }
    return {kind: what for kind, what in found.items() if what}


def command_line(*args: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "sandbox", *args]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)


def test_ctrl_c_removes_everything_and_nobody_else_may(name: str, owner: Owner) -> None:
    wait_until_up(owner)
    started = descendants(owner.pid)
    assert {"etcd", "systemd", "kubelet", "sleep"} <= {process.name for process in started}
    assert name not in Path("/proc/self/mountinfo").read_text()

    with pytest.raises(SandboxError, match="is in use"), Sandbox(name):
        pass
    with pytest.raises(SandboxError, match="is in use"):
        Sandbox.attach(name).down()
    assert Sandbox.attach(name).kubectl("get", "pods", "--output=name") == "pod/web-n1-0\n"

    owner.send_signal(signal.SIGINT)
    assert owner.wait() == -signal.SIGINT
    assert traces(name) == {}
    assert [process for process in started if process.running] == []


def test_sigterm_while_starting_removes_everything(name: str, owner: Owner) -> None:
    wait_for(lambda: Footprint(name).daemon("kube-apiserver").running, "the API server", 600)
    owner.terminate()
    assert owner.wait() != 0
    assert traces(name) == {}


def test_the_next_run_clears_what_a_killed_one_left(name: str, owner: Owner) -> None:
    wait_until_up(owner)
    started = descendants(owner.pid)
    with locked(HOME):  # or a sandbox of another test could clear it before we have looked
        owner.kill()
        owner.wait()
        assert set(traces(name)) == {"directory", "cgroups", "processes", "mounts"}

    next_run = Footprint(f"sbx-next-{os.getpid()}")
    next_run.claim()
    next_run.release()

    assert traces(name) == {}
    assert [process for process in started if process.running] == []


def test_the_command_line_keeps_a_cluster_up_until_down(name: str) -> None:
    up = command_line("up", "--name", name, "--nodes", "1", "--bare")
    assert f"export KUBECONFIG={HOME / name}/kubeconfig" in up.stdout, up.stderr

    on = command_line("on", "--name", name, "n1", "sh", "-c", "hostname; exit 7")
    assert (on.stdout, on.returncode) == ("n1\n", 7)
    nodes = ("kubectl", "get", "nodes", "-o", "name")
    assert command_line("run", "--name", name, *nodes).stdout == "node/n1\n"
    from_the_host = subprocess.check_output(nodes, env=Sandbox.attach(name).env, text=True)
    assert from_the_host == "node/n1\n"
    assert "Its nodes: n1." in command_line("on", "--name", name, "n9", "true").stderr
    assert f"down --name {name}" in command_line("up", "--name", name).stderr

    assert command_line("down", "--name", name).returncode == 0
    assert traces(name) == {}
    gone = command_line("run", "--name", name, "true")
    assert gone.returncode == 1
    assert gone.stderr.startswith(f"error: no sandbox named {name} is up\n")
