"""The kubelet on this node: what its next start will load, and what the present one did load."""

import contextlib
import functools
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kubedial.agent import durable, ondemand
from kubedial.agent.state import Record, digest_of
from kubedial.engine.dropin import Values, drop_in_path, drop_in_text, with_drop_in
from kubedial.engine.effective import Effective
from kubedial.engine.flags import flag_value
from kubedial.engine.layers import Layers
from kubedial.engine.loading import load_best_effort
from kubedial.engine.release import Release
from kubedial.errors import KubedialError
from kubedial.sources.files import read_layers
from kubedial.sources.units import Command, Unit

RUNTIME_FOLDER = Path("/run/kubedial")
STAGED_PREFIXES = (".kubedial-", ".90-kubedial")
"""Our own files in the drop-in folder that are not the drop-in."""


class Setup(Record, frozen=True, kw_only=True):
    """All that decides how a kubelet behaves."""

    program: str
    version: str
    layers: Layers

    @property
    def release(self) -> Release:
        return Release.parse(self.version)

    @property
    def drop_in(self) -> str:
        files = self.layers.drop_ins.files if self.layers.drop_ins else ()
        ours = (file for file in files if file.path == drop_in_path(self.layers))
        return "".join(file.content.decode(errors="replace") for file in ours)

    @property
    def kubeconfig(self) -> str:
        """Empty for a kubelet without an API server."""
        path = flag_value(self.layers.flags, "kubeconfig")
        return str(Path(self.layers.working_directory, path)) if path else ""

    @property
    def surroundings(self) -> str:
        """A digest of all but our drop-in. A file that the kubelet passes over is no part of it."""
        layers = with_drop_in(self.layers, None)
        files = layers.drop_ins.files if layers.drop_ins else ()
        return digest_of(self.version, repr((layers.config, files, layers.flags)))

    def with_values(self, values: Values) -> "Setup":
        """The same, with these in our drop-in."""
        if not (values or self.layers.drop_ins):
            return self
        return self.but(layers=with_drop_in(self.layers, drop_in_text(values) if values else None))

    def loaded_with(self, values: Values) -> Effective:
        return effective_of(self.with_values(values).layers, self.release)

    def paths(self) -> Iterator[str]:
        if self.layers.config:
            yield self.layers.config.path
        if folder := self.layers.drop_ins:
            yield from dict.fromkeys(
                [folder.path, *(str(Path(f.path).parent) for f in folder.files)]
            )
            yield from (file.path for file in folder.files)


class Run(Record, frozen=True, kw_only=True):
    """One start of the kubelet."""

    id: str
    setup: Setup
    """As it was on disk when this run was first seen."""
    edited_since: tuple[str, ...] = ()
    """Files that had already changed by then, so that what the run loaded is not known."""


@functools.lru_cache(maxsize=8)
def effective_of(layers: Layers, release: Release) -> Effective:
    return load_best_effort(layers, release)


def stamp_of(path: str) -> tuple[int, ...]:
    """Changes whenever the file does, whatever is done to its modification time."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (a Path costs more than the call, all day long)
    except (OSError, ValueError):
        return ()
    return stat.st_ino, stat.st_size, stat.st_ctime_ns


class Tracker:
    """Remembers what the running kubelet loaded, until the next boot and across agents."""

    def __init__(self, folder: Path = RUNTIME_FOLDER) -> None:
        self._file = folder / "run.json"
        self.run: Run | None = None
        with contextlib.suppress(msgspec.DecodeError):
            self.run = msgspec.json.decode(durable.read(self._file) or b"", type=Run)

    def follow(self, unit: Unit) -> Run | None:
        """The unit's present run, if a kubelet is running."""
        pid = unit.number("MainPID")
        if not pid:
            return None
        if self.run and self.run.id == unit["InvocationID"]:
            return self.run
        try:
            name, *flags = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
            # Before its exec, the process is still systemd or a wrapper script.
            if not Path(name).name.startswith("kubelet"):
                return None
            program = str(Path(f"/proc/{pid}/exe").readlink()).removesuffix(" (deleted)")
            version = _version_of(f"/proc/{pid}/exe")
        except (OSError, ValueError, KubedialError):
            return None
        setup = _setup(Command(program, tuple(flags)), version, unit)
        started = time.time() - time.monotonic() + unit.seconds("ExecMainStartTimestampMonotonic")
        edited = [path for path in setup.paths() if changed_since(path, started)]
        self.run = Run(id=unit["InvocationID"], setup=setup, edited_since=tuple(edited))
        with contextlib.suppress(OSError, UnicodeError):
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            durable.write(self._file, msgspec.json.encode(self.run))
        return self.run

    def next_start(self, unit: Unit) -> Setup:
        """As it will be with a drop-in of ours. Raises KubedialError if there is no kubelet."""
        earlier = self.run.setup if self.run else None
        command = unit.command(earlier.layers.flags if earlier else ())
        if unit["LoadState"] != "loaded" or command is None:
            raise KubedialError(
                "this machine has no kubelet: systemd knows no kubelet.service",
                "Run this on a node. kubedial cannot manage a kubelet that is embedded in another "
                "program, as in k3s.",
            )
        if earlier and not _is_kubelet(command.program):
            # What a wrapper will run can only be told from what it ran last.
            command = Command(earlier.program, earlier.layers.flags)
        if ondemand.is_set_up(unit):
            command = Command(command.program, ondemand.with_flag(command.arguments))
        return _setup(command, _version_of(command.program), unit)


def _setup(command: Command, version: str, unit: Unit) -> Setup:
    layers = read_layers(command.arguments, unit.working_directory)
    if folder := layers.drop_ins:
        skipped = tuple(
            s for s in folder.skipped if not Path(s.path).name.startswith(STAGED_PREFIXES)
        )
        folder = msgspec.structs.replace(folder, skipped=skipped)
        layers = msgspec.structs.replace(layers, drop_ins=folder)
    return Setup(program=command.program, version=version, layers=layers)


def changed_since(path: str, moment: float) -> bool:
    # Our own staging touches the folder too, so only a file's time says anything.
    stamp = stamp_of(path)
    return bool(stamp) and not Path(path).is_dir() and stamp[-1] / 1e9 > moment


def _is_kubelet(program: str) -> bool:
    try:
        with Path(program).open("rb") as file:
            return Path(program).name.startswith("kubelet") and file.read(4) == b"\x7fELF"
    except OSError:
        return False


_VERSIONS: dict[tuple[int, ...], str] = {}


def _version_of(program: str) -> str:
    stamp = stamp_of(program)
    if stamp not in _VERSIONS:
        if not _is_kubelet(program) and not program.startswith("/proc/"):
            raise KubedialError(
                f"kubelet.service runs {program}, which is not a kubelet binary",
                "If that is a wrapper, start the service, so that kubedial can see what it runs.",
            )
        try:
            words = subprocess.run(
                [program, "--version"], capture_output=True, text=True, timeout=20, check=True
            ).stdout.split()
            Release.parse(words[-1])
        except (OSError, IndexError, subprocess.SubprocessError, KubedialError):
            raise KubedialError(
                f"{program} does not say its version", f"Check that `{program} --version` works."
            ) from None
        _VERSIONS[stamp] = words[-1]
    return _VERSIONS[stamp]
