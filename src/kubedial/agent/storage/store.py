"""Saves the agent's state. Every release must be able to read the layout in docs/node-files.md."""

import contextlib
import fcntl
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from kubedial.agent.decide.state import AppliedConfig, State, compute_digest
from kubedial.agent.storage import atomic_files
from kubedial.api.nodeconfig import FILES_PREFIX, STORE_DIRECTORY, Revision
from kubedial.engine.change.dropin import DROP_IN_NAME
from kubedial.errors import KubedialError

FORMAT = 1
STORE_PATH = Path(STORE_DIRECTORY)
RUNTIME_DIRECTORY = Path("/run/kubedial")
"""It holds what must not outlast a boot."""
PAUSED_FILE = "meta/paused"

_CHECKPOINT_KEYS = ("active", "lastKnownGood")


class CorruptStoreError(Exception):
    """The store is damaged. The message says how."""


class Store:
    def __init__(self, directory: Path = STORE_PATH) -> None:
        self.directory = directory
        self._format = directory / "meta/format"
        self._state = directory / "meta/state.json"
        self._paused = directory / PAUSED_FILE
        self._confirmed = directory / "meta/confirmed"
        self._checkpoints = directory / "checkpoints"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep every other agent out. The lock is on the directory, so it needs no free space."""
        self._create()
        with atomic_files.open_descriptor(self.directory) as descriptor:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise KubedialError(
                    f"another agent is using {self.directory}",
                    "Only one can run on a node. See it with: systemctl status kubedial-agent",
                ) from None
            yield

    def load(self) -> State | None:
        """Return the saved state, or None if there is none. Raises CorruptStoreError."""
        written = (atomic_files.read(self._format) or b"").strip()
        if written.isdigit() and int(written) > FORMAT:
            raise KubedialError(
                f"{self.directory} has format {int(written)}, and this agent reads up to {FORMAT}",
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
        """Save the state atomically: first its checkpoints, and then the file that names them."""
        self._create()
        atomic_files.ensure(self._format, b"%d\n" % FORMAT)
        names = [self._save_checkpoint(each) for each in (state.active, state.last_known_good)]
        fields = msgspec.to_builtins(state, order="deterministic")
        atomic_files.ensure(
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
            directory = self._checkpoints / Path(revision.files_directory).name
            for file in revision.files:
                # The API server checks the names too, but this runs as root.
                if file.name in ("", ".", "..") or "/" in file.name or "\0" in file.name:
                    message = f"{file.name!r} is not a name for a file"
                    raise KubedialError(message, "Rename that key of the ConfigMap.")
                atomic_files.ensure(directory / file.name, file.content)

    def set_aside(self) -> None:
        """Move a corrupt store to `corrupt/`, where someone can find out what happened to it."""
        kept = self.directory / "corrupt"
        shutil.rmtree(kept, ignore_errors=True)
        # The kubelet may be using the unpacked files, so those stay.
        records = [p for p in self._checkpoints.glob("*") if not p.name.startswith(FILES_PREFIX)]
        for path in (self._state, self._format, *records):
            with contextlib.suppress(OSError):
                kept.mkdir(exist_ok=True)
                path.replace(kept / path.name)

    @property
    def has_state(self) -> bool:
        return self._state.exists()

    @property
    def paused(self) -> bool:
        return self._paused.exists()

    def pause(self) -> None:
        self._create()
        atomic_files.write(self._paused, b"")

    def resume(self) -> None:
        atomic_files.remove(self._paused)

    @property
    def confirmed(self) -> str:
        """The digest of the configuration that /configz last confirmed."""
        return atomic_files.read_text(self._confirmed).strip()

    def confirm(self, digest: str) -> None:
        atomic_files.write(self._confirmed, f"{digest}\n".encode())

    def remove(self, but_files_named_in: str) -> None:
        """Remove the store, except for unpacked files that this text of a kept drop-in names."""
        unpacked = self._checkpoints.glob(f"{FILES_PREFIX}*")
        needed = {each for each in unpacked if each.name in but_files_named_in}
        others = {*self.directory.glob("*"), *self._checkpoints.glob("*")} - {self._checkpoints}
        for directory in others - needed if needed else {self.directory}:
            shutil.rmtree(directory, ignore_errors=True)

    def _create(self) -> None:
        # Checkpoints hold whatever profiles set, secrets included.
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _save_checkpoint(self, checkpoint: AppliedConfig) -> str:
        record = msgspec.to_builtins(checkpoint.replace(drop_in=""))
        directory = self._checkpoints / compute_digest(record, checkpoint.drop_in)
        atomic_files.ensure(directory / DROP_IN_NAME, checkpoint.drop_in.encode())
        atomic_files.ensure(directory / "checkpoint.json", _pretty(record))
        return directory.name

    def _load_checkpoint(self, name: str) -> dict[str, Any]:
        directory = self._checkpoints / name
        try:
            drop_in = (directory / DROP_IN_NAME).read_bytes().decode()
            record = msgspec.json.decode((directory / "checkpoint.json").read_bytes(), type=dict)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise CorruptStoreError(f"{directory} cannot be read: {error}") from None
        if compute_digest(record, drop_in) != name:
            raise CorruptStoreError(f"{directory} does not match the digest in its name")
        return {**record, "dropIn": drop_in}


def _pretty(data: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(data)) + b"\n"
