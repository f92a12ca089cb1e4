"""Put the agent on a node, or upgrade it. It either finishes, or leaves the node as it was."""

import contextlib
import fcntl
import functools
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import kubedial
from kubedial.agent import unitfiles
from kubedial.agent.host import Host, this_node
from kubedial.agent.inspector import OLDEST_RELEASE, Inspector
from kubedial.agent.kubelet import RUNTIME_FOLDER, stamp_of
from kubedial.agent.probes import root_folder
from kubedial.agent.setup import agentunit, bundle, configdir
from kubedial.agent.setup.agentunit import AGENT_UNIT, Installation
from kubedial.agent.setup.bundle import Bundle
from kubedial.agent.setup.restarts import Say, require_safe, settled, with_cluster
from kubedial.agent.state import digest_of
from kubedial.agent.store import Store
from kubedial.agent.systemd import AGENT
from kubedial.errors import KubedialError

_PACKAGE = Path(kubedial.__file__).parent
_SYSTEMD_RUNS = Path("/run/systemd/system")


class _Step(NamedTuple):
    what: str
    """As in "would WHAT"."""
    take: Callable[[], None]
    take_back: Callable[[], None] = lambda: None
    """For when a later step fails. A step that fails tidies up after itself."""


def install(
    arguments: Sequence[str], store: Store, say: Say, *, restart: bool, dry_run: bool
) -> None:
    """`arguments` are for `agent run`. Without `restart`, the kubelet is left running as it is."""
    packed = Bundle.running()
    with alone(), contextlib.ExitStack() as on_failure:
        for folder in () if AGENT_UNIT.exists() else (RUNTIME_FOLDER, store.folder):
            if not folder.exists():
                on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
        host = this_node()
        _require_manageable(host)
        steps = [
            *_kubelet_steps(host, say, restart=restart),
            *_agent_steps(host, packed, arguments),
        ]
        if not packed and (exposed := _writable_by_others()):
            say(f"warning: root will run code from {exposed}, which another user can change")
        if dry_run:
            for step in steps:
                say(f"would {step.what}")
            say("nothing has changed" if steps else f"{AGENT} is up to date")
            return
        for step in steps:
            step.take()
            on_failure.callback(step.take_back)
        on_failure.pop_all()
        agentunit.prune_builds()
    state = "running" if steps else "up to date"
    say(f"{AGENT} is {state}, and keeps its settings in {host.drop_in_path}")


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Waits for any other install or uninstall, such as the DaemonSet's."""
    if not _SYSTEMD_RUNS.is_dir():
        raise KubedialError(
            "no kubelet was found, because this machine does not run systemd",
            "Run this on a node whose kubelet is a systemd service.",
        )
    descriptor = os.open(_SYSTEMD_RUNS, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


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
            "Install once it has one. kubedial does not manage standalone kubelets.",
        )


def _kubelet_steps(host: Host, say: Say, *, restart: bool) -> Iterator[_Step]:
    if host.on_disk.layers.drop_ins:
        return
    configdir.require_no_dormant_drop_ins()
    configdir.require_no_unread_edit(host.unit)
    seen = settled(host) if restart else None
    now = seen is not None and seen.kubelet.phase == "running"
    if seen and now:
        require_safe(Inspector(host).judge_restart(with_cluster(host, seen)))
    when = "by a restart" if now else "at its next start" if restart else "with its first change"
    yield _Step(
        f"write {configdir.KUBELET_DROP_IN}, which gives the kubelet {unitfiles.FLAG} {when}",
        functools.partial(configdir.add, host, say, on_demand=not restart, restart_now=now),
        configdir.remove,
    )


def _agent_steps(host: Host, packed: Bundle | None, arguments: Sequence[str]) -> Iterator[_Step]:
    if packed and not packed.folder.exists():
        yield _Step(f"copy kubedial to {packed.folder}", packed.copy, agentunit.prune_builds)
    folders = map(os.path.realpath, (str(host.drop_in_path.parent), root_folder(host.config)))
    python = str(bundle.PYTHON) if packed else sys.executable
    wanted = Installation(
        unit=unitfiles.agent_unit(python, arguments, folders),
        build=packed.build if packed else _build(),
        bundled=packed is not None,
    )
    if agentunit.is_running(wanted):
        return
    what = "restart the agent" if AGENT_UNIT.exists() else "start the agent"
    if agentunit.needs_reload(wanted):
        configdir.require_no_unread_edit(host.unit)
        what = f"write {AGENT_UNIT}, reload systemd, and {what}"
    yield _Step(what, functools.partial(agentunit.start, wanted))


def _build() -> str:
    """Changes when pip puts other code in the same place."""
    return digest_of([stamp_of(str(each)) for each in sorted(_PACKAGE.rglob("*.py"))])


def _writable_by_others() -> Path | None:
    places = (Path(sys.prefix), Path(sys.executable).resolve(), _PACKAGE)
    for path in (each for place in places for each in (place, *place.parents)):
        mode, owner = path.stat().st_mode, path.stat().st_uid
        if owner != 0 or (mode & stat.S_IWOTH and not mode & stat.S_ISVTX):
            return path
    return None
