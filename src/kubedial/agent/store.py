"""The agent's state on disk. Every release must read the layout in docs/node-files.md."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from kubedial.agent import durable
from kubedial.agent.state import Checkpoint, State, digest_of
from kubedial.api.nodeconfig import FILES_PREFIX, STORE_FOLDER, Revision
from kubedial.engine.dropin import DROP_IN_NAME
from kubedial.errors import KubedialError

FORMAT = 1
DEFAULT_FOLDER = Path(STORE_FOLDER)

_CHECKPOINT_KEYS = ("active", "lastKnownGood")


class CorruptStoreError(Exception):
    """The store cannot be believed. Says what is wrong with it."""


class Store:
    def __init__(self, folder: Path = DEFAULT_FOLDER) -> None:
        self.folder = folder
        self._format = folder / "meta/format"
        self._state = folder / "meta/state.json"
        self._paused = folder / "meta/paused"
        self._confirmed = folder / "meta/confirmed"
        self._checkpoints = folder / "checkpoints"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps every other agent out. The lock is on the folder, so it needs no free space."""
        self._create()
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise KubedialError(
                    f"another agent is using {self.folder}",
                    "Only one can run on a node. See it with: systemctl status kubedial-agent",
                ) from None
            yield
        finally:
            os.close(descriptor)

    def load(self) -> State | None:
        """None if nothing has been saved. Raises CorruptStoreError."""
        written = (durable.read(self._format) or b"").strip()
        if written.isdigit() and int(written) > FORMAT:
            raise KubedialError(
                f"{self.folder} has format {int(written)}, and this agent reads up to {FORMAT}",
                "A newer kubedial wrote it. Install that version again.",
            )
        if not self._state.exists():
            return None
        try:
            fields = msgspec.json.decode(self._state.read_bytes(), type=dict[str, Any])
            checkpoints = {key: self._load_checkpoint(str(fields[key])) for key in _CHECKPOINT_KEYS}
            return msgspec.convert(fields | checkpoints, State)
        except KeyError as error:
            raise CorruptStoreError(f"{self._state} lacks {error}") from None
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise CorruptStoreError(f"{self._state} cannot be read: {error}") from None

    def save(self, state: State) -> None:
        """Replacing the state file is the one step that commits. What it names is there before."""
        self._create()
        durable.ensure(self._format, b"%d\n" % FORMAT)
        names = [self._save_checkpoint(each) for each in (state.active, state.last_known_good)]
        fields = msgspec.to_builtins(state, order="deterministic")
        durable.ensure(
            self._state, _pretty(fields | dict(zip(_CHECKPOINT_KEYS, names, strict=True)))
        )
        in_use = " ".join((*names, state.active.content, state.last_known_good.content))
        for entry in self._checkpoints.iterdir():
            if entry.name not in in_use:
                shutil.rmtree(entry, ignore_errors=True)

    def unpack(self, revisions: Iterable[Revision]) -> None:
        """Put each revision's files where its relative paths expect them."""
        self._create()
        for revision in revisions:
            folder = self._checkpoints / Path(revision.files_folder).name
            for file in revision.files:
                # The API server checks the names too, but this runs as root.
                if (
                    file.name != Path(file.name).name
                    or file.name in ("", "..")
                    or "\0" in file.name
                ):
                    raise KubedialError(
                        f"{file.name!r} is not a name for a file", "Rename that key."
                    )
                durable.ensure(folder / file.name, file.content)

    def set_aside(self) -> None:
        """Keep the latest corrupt store for whoever wants to know what happened to it."""
        kept = self.folder / "corrupt"
        shutil.rmtree(kept, ignore_errors=True)
        # The kubelet may be using the unpacked files, so those stay.
        records = [p for p in self._checkpoints.glob("*") if not p.name.startswith(FILES_PREFIX)]
        for path in (self._state, self._format, *records):
            with contextlib.suppress(OSError):
                kept.mkdir(exist_ok=True)
                path.replace(kept / path.name)

    @property
    def paused(self) -> bool:
        return self._paused.exists()

    def pause(self) -> None:
        self._create()
        durable.write(self._paused, b"")

    def resume(self) -> None:
        durable.remove(self._paused)

    @property
    def confirmed(self) -> str:
        """A digest of the configuration that /configz last bore out."""
        return (durable.read(self._confirmed) or b"").decode(errors="replace").strip()

    def confirm(self, digest: str) -> None:
        durable.write(self._confirmed, f"{digest}\n".encode())

    def remove(self, but_files_named_in: str) -> None:
        """A drop-in that stays on the node may name files that were unpacked here."""
        unpacked = self._checkpoints.glob(f"{FILES_PREFIX}*")
        needed = {each for each in unpacked if each.name in but_files_named_in}
        others = {*self.folder.glob("*"), *self._checkpoints.glob("*")} - {self._checkpoints}
        for folder in others - needed if needed else {self.folder}:
            shutil.rmtree(folder, ignore_errors=True)

    def _create(self) -> None:
        # Checkpoints hold whatever profiles set, secrets included.
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _save_checkpoint(self, checkpoint: Checkpoint) -> str:
        record = msgspec.to_builtins(checkpoint.but(drop_in=""))
        folder = self._checkpoints / digest_of(record, checkpoint.drop_in)
        durable.ensure(folder / DROP_IN_NAME, checkpoint.drop_in.encode())
        durable.ensure(folder / "checkpoint.json", _pretty(record))
        return folder.name

    def _load_checkpoint(self, name: str) -> dict[str, Any]:
        folder = self._checkpoints / name
        try:
            drop_in = (folder / DROP_IN_NAME).read_bytes().decode()
            record = msgspec.json.decode((folder / "checkpoint.json").read_bytes(), type=dict)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise CorruptStoreError(f"{folder} cannot be read: {error}") from None
        if digest_of(record, drop_in) != name:
            raise CorruptStoreError(f"{folder} does not hold what its name says")
        return {**record, "dropIn": drop_in}


def _pretty(data: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(data)) + b"\n"
