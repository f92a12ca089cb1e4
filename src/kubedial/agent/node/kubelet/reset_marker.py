"""Keeps a marker in the kubelet's directory, whose absence shows that the node has been reset.

The marker is also absent while the directory's file system is not mounted. A reset empties the
directory and leaves it in place, so the two are told apart by whether it is the same directory.
"""

import os
import re
from pathlib import Path

import msgspec

from kubedial.agent.decide.state import Record
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.store import STORE_PATH

NAME = "kubedial-joined"

_TEXT = b"kubedial forgets this node's configuration after a reset.\n"
_RECORD = STORE_PATH / "meta/kubelet-folder.json"


class _Place(Record, frozen=True, kw_only=True):
    """What identifies the directory in which the marker was left."""

    boot_id: str
    mount_point: str
    inode: int


def write(directory: Path, boot_id: str) -> None:
    atomic_files.ensure(directory / NAME, _TEXT)
    atomic_files.ensure(_RECORD, msgspec.json.encode(_identify(directory, boot_id)))


def is_place_recorded(directory: Path, boot_id: str) -> bool:
    return atomic_files.read_json(_RECORD, _Place) == _identify(directory, boot_id)


def awaits_mount(directory: Path, boot_id: str) -> bool:
    """Return True if the marker is missing because it was left in another directory."""
    if (directory / NAME).exists() or not (earlier := atomic_files.read_json(_RECORD, _Place)):
        return False
    now = _identify(directory, boot_id)
    # Within one boot, a new directory on the same mount is from a reset that removed the old one.
    replaced_over_a_boot = now.boot_id != earlier.boot_id and now.inode != earlier.inode
    return now.mount_point != earlier.mount_point or replaced_over_a_boot


def find_mount_point(directory: Path) -> Path:
    """Return where the file system that holds the directory, or would hold it, is mounted."""
    real = Path(os.path.realpath(directory))
    existing = [each for each in (real, *real.parents) if each.exists()]
    own = _read_mount_id(existing[0])
    return [each for each in existing if _read_mount_id(each) == own][-1]


def _identify(directory: Path, boot_id: str) -> _Place:
    inode = directory.stat().st_ino if directory.exists() else 0
    return _Place(boot_id=boot_id, mount_point=str(find_mount_point(directory)), inode=inode)


def _read_mount_id(path: Path) -> list[str]:
    """Return the mount's ID, which unlike the device number also tells bind mounts apart."""
    with atomic_files.open_descriptor(path, os.O_PATH) as descriptor:
        return re.findall(r"mnt_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{descriptor}").read_text())
