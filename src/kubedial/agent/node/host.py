"""Observes the real node, and makes the agent's changes to it."""

import contextlib
import logging
import os
import shlex
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from kubedial.agent.decide.migration import list_text_digests
from kubedial.agent.decide.observation import Observation, Probes, Runtime
from kubedial.agent.decide.state import compute_digest, digest_other_layers
from kubedial.agent.node import wrapper_status
from kubedial.agent.node.cgroup_limits import CgroupLimits
from kubedial.agent.node.kubelet import provisioning, reset_marker
from kubedial.agent.node.kubelet.local_config import digest_local_config
from kubedial.agent.node.kubelet.probes import get_root_dir, probe
from kubedial.agent.node.kubelet.sign_in import EnvironmentTracker, SignIn
from kubedial.agent.node.launchers.choice import find_launcher
from kubedial.agent.node.pods.cri import ask_cgroup_driver, get_endpoint, observe_runtime
from kubedial.agent.node.units import fallback, legacy_drop_in
from kubedial.agent.node.units.systemd import read_mount_time
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.staging import DropInFiles
from kubedial.engine.change.dropin import Values, drop_in_path
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.engine.change.policy import POLICY_FILE, Policy
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.validation import (
    find_stale_checkpoints,
    list_named_cgroups,
    list_named_files,
    list_named_paths,
)
from kubedial.errors import KubedialError
from kubedial.sources.facts import read_facts
from kubedial.sources.files import file_stamp, read_file
from kubedial.sources.flag_origins import with_flag_lines
from kubedial.sources.named_files import FileInspector
from kubedial.sources.policy import read_policy

log = logging.getLogger(__name__)

_START_TIME_FIELD = 19  # In /proc/PID/stat, counted from after the name.


class Host:
    """The node. Its attributes are as of the latest `refresh` or `observe`."""

    on_disk: KubeletInputs
    """What the kubelet's next start will load."""
    running: KubeletProcess | None
    """The kubelet that is running, if one is."""
    policy: Policy
    sign_in: SignIn

    def __init__(self, on_restart: Callable[[], None] = lambda: None) -> None:
        self._on_restart = on_restart
        self.launcher = find_launcher()
        self._boot_id = _read_boot_id()
        self._files = FileInspector()
        self.limits = CgroupLimits()
        self._environment = EnvironmentTracker()
        self._was_up = False
        self.refresh()

    def refresh(self) -> None:
        """Read the node again. Raises KubedialError without a kubelet, OSError without systemd."""
        running, on_disk, self._pid, sources, places = self.launcher.read()
        self.on_disk = with_flag_lines(on_disk, self.launcher.unit, places)
        self.running = running and msgspec.structs.replace(
            running, inputs=with_flag_lines(running.inputs, self.launcher.unit, places)
        )
        self.policy = read_policy()
        self._recent_facts: HostFacts | None = None
        environment = self._environment.read(self._pid if self.running else 0, self.launcher.unit)
        self.sign_in = SignIn.of(self.on_disk, environment)
        self._watched = (
            *(*self.on_disk.paths(), self.on_disk.program, self.on_disk.kubeconfig),
            *(POLICY_FILE, str(Path(POLICY_FILE).parent), *sources),
        )

    @property
    def config(self) -> Effective:
        """The configuration of the kubelet that runs, or else of the next one."""
        return (self.running.inputs if self.running else self.on_disk).config

    @property
    def flags_unavailable(self) -> str:
        """Why the kubelet's next start would not get our edits to its flags, if it would not."""
        if (info := self.launcher.info).flag_setting:
            return f"{info.title} writes the kubelet's flags. Edit {info.flag_setting}"
        return wrapper_status.explain_flags_unavailable(self.launcher.unit, self.config)

    @property
    def drop_in_path(self) -> Path:
        return Path(drop_in_path(self.on_disk.layers))

    @property
    def drop_in_files(self) -> DropInFiles:
        return DropInFiles(self.drop_in_path)

    @property
    def root_dir(self) -> Path:
        return Path(get_root_dir(self.config))

    def fingerprint(self) -> object:
        """Return a cheap value that changes with the kubelet's process and with its files."""
        return os.access(f"/proc/{self._pid}", os.F_OK), [*map(file_stamp, self._watched)]

    def observe(self, last_known_good: str | None = None) -> Observation:
        """Return all that the node itself shows. `last_known_good` is that drop-in's text."""
        fallback_ran = fallback.has_run()  # First, so that we also see all that it has changed.
        self.launcher = find_launcher(self.launcher)
        self.refresh()
        now, date = time.monotonic(), datetime.now(UTC)
        kubelet = self.launcher.observe(self.config)
        run, on_disk = self.running, self.on_disk
        crashed = kubelet.phase == "crashed"
        # Not from the layers: the file is ours to keep even if the kubelet has lost its flag.
        drop_in = read_file(str(self.drop_in_path)).content.decode(errors="replace")
        ours_edited = run is not None and str(self.drop_in_path) in run.edited_since
        probes = probe(self.config) if run else Probes(finished_starting=False)
        self._was_up |= probes.finished_starting
        root, boot_id = self.root_dir, self._boot_id
        return Observation(
            now=now,
            date=date,
            boot_id=boot_id,
            kubelet=kubelet,
            launcher=self.launcher.info,
            release=on_disk.release,
            kubeconfig_digest=provisioning.digest_kubeconfig(on_disk),
            has_reset_marker=(root / reset_marker.NAME).exists(),
            marker_place_recorded=reset_marker.is_place_recorded(root, boot_id),
            awaits_mount=not probes.finished_starting and reset_marker.awaits_mount(root, boot_id),
            mounted_at=read_mount_time(reset_marker.find_mount_point(root)) if crashed else 0,
            missing_file="" if self._was_up else provisioning.describe_missing_file(on_disk),
            files_written_at=provisioning.read_write_time(on_disk) if crashed else 0,
            binary_digest=compute_digest(on_disk.version, file_stamp(on_disk.program)),
            other_layers_digest=digest_other_layers(on_disk),
            text_digests=list_text_digests(on_disk),
            local_config=digest_local_config(on_disk),
            policy_digest=compute_digest(self.policy),
            drop_in=drop_in,
            loaded_drop_in=run.inputs.drop_in if run and not ours_edited else None,
            stale_checkpoints=find_stale_checkpoints(self.config, self.facts()) if crashed else (),
            fallback_ran=fallback_ran,
            probes=probes,
            runtime=self._observe_runtime(last_known_good),
        )

    def facts(self, *candidates: Effective) -> HostFacts:
        """Return facts about the host, and the files and cgroups that any configuration names."""
        configs, cwd = (self.config, *candidates), self.on_disk.layers.working_directory
        facts = read_facts(
            {path for config in configs for path in list_named_paths(config)},
            {name for config in configs for name in list_named_cgroups(config)},
            get_root_dir(self.config),
            self._pid or None,
            cwd=cwd,
        )
        named = (each for config in configs for each in list_named_files(config))
        driver = ask_cgroup_driver(get_endpoint(configs[-1]))
        return msgspec.structs.replace(
            facts,
            file_faults=self._files.find_faults(named, cwd),
            runtime_cgroup_driver=driver.name,
            runtime_reports_cgroup_driver=driver.reported,
        )

    def recent_facts(self) -> HostFacts:
        """Like `facts`, but read only once for each refresh. No check of a change may use it."""
        self._recent_facts = self._recent_facts or self.facts()
        return self._recent_facts

    def stage(self, drop_in: str, fallback: str) -> None:
        self.drop_in_files.stage(drop_in, fallback)

    def arm_fallback(self, tried: Values, good: Values, set_aside: tuple[str, ...]) -> None:
        """Have systemd go back from `tried` to `good`, which is staged, if the agent stops."""
        before, after = self.on_disk.loaded_with(good), self.on_disk.loaded_with(tried)
        self.limits.record(self.config, before, after)
        target = self.drop_in_path
        if good:
            commands = [_build_move_command(self.drop_in_files.staged_fallback, target)]
        else:
            commands = [shlex.join(["rm", "-f", str(target)])]
            commands += legacy_drop_in.build_undo_commands(self.launcher.unit)
        commands.append(shlex.join(["sync", str(target.parent)]))
        commands += (_build_move_command(*self._locate_checkpoint(name)) for name in set_aside)
        limits = self.limits.build_commands(after, before)
        fallback.arm(fallback.build_script(self.launcher.unit.name, commands, limits))

    def put(self, drop_in: str) -> None:
        """Make this text our drop-in. Empty text removes it."""
        if drop_in:  # The flag comes first, so that no start can miss the file.
            legacy_drop_in.write_flag_file(self.launcher.unit)
        self.drop_in_files.put(drop_in)

    def unstage(self) -> None:
        self.drop_in_files.unstage()
        legacy_drop_in.reconcile(self.launcher.unit)

    def mark(self) -> None:
        reset_marker.write(self.root_dir, self._boot_id)

    def clean_up(self) -> None:
        """Remove the staged files, the marker and old checkpoints, and release cgroup limits."""
        self.refresh()
        self.unstage()
        if self.running:
            self.limits.release(self.config)
        for file in (self.root_dir / reset_marker.NAME, *self.root_dir.glob("*_state.kubedial")):
            atomic_files.remove(file)

    def restart(self, set_aside: tuple[str, ...]) -> None:
        """Set these checkpoints of the kubelet aside and restart it, unless it was stopped."""
        for name in set_aside:
            with contextlib.suppress(FileNotFoundError):
                atomic_files.move(*self._locate_checkpoint(name))
        legacy_drop_in.reconcile(self.launcher.unit)
        try:
            self._restore_limits()
        except OSError as error:  # The restart matters more.
            log.warning("cannot restore the cgroups' limits", extra={"error": str(error)})
        self.launcher.restart()
        self._on_restart()

    def _locate_checkpoint(self, name: str) -> tuple[Path, Path]:
        """Return the path of a checkpoint of the kubelet, and where it is set aside."""
        return self.root_dir / name, self.root_dir / f"{name}.kubedial"

    def _restore_limits(self) -> None:
        if not (self.limits.recorded or self.limits.find_enforced(self.config)):
            return
        drop_in = atomic_files.read_text(self.drop_in_path) if self.on_disk.layers.drop_ins else ""
        upcoming = self.on_disk.with_drop_in(drop_in).config
        with contextlib.suppress(OSError):  # A full disk must not prevent the restore.
            self.limits.record(self.config, upcoming)
        self.limits.restore(self.config, upcoming)

    def _observe_runtime(self, last_known_good: str | None) -> Runtime:
        endpoint = get_endpoint(self.config)
        runtime = observe_runtime(endpoint)
        if runtime.problem and last_known_good is not None:
            # A change that names a wrong socket is not an outage of the runtime.
            known_good = get_endpoint(self.on_disk.with_drop_in(last_known_good).config)
            return runtime if known_good == endpoint else observe_runtime(known_good)
        return runtime


def _build_move_command(source: Path, target: Path) -> str:
    return f"[ ! -e {shlex.quote(str(source))} ] || {shlex.join(['mv', str(source), str(target)])}"


def open_host(on_restart: Callable[[], None] = lambda: None) -> Host:
    try:
        return Host(on_restart)
    except OSError as error:
        raise KubedialError(
            f"no kubelet was found, because systemd cannot be asked: {error.strerror or error}",
            "Run this on a node whose kubelet is a systemd service.",
        ) from None


def _read_boot_id() -> str:
    """Return the kernel's boot ID, and init's start time for a node that is a container."""
    init_started = Path("/proc/1/stat").read_text().rpartition(")")[2].split()[_START_TIME_FIELD]
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {init_started}"
