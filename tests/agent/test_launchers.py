"""How the agent reads the logs of k3s, RKE2 and k0s, and how their trials differ."""

import json
import subprocess
from unittest import mock

import pytest
from msgspec.structs import replace

from kubedial.agent.decide.observation import Runtime
from kubedial.agent.node.launchers.child_exits import (
    Exit,
    Restart,
    cut_last_run,
    parse_exits,
    select_exits,
)
from kubedial.agent.node.launchers.embedded import find_kubelet_failure, parse_logged_flags
from kubedial.agent.node.units import wrapper
from kubedial.agent.node.units.unit_log import Entry
from kubedial.agent.setup import install
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.change.launcher_info import LauncherInfo
from kubedial.engine.layers import Layers
from kubedial.errors import KubedialError
from tests.agent.world import CRASHES, World

OF_KUBELET = "component=kubelet"
K3S = LauncherInfo(kind="k3s", unit="k3s", restarts_control_plane=True)


def logged(message, level="error", more=""):
    return Entry(f'time="2030-01-01T00:00:00Z" level={level} msg={json.dumps(message)} {more}')


@pytest.mark.parametrize(
    ("entry", "failed"),
    [
        (logged("Kubelet exited: exit status 1"), [True]),
        (logged("Kubelet exited: <nil>"), [False]),
        (logged("Kubelet exited: signal: killed"), [False]),
        (logged("Kubelet exited: signal: aborted (core dumped)"), [True]),
        (logged("Kubelet exited: fork/exec /bin/kubelet: no such file or directory"), [True]),
        (logged("Process terminated unexpectedly: exit status 0", more=OF_KUBELET), [False]),
        (logged("Failed to wait for process", more=f'{OF_KUBELET} error="exit status 1"'), [True]),
        (logged("Process terminated unexpectedly: exit status 1", more="component=containerd"), []),
        (logged("probe failed: exit status 1", more=f"{OF_KUBELET} stream=stderr"), []),
    ],
)
def test_a_childs_crash_is_told_from_a_signal_and_from_other_lines(entry, failed):
    assert [each.failed for each in parse_exits([entry])] == failed


@pytest.mark.parametrize(
    ("since", "restart", "expected"),
    [(10, Restart(), [20.5, 26]), (10, Restart(20, 7), [26]), (10, Restart(20, 0), [26])],
)
def test_the_child_that_our_restart_ended_is_not_held_against_the_change(since, restart, expected):
    exits = [Exit(at, failed=True) for at in (5, 20.5, 26)]
    assert [each.at for each in select_exits(exits, since, restart)] == expected


def test_a_shared_log_yields_only_the_last_kubelet_that_has_ended():
    lines = [f"E0101 00:00:00.000000 {pid} run.go:72] from {pid}" for pid in (11, 12, 13)]
    log = "\n".join([*lines[:2], "panic: boom", lines[2]])
    assert cut_last_run(log, running_pid=13) == f"{lines[1]}\npanic: boom"


def test_k3s_logs_flags_whose_values_may_have_spaces():
    entry = logged("Running kubelet --config-dir=/a b/c --node-labels= --v=2", "info")
    assert parse_logged_flags([entry]) == ("--config-dir=/a b/c", "--node-labels=", "--v=2")
    assert parse_logged_flags([logged("Running kube-proxy --v=2")]) is None


@pytest.mark.parametrize(
    ("entries", "failed", "expected"),
    [
        ([logged('Shutdown request received: "kubelet exited: bad\\nvalue"')], False, "bad value"),
        ([logged("Shutdown request received: kubelet exited: bad")], False, "bad"),
        ([logged("kubelet exited: GET x?hunter2", "fatal")], True, "GET x?REDACTED"),
        ([Entry('E0101 00:00:00.0 1 kubelet.go:1] "Failed to start"')], True, '"Failed to start"'),
        ([Entry('E0101 00:00:00.0 1 kubelet.go:1] "Failed to sync"')], False, None),
        ([logged("kubelet exited: context canceled", "fatal")], True, None),
        ([logged("etcd stopped", "fatal"), logged("kubelet exited: no API", "fatal")], True, None),
        ([Entry('E0101 00:00:00.0 1 server.go:1] "leaderelection lost"')], True, None),
    ],
)
def test_an_end_of_k3s_is_a_crash_only_if_the_kubelet_caused_it(entries, failed, expected):
    assert find_kubelet_failure(entries, ["hunter2"], failed=failed) == expected


class K3sWorld(World):
    """The runtime and the API server start and end with the kubelet."""

    def _observe(self):
        observed = replace(super()._observe(), launcher=K3S)
        if self.phase == "running":
            return replace(observed, runtime=replace(observed.runtime, up_since=self.started_at))
        return replace(observed, runtime=Runtime(problem="connection refused"), cluster=None)


def test_a_change_that_ends_all_of_k3s_is_undone_and_blamed():
    world = K3sWorld()
    world.promote(150)
    world.assign(CRASHES)
    world.run_until("RolledBack", within=10)
    assert (world.max_pods, world.status.launcher) == (150, K3S)


@pytest.mark.parametrize("kind", ["k3s", "rke2"])
def test_a_release_without_drop_ins_is_refused(kind):
    layers = Layers(flags=("--kubeconfig=/k",))
    old, new = (
        KubeletInputs(program="/k", version=v, layers=layers) for v in ("v1.31.9", "v1.32.0")
    )
    launcher = mock.Mock(info=LauncherInfo(kind=kind, unit=kind))
    install._require_manageable(mock.Mock(on_disk=new, launcher=launcher))
    with pytest.raises(
        KubedialError, match=r"v1\.31\.9, whose kubelet reads no drop-ins"
    ) as raised:
        install._require_manageable(mock.Mock(on_disk=old, launcher=launcher))
    assert f"1.32 or later. Until then, use kubelet-arg in /etc/rancher/{kind}/" in raised.value.fix


@pytest.mark.parametrize(
    ("given", "has_drop_in", "added"),
    [
        (["worker"], False, None),
        (["worker"], True, ""),
        (["worker", "--kubelet-extra-args=--v=2 --x=*"], True, "--v=2 --x=* "),
        (["worker", "--kubelet-extra-args=--v=1", "--kubelet-extra-args", "--v=2"], True, "--v=2 "),
        (["worker", "--kubelet-extra-args=--v=2 --config-dir=/own"], True, None),
    ],
)
def test_k0s_is_given_our_directory_after_its_own_flags(tmp_path, given, has_drop_in, added):
    (script := tmp_path / "wrapper.sh").write_bytes(wrapper.build_k0s_script(str(tmp_path)))
    if has_drop_in:
        (tmp_path / "90-kubedial.conf").touch()
    shell = ["sh", "-c", wrapper.build_launch_command(script), "wrapper"]
    argv = [*shell, "printf", r"%s\n", *given, "--", "token"]
    words = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.splitlines()
    ours = [] if added is None else [f"--kubelet-extra-args={added}--config-dir={tmp_path}"]
    assert words == [*given, *ours, "--", "token"]
