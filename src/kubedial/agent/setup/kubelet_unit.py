"""Puts the wrapper into the kubelet's unit, and takes it out. Neither restarts the kubelet."""

import contextlib
from pathlib import Path

from kubedial.agent.node import reloads
from kubedial.agent.node.host import Host
from kubedial.agent.node.units import legacy_drop_in, wrapper
from kubedial.agent.node.units.wrapper import CONFIG_DIR_FLAG, GENERATOR, SCRIPT
from kubedial.agent.setup.checked_restart import Say
from kubedial.agent.storage import atomic_files
from kubedial.engine.change.dropin import DEFAULT_DIRECTORY
from kubedial.engine.loading.flags import flag_value
from kubedial.errors import KubedialError
from kubedial.sources.kubelet import is_kubelet
from kubedial.sources.launcher_unit import find_kubelet_unit, get_kind
from kubedial.sources.processes import read_command_line
from kubedial.sources.units import Unit

_DIRECTORY = Path(DEFAULT_DIRECTORY)


def list_files() -> list[Path]:
    return [each for each in (GENERATOR, SCRIPT, legacy_drop_in.FILE) if each.exists()]


def is_installed() -> bool:
    return bool(list_files())


def is_loaded(unit: Unit) -> bool:
    return unit.is_wrapped or legacy_drop_in.is_loaded(unit)


def is_up_to_date(unit: Unit) -> bool:
    written = all(atomic_files.read(path) == content for path, content in _build_files(unit))
    return written and wrapper.is_generator_intact() and not legacy_drop_in.FILE.exists()


def has_own_config_dir(unit: Unit) -> bool:
    """Return True if the unit's command has --config-dir, and that is not from kubedial."""
    command = None if legacy_drop_in.is_loaded(unit) else unit.command()
    return command is not None and bool(flag_value(command.arguments, "config-dir"))


def has_use_for_wrapper(host: Host) -> bool:
    """Return False for someone's own script that has --config-dir, whose flags we cannot edit."""
    unit, command = host.launcher.unit, host.launcher.unit.written_command()
    runs_kubelet = command is not None and is_kubelet(command.program)
    return runs_kubelet or is_loaded(unit) or host.on_disk.layers.drop_ins is None


def find_dormant_drop_ins(host: Host) -> list[Path]:
    """Return other people's drop-ins that the kubelet does not read, and would with the wrapper."""
    unit = host.launcher.unit
    if legacy_drop_in.reads_flag_file(unit):
        has_flag = legacy_drop_in.FLAG_FILE.exists()
    else:
        has_flag = unit.is_wrapped or host.on_disk.layers.drop_ins is not None
    return [] if has_flag else wrapper.find_other_drop_ins()


def add(host: Host, say: Say) -> None:
    """Write the wrapper and its generator in place of the first release's drop-in, and reload.

    A boot between any two steps gives the kubelet its --config-dir. The generator comes before the
    drop-in goes, and overrides it.
    """
    unit, legacy = host.launcher.unit, atomic_files.read(legacy_drop_in.FILE)
    if host.on_disk.layers.drop_ins is None:
        atomic_files.make_directory(_DIRECTORY)
    for path, content in _build_files(unit):
        atomic_files.write(path, content, 0o755 if path == GENERATOR else 0o644)
    _remove_with_directory(legacy_drop_in.FILE)
    if reloads.is_generator_due(find_kubelet_unit()) and reloads.reload_if_safe(host.config):
        return
    host.refresh()
    if host.launcher.unit.is_wrapped:
        atomic_files.remove(legacy_drop_in.FLAG_FILE)
        return
    if legacy:
        atomic_files.write(legacy_drop_in.FILE, legacy, 0o644)
        reloads.reload_if_safe(host.config)
        host.refresh()
    problem = f"systemd has not run {GENERATOR}"
    fix = "Look for the cause, such as a denial by SELinux, in `journalctl --boot`."
    if host.on_disk.layers.drop_ins is None:
        raise KubedialError(problem, f"{fix} Or add {CONFIG_DIR_FLAG} to the kubelet yourself.")
    say(f"warning: {problem}, so profiles cannot change this node's flags. {fix}")


def undo_add(host: Host) -> None:
    remove()
    if is_loaded(find_kubelet_unit()):
        reloads.reload_if_safe(host.config)
    remove_config_dir()


def remove() -> None:
    """Remove our files. A command that systemd still has loaded then runs the kubelet unedited."""
    atomic_files.remove(legacy_drop_in.FLAG_FILE)
    _remove_with_directory(legacy_drop_in.FILE)
    _remove_with_directory(GENERATOR)
    for each in [*filter(wrapper.is_generated, wrapper.GENERATED.glob("*/*"))]:
        _remove_with_directory(each)
    atomic_files.remove(SCRIPT)  # Last, so that an interrupted uninstall can resume.


def remove_config_dir(say: Say = lambda _: None) -> None:
    """Remove the empty directory, unless a kubelet will be given it and so could not start."""
    unit = find_kubelet_unit()
    if (command := unit.command()) and any(DEFAULT_DIRECTORY in each for each in command.arguments):
        return  # Someone has added the same flag since.
    is_k0s = get_kind(unit.name) == "k0s"
    if is_k0s and CONFIG_DIR_FLAG in read_command_line(unit.number("MainPID")):
        # Restarting k0s for this could take every controller down at the same moment.
        say(
            f"the empty {_DIRECTORY} stays, because k0s names it to each kubelet until k0s itself "
            f"restarts. To remove it: systemctl restart {unit.short_name} && rmdir {_DIRECTORY}"
        )
        return
    with contextlib.suppress(OSError):
        _DIRECTORY.rmdir()


def _build_files(unit: Unit) -> tuple[tuple[Path, bytes], ...]:
    script = wrapper.build_k0s_script() if get_kind(unit.name) == "k0s" else wrapper.build_script()
    return (SCRIPT, script), (GENERATOR, wrapper.build_generator(unit.name))


def _remove_with_directory(file: Path) -> None:
    """Remove the file, and its directory if it was the only one there."""
    if file.exists():
        atomic_files.remove(file)
        with contextlib.suppress(OSError):
            file.parent.rmdir()
