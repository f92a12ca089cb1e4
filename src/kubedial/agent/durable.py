"""File operations that a power cut finds either done or not begun."""

import contextlib
import os
from pathlib import Path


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


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o755, exist_ok=True)
        _sync(path.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
