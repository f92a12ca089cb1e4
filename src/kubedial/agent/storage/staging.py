"""Replaces kubedial's drop-in in one step, even on a full disk.

Before a trial, the new drop-in and the last-known-good one are both written beside the real file,
under names that the kubelet ignores. Putting either in place is then a rename, which needs no room.
"""

from pathlib import Path
from typing import Protocol

from kubedial.agent.storage import atomic_files


class Disk(Protocol):
    """The part of `atomic_files` that staging uses. Tests pass one that fills up or loses power."""

    def read(self, path: Path) -> bytes | None: ...
    def ensure(self, path: Path, content: bytes) -> None: ...
    def move(self, source: Path, target: Path) -> None: ...
    def remove(self, path: Path) -> None: ...


class DropInFiles:
    """Each method that writes raises OSError."""

    def __init__(self, path: Path, disk: Disk = atomic_files) -> None:
        self.path, self._disk = path, disk
        self.staged_next = path.with_name(".kubedial-next")
        self.staged_fallback = path.with_name(".kubedial-fallback")

    def read_fallback(self) -> str | None:
        """Return the staged last-known-good text, or None if no trial has staged one."""
        content = self._disk.read(self.staged_fallback)
        return None if content is None else content.decode(errors="replace")

    def stage(self, drop_in: str, fallback: str) -> None:
        self._disk.ensure(self.staged_fallback, fallback.encode())
        if drop_in:
            self._disk.ensure(self.staged_next, drop_in.encode())

    def put(self, drop_in: str) -> None:
        """Make this text the drop-in. Empty text removes the file."""
        if not drop_in:
            self._disk.remove(self.path)
            return
        for staged in (self.staged_next, self.staged_fallback):
            if self._disk.read(staged) == drop_in.encode():
                self._disk.move(staged, self.path)
                return
        self._disk.ensure(self.path, drop_in.encode())

    def unstage(self) -> None:
        self._disk.remove(self.staged_next)
        self._disk.remove(self.staged_fallback)
