"""Tells when `systemctl daemon-reload` is needed, and when it is safe.

systemd reads a new unit by itself, and forgets a stopped one that nothing refers to. Only a unit
that stays loaded, as the kubelet's does, needs a reload to see a change to its files. Generators
run only at a boot or a reload.
"""

import contextlib
import functools
import logging
import time
from collections.abc import Iterator
from pathlib import Path

from kubedial.agent.node.pods import devices
from kubedial.agent.node.units import legacy_drop_in, systemd, wrapper
from kubedial.agent.storage import atomic_files
from kubedial.engine.effective import Effective
from kubedial.engine.words import format_list
from kubedial.sources.files import file_stamp, has_changed_since
from kubedial.sources.launcher_unit import find_kubelet_unit
from kubedial.sources.units import Unit

log = logging.getLogger(__name__)

_RETRY_INTERVAL = 5  # Each try inspects every process of the node.


def describe_obstacle(config: Effective | None) -> str:
    """Return why a reload has to wait, or "" if it is safe now."""
    if holders := devices.find_holders(config):
        return f"a reload of systemd could take devices from {format_list(holders)}"
    unread = {*_find_unread_files(find_kubelet_unit())} - {legacy_drop_in.FILE}
    if edits := sorted(each for each in unread if not wrapper.is_generated(each)):
        return f"{edits[0]} has changed since systemd read it, and our reload would activate that"
    return ""


def reload_if_safe(config: Effective | None) -> str:
    """Reload systemd if that is safe. Return why it is not, or "" after a reload."""
    if not (obstacle := describe_obstacle(config)):
        systemd.reload_units()
    return obstacle


def predict_generated(kubelet: Unit) -> wrapper.Generated:
    """Return what the generator makes of the unit's files. It runs only when they have changed."""
    paths = (*kubelet.definition_files, *map(str, _list_drop_in_directories(kubelet)))
    return _run_generator(kubelet.name, tuple((path, file_stamp(path)) for path in paths))


@functools.lru_cache(maxsize=1)
def _run_generator(unit: str, _stamps: object) -> wrapper.Generated:
    return wrapper.run_generator(unit)


def is_generator_due(kubelet: Unit) -> bool:
    """Return True if systemd has loaded anything else than what the generator would write now.

    That is so after an install, and if the unit was rewritten before systemd first loaded it.
    """
    if not wrapper.is_generator_intact():  # A reload would only take the wrapper away.
        return False
    if legacy_drop_in.is_loaded(kubelet) and not legacy_drop_in.FILE.exists():
        return True
    wanted = predict_generated(kubelet)
    ours = filter(wrapper.is_generated, map(Path, kubelet.definition_files))
    loaded = {each.name: atomic_files.read(each) for each in ours}
    return loaded != ({} if wanted.refusal else {wanted.name: wanted.content})


class PostponedReload:
    """Has systemd run the generator whenever that is due, as soon as a reload is safe."""

    def __init__(self) -> None:
        self._next_try = 0.0
        self._obstacle = ""
        self._reloaded_for: wrapper.Generated | None = None
        """If a reload has not helped, as when SELinux stops the generator, another would not."""

    def follow(self, kubelet: Unit, config: Effective | None, now: float) -> None:
        if not is_generator_due(kubelet):
            self._reloaded_for = None
        elif now >= self._next_try and (wanted := predict_generated(kubelet)) != self._reloaded_for:
            self._next_try = now + _RETRY_INTERVAL
            obstacle = reload_if_safe(config)
            if not obstacle:
                self._reloaded_for = wanted
                log.info(f"reloaded systemd, so that the wrapper follows {kubelet.name}")
            elif obstacle != self._obstacle:
                log.info("the wrapper waits for a reload of systemd", extra={"reason": obstacle})
            self._obstacle = obstacle

    def follow_without_kubelet(self, last_config: Effective | None) -> None:
        """An outdated copy of the unit's command may be the very reason why no kubelet runs."""
        with contextlib.suppress(OSError):
            self.follow(find_kubelet_unit(), last_config, time.monotonic())


def has_unread_change(unit: Unit, file: Path) -> bool:
    """Return True if this file of the unit has changed or gone since systemd read it."""
    # Since systemd 255, enabling any unit makes them all ask for a reload, so the files decide.
    return unit["NeedDaemonReload"] == "yes" and (
        not file.exists() or has_changed_since(str(file), systemd.read_reload_time())
    )


def _list_drop_in_directories(unit: Unit) -> list[Path]:
    loaded = {Path(each).parent for each in unit["DropInPaths"].split()}
    return sorted({*loaded, systemd.UNITS / f"{unit.name}.d"})


def _find_unread_files(unit: Unit) -> Iterator[Path]:
    read = set(map(Path, unit.definition_files))
    # systemd overlooks a drop-in in a directory that is new itself.
    yield from set((systemd.UNITS / f"{unit.name}.d").glob("*.conf")) - read
    files = read.union(*(each.glob("*.conf") for each in _list_drop_in_directories(unit)))
    yield from (each for each in files if has_unread_change(unit, each))
