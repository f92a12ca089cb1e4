"""The directory of downloads, which all builds and sandboxes of this user share."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_directory() -> Path:
    return Path(os.environ.get("KUBEDIAL_CACHE") or Path.home() / ".cache/kubedial").resolve()


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Wait until no other thread or process has `directory` locked, and keep them waiting."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the cache's directory `name`. It is filled once, and appears only when complete."""
    entry = cache_directory() / name
    if entry.exists():
        return entry
    with locked(entry.parent):
        if not entry.exists():
            print(f"Fetching {name} into {cache_directory()}", file=sys.stderr)
            partial = entry.with_name(f"{entry.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            fill(partial)
            partial.rename(entry)
    return entry
