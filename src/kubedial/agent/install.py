"""Put the agent on a node, or upgrade it. It either finishes, or leaves the node as it was."""

import contextlib
import fcntl
import functools
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import kubedial
from kubedial.agent import bundle, durable, unitfiles
from kubedial.agent.bundle import Bundle
from kubedial.agent.host import Host, this_node
from kubedial.agent.inspector import OLDEST_RELEASE, Inspector
from kubedial.agent.kubelet import RUNTIME_FOLDER, stamp_of
from kubedial.agent.probes import root_folder
from kubedial.agent.restarts import Say, require_safe, reverting, with_cluster
from kubedial.agent.state import digest_of
from kubedial.agent.store import Store
from kubedial.agent.systemd import AGENT, KUBELET
from kubedial.agent.unitfiles import FLAG, FLAG_FILE
from kubedial.engine.dropin import DEFAULT_FOLDER, DROP_IN_NAME
from kubedial.errors import KubedialError
from kubedial.sources.units import Unit, systemctl

_UNITS = Path("/etc/systemd/system")
AGENT_UNIT = _UNITS / AGENT
KUBELET_DROP_IN = _UNITS / f"{KUBELET}.d/99-kubedial.conf"


class _Step(NamedTuple):
    what: str
    """As in "would WHAT"."""
    take: Callable[[], None]
    take_back: Callable[[], None]
    """For when a later step fails. A step that fails tidies up after itself."""


def install(arguments: Sequence[str], say: Say, *, restart: bool, dry_run: bool) -> None:
    """`arguments` are for `agent run`. Without `restart`, the kubelet is left running as it is."""
    packed = Bundle.running()
    with alone(), contextlib.ExitStack() as on_failure:
        if not AGENT_UNIT.exists():
            on_failure.callback(shutil.rmtree, RUNTIME_FOLDER, ignore_errors=True)
        host = this_node()
        _require_manageable(host)
        steps = [
            *_kubelet_steps(host, say, restart=restart),
            *_agent_steps(host, packed, arguments),
        ]
        if steps:
            _require_no_unread_edit(host)
        if dry_run:
            for step in steps:
                say(f"would {step.what}")
            say("nothing has changed" if steps else f"{AGENT} is up to date")
            return
        for step in steps:
            step.take()
            on_failure.callback(step.take_back)
        on_failure.pop_all()
        if packed:
            packed.link()
        prune_builds()
    state = "running" if steps else "up to date"
    say(f"{AGENT} is {state}, and keeps its settings in {host.drop_in_path}")


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Waits for any other install or uninstall, such as the DaemonSet's."""
    if not _UNITS.is_dir():
        this_node()  # It explains that there is no systemd.
        durable.make_folder(_UNITS)
    descriptor = os.open(_UNITS, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def prune_builds() -> None:
    bundle.prune((durable.read(AGENT_UNIT) or b"").decode(errors="replace"))


def remove_config_dir() -> None:
    for file in (KUBELET_DROP_IN, Path(FLAG_FILE)):
        durable.remove(file)
        with contextlib.suppress(OSError):
            file.parent.rmdir()
    systemctl("daemon-reload")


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


def _require_no_unread_edit(host: Host) -> None:
    if host.unit["NeedDaemonReload"] == "yes":
        raise KubedialError(
            f"{KUBELET} has been edited since systemd read it, and installing would activate that",
            "Review the edit, and run: systemctl daemon-reload",
        )


def _kubelet_steps(host: Host, say: Say, *, restart: bool) -> Iterator[_Step]:
    if host.on_disk.layers.drop_ins:
        return
    if others := [p for p in Path(DEFAULT_FOLDER).rglob("*.conf") if p.name != DROP_IN_NAME]:
        raise KubedialError(
            f"the kubelet does not read {others[0]} now, and with {FLAG} it would",
            "Nothing has changed. Move that file away, or add the flag yourself.",
        )
    seen = host.observe()
    at_once = restart and seen.kubelet.phase == "running"
    if at_once:
        _require_no_unread_edit(host)
        require_safe(Inspector(host).judge_restart(with_cluster(host, seen)))
    when = (
        "by a restart" if at_once else "at its next start" if restart else "with its first change"
    )
    text = _kubelet_drop_in(host.unit, on_demand=not restart)
    yield _Step(
        f"write {KUBELET_DROP_IN}, which gives the kubelet {FLAG} {when}",
        functools.partial(_add_config_dir, host, text, say, at_once=at_once),
        remove_config_dir,
    )


def _kubelet_drop_in(unit: Unit, *, on_demand: bool) -> str:
    command, variable = unit.written_command(), unitfiles.KUBEADM_VARIABLE
    if command and f"${variable}" in command.arguments and variable not in unit.file_environment():
        value = unit.own_environment.get(variable, "")
        return unitfiles.extending_variable(value, on_demand=on_demand)
    definitions = (Path(path).read_text() for path in unit.definition_files)
    return unitfiles.extending_command(definitions, on_demand=on_demand)


def _add_config_dir(host: Host, text: str, say: Say, *, at_once: bool) -> None:
    flags = host.on_disk.layers.flags
    with reverting(host, remove_config_dir, say) as restart:
        durable.make_folder(Path(DEFAULT_FOLDER))
        durable.write(KUBELET_DROP_IN, text.encode(), 0o644)
        systemctl("daemon-reload")
        if at_once:
            say(f"restarting the kubelet with {FLAG}; pods keep running")
            restart(())
        host.refresh()
        if sorted(host.on_disk.layers.flags) != sorted((*flags, FLAG)):
            raise KubedialError(
                f"--config-dir cannot be added to {KUBELET} by a drop-in",
                f"Add {FLAG} to it yourself, and install again.",
            )


def _agent_steps(host: Host, packed: Bundle | None, arguments: Sequence[str]) -> Iterator[_Step]:
    if packed and not packed.folder.exists():
        yield _Step(f"copy kubedial to {packed.folder}", packed.copy, prune_builds)
    python, build = (str(packed.python), packed.build) if packed else (sys.executable, _build())
    folders = map(os.path.realpath, (str(host.drop_in_path.parent), root_folder(host.config)))
    text = unitfiles.agent_unit(python, build, arguments, folders).encode()
    before, unit = durable.read(AGENT_UNIT), Unit.show(AGENT)
    # At boot, the unit may still be starting when the DaemonSet's pod looks at it.
    running = unit["ActiveState"] == "active" or unit["SubState"] == "start"
    if text != before or not running or unit["UnitFileState"] != "enabled":
        yield _Step(
            f"write {AGENT_UNIT}, and {'restart' if running else 'start'} the agent",
            functools.partial(_start_agent, text, before),
            lambda: None,
        )


def _build() -> str:
    """Changes when pip puts other code in the same place."""
    sources = sorted(Path(kubedial.__file__).parent.rglob("*.py"))
    return digest_of([stamp_of(str(each)) for each in sources])


def _start_agent(text: bytes, before: bytes | None) -> None:
    store = Store().folder
    had_store = store.exists()
    try:
        _run_unit(text)
    except OSError as error:
        if before:
            _run_unit(before, "--no-block")
        else:
            remove_agent_unit()
        if not had_store:
            shutil.rmtree(store, ignore_errors=True)
        outcome = "The earlier agent is back" if before else "Nothing has changed"
        raise KubedialError(
            f"the agent did not start: {error}", f"{outcome}. See why: journalctl -u {AGENT}"
        ) from None


def _run_unit(text: bytes, *options: str) -> None:
    durable.write(AGENT_UNIT, text, 0o644)
    systemctl("enable", "--quiet", AGENT)
    systemctl("daemon-reload")
    systemctl("restart", *options, AGENT, timeout=100)


def remove_agent_unit() -> None:
    if AGENT_UNIT.exists():
        systemctl("disable", "--quiet", "--now", AGENT, timeout=100)
        durable.remove(AGENT_UNIT)
        systemctl("daemon-reload")
