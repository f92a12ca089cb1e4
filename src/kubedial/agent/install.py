"""Put the agent on a node, and take it off again. Either finishes, or leaves the node as it was."""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from kubedial.agent import durable, unitfiles
from kubedial.agent.health import kubelet_symptoms
from kubedial.agent.host import Host
from kubedial.agent.inspector import OLDEST_RELEASE, Inspector
from kubedial.agent.kubelet import RUNTIME_FOLDER
from kubedial.agent.observation import Observation
from kubedial.agent.probes import root_folder
from kubedial.agent.rebuild import checkpoint_in
from kubedial.agent.state import LOCAL
from kubedial.agent.store import Store
from kubedial.agent.systemd import AGENT, KUBELET
from kubedial.agent.uplink import Session
from kubedial.api.nodeconfig import NODE_CONFIGS, NodeConfigStatus, NodeState
from kubedial.engine.dropin import DEFAULT_FOLDER
from kubedial.engine.review import Review
from kubedial.errors import KubedialError, UsageError
from kubedial.kube.errors import ClusterError
from kubedial.sources.units import systemctl

Say = Callable[[str], None]

_UNITS = Path("/etc/systemd/system")
_AGENT_UNIT = _UNITS / AGENT
_KUBELET_DROP_IN = _UNITS / f"{KUBELET}.d/99-kubedial.conf"

_POLL = 0.1
_LONGEST_OUTAGE = 60


def require_root(action: str) -> None:
    if os.geteuid() != 0:
        raise UsageError(f"`kubedial agent {action}` needs root", "Run it on the node, with sudo.")


def this_node(on_restart: Callable[[], None] = lambda: None) -> Host:
    try:
        return Host(on_restart)
    except OSError as error:
        raise KubedialError(
            f"no kubelet was found, because systemd cannot be asked: {error.strerror or error}",
            "Run this on a node whose kubelet is a systemd service.",
        ) from None


def install(arguments: Sequence[str], say: Say) -> None:
    """`arguments` are for `agent run`."""
    with contextlib.ExitStack() as on_failure:
        if not _AGENT_UNIT.exists():
            on_failure.callback(shutil.rmtree, RUNTIME_FOLDER, ignore_errors=True)
        host = this_node()
        _require_manageable(host)
        if host.on_disk.layers.drop_ins is None:
            _add_config_dir(host, say)
        on_failure.pop_all()
    durable.write(_AGENT_UNIT, unitfiles.agent_unit(sys.executable, arguments).encode(), 0o644)
    systemctl("daemon-reload")
    systemctl("enable", "--quiet", AGENT)
    try:
        systemctl("restart", AGENT, timeout=100)
    except OSError:
        raise KubedialError(
            f"{AGENT} is installed, but did not start", f"See why: journalctl -u {AGENT}"
        ) from None
    say(f"{AGENT} is running, and will keep its settings in {host.drop_in_path}")


def uninstall(store: Store, say: Say, *, force: bool) -> None:
    if not (_AGENT_UNIT.exists() or _KUBELET_DROP_IN.exists() or store.folder.exists()):
        say("kubedial is not installed on this node")
        return
    with contextlib.ExitStack() as on_failure:
        if _AGENT_UNIT.exists():
            systemctl("stop", AGENT)
            on_failure.callback(systemctl, "start", "--no-block", AGENT)
        with store.locked():
            host = _kubelet_if_any()
            if host and host.on_disk.drop_in:
                _return_to_local(host, say, force=force)
        on_failure.pop_all()
    if _AGENT_UNIT.exists():
        systemctl("disable", "--quiet", AGENT)
    _remove_files(host, store, say)
    systemctl("daemon-reload")
    if host:
        _say_goodbye(host)
    say("kubedial is removed from this node")


def _require_manageable(host: Host) -> None:
    on_disk = host.on_disk
    if on_disk.release < OLDEST_RELEASE:
        raise KubedialError(
            f"this node runs kubelet {on_disk.version}, whose drop-ins are only an experiment",
            f"Upgrade it to {OLDEST_RELEASE} or later.",
        )
    if not on_disk.kubeconfig:
        raise KubedialError(
            "this node's kubelet has no --kubeconfig, so the agent could not reach a cluster",
            "kubedial does not manage standalone kubelets.",
        )
    if host.unit["NeedDaemonReload"] == "yes":
        raise KubedialError(
            f"{KUBELET} has been edited since systemd read it, and installing would activate that",
            "Review the edit, and run: systemctl daemon-reload",
        )


def _add_config_dir(host: Host, say: Say) -> None:
    unit, flags = host.unit, host.on_disk.layers.flags
    command = unit.written_command()
    variable = unitfiles.KUBEADM_VARIABLE
    if command and f"${variable}" in command.arguments and variable not in unit.file_environment():
        text = unitfiles.extending_variable(unit.own_environment.get(variable, ""))
    else:
        text = unitfiles.extending_command(Path(path).read_text() for path in unit.definition_files)

    def revert() -> None:
        _remove_config_dir()
        systemctl("daemon-reload")

    with _reverting(host, revert, say) as restart:
        durable.make_folder(Path(DEFAULT_FOLDER))
        durable.write(_KUBELET_DROP_IN, text.encode(), 0o644)
        systemctl("daemon-reload")
        seen = host.observe()
        if seen.kubelet.phase == "running":
            _require_safe(Inspector(host).judge_restart(_with_cluster(host, seen)), "")
            say(f"restarting the kubelet with --config-dir={DEFAULT_FOLDER}; pods keep running")
            restart(())
        added = [flag for flag in host.on_disk.layers.flags if flag not in flags]
        if added != [f"--config-dir={DEFAULT_FOLDER}"] or not {*flags} <= {
            *host.on_disk.layers.flags
        }:
            raise KubedialError(
                f"--config-dir cannot be added to {KUBELET} by a drop-in",
                f"Add --config-dir={DEFAULT_FOLDER} to it yourself, and install again.",
            )


def _return_to_local(host: Host, say: Say, *, force: bool) -> None:
    seen, inspector = host.observe(), Inspector(host)
    active = (checkpoint_in(seen.drop_in) or LOCAL).values
    set_aside = inspector.checkpoints(active, {}, seen)
    if seen.kubelet.phase == "stopped":
        host.put("")
        host.restart(set_aside)  # It stays stopped, but will not trip over those later.
        return
    verdict = inspector.judge(active, {}, seen)
    # When the kubelet is down, the node comes first.
    if seen.kubelet.phase == "running" and not (force or verdict.unchanged):
        fix = " Or pass --force, to go ahead regardless."
        _require_safe(inspector.judge(active, {}, _with_cluster(host, seen, fix)), fix)
    insist = force or seen.kubelet.phase != "running"
    with _reverting(host, lambda: host.put(seen.drop_in), say, insist=insist) as restart:
        host.put("")
        if not verdict.unchanged:
            say("restarting the kubelet on its local configuration")
            restart(set_aside)


def _with_cluster(host: Host, seen: Observation, fix: str = "") -> Observation:
    try:
        return msgspec.structs.replace(seen, cluster=Session(host.on_disk).view())
    except ClusterError as error:
        raise ClusterError(
            f"the kubelet needs a restart, and its pods cannot be checked: {error.message}",
            f"Nothing has changed. Try again when the node reaches its API server.{fix}",
        ) from None


def _require_safe(verdict: Review, fix: str) -> None:
    if verdict.objections:
        reasons = "".join(f"\n  - {each.message}" for each in verdict.objections)
        raise KubedialError(
            f"the kubelet needs a restart, and that is not safe now:{reasons}",
            f"Nothing has changed. Put that right, and try again.{fix}",
        )


@contextlib.contextmanager
def _reverting(
    host: Host, revert: Callable[[], None], say: Say, *, insist: bool = False
) -> Iterator[Callable[[tuple[str, ...]], None]]:
    """Gives a checked restart. If anything goes wrong, Ctrl-C included, the block is undone."""
    restarts: list[tuple[str, ...]] = []

    def restart(set_aside: tuple[str, ...]) -> None:
        restarts.append(set_aside)
        problem = _restart(host, set_aside)
        if problem and insist:
            say(f"warning: the kubelet does not work on its local configuration: {problem}")
        elif problem:
            raise KubedialError(
                f"the kubelet did not come back: {problem}",
                "The change has been undone. See: journalctl -u kubelet",
            )

    try:
        yield restart
    except BaseException:
        revert()
        for set_aside in restarts:
            _restart(host, set_aside)
        raise


def _restart(host: Host, set_aside: tuple[str, ...]) -> str:
    """Returns once the kubelet is healthy, or with what is wrong."""
    before = host.observe()
    host.restart(set_aside)
    while True:
        seen = host.observe()
        symptom = next(kubelet_symptoms(seen, before.kubelet.run, before.now), None)
        if symptom is None:
            return ""
        if seen.now - before.now >= (
            _LONGEST_OUTAGE if symptom.patience is None else symptom.patience
        ):
            return symptom.error.message
        time.sleep(_POLL)


def _kubelet_if_any() -> Host | None:
    """The kubelet's package may be gone already, which is no reason to keep ours."""
    try:
        return Host()
    except KubedialError:
        return None


def _remove_files(host: Host | None, store: Store, say: Say) -> None:
    if host:
        host.unstage()
        durable.remove(host.marker)
        for checkpoint in Path(root_folder(host.config)).glob("*_manager_state.kubedial"):
            checkpoint.unlink()
    if _KUBELET_DROP_IN.exists():
        folder = host.on_disk.layers.drop_ins if host else None
        if folder and any(file.path != str(host and host.drop_in_path) for file in folder.files):
            say(f"{_KUBELET_DROP_IN} stays, because others have put drop-ins in {folder.path}")
        else:
            _remove_config_dir()
    durable.remove(_AGENT_UNIT)
    for folder_path in (store.folder, RUNTIME_FOLDER):
        shutil.rmtree(folder_path, ignore_errors=True)


def _remove_config_dir() -> None:
    durable.remove(_KUBELET_DROP_IN)
    for folder in (_KUBELET_DROP_IN.parent, Path(DEFAULT_FOLDER)):
        with contextlib.suppress(OSError):
            folder.rmdir()


def _say_goodbye(host: Host) -> None:
    """Without this, the node's status would go on claiming a configuration that it has given up."""
    local = LOCAL.label.assignment
    with contextlib.suppress(ClusterError):
        session = Session(host.on_disk)
        config = session.client.get(NODE_CONFIGS, session.node_name)
        status = NodeConfigStatus(
            observed_generation=config.metadata.generation,
            state=NodeState.UNINSTALLED,
            active=local,
            last_known_good=local,
        )
        session.client.replace_status(NODE_CONFIGS, config, status)
