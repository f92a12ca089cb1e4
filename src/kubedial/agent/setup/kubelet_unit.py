"""Adds the drop-in that lets the kubelet's unit get --config-dir, and removes it again."""

import contextlib
import shlex
from pathlib import Path

from kubedial.agent.decide.observation import Observation
from kubedial.agent.node import reloads
from kubedial.agent.node.host import Host
from kubedial.agent.node.reloads import KUBELET_DROP_IN
from kubedial.agent.node.units import config_dir_flag, fallback, systemd, templates
from kubedial.agent.node.units.templates import FLAG, FLAG_FILE, KUBEADM_VARIABLE
from kubedial.agent.setup.checked_restart import Say, undo_on_failure
from kubedial.agent.storage import atomic_files
from kubedial.errors import KubedialError
from kubedial.sources.kubelet import find_kubelet_unit
from kubedial.sources.units import Unit

_UNDO = (shlex.join(["rm", "-f", str(KUBELET_DROP_IN), FLAG_FILE]), "systemctl daemon-reload")


def require_no_unread_edit(unit: Unit) -> None:
    if edit := reloads.describe_unread_edit(unit):
        raise KubedialError(
            edit, "Nothing has changed. Review the edit, and run `systemctl daemon-reload`."
        )


def require_no_dormant_drop_ins() -> None:
    if others := config_dir_flag.find_other_drop_ins():
        raise KubedialError(
            f"the kubelet does not read {others[0]} now, and with {FLAG} it would",
            "Nothing has changed. Move that file away, or add the flag yourself.",
        )


def add(host: Host, say: Say, *, permanent: bool, checked: Observation | None) -> None:
    """Write the drop-in and reload systemd. Restart the kubelet too, if that has been `checked`."""
    flags = host.on_disk.layers.flags
    with undo_on_failure(host, lambda: undo(host), say, checked) as restart:
        if checked:
            fallback.arm(fallback.build_script(host.launcher.unit.name, _UNDO))
        write(host.launcher.unit, permanent=permanent)
        if not config_dir_flag.is_set_up(find_kubelet_unit()):
            systemd.reload_units()
        host.refresh()
        _require_effect(config_dir_flag.is_set_up(host.launcher.unit))
        if checked:
            say(f"restarting the kubelet with {FLAG}; pods keep running")
            restart(())
            # Only a start shows whether a wrapper script passes the flag on.
            _require_effect(host.running is not None and FLAG in host.running.inputs.layers.flags)
        _require_effect(sorted(host.on_disk.layers.flags) == sorted((*flags, FLAG)))


def write(unit: Unit, *, permanent: bool) -> None:
    """Write the drop-in, which has no effect until systemd reloads."""
    command = unit.written_command()
    if (
        command
        and f"${KUBEADM_VARIABLE}" in command.arguments
        and KUBEADM_VARIABLE not in unit.file_environment(but=FLAG_FILE)
    ):
        # Using kubeadm's variable leaves its package free to change the command.
        variable, others = KUBEADM_VARIABLE, None
    else:
        files = (Path(path) for path in unit.definition_files if path != str(KUBELET_DROP_IN))
        variable, others = templates.OWN_VARIABLE, map(Path.read_text, files)
    text = templates.render_kubelet_drop_in(others)
    atomic_files.make_directory(config_dir_flag.DIRECTORY)
    if permanent:
        config_dir_flag.write_file(unit, variable, permanent=True)
    atomic_files.write(KUBELET_DROP_IN, text.encode(), 0o644)


def is_removed_but_loaded(unit: Unit) -> bool:
    return str(KUBELET_DROP_IN) in unit.definition_files and not KUBELET_DROP_IN.exists()


def undo(host: Host) -> None:
    remove_drop_in()
    if is_removed_but_loaded(find_kubelet_unit()):
        reloads.reload_if_safe(host)
    remove_config_dir()


def remove_drop_in() -> None:
    """Remove the drop-in and the flag file. Until a reload, the unit still makes the directory."""
    atomic_files.remove(config_dir_flag.FILE)
    atomic_files.remove(KUBELET_DROP_IN)  # Last, so that an interrupted uninstall can resume.
    with contextlib.suppress(OSError):
        KUBELET_DROP_IN.parent.rmdir()


def remove_config_dir() -> None:
    # Someone may have added the same flag since, and a kubelet cannot start without the directory.
    if not config_dir_flag.is_passed(find_kubelet_unit()):
        with contextlib.suppress(OSError):
            config_dir_flag.DIRECTORY.rmdir()


def _require_effect(took_effect: bool) -> None:
    if not took_effect:
        raise KubedialError(
            f"--config-dir cannot be added to {find_kubelet_unit().name} by a drop-in",
            f"Add {FLAG} to it yourself, and install again.",
        )
