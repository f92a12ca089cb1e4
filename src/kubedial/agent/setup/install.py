"""Installs or upgrades the agent on a node. It either finishes, or leaves the node as it was."""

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
from kubedial.agent.decide.state import compute_digest
from kubedial.agent.node import reloads, wrapper_status
from kubedial.agent.node.host import Host, open_host
from kubedial.agent.node.units import legacy_drop_in
from kubedial.agent.node.units.systemd import AGENT
from kubedial.agent.node.units.templates import render_agent_unit
from kubedial.agent.node.units.wrapper import CONFIG_DIR_FLAG, GENERATOR, SCRIPT
from kubedial.agent.setup import agent_unit, bundle, kubelet_unit, policy_file, services
from kubedial.agent.setup.agent_unit import AGENT_UNIT, Installation
from kubedial.agent.setup.checked_restart import Say
from kubedial.agent.setup.closed_hosts import require_open_host
from kubedial.agent.setup.services import FALLBACK_TEXT, FALLBACK_UNIT
from kubedial.agent.storage.atomic_files import open_descriptor, read_text
from kubedial.agent.storage.store import RUNTIME_DIRECTORY, Store
from kubedial.engine.change.gate import OLDEST_RELEASE
from kubedial.engine.release import Release
from kubedial.errors import KubedialError
from kubedial.sources.files import file_stamp

_PACKAGE = Path(kubedial.__file__).parent
_OLDEST_K3S = Release(1, 32)
"""Before this, k3s and RKE2, which shares its code, configure the kubelet by flags alone."""
_SYSTEMD_RUNS = Path("/run/systemd/system")


class _Step(NamedTuple):
    description: str
    """A dry run prints it after "would"."""
    run: Callable[[], None]
    undo: Callable[[], None] = lambda: None
    """It is called if this step or a later one fails."""


def install(
    arguments: Sequence[str], policy: str, store: Store, say: Say, *, dry_run: bool
) -> None:
    """Plan the steps that the node lacks, and take them.

    `arguments` are for `agent run`, and `policy` is the text of the node's policy file.
    """
    own_bundle = bundle.Bundle.find_running()
    require_open_host()
    with install_lock(), contextlib.ExitStack() as on_failure:
        # A first install that fails, or a dry run, must leave none of our directories behind.
        for directory in () if AGENT_UNIT.exists() else (RUNTIME_DIRECTORY, store.directory):
            if not directory.exists():
                on_failure.callback(shutil.rmtree, directory, ignore_errors=True)
        host = open_host()
        _require_manageable(host)
        wrap = [*_plan_wrapper_steps(host, say)]
        start = [*_plan_agent_steps(host, own_bundle, arguments, say)]
        # An agent of the first release does not know the wrapper, and a failed upgrade returns to
        # that agent. So in an upgrade, the kubelet's unit changes only once the new one runs.
        steps = [*_plan_policy_steps(policy, say), *_plan_fallback_steps()]
        steps += start + wrap if AGENT_UNIT.exists() else wrap + start
        if not own_bundle and (exposed := _find_writable_by_others()):
            say(f"warning: root will run code from {exposed}, which another user can change")
        if dry_run:
            for step in steps:
                say(f"would {step.description}")
            say("nothing has changed" if steps else f"{AGENT} is up to date")
            return
        for step in steps:
            on_failure.callback(step.undo)
            step.run()
            if step in start:  # An agent that has started keeps what it needs.
                on_failure.pop_all()
        on_failure.pop_all()
        agent_unit.prune_builds()
    state = "running" if steps else "up to date"
    say(f"{AGENT} is {state}, and keeps its settings in {host.drop_in_path}")


@contextlib.contextmanager
def install_lock() -> Iterator[None]:
    """Wait for any other install or uninstall, such as the DaemonSet's, and keep others out."""
    if not _SYSTEMD_RUNS.is_dir():
        raise KubedialError(
            "no kubelet was found, because this machine does not run systemd",
            "Run this on a node whose kubelet is a systemd service.",
        )
    with open_descriptor(_SYSTEMD_RUNS) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _require_manageable(host: Host) -> None:
    on_disk, launcher = host.on_disk, host.launcher.info
    if launcher.kind in ("k3s", "rke2") and on_disk.release < _OLDEST_K3S:
        raise KubedialError(
            f"this node runs {launcher.title} {on_disk.version}, whose kubelet reads no drop-ins",
            f"Nothing has changed. Upgrade it to {_OLDEST_K3S} or later. Until then, use "
            f"{launcher.flag_setting}.",
        )
    if on_disk.release < OLDEST_RELEASE:
        raise KubedialError(
            f"this node runs kubelet {on_disk.version}, in which drop-ins are experimental",
            f"Upgrade it to {OLDEST_RELEASE} or later.",
        )
    if not on_disk.kubeconfig:
        raise KubedialError(
            "this node's kubelet has no --kubeconfig, so the agent could not reach a cluster",
            "Install once it has one. kubedial does not manage standalone kubelets.",
        )


def _plan_policy_steps(policy: str, say: Say) -> Iterator[_Step]:
    file, current = policy_file.FILE, read_text(policy_file.FILE)
    if policy_file.is_written_by_hand():
        if policy:
            say(f"warning: --allow and --deny are ignored until you remove this node's own {file}")
    elif policy != current:
        yield _Step(
            f"{'write' if policy else 'remove'} {file}",
            functools.partial(policy_file.put, policy),
            functools.partial(policy_file.put, current),
        )


def _plan_fallback_steps() -> Iterator[_Step]:
    if not services.is_installed(FALLBACK_UNIT, FALLBACK_TEXT):
        yield _Step(
            f"write {FALLBACK_UNIT}",
            functools.partial(services.install, FALLBACK_UNIT, FALLBACK_TEXT),
            functools.partial(services.remove, FALLBACK_UNIT),
        )


def _plan_wrapper_steps(host: Host, say: Say) -> Iterator[_Step]:
    unit = host.launcher.unit
    if not kubelet_unit.has_use_for_wrapper(host):
        return
    if reason := wrapper_status.explain_unwrappable(unit):
        say(f"warning: {reason}. {_describe_held_changes(host)} are held.")
        if host.on_disk.layers.drop_ins is None:
            say(f"add {CONFIG_DIR_FLAG} to the kubelet's flags yourself, and make that directory")
        return
    if dormant := kubelet_unit.find_dormant_drop_ins(host):
        raise KubedialError(
            f"the kubelet does not read {dormant[0]} now, and with {CONFIG_DIR_FLAG} it would",
            "Nothing has changed. Move that file away, or add the flag yourself.",
        )
    is_written = kubelet_unit.is_up_to_date(unit)
    needs_reload = reloads.is_generator_due(unit) or not unit.is_wrapped
    obstacle = reloads.describe_obstacle(host.config) if needs_reload else ""
    if obstacle and not unit.is_wrapped:
        waiting = "kubedial's wrapper waits for the next boot or reload of systemd"
        say(f"{waiting}: {obstacle}. {_describe_held_changes(host)} are held until then.")
    actions = [] if is_written else [f"write {SCRIPT} and {GENERATOR}"]
    actions += [f"remove {legacy_drop_in.FILE}"] if legacy_drop_in.FILE.exists() else []
    actions += ["reload systemd"] if needs_reload and not obstacle else []
    if actions:
        # What is there already may be giving the kubelet its settings, so it is never undone.
        undo = () if kubelet_unit.is_installed() else (lambda: kubelet_unit.undo_add(host),)
        yield _Step(", and ".join(actions), functools.partial(kubelet_unit.add, host, say), *undo)


def _describe_held_changes(host: Host) -> str:
    return "Changes to flags" if host.on_disk.layers.drop_ins else "Changes to this node"


def _plan_agent_steps(
    host: Host, own_bundle: bundle.Bundle | None, arguments: Sequence[str], say: Say
) -> Iterator[_Step]:
    if own_bundle and not own_bundle.directory.exists():
        what = f"copy kubedial to {own_bundle.directory}"
        yield _Step(what, own_bundle.copy, agent_unit.prune_builds)
    writes_to = map(os.path.realpath, (host.drop_in_path.parent, host.root_dir))
    python = str(bundle.PYTHON) if own_bundle else sys.executable
    wanted = Installation(
        unit=render_agent_unit(
            python, arguments, writes_to, runs_plugin=host.sign_in.uses_plugin()
        ),
        build=own_bundle.build if own_bundle else _digest_package(),
        bundled=own_bundle is not None,
    )
    if agent_unit.is_running(wanted):
        return
    what = "restart the agent" if AGENT_UNIT.exists() else "start the agent"
    if not services.is_installed(AGENT_UNIT, wanted.unit):
        what = f"write {AGENT_UNIT}, and {what}"
    yield _Step(what, functools.partial(agent_unit.start, wanted, host, say))


def _digest_package() -> str:
    """Return an ID that changes when pip puts other code in the same place."""
    return compute_digest([file_stamp(str(each)) for each in sorted(_PACKAGE.rglob("*.py"))])


def _find_writable_by_others() -> Path | None:
    """Return a path through which a user other than root could change the agent's code."""
    places = (Path(sys.prefix), Path(sys.executable).resolve(), _PACKAGE)
    for path in (each for place in places for each in (place, *place.parents)):
        mode, owner = path.stat().st_mode, path.stat().st_uid
        if owner != 0 or (mode & stat.S_IWOTH and not mode & stat.S_ISVTX):
            return path
    return None
