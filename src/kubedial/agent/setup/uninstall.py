"""Take the agent off a node. It can be run again, from wherever it stopped."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from kubedial.agent import durable, ondemand
from kubedial.agent.host import Host
from kubedial.agent.inspector import Inspector
from kubedial.agent.kubelet import RUNTIME_FOLDER
from kubedial.agent.probes import root_folder
from kubedial.agent.rebuild import checkpoint_in
from kubedial.agent.setup import agentunit, configdir
from kubedial.agent.setup.agentunit import AGENT_UNIT
from kubedial.agent.setup.configdir import KUBELET_DROP_IN
from kubedial.agent.setup.install import alone
from kubedial.agent.setup.restarts import Say, require_safe, reverting, settled, with_cluster
from kubedial.agent.state import LOCAL
from kubedial.agent.store import CorruptStoreError, Store
from kubedial.agent.systemd import AGENT, KUBELET
from kubedial.agent.uplink import Session
from kubedial.api.nodeconfig import NODE_CONFIGS, AssignmentRef, NodeConfigStatus, NodeState
from kubedial.api.report import NODE_REPORTS, Report
from kubedial.engine.dropin import DEFAULT_FOLDER, DROP_IN_NAME
from kubedial.errors import KubedialError
from kubedial.kube.errors import ClusterError, ThrottledError, UnreachableError
from kubedial.kube.mirror import Backoff
from kubedial.sources.units import Unit, systemctl

_OR_FORCE = " Or pass --force, to go ahead regardless."
_GOODBYE_SECONDS = 30


def uninstall(store: Store, say: Say, *, keep_settings: bool, force: bool) -> None:
    with alone():
        host = _kubelet_if_any(force=force)
        drop_in = host.drop_in_path if host else Path(DEFAULT_FOLDER, DROP_IN_NAME)
        if not any(p.exists() for p in (AGENT_UNIT, KUBELET_DROP_IN, store.folder, drop_in)):
            if host:  # An earlier run may not have got through.
                _say_goodbye(host, LOCAL.label.assignment, seconds=0)
            shutil.rmtree(RUNTIME_FOLDER, ignore_errors=True)
            say("kubedial is not installed on this node")
            agentunit.prune_builds()
            return
        if host and not force:
            configdir.require_no_unread_edit(host.unit, _OR_FORCE)
        with _agent_stopped(), store.locked():
            if keep_settings and not force:
                _require_no_trial(store)
            elif host and not keep_settings:
                _return_to_local(host, say, force=force)
            elif not keep_settings:
                durable.remove(drop_in)
        agentunit.remove()
        kept = (durable.read(drop_in) or b"").decode(errors="replace")
        _remove_files(host, store, kept, say)
        running = (checkpoint_in(kept) or LOCAL).label.assignment
        if host and (problem := _say_goodbye(host, running, _GOODBYE_SECONDS)):
            say(f"warning: the cluster has not been told: {problem}")
        say("kubedial is removed from this node" + f". Its settings stay in {drop_in}" * bool(kept))
        agentunit.prune_builds()  # Last, because this very process may be running from there.


def _kubelet_if_any(*, force: bool) -> Host | None:
    """The kubelet's package may be gone already, which is no reason to keep ours."""
    try:
        return Host()
    except KubedialError as error:
        if force or Unit.show(KUBELET)["LoadState"] == "not-found":
            return None
        raise KubedialError(error.message, error.fix + _OR_FORCE) from None


@contextlib.contextmanager
def _agent_stopped() -> Iterator[None]:
    """It is started again if the block fails."""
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
                f"{state.active.label.assignment.name} is on trial, and nothing would undo it",
                "Nothing has changed. Wait for the verdict, or pass --force to keep it unproven.",
            )


def _return_to_local(host: Host, say: Say, *, force: bool) -> None:
    seen, inspector = settled(host), Inspector(host)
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
    insist = force or seen.kubelet.phase in ("crashed", "killed")
    if not (insist or verdict.unchanged):
        require_safe(inspector.judge(active, {}, with_cluster(host, seen, _OR_FORCE)), _OR_FORCE)
    with reverting(host, lambda: host.put(ours), say, insist=insist) as restart:
        host.put("")
        if not verdict.unchanged:
            say("restarting the kubelet on its local configuration")
            restart(set_aside)


def _remove_files(host: Host | None, store: Store, kept: str, say: Say) -> None:
    """`kept` is the drop-in that stays, and with it all that it needs."""
    if host:
        host.refresh()
        host.unstage()
        durable.remove(host.marker)
        for checkpoint in Path(root_folder(host.config)).glob("*_manager_state.kubedial"):
            checkpoint.unlink()
    if KUBELET_DROP_IN.exists() and not kept:
        folder = host.on_disk.layers.drop_ins if host else None
        if host and folder and folder.files and ondemand.passes_flag(host.unit):
            say(f"{KUBELET_DROP_IN} stays, because others have put drop-ins in {folder.path}")
        else:
            configdir.remove()
    store.remove(but_files_named_in=kept)
    shutil.rmtree(RUNTIME_FOLDER, ignore_errors=True)


def _say_goodbye(host: Host, running: AssignmentRef, seconds: float) -> str:
    """Or the node's objects would go on claiming what nobody looks after. Returns the obstacle."""
    backoff, deadline = Backoff(first=1), time.monotonic() + seconds
    while True:
        try:
            _write_goodbye(Session(host.on_disk), running)
        except (UnreachableError, ThrottledError) as error:
            if time.monotonic() >= deadline:
                return error.message
            time.sleep(backoff.delay(error.retry_after))
            continue
        except ClusterError:
            pass  # The node has left the cluster, or kubedial has.
        return ""


def _write_goodbye(session: Session, running: AssignmentRef) -> None:
    client, name = session.client, session.node_name
    config = client.get(NODE_CONFIGS, name)
    if config.status.state not in ("", NodeState.UNINSTALLED):
        client.replace_status(NODE_REPORTS, client.get(NODE_REPORTS, name), Report())
        status = NodeConfigStatus(
            observed_generation=config.metadata.generation,
            state=NodeState.UNINSTALLED,
            active=running,
            last_known_good=running,
        )
        client.replace_status(NODE_CONFIGS, config, status)
