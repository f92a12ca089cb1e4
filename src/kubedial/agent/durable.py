"""File operations that a power cut finds either done or not begun."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_SYNCS_AT_ONCE = 32


def write(path: Path, content: bytes, mode: int = 0o600) -> None:
    # The kubelet reads any name that ends in .conf, so the unfinished file must not.
    unfinished = path.with_name(f".{path.name.lstrip('.')}.tmp")
    make_folder(path.parent)
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
        with open(os.open(unfinished, flags, mode), "wb") as file:  # noqa: PTH123
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        move(unfinished, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            unfinished.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None


def ensure(path: Path, content: bytes) -> None:
    """Write, unless the file holds this already."""
    if read(path) != content:
        write(path, content)


def read(path: Path) -> bytes | None:
    """None if there is nothing to read."""
    try:
        return path.read_bytes()
    except OSError:
        return None


def move(source: Path, target: Path) -> None:
    source.replace(target)
    _sync(target.parent)


def remove(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        path.unlink()
        _sync(path.parent)


def copy_tree(source: Path, target: Path) -> None:
    """The copy is root's alone to change, and takes its SELinux labels from where it lands."""
    copies = list(_copied(source, target))
    # Side by side, thousands of syncs share a few commits of the file system's journal.
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(_sync, copies))


def _copied(source: Path, target: Path) -> Iterator[Path]:
    target.mkdir(mode=0o755)
    yield target
    for entry in source.iterdir():
        copy = target / entry.name
        if entry.is_symlink():
            copy.symlink_to(entry.readlink())
        elif entry.is_dir():
            yield from _copied(entry, copy)
        else:
            shutil.copyfile(entry, copy)
            copy.chmod(entry.stat().st_mode & 0o755)
            yield copy


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o755, exist_ok=True)
        _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
