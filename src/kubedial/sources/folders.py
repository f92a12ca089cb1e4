"""Lists the files in a directory tree, such as a repository."""

import os
from pathlib import Path

from kubedial.engine.folder_files import HIDDEN, LINKED, REPEATED, UNREADABLE
from kubedial.engine.layers import Skipped
from kubedial.errors import KubedialError

MAX_ENTRIES = 100_000


def list_tree(root: str) -> tuple[list[str], list[Skipped]]:
    """Return the sorted paths of the files, and the entries that were not looked into."""
    files: list[str] = []
    skipped: list[Skipped] = []
    pending = [root]
    while pending:
        directory = pending.pop()
        try:
            with os.scandir(directory) as listing:
                entries = list(listing)
        except OSError:
            skipped.append(Skipped(directory, UNREADABLE))
            continue
        for entry in entries:
            path = entry.path.removeprefix("./")
            if entry.name.startswith(".") or entry.name == "node_modules":
                skipped.append(Skipped(path, HIDDEN))
            elif entry.is_dir(follow_symlinks=False):
                pending.append(path)
            elif entry.is_symlink() and os.path.isdir(path):  # noqa: PTH112 (Path.is_dir can raise)
                is_inside = Path(path).resolve().is_relative_to(Path(root).resolve())
                skipped.append(Skipped(path, REPEATED if is_inside else LINKED))
            else:
                files.append(path)
        if len(files) + len(skipped) + len(pending) > MAX_ENTRIES:
            problem = f"{root} exceeds kubedial's limit of {MAX_ENTRIES:,} files and directories"
            raise KubedialError(problem, "Name the directories in it that hold kubelet settings.")
    return sorted(files), skipped
