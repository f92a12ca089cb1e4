"""Reads a kubelet's configuration files from disk, as the kubelet would find them."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from kubedial.engine.documents import MAX_BYTES
from kubedial.engine.flags import flag_value
from kubedial.engine.layers import DropInFolder, File, Layers, Skipped
from kubedial.engine.merging import DROP_IN_SUFFIX, MISNAMED

MAX_FOLDER_ENTRIES = 10_000
MAX_FOLDER_BYTES = 8 * MAX_BYTES

LINKED_FOLDER = "it is a symbolic link to a folder, and those are not followed"


def read_layers(flags: Sequence[str], cwd: str = "/") -> Layers:
    """The layers that a kubelet with this command line and working directory would read.

    Nothing is raised: a file that cannot be read says why, and `load` reports it.
    """
    config, folder = flag_value(flags, "config"), flag_value(flags, "config-dir")
    # Path would drop a trailing slash, which decides whether a link is followed.
    slash = "/" if folder and folder.endswith(("/", "/.")) else ""
    return Layers(
        config=read_file(os.path.normpath(Path(cwd, config))) if config else None,
        drop_ins=read_drop_ins(f"{Path(cwd, folder)}{slash}") if folder else None,
        flags=tuple(flags),
        working_directory=cwd,
    )


def read_file(path: str) -> File:
    """A regular file. One that is too large is cut just past the engine's limit."""
    try:
        # Merely opening a device can act on it, and opening a pipe waits for its writer.
        mode = Path(path).stat().st_mode
        if not stat.S_ISREG(mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "a pipe, socket or device"
            return File(path, unreadable=f"it is {kind}, not a regular file")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:  # noqa: PTH123
            return read_stream(path, stream)
    except (OSError, ValueError) as error:
        return File(path, unreadable=_reason(error))


def read_stream(name: str, stream: IO[bytes]) -> File:
    return File(name, stream.read(MAX_BYTES + 1) or b"")


def read_drop_ins(path: str, suffixes: tuple[str, ...] = (DROP_IN_SUFFIX,)) -> DropInFolder:
    """The folder with its subfolders. The files that the kubelet passes over are not opened."""
    root = path.rstrip("/") or "/"
    files: list[File] = []
    skipped: list[Skipped] = []
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISREG(mode) and not root.endswith(suffixes):
            return DropInFolder(root, skipped=(Skipped(root, "it is not a folder"),))
        pending, size = [(root, stat.S_ISDIR(mode))], 0
        while pending:
            entry, is_folder = pending.pop()
            if is_folder:
                with os.scandir(entry) as children:
                    pending += [(c.path, c.is_dir(follow_symlinks=False)) for c in children]
            elif entry.endswith(suffixes):
                files.append(read_file(entry))
                size += len(files[-1].content)
            else:
                skipped.append(Skipped(entry, LINKED_FOLDER if _is_folder(entry) else MISNAMED))
            if (
                len(pending) + len(files) + len(skipped) > MAX_FOLDER_ENTRIES
                or size > MAX_FOLDER_BYTES
            ):
                limit = f"{MAX_FOLDER_ENTRIES:,} entries or {MAX_FOLDER_BYTES >> 20} MiB"
                return DropInFolder(
                    root, unreadable=f"it holds more than kubedial's limit, {limit}"
                )
    except (OSError, ValueError) as error:
        return DropInFolder(root, unreadable=_reason(error))
    files.sort(key=lambda file: file.path)
    skipped.sort(key=lambda entry: entry.path)
    return DropInFolder(root, tuple(files), tuple(skipped))


def _is_folder(path: str) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir can raise)


def _reason(error: OSError | ValueError) -> str:
    text = getattr(error, "strerror", None) or str(error)
    return text[0].lower() + text[1:]
