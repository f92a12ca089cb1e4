"""Turns the directories among a command's arguments into the files of ours that they hold."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from kubedial.engine.layers import Skipped
from kubedial.sources.files import read_file

if TYPE_CHECKING:
    from kubedial.engine.folder_files import Wanted


class Selection(NamedTuple):
    named: tuple[str, ...]
    """The arguments that are not directories."""
    directories: tuple[str, ...] = ()
    found: tuple[str, ...] = ()
    """The files of ours in the directories."""
    skipped: tuple[Skipped, ...] = ()


def select_files(arguments: Sequence[str], wanted: "Wanted") -> Selection:
    # Path.is_dir can raise, and takes an empty name for the working directory.
    directories = tuple(a for a in arguments if a != "-" and os.path.isdir(a))  # noqa: PTH112
    named = tuple(each for each in arguments if each not in directories)
    if not directories:
        return Selection(named)
    from kubedial.engine import folder_files  # A plain file is spared these imports.
    from kubedial.sources.folders import list_tree

    trees = [list_tree(each) for each in directories]
    paths = [path for files, _ in trees for path in files]
    skipped = [entry for _, entries in trees for entry in entries]
    parts = [os.path.split(os.path.normpath(path)) for path in paths]
    charts = {folder for folder, name in parts if name == "Chart.yaml"}
    patches = {
        patch
        for path, (_, name) in zip(paths, parts, strict=True)
        if name in folder_files.KUSTOMIZATIONS
        for patch in folder_files.list_patches(read_file(path))
    }
    found, seen = [], set(map(os.path.realpath, named))
    for path in paths:
        if not folder_files.may_be_wanted(path, wanted):
            reason = folder_files.NO_PROFILE if wanted == "profiles" else folder_files.OTHER
        elif (real := os.path.realpath(path)) in seen:
            reason = folder_files.REPEATED
        else:
            reason = folder_files.find_reason_to_skip(read_file(path), wanted, charts, patches)
        if reason:
            skipped.append(Skipped(path, reason))
        else:
            found.append(path)
            seen.add(real)
    skipped.sort(key=lambda entry: entry.path)
    return Selection(named, directories, tuple(found), tuple(skipped))


def describe_skipped(selection: Selection) -> list[str]:
    """Return a line for each skipped entry that could hold settings, and one for all the rest."""
    from kubedial.engine.folder_files import COUNTED

    doubtful = [each for each in selection.skipped if each.reason not in COUNTED]
    lines = [f"skipped {each.path}: {each.reason}" for each in doubtful]
    if rest := len(selection.skipped) - len(doubtful):
        lines.append(f"skipped {rest:,} unrelated or hidden {'entry' if rest == 1 else 'entries'}")
    return lines
