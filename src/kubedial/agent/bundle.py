"""The self-contained build of kubedial, and the copy of it that a node keeps."""

import contextlib
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from kubedial.agent import durable

HOME = Path("/opt/kubedial-agent")
COMMAND = Path("/usr/local/bin/kubedial")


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
        """Each build has its own, so that an upgrade changes no file under a running agent."""
        return HOME / self.build

    @property
    def python(self) -> Path:
        return self.folder / "bin/python3"

    def copy(self) -> None:
        """The folder appears only once all of it is on disk."""
        if self.folder.exists():
            return
        unfinished = HOME / ".unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        durable.make_folder(HOME)
        try:
            durable.copy_tree(self.source, unfinished)
            durable.move(unfinished, self.folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)

    def link(self) -> None:
        """Put `kubedial` on the PATH, unless another is there or /usr is read-only."""
        target = self.folder / "bin/kubedial"
        with contextlib.suppress(OSError):
            if _link_target() not in (None, target):
                COMMAND.unlink()
            COMMAND.symlink_to(target)


def prune(unit_text: str) -> None:
    """Remove every build but the one that the agent's unit runs."""
    for folder in HOME.glob("*"):
        if f"{folder}/" not in unit_text:
            # Half of a build must not pass for the whole.
            shutil.rmtree(HOME / ".unfinished", ignore_errors=True)
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(folder.rename(HOME / ".unfinished"), ignore_errors=True)
    with contextlib.suppress(OSError):
        if _link_target() and not COMMAND.exists():
            COMMAND.unlink()
        HOME.rmdir()


def _link_target() -> Path | None:
    """None unless the command is a link of ours."""
    target = COMMAND.readlink() if COMMAND.is_symlink() else None
    return target if target and target.is_relative_to(HOME) else None
