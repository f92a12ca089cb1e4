"""Removes the agent from a node. If it is interrupted, running it again finishes the job."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from kubedial.agent.decide.checks import with_pods
from kubedial.agent.decide.recovery import parse_drop_in
from kubedial.agent.decide.state import LOCAL
from kubedial.agent.node import reloads
from kubedial.agent.node.host import Host
from kubedial.agent.node.inspector import NodeInspector
from kubedial.agent.node.units import fallback, wrapper
from kubedial.agent.node.units.systemd import AGENT, FALLBACK
from kubedial.agent.reporting.session import Session
from kubedial.agent.setup import agent_unit, checked_restart, kubelet_unit, policy_file, services
from kubedial.agent.setup.agent_unit import AGENT_UNIT
from kubedial.agent.setup.checked_restart import Say, add_snapshot, require_safe, undo_on_failure
from kubedial.agent.setup.install import install_lock
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.store import RUNTIME_DIRECTORY, CorruptStoreError, Store
from kubedial.api import nodeconfig
from kubedial.api.meta import Condition, clipped
from kubedial.api.nodeconfig import UNINSTALLING, AssignmentRef, NodeConfigStatus, NodeState
from kubedial.api.report import NODE_REPORTS, Report
from kubedial.engine.change import gate
from kubedial.engine.change.dropin import DEFAULT_DIRECTORY, DROP_IN_NAME
from kubedial.engine.loading.flag_edits import read_flag_edits
from kubedial.engine.words import format_list
from kubedial.errors import KubedialError
from kubedial.kube.errors import ClusterError, ThrottledError, UnreachableError
from kubedial.kube.informer import Backoff
from kubedial.sources.launcher_unit import find_kubelet_unit
from kubedial.sources.units import Unit, systemctl

_OR_FORCE = " Or pass --force, to go ahead regardless."
_REPORT_TIMEOUT = 30


def uninstall(store: Store, say: Say, *, keep_settings: bool, force: bool) -> None:
    with install_lock():
        host = _find_host(force=force)
        drop_in = host.drop_in_path if host else Path(DEFAULT_DIRECTORY, DROP_IN_NAME)
        ours = (AGENT_UNIT, services.FALLBACK_UNIT, store.directory, drop_in)
        if not (any(each.exists() for each in ours) or kubelet_unit.is_installed()):
            if host:  # An earlier run may not have reached the API server.
                _report_uninstalled(host, LOCAL.header.assignment, timeout=0)
            shutil.rmtree(RUNTIME_DIRECTORY, ignore_errors=True)
            say("kubedial is not installed on this node")
            agent_unit.prune_builds()
            return
        with _stop_agent(), store.locked():
            if keep_settings and not force:
                _require_no_trial(store)
            elif host and not keep_settings:
                _return_to_local(host, say, force=force)
            elif not keep_settings:
                atomic_files.remove(drop_in)
            fallback.disarm()
        services.remove(services.FALLBACK_UNIT)
        agent_unit.remove()
        kept = atomic_files.read_text(drop_in)
        had_wrapper = kubelet_unit.is_installed()
        _remove_files(host, store, kept, say)
        if note := _unload_units(host):
            say(note)
        if had_wrapper and not kubelet_unit.is_installed():
            kubelet_unit.remove_config_dir(say)
        running = (parse_drop_in(kept) or LOCAL).header.assignment
        if host and (problem := _report_uninstalled(host, running, _REPORT_TIMEOUT, note)):
            say(f"warning: the cluster has not been told: {problem}")
        settings = f". Its settings stay in {drop_in}" if kept else ""
        say(f"kubedial is removed from this node{settings}")
        agent_unit.prune_builds()  # Last, because this very process may be running from there.


def _find_host(*, force: bool) -> Host | None:
    """Return the host, or None if its kubelet is gone, which must not prevent an uninstall."""
    try:
        return Host()
    except KubedialError as error:
        if force or find_kubelet_unit()["LoadState"] == "not-found":
            return None
        raise KubedialError(error.message, error.fix + _OR_FORCE) from None


@contextlib.contextmanager
def _stop_agent() -> Iterator[None]:
    """Stop the agent, and start it again if the block fails."""
    with contextlib.ExitStack() as on_failure:
        if AGENT_UNIT.exists():
            on_failure.callback(systemctl, "start", "--no-block", AGENT)
            systemctl("stop", AGENT)
        yield
        on_failure.pop_all()


def _require_no_trial(store: Store) -> None:
    with contextlib.suppress(CorruptStoreError):
        if (state := store.load()) and state.trial:
            raise KubedialError(
                f"{state.active.header.assignment.name} is on trial, and nothing would undo it",
                "Nothing has changed. Wait for the verdict, or pass --force to keep it unproven.",
            )


def _return_to_local(host: Host, say: Say, *, force: bool) -> None:
    """Remove our drop-in, and restart the kubelet if that changes its configuration."""
    observed = checked_restart.observe_settled(host)
    # An uninstall that was cut short has removed the file, and the kubelet still runs with it.
    ours = observed.drop_in or observed.loaded_drop_in
    if not ours:
        return
    active = (parse_drop_in(ours) or LOCAL).values
    node, change = NodeInspector(host).view(), gate.ProposedChange(active=active, wanted={})
    if not (node.current.layers.drop_ins or node.next_start.layers.drop_ins):
        host.put("")  # No kubelet has read it or would, as when the wrapper is damaged.
        return
    set_aside = gate.predict(node, change).checkpoints
    if observed.kubelet.phase == "stopped":
        host.put("")
        host.restart(set_aside)  # It stays stopped, but its stale checkpoints are set aside.
        return
    review = gate.check_restart(node, change)
    # If the kubelet is down, bringing it back matters more than any check.
    force = force or observed.kubelet.phase in ("crashed", "killed")
    checked = None if force or review.unchanged else add_snapshot(host, observed, _OR_FORCE)
    if checked:
        require_safe(gate.check_restart(with_pods(node, checked.cluster), change), _OR_FORCE)
    with undo_on_failure(host, lambda: host.put(ours), say, checked, force=force) as restart:
        if checked and not fallback.is_armed():
            host.stage("", ours)
            host.arm_fallback({}, active, set_aside)
        host.put("")
        if not review.unchanged:
            say("restarting the kubelet on its local configuration")
            restart(set_aside)


def _remove_files(host: Host | None, store: Store, kept: str, say: Say) -> None:
    """Remove our files, except those needed by `kept`, the text of a drop-in that stays."""
    if host:
        host.clean_up()
    if need := kubelet_unit.is_installed() and _describe_need_for_wrapper(host, kept):
        say(f"keeping {format_list([*map(str, kubelet_unit.list_files())])}, because {need}")
    else:
        kubelet_unit.remove()
    policy_file.put("")
    store.remove(but_files_named_in=kept)
    shutil.rmtree(RUNTIME_DIRECTORY, ignore_errors=True)


def _describe_need_for_wrapper(host: Host | None, kept: str) -> str:
    """Return what would stop working without the wrapper, or "" if nothing would."""
    if read_flag_edits(kept):
        return "the settings that stay edit the kubelet's flags"
    if kubelet_unit.has_own_config_dir(find_kubelet_unit()):
        return ""
    if kept:
        return "the kubelet needs --config-dir for the settings that stay"
    if host and wrapper.find_other_drop_ins() and not kubelet_unit.find_dormant_drop_ins(host):
        return f"others have put drop-ins in {DEFAULT_DIRECTORY}"
    return ""


def _unload_units(host: Host | None) -> str:
    """Have systemd forget the files that are gone. Return a note if that has to wait."""
    units = [Unit.show(name)["LoadState"] for name in (AGENT, FALLBACK)]
    is_stale = kubelet_unit.is_loaded(find_kubelet_unit()) and not kubelet_unit.is_installed()
    needed = "loaded" in units or is_stale
    if needed and (obstacle := reloads.reload_if_safe(host.config if host else None)):
        return (
            f"systemd has not been reloaded: {obstacle}. It lists the removed files until the next "
            "boot, which does no harm. To end that, drain the node and run: systemctl daemon-reload"
        )
    return ""


def _report_uninstalled(host: Host, running: AssignmentRef, timeout: float, note: str = "") -> str:
    """Write the node's last status and clear its report. Return why that failed, or ""."""
    backoff, deadline = Backoff(first=1), time.monotonic() + timeout
    while True:
        try:
            _write_last_status(Session(host), running, note)
            return ""
        except (UnreachableError, ThrottledError) as error:
            if time.monotonic() >= deadline:
                return error.message
            time.sleep(backoff.delay(error.retry_after))
        except ClusterError:  # The node has left the cluster, or kubedial has.
            return ""


def _write_last_status(session: Session, running: AssignmentRef, note: str) -> None:
    client, name = session.client, session.node_name
    config = client.get(nodeconfig.NODE_CONFIGS, name)
    if config.status.state not in ("", NodeState.UNINSTALLED):
        client.replace_status(NODE_REPORTS, client.get(NODE_REPORTS, name), Report())
        waiting = Condition(
            type=UNINSTALLING, status="True", reason="AwaitingReload", message=clipped(note)
        )
        status = NodeConfigStatus(
            observed_generation=config.metadata.generation,
            state=NodeState.UNINSTALLED,
            active=running,
            last_known_good=running,
            conditions=(waiting,) if note else (),
        )
        client.replace_status(nodeconfig.NODE_CONFIGS, config, status)
