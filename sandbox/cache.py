"""The folder of downloads, which every sandbox of this user shares."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("KUBEDIAL_CACHE") or Path.home() / ".cache/kubedial").resolve()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait until no other thread or process has `folder` locked, and keep them waiting."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The cache's folder `name`. It is filled once, and appears only when it is complete."""
    entry = cache_folder() / name
    if entry.exists():
        return entry
    with locked(entry.parent):
        if not entry.exists():
            print(f"Fetching {name} into {cache_folder()}", file=sys.stderr)
            partial = entry.with_name(f"{entry.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            fill(partial)
            partial.rename(entry)
    return entry
