"""Give the kubelet's unit a --config-dir, by a drop-in of that unit, and take it away again."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from kubedial.agent import durable, ondemand, unitfiles
from kubedial.agent.host import Host
from kubedial.agent.kubelet import changed_since
from kubedial.agent.setup.restarts import Say, reverting
from kubedial.agent.systemd import KUBELET, UNITS, last_reload, reload_units
from kubedial.agent.unitfiles import FLAG, FLAG_FILE
from kubedial.engine.dropin import DEFAULT_FOLDER, DROP_IN_NAME
from kubedial.errors import KubedialError
from kubedial.sources.units import Unit

# Its name sorts after override.conf, which `systemctl edit` writes.
KUBELET_DROP_IN = UNITS / f"{KUBELET}.d/zz-kubedial.conf"


def require_no_unread_edit(unit: Unit, fix: str = "") -> None:
    if edits := sorted({*_unread_edits(unit)} - {KUBELET_DROP_IN}):
        raise KubedialError(
            f"{edits[0]} has changed since systemd read it, and our reload would activate that",
            f"Nothing has changed. Review the edit, and run `systemctl daemon-reload`.{fix}",
        )


def _unread_edits(unit: Unit) -> Iterator[Path]:
    read = set(map(Path, unit.definition_files))
    # systemd overlooks a drop-in in a folder that is new itself.
    yield from set(KUBELET_DROP_IN.parent.glob("*.conf")) - read
    # Since systemd 255, enabling any unit makes them all ask for a reload, so the files decide.
    if unit["NeedDaemonReload"] == "yes":
        loaded = last_reload()
        folders = {Path(each).parent for each in unit["DropInPaths"].split()}
        files = read.union(*(folder.glob("*.conf") for folder in folders))
        yield from (f for f in files if not f.exists() or changed_since(str(f), loaded))


def require_no_dormant_drop_ins() -> None:
    if others := [p for p in Path(DEFAULT_FOLDER).rglob("*.conf") if p.name != DROP_IN_NAME]:
        raise KubedialError(
            f"the kubelet does not read {others[0]} now, and with {FLAG} it would",
            "Nothing has changed. Move that file away, or add the flag yourself.",
        )


def add(host: Host, say: Say, *, on_demand: bool, restart_now: bool) -> None:
    flags, text = host.on_disk.layers.flags, _drop_in_for(host.unit, on_demand=on_demand)
    with reverting(host, remove, say) as restart:
        durable.make_folder(Path(DEFAULT_FOLDER))
        durable.write(KUBELET_DROP_IN, text.encode(), 0o644)
        reload_units()
        host.refresh()
        _require(ondemand.is_set_up(host.unit) if on_demand else _names_the_folder(host.unit))
        if restart_now:
            say(f"restarting the kubelet with {FLAG}; pods keep running")
            restart(())  # Only this shows what a wrapper script makes of the flag.
        _require(sorted(host.on_disk.layers.flags) == sorted((*flags, FLAG)))


def remove() -> None:
    for file in (KUBELET_DROP_IN, Path(FLAG_FILE)):
        durable.remove(file)
    with contextlib.suppress(OSError):
        KUBELET_DROP_IN.parent.rmdir()
    reload_units()
    # Someone may have added the same flag since, and a kubelet does not start without the folder.
    if not _names_the_folder(Unit.show(KUBELET)):
        with contextlib.suppress(OSError):
            Path(DEFAULT_FOLDER).rmdir()


def _drop_in_for(unit: Unit, *, on_demand: bool) -> str:
    command, variable = unit.written_command(), unitfiles.KUBEADM_VARIABLE
    if command and f"${variable}" in command.arguments and variable not in unit.file_environment():
        value = unit.own_environment.get(variable, "")
        return unitfiles.extending_variable(value, on_demand=on_demand)
    others = (Path(path) for path in unit.definition_files if path != str(KUBELET_DROP_IN))
    return unitfiles.extending_command(map(Path.read_text, others), on_demand=on_demand)


def _names_the_folder(unit: Unit) -> bool:
    command = unit.command()
    return command is not None and any(DEFAULT_FOLDER in each for each in command.arguments)


def _require(took_effect: bool) -> None:
    if not took_effect:
        raise KubedialError(
            f"--config-dir cannot be added to {KUBELET} by a drop-in",
            f"Add {FLAG} to it yourself, and install again.",
        )
