"""Manages the copies of kubedial's self-contained build that a node keeps."""

import contextlib
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from kubedial.agent.storage import atomic_files

HOME = Path("/opt/kubedial-agent")

_CURRENT = HOME / "current"
_UNFINISHED = HOME / ".unfinished"
_COMMAND = Path("/usr/local/bin/kubedial")
_LAUNCHER = _CURRENT / "bin/kubedial"

PYTHON = _CURRENT / "bin/python3"


class Bundle(NamedTuple):
    source: Path
    build: str

    @classmethod
    def find_running(cls) -> "Bundle | None":
        """Return the bundle that this process runs from, or None if pip installed it."""
        build = atomic_files.read_text(Path(sys.prefix, "BUNDLE")).strip()
        return cls(Path(sys.prefix), build) if build else None

    @property
    def directory(self) -> Path:
        return HOME / self.build

    def copy(self) -> None:
        """Copy the bundle to the node. Its directory appears only once all of it is on disk."""
        if self.directory.exists():
            return
        shutil.rmtree(_UNFINISHED, ignore_errors=True)
        atomic_files.make_directory(HOME)
        try:
            atomic_files.copy_tree(self.source, _UNFINISHED)
            atomic_files.move(_UNFINISHED, self.directory)
        finally:
            shutil.rmtree(_UNFINISHED, ignore_errors=True)


def read_current_build() -> str:
    """Return the build that the agent's unit starts, or "" if there is none."""
    return _CURRENT.readlink().name if _CURRENT.is_symlink() else ""


def make_current(build: str) -> None:
    link = HOME / ".next"
    link.unlink(missing_ok=True)
    link.symlink_to(build)
    atomic_files.move(link, _CURRENT)
    with contextlib.suppress(OSError):  # The name may be taken, or /usr read-only.
        _COMMAND.symlink_to(_LAUNCHER)


def prune(keep: str) -> None:
    """Remove every build but `keep` and the current one. With no `keep`, remove them all."""
    if not keep:
        if _COMMAND.is_symlink() and _COMMAND.readlink() == _LAUNCHER:
            _COMMAND.unlink()
        if read_current_build():
            _CURRENT.unlink()
    shutil.rmtree(_UNFINISHED, ignore_errors=True)
    for directory in [marker.parent for marker in HOME.glob("*/BUNDLE")]:
        if directory.name not in (keep, read_current_build()) and not directory.is_symlink():
            # It is renamed first, so that a half-removed build is not taken for a whole one.
            shutil.rmtree(directory.rename(_UNFINISHED))
    with contextlib.suppress(OSError):
        HOME.rmdir()
