"""The real node: observing it, and the few things that the agent does to it."""

import contextlib
import os
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from kubedial.agent import durable, ondemand, systemd
from kubedial.agent.kubelet import Run, Setup, Tracker, effective_of, stamp_of
from kubedial.agent.lastwords import last_words, secrets_in
from kubedial.agent.observation import Kubelet, Observation, Probes, Runtime
from kubedial.agent.probes import probe, root_folder
from kubedial.agent.runtime import cgroup_driver, observe_runtime
from kubedial.agent.state import digest_of
from kubedial.engine.dropin import drop_in_path, with_drop_in
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.policy import POLICY_FILE, Policy
from kubedial.engine.validation import cgroups_named, paths_named, stale_checkpoints
from kubedial.errors import KubedialError
from kubedial.sources.facts import read_facts
from kubedial.sources.files import read_file
from kubedial.sources.policy import read_policy
from kubedial.sources.units import Unit

_NEXT = ".kubedial-next"
_FALLBACK = ".kubedial-fallback"
_MARKER = "kubedial-joined"


class Host:
    """Its attributes describe the node as of the latest `observe`."""

    unit: Unit
    on_disk: Setup
    run: Run | None
    policy: Policy

    def __init__(self, on_restart: Callable[[], None] = lambda: None) -> None:
        self._on_restart = on_restart
        self._tracker = Tracker()
        self._boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._last_words = ("", "")
        self._last_seen: tuple[Kubelet, int] | None = None
        self.refresh()

    def refresh(self) -> None:
        """Raises KubedialError if there is no kubelet, and OSError if systemd does not answer."""
        self.unit = Unit.show(systemd.KUBELET)
        self.run = self._tracker.follow(self.unit)
        self.on_disk = self._tracker.next_start(self.unit)
        self.policy = read_policy()
        unit, on_disk, command = self.unit, self.on_disk, self.unit.written_command()
        self._process = f"/proc/{unit.number('MainPID')}"
        self._watched = (
            *(*on_disk.paths(), on_disk.program, on_disk.kubeconfig),
            *(POLICY_FILE, str(Path(POLICY_FILE).parent)),
            *(*unit.environment_files, *unit.definition_files, command.program if command else ""),
        )

    @property
    def config(self) -> Effective:
        """Of the kubelet that runs, or else of the next one."""
        setup = self.run.setup if self.run else self.on_disk
        return effective_of(setup.layers, setup.release)

    @property
    def drop_in_path(self) -> Path:
        return Path(drop_in_path(self.on_disk.layers))

    @property
    def marker(self) -> Path:
        return Path(root_folder(self.config), _MARKER)

    def fingerprint(self) -> object:
        """Cheap to take, and changes with the kubelet's process or any file that it depends on."""
        return os.access(self._process, os.F_OK), list(map(stamp_of, self._watched))

    def observe(self, last_known_good: str | None = None) -> Observation:
        """Everything but the API server's word. `last_known_good` is that drop-in's text."""
        self.refresh()
        now, date = time.monotonic(), datetime.now(UTC)
        kubelet = self._kubelet(now, date)
        run, on_disk = self.run, self.on_disk
        crashed = kubelet.phase == "crashed"
        # Not from the layers: the file is ours to keep even if the kubelet has lost its flag.
        drop_in = read_file(str(self.drop_in_path)).content.decode(errors="replace")
        ours_edited = run is not None and str(self.drop_in_path) in run.edited_since
        credentials = stamp_of(on_disk.kubeconfig)
        return Observation(
            now=now,
            date=date,
            boot_id=self._boot_id,
            kubelet=kubelet,
            release=on_disk.release,
            credentials=digest_of(credentials) if credentials else "",
            marked=self.marker.exists(),
            binary=digest_of(on_disk.version, stamp_of(on_disk.program)),
            surroundings=on_disk.surroundings,
            policy=digest_of(self.policy),
            drop_in=drop_in,
            loaded_drop_in=run.setup.drop_in if run and not ours_edited else None,
            stale_checkpoints=stale_checkpoints(self.config, self.facts()) if crashed else (),
            probes=probe(self.config) if run else Probes(finished_starting=False),
            runtime=self._runtime(last_known_good),
        )

    def facts(self, *candidates: Effective) -> HostFacts:
        """Of this host, and of the files and cgroups that its configuration or these name."""
        configs = (self.config, *candidates)
        facts = read_facts(
            {path for config in configs for path in paths_named(config)},
            {name for config in configs for name in cgroups_named(config)},
            root_folder(self.config),
            self.unit.number("MainPID") or None,
        )
        driver = cgroup_driver(configs[-1].get("containerRuntimeEndpoint", default=""))
        return msgspec.structs.replace(
            facts, runtime_cgroup_driver=driver.name, runtime_reports_cgroup_driver=driver.reported
        )

    def staged_fallback(self) -> str | None:
        content = durable.read(self.drop_in_path.with_name(_FALLBACK))
        return None if content is None else content.decode(errors="replace")

    def stage(self, drop_in: str, fallback: str) -> None:
        durable.ensure(self.drop_in_path.with_name(_FALLBACK), fallback.encode())
        if drop_in:
            durable.ensure(self.drop_in_path.with_name(_NEXT), drop_in.encode())

    def put(self, drop_in: str) -> None:
        target = self.drop_in_path
        if drop_in and ondemand.is_set_up(self.unit):
            ondemand.turn_on(self.unit)
        staged = (target.with_name(name) for name in (_NEXT, _FALLBACK))
        if not drop_in:
            durable.remove(target)
        elif ready := next(
            (each for each in staged if durable.read(each) == drop_in.encode()), None
        ):
            durable.move(ready, target)
        else:
            durable.write(target, drop_in.encode())

    def unstage(self) -> None:
        for name in (_NEXT, _FALLBACK):
            durable.remove(self.drop_in_path.with_name(name))
        if ondemand.is_set_up(self.unit):
            ondemand.align(self.unit)

    def mark(self) -> None:
        durable.ensure(self.marker, b"kubedial forgets this node's configuration after a reset.\n")

    def restart(self, set_aside: tuple[str, ...]) -> None:
        for name in set_aside:
            checkpoint = Path(root_folder(self.config), name)
            with contextlib.suppress(FileNotFoundError):
                durable.move(checkpoint, checkpoint.with_name(f"{name}.kubedial"))
        if ondemand.is_set_up(self.unit):
            ondemand.align(self.unit)
        systemd.restart_kubelet()
        self._on_restart()

    def _kubelet(self, now: float, date: datetime) -> Kubelet:
        unit = self.unit
        phase = systemd.phase_of(unit)
        age = now - unit.seconds("ExecMainStartTimestampMonotonic")
        kubelet = Kubelet(
            phase=phase,
            run=unit["InvocationID"],
            changed_at=unit.seconds("StateChangeTimestampMonotonic"),
            started_at=date - timedelta(seconds=age),
            last_words=self._why_it_crashed(unit["InvocationID"]) if phase == "crashed" else "",
        )
        return self._missed_crash(kubelet) or kubelet

    def _missed_crash(self, kubelet: Kubelet) -> Kubelet | None:
        """A unit that restarts at once can crash and be back between two looks."""
        last_seen, restarts = self._last_seen, self.unit.number("NRestarts")
        self._last_seen = (kubelet, restarts)
        if last_seen is None or kubelet.phase != "running" or restarts <= last_seen[1]:
            return None
        earlier = last_seen[0]
        if earlier.phase != "running" or not systemd.has_crashed(earlier.run):
            return None
        words = self._why_it_crashed(earlier.run)
        return msgspec.structs.replace(
            earlier, phase="crashed", changed_at=kubelet.changed_at, last_words=words
        )

    def _why_it_crashed(self, run: str) -> str:
        if self._last_words[0] != run:
            words = last_words(systemd.output_of(run), secrets_in(self.config))
            self._last_words = (run, words or "it printed nothing. See: journalctl -u kubelet")
        return self._last_words[1]

    def _runtime(self, last_known_good: str | None) -> Runtime:
        field = "containerRuntimeEndpoint"
        runtime = observe_runtime(self.config.get(field, default=""))
        if runtime.problem and last_known_good is not None:
            # A change that names a wrong socket is no outage of the runtime.
            layers = with_drop_in(self.on_disk.layers, last_known_good or None)
            usual = effective_of(layers, self.on_disk.release).get(field, default="")
            return runtime if usual == self.config.get(field) else observe_runtime(usual)
        return runtime


def this_node(on_restart: Callable[[], None] = lambda: None) -> Host:
    try:
        return Host(on_restart)
    except OSError as error:
        raise KubedialError(
            f"no kubelet was found, because systemd cannot be asked: {error.strerror or error}",
            "Run this on a node whose kubelet is a systemd service.",
        ) from None
