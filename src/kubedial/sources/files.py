"""Reads a kubelet's configuration files from disk, as the kubelet would find them."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from kubedial.engine.documents.tree import MAX_BYTES
from kubedial.engine.layers import DropInFolder, File, Layers, Skipped
from kubedial.engine.loading.flags import flag_value
from kubedial.engine.loading.merging import DROP_IN_SUFFIX, MISNAMED

MAX_DIRECTORY_ENTRIES = 10_000
MAX_DIRECTORY_BYTES = 8 * MAX_BYTES

LINKED_DIRECTORY = "it is a symbolic link to a directory, and those are not followed"


def read_layers(flags: Sequence[str], cwd: str = "/") -> Layers:
    """Return the layers that a kubelet with this command line and working directory would read.

    Nothing is raised: a file that cannot be read carries the reason, and `load` reports it.
    """
    config, directory = flag_value(flags, "config"), flag_value(flags, "config-dir")
    # Path would drop a trailing slash, which decides whether a link is followed.
    slash = "/" if directory and directory.endswith(("/", "/.")) else ""
    return Layers(
        config=read_file(os.path.normpath(Path(cwd, config))) if config else None,
        drop_ins=read_drop_ins(f"{Path(cwd, directory)}{slash}") if directory else None,
        flags=tuple(flags),
        working_directory=cwd,
    )


def read_file(path: str) -> File:
    """Read a regular file. One that is too large is cut one byte past the engine's limit."""
    try:
        # Merely opening a device can act on it, and opening a pipe waits for its writer.
        mode = Path(path).stat().st_mode
        if not stat.S_ISREG(mode):
            kind = "a directory" if stat.S_ISDIR(mode) else "a pipe, socket or device"
            return File(path, unreadable=f"it is {kind}, not a regular file")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:  # noqa: PTH123
            return read_stream(path, stream)
    except (OSError, ValueError) as error:
        return File(path, unreadable=_describe_error(error))


def read_stream(name: str, stream: IO[bytes]) -> File:
    return File(name, stream.read(MAX_BYTES + 1) or b"")


def read_drop_ins(path: str, suffixes: tuple[str, ...] = (DROP_IN_SUFFIX,)) -> DropInFolder:
    """Read a directory and its subdirectories. Files that the kubelet ignores are not opened."""
    root = path.rstrip("/") or "/"
    files: list[File] = []
    skipped: list[Skipped] = []
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISREG(mode) and not root.endswith(suffixes):
            return DropInFolder(root, skipped=(Skipped(root, "it is not a directory"),))
        pending, size = [(root, stat.S_ISDIR(mode))], 0
        while pending:
            entry, is_directory = pending.pop()
            if is_directory:
                with os.scandir(entry) as children:
                    pending += [(c.path, c.is_dir(follow_symlinks=False)) for c in children]
            elif entry.endswith(suffixes):
                files.append(read_file(entry))
                size += len(files[-1].content)
            else:
                is_link = os.path.isdir(entry)  # noqa: PTH112 (Path.is_dir can raise)
                skipped.append(Skipped(entry, LINKED_DIRECTORY if is_link else MISNAMED))
            entries = len(pending) + len(files) + len(skipped)
            if entries > MAX_DIRECTORY_ENTRIES or size > MAX_DIRECTORY_BYTES:
                limit = f"{MAX_DIRECTORY_ENTRIES:,} entries or {MAX_DIRECTORY_BYTES >> 20} MiB"
                return DropInFolder(root, unreadable=f"it exceeds kubedial's limit of {limit}")
    except (OSError, ValueError) as error:
        return DropInFolder(root, unreadable=_describe_error(error))
    files.sort(key=lambda file: file.path)
    skipped.sort(key=lambda entry: entry.path)
    return DropInFolder(root, tuple(files), tuple(skipped))


def _describe_error(error: OSError | ValueError) -> str:
    text = getattr(error, "strerror", None) or str(error)
    return text[0].lower() + text[1:]


def file_stamp(path: str) -> tuple[int, ...]:
    """Return what changes whenever the file does, even if its modification time is put back."""
    try:
        found = os.stat(path)  # noqa: PTH116 (a Path costs more than the call, all day long)
    except (OSError, ValueError):
        return ()
    return found.st_ino, found.st_size, found.st_ctime_ns


def has_changed_since(path: str, moment: float) -> bool:
    # Our own staging changes the directory too, so only the time of a file counts.
    stamp = file_stamp(path)
    return bool(stamp) and not Path(path).is_dir() and stamp[-1] / 1e9 > moment
