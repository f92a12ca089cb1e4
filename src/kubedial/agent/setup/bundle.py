"""The self-contained build of kubedial, and the copy of it that a node keeps."""

import contextlib
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from kubedial.agent import durable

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
    def running(cls) -> "Bundle | None":
        """None if this kubedial was installed into a Python of the machine's own."""
        build = durable.read(Path(sys.prefix, "BUNDLE"))
        return cls(Path(sys.prefix), build.decode().strip()) if build else None

    @property
    def folder(self) -> Path:
        return HOME / self.build

    def copy(self) -> None:
        """The folder appears only once all of it is on disk."""
        if self.folder.exists():
            return
        shutil.rmtree(_UNFINISHED, ignore_errors=True)
        durable.make_folder(HOME)
        try:
            durable.copy_tree(self.source, _UNFINISHED)
            durable.move(_UNFINISHED, self.folder)
        finally:
            shutil.rmtree(_UNFINISHED, ignore_errors=True)


def current() -> str:
    """The build that the agent's unit starts. Empty if there is none."""
    return _CURRENT.readlink().name if _CURRENT.is_symlink() else ""


def make_current(build: str) -> None:
    link = HOME / ".next"
    link.unlink(missing_ok=True)
    link.symlink_to(build)
    durable.move(link, _CURRENT)
    with contextlib.suppress(OSError):  # The name may be taken, or /usr read-only.
        _COMMAND.symlink_to(_LAUNCHER)


def prune(keep: str) -> None:
    """Remove every other build, and nothing that is not a build."""
    if not keep:
        if _COMMAND.is_symlink() and _COMMAND.readlink() == _LAUNCHER:
            _COMMAND.unlink()
        if current():
            _CURRENT.unlink()
    shutil.rmtree(_UNFINISHED, ignore_errors=True)
    for folder in [marker.parent for marker in HOME.glob("*/BUNDLE")]:
        if folder.name not in (keep, current()) and not folder.is_symlink():
            # Half of a build must not pass for the whole.
            shutil.rmtree(folder.rename(_UNFINISHED))
    with contextlib.suppress(OSError):
        HOME.rmdir()
