"""Take the agent off a node. It can be run again, from wherever it stopped."""

import contextlib
import shutil
from pathlib import Path

from kubedial.agent import durable, ondemand
from kubedial.agent.host import Host
from kubedial.agent.inspector import Inspector
from kubedial.agent.install import (
    AGENT_UNIT,
    KUBELET_DROP_IN,
    alone,
    prune_builds,
    remove_agent_unit,
    remove_config_dir,
)
from kubedial.agent.kubelet import RUNTIME_FOLDER
from kubedial.agent.probes import root_folder
from kubedial.agent.rebuild import checkpoint_in
from kubedial.agent.restarts import Say, require_safe, reverting, with_cluster
from kubedial.agent.state import LOCAL
from kubedial.agent.store import CorruptStoreError, Store
from kubedial.agent.systemd import AGENT
from kubedial.agent.uplink import Session
from kubedial.api.nodeconfig import NODE_CONFIGS, AssignmentRef, NodeConfigStatus, NodeState
from kubedial.api.report import NODE_REPORTS, Report
from kubedial.errors import KubedialError
from kubedial.kube.errors import ClusterError
from kubedial.sources.units import systemctl


def uninstall(store: Store, say: Say, *, keep_settings: bool, force: bool) -> None:
    with alone():
        installed = any(path.exists() for path in (AGENT_UNIT, KUBELET_DROP_IN, store.folder))
        host = _kubelet_if_any()
        if not (installed or (host and host.on_disk.drop_in)):
            shutil.rmtree(RUNTIME_FOLDER, ignore_errors=True)
            prune_builds()
            say("kubedial is not installed on this node")
            return
        with contextlib.ExitStack() as on_failure:
            if AGENT_UNIT.exists():
                systemctl("stop", AGENT)
                on_failure.callback(systemctl, "start", "--no-block", AGENT)
            with store.locked():
                if keep_settings and not force:
                    _require_no_trial(store)
                elif host and not keep_settings:
                    _return_to_local(host, say, force=force)
            on_failure.pop_all()
        remove_agent_unit()
        kept = host.observe().drop_in if host else ""
        _remove_files(host, store, kept, say)
        if host:
            _say_goodbye(host, (checkpoint_in(kept) or LOCAL).label.assignment)
        rest = f". Its settings stay in {host.drop_in_path}" if host and kept else ""
        say(f"kubedial is removed from this node{rest}")
        prune_builds()  # Last, because this very process may be running from there.


def _kubelet_if_any() -> Host | None:
    """The kubelet's package may be gone already, which is no reason to keep ours."""
    try:
        return Host()
    except KubedialError:
        return None


def _require_no_trial(store: Store) -> None:
    with contextlib.suppress(CorruptStoreError):
        if (state := store.load()) and state.trial:
            raise KubedialError(
                f"{state.active.label.assignment.name} is on trial, and nothing would undo it",
                "Nothing has changed. Wait for the verdict, or pass --force to keep it unproven.",
            )


def _return_to_local(host: Host, say: Say, *, force: bool) -> None:
    seen, inspector = host.observe(), Inspector(host)
    # An uninstall that was cut short has removed the file, and the kubelet still runs with it.
    ours = seen.drop_in or seen.loaded_drop_in
    if not ours:
        return
    active = (checkpoint_in(ours) or LOCAL).values
    set_aside = inspector.checkpoints(active, {}, seen)
    if seen.kubelet.phase == "stopped":
        host.put("")
        host.restart(set_aside)  # It stays stopped, but will not trip over those later.
        return
    verdict = inspector.judge(active, {}, seen)
    # When the kubelet is down, the node comes first.
    if seen.kubelet.phase == "running" and not (force or verdict.unchanged):
        fix = " Or pass --force, to go ahead regardless."
        require_safe(inspector.judge(active, {}, with_cluster(host, seen, fix)), fix)
    insist = force or seen.kubelet.phase != "running"
    with reverting(host, lambda: host.put(ours), say, insist=insist) as restart:
        host.put("")
        if not verdict.unchanged:
            say("restarting the kubelet on its local configuration")
            restart(set_aside)


def _remove_files(host: Host | None, store: Store, kept: str, say: Say) -> None:
    """`kept` is the drop-in that stays, and with it all that it needs."""
    if host:
        host.unstage()
        durable.remove(host.marker)
        for checkpoint in Path(root_folder(host.config)).glob("*_manager_state.kubedial"):
            checkpoint.unlink()
    if KUBELET_DROP_IN.exists() and not kept:
        folder = host.on_disk.layers.drop_ins if host else None
        if host and folder and folder.files and ondemand.passes_flag(host.unit):
            say(f"{KUBELET_DROP_IN} stays, because others have put drop-ins in {folder.path}")
        else:
            remove_config_dir()
    store.remove(but_files_named_in=kept)
    shutil.rmtree(RUNTIME_FOLDER, ignore_errors=True)


def _say_goodbye(host: Host, running: AssignmentRef) -> None:
    """Without this, the node's objects would go on claiming what nobody looks after any more."""
    with contextlib.suppress(ClusterError):
        session = Session(host.on_disk)
        client, name = session.client, session.node_name
        client.replace_status(NODE_REPORTS, client.get(NODE_REPORTS, name), Report())
        config = client.get(NODE_CONFIGS, name)
        status = NodeConfigStatus(
            observed_generation=config.metadata.generation,
            state=NodeState.UNINSTALLED,
            active=running,
            last_known_good=running,
        )
        client.replace_status(NODE_CONFIGS, config, status)
