"""Changes files so that, after a power cut, each change is either complete or not begun."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

_T = TypeVar("_T")
_SYNCS_AT_ONCE = 32


def write(path: Path, content: bytes, mode: int = 0o600) -> None:
    # The kubelet reads any name that ends in .conf, so the unfinished file must not.
    unfinished = path.with_name(f".{path.name.lstrip('.')}.tmp")
    make_directory(path.parent)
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


def ensure(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Write the file, unless it has this content already."""
    if read(path) != content:
        write(path, content, mode)


def read(path: Path) -> bytes | None:
    """Return the file's content, or None if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError:
        return None


def read_text(path: Path) -> str:
    """Return the file's text, or "" if it cannot be read."""
    return (read(path) or b"").decode(errors="replace")


def read_json(path: Path, type_: type[_T]) -> _T | None:
    """Return the value that the file holds, or None if it is missing or damaged."""
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(read(path) or b"", type=type_)
    return None


def move(source: Path, target: Path) -> None:
    source.replace(target)
    _sync(target.parent)


def link(path: Path, target: Path) -> None:
    make_directory(path.parent)
    path.symlink_to(target)
    _sync(path.parent)


def remove(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        path.unlink()
        _sync(path.parent)


def copy_tree(source: Path, target: Path) -> None:
    """Make a copy that only root can change, and that has the target's SELinux labels."""
    copies = list(_copy_entries(source, target))
    # In parallel, thousands of syncs share a few commits of the file system's journal.
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(_sync, copies))


def _copy_entries(source: Path, target: Path) -> Iterator[Path]:
    target.mkdir(mode=0o755)
    yield target
    for entry in source.iterdir():
        copy = target / entry.name
        if entry.is_symlink():
            copy.symlink_to(entry.readlink())
        elif entry.is_dir():
            yield from _copy_entries(entry, copy)
        else:
            shutil.copyfile(entry, copy)
            copy.chmod(entry.stat().st_mode & 0o755)
            yield copy


def make_directory(path: Path) -> None:
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(mode=0o755, exist_ok=True)
        _sync(path.parent)


@contextlib.contextmanager
def open_descriptor(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Open a path for the length of the block. Unlike `open`, this takes a directory too."""
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync(path: Path) -> None:
    with open_descriptor(path) as descriptor:
        os.fsync(descriptor)
