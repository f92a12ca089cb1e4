"""A node on a virtual clock, on which the real reconciler, checks and file staging run.

Only the kubelet, systemd, the API server and the disk are imitated. tests/real/test_agent*.py hold
real kubelets to each behaviour that is imitated here.
"""

import errno
import functools
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import msgspec

from kubedial.agent.decide.configz import ConfigzResult
from kubedial.agent.decide.migration import list_text_digests
from kubedial.agent.decide.observation import (
    KubeletUnit,
    NodeSnapshot,
    Observation,
    Probes,
    Runtime,
)
from kubedial.agent.decide.state import State, digest_other_layers
from kubedial.agent.node.units import kubelet_service
from kubedial.agent.reconciler import Reconciler
from kubedial.agent.storage.staging import DropInFiles
from kubedial.api.core import Lease, LeaseSpec, Node, Pod
from kubedial.api.meta import ObjectMeta
from kubedial.api.nodeconfig import Assignment, NodeConfigSpec, NodeKubeletConfig, Revision
from kubedial.engine.change.dropin import DEFAULT_DIRECTORY, DROP_IN_NAME
from kubedial.engine.change.gate import NodeView
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.engine.change.policy import Policy
from kubedial.engine.documents import read_plain
from kubedial.engine.facts import HostFacts
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.release import Release
from kubedial.sources.units import Unit

# Values of maxPods that pass every check, and then misbehave.
CRASHES, CRASHES_LATE, HANGS, LOSES_LEASE, REJECTS_POD, LOSES_STATIC_POD = range(201, 207)
UNREADIES_POD, LOSES_DEVICES, CUTS_THE_NODE_OFF, AWAITS_CERTIFICATE, FLAPS = range(207, 212)
REFUSED_BY_THE_BINARY = 212
INVALID = -1

STEP = 0.5
RESTART_DELAY = 10
DROP_IN = Path(DEFAULT_DIRECTORY, DROP_IN_NAME)
EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
HEADER = b"apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"


class AgentKilled(BaseException):
    pass


def assignment(config, soak="10s", name=None, **options):
    """`config` is a value of maxPods, a partial configuration, or None for the local one."""
    if config is None:
        return Assignment(revisions=(), soak=soak, **options)
    content = config if isinstance(config, dict) else {"maxPods": config}
    revision = Revision(profile="p", revision=name or str(config), content=json.dumps(content))
    return Assignment(revisions=(revision,), soak=soak, **options)


_READY = {"conditions": [{"type": "Ready", "status": "True"}]}
_SILENT = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
_DAEMON_SET = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d"}


def _failed(reason, message=""):
    return {"phase": "Failed", "reason": reason, "message": message}


@functools.cache
def _node(cordoned, ready):
    node = {
        "metadata": {},
        "spec": {"unschedulable": cordoned},
        "status": _READY if ready else _SILENT,
    }
    return msgspec.convert(node, Node)


@functools.cache
def _pods(reasons, ready):
    running = {"phase": "Running"} | (_READY if ready else {})
    pods = [
        {
            "metadata": {"name": name, "namespace": "default", "uid": name}
            | {"ownerReferences": [_DAEMON_SET] * name.startswith("daemon")},
            "status": _failed(*reason.split(": ", 1)) if reason else running,
        }
        for name, reason in reasons
    ]
    return msgspec.convert(pods, tuple[Pod, ...])


@functools.cache
def _inputs(drop_in, local, flags, release):
    layers = Layers(
        config=File("/config.yaml", HEADER + local),
        drop_ins=DropInFolder(DEFAULT_DIRECTORY),
        flags=("--kubeconfig=/k", *flags),
    )
    inputs = KubeletInputs(program="/kubelet", version=f"v{release}.0", layers=layers)
    return inputs.with_drop_in(drop_in)


_digest_other_layers = functools.cache(digest_other_layers)
_list_text_digests = functools.cache(list_text_digests)


@functools.cache
def _loaded(drop_in):
    return read_plain(File("", drop_in.encode()))[0] if drop_in else {}


class World:
    def __init__(self):
        self.now = 1000.0
        self.boots = self.runs = self.restarts = self.writes = 0
        self.api_up = self.runtime_up = True
        self.obstacle = None
        self.runtime_since = self.mounted_at = self.files_written_at = 0
        self.restart_delay = RESTART_DELAY
        self.broken = self.paused = self.disk_full = self.cordoned = False
        self.has_start_limit = False
        self.kill_at_write, self.kill_is_power_cut = None, False
        self.binary_digest = "first"
        self.release, self.kubeconfig_digest, self.marked = Release(1, 34), "first", False
        self.local, self.flags, self.policy = b"", (), Policy()
        self.saved = None
        self.disk, self.unpacked = {}, []
        self._files = DropInFiles(DROP_IN, self)
        self.cpu_checkpoint = None
        self.pods = {"web": "", "db": ""}
        """The reason for which each has failed, if it has."""
        self.config = NodeKubeletConfig(metadata=ObjectMeta(name="n", generation=1))
        self._generation = 1
        self.statuses = []
        self._start_kubelet()
        self.now += 60
        self.start_agent()
        self.turn()

    # What tests do.

    def assign(self, config, frozen=False, **options):
        spec = NodeConfigSpec(assignment=assignment(config, **options), frozen=frozen)
        self._generation += 1
        metadata = ObjectMeta(name="n", generation=self._generation)
        self.config = NodeKubeletConfig(metadata=metadata, spec=spec)
        self.turn()

    def run(self, seconds):
        for _ in range(round(seconds / STEP)):
            self.now += STEP
            self._advance_kubelet()
            self.turn()

    def run_until(self, state, within):
        """Returns the seconds that it took."""
        began = self.now
        while self.status.state != state:
            assert self.now - began < within, f"still {self.status.state}: {self.status.error}"
            self.run(STEP)
        return self.now - began

    def promote(self, config):
        self.assign(config, soak="0s")
        self.run_until("Promoted", 10)

    def start_agent(self):
        state = msgspec.json.decode(self.saved, type=State) if self.saved else State()
        self.agent = Reconciler(state, self, self, self, lambda *_: (), lambda *_: ConfigzResult())

    def reboot(self, runtime_takes=1, mount_takes=0):
        self.boots += 1
        self.now += 30
        self.mounted_at = mount_takes and self.now + mount_takes
        self.runtime_since = self.now + runtime_takes
        self._start_kubelet()
        self.start_agent()

    def operator_restarts(self):
        self._start_kubelet()

    def operator_stops(self):
        self._enter("stopped")

    def kill_kubelet(self):
        self._enter("killed")

    def start_runtime(self):
        self.runtime_up, self.runtime_since = True, self.now

    @property
    def status(self):
        return self.agent.status

    @property
    def drop_in(self):
        return self.disk.get(DROP_IN, b"").decode()

    @drop_in.setter
    def drop_in(self, text):
        self.disk[DROP_IN] = text.encode()

    @property
    def next_start(self):
        return _inputs(self.drop_in, self.local, self.flags, self.release)

    @property
    def max_pods(self):
        return self.loaded.get("maxPods", 110)

    def turn(self):
        try:
            self.agent.reconcile(self._observe(), self._view(), self.config)
        except AgentKilled:
            self.reboot() if self.kill_is_power_cut else self.start_agent()
        else:
            if not self.statuses or self.statuses[-1] != self.status:
                self.statuses.append(self.status)

    # The kubelet and systemd.

    def _enter(self, phase):
        self.phase, self.changed_at = phase, self.now

    def _start_kubelet(self):
        self.runs += 1
        self.started_at = self.now
        self.loaded_text = self.drop_in
        self.process = KubeletProcess(id=str(self.runs), inputs=self.next_start)
        self.loaded = dict(_loaded(self.drop_in))
        if self.flags:
            self.loaded["maxPods"] = self.next_start.config.get("maxPods")
        self._enter("running")
        can_start = self._runtime_answers and self.now >= max(
            self.mounted_at, self.files_written_at
        )
        if not can_start or self.broken or self.max_pods in (CRASHES, INVALID):
            self._enter("crashed")

    def _advance_kubelet(self):
        age = self.now - self.started_at
        if self.phase in ("crashed", "killed") and self.now - self.changed_at >= self.restart_delay:
            self._start_kubelet()
        elif self.phase == "running":
            if self._checkpoint_is_stale or (self.max_pods == CRASHES_LATE and age >= 5):
                self._enter("crashed")
                return
            self.cpu_checkpoint = self.loaded.get("cpuManagerPolicy", "none")
            if self.max_pods == REJECTS_POD and age >= 1:
                self.pods["web"] = "OutOfpods"
            for name in [name for name in self.pods if not self.pods[name]][self.max_pods :]:
                self.pods[name] = "OutOfpods"

    @property
    def _checkpoint_is_stale(self):
        return self.cpu_checkpoint not in (None, self.loaded.get("cpuManagerPolicy", "none"))

    @property
    def _runtime_answers(self):
        return self.runtime_up and self.now >= self.runtime_since

    def _date(self, moment):
        return EPOCH + timedelta(seconds=moment)

    def _observe(self):
        up = self.phase == "running" and self.now > self.started_at and self.max_pods != HANGS
        crashed = self.phase == "crashed"
        static = frozenset() if self.max_pods == LOSES_STATIC_POD else frozenset({"system/etcd"})
        running = frozenset(f"default/{name}" for name in self.pods if not self.pods[name])
        reachable = self.api_up and self.max_pods != CUTS_THE_NODE_OFF
        return Observation(
            now=self.now,
            date=self._date(self.now),
            boot_id=str(self.boots),
            paused=self.paused,
            obstacle=None if reachable else self.obstacle,
            kubelet=KubeletUnit(
                phase=self.phase,
                run=str(self.runs),
                changed_at=self.changed_at,
                started_at=self._date(self.started_at),
                crash_message=f"cannot run with {self.max_pods}" if crashed else "",
            ),
            release=self.release,
            kubeconfig_digest=self.kubeconfig_digest,
            has_reset_marker=self.marked and self.now >= self.mounted_at,
            awaits_mount=self.now < self.mounted_at,
            mounted_at=self.mounted_at,
            binary_digest=self.binary_digest,
            other_layers_digest=_digest_other_layers(self.next_start),
            text_digests=_list_text_digests(self.next_start),
            files_written_at=self.files_written_at,
            drop_in=self.drop_in,
            loaded_drop_in=self.loaded_text if self.phase == "running" else None,
            stale_checkpoints=("cpu_manager_state",) * (crashed and self._checkpoint_is_stale),
            probes=Probes(
                health_problem="" if up else "connection refused",
                awaits_certificate=self.max_pods == AWAITS_CERTIFICATE,
                devices={"gpu": 2} if up and self.max_pods != LOSES_DEVICES else {},
            ),
            runtime=Runtime(up_since=self.runtime_since, pods=running | static, static_pods=static)
            if self._runtime_answers
            else Runtime(problem="connection refused"),
            cluster=self._cluster(up) if reachable else None,
        )

    def _view(self):
        return NodeView(
            next_start=self.next_start,
            running=self.process if self.phase == "running" else None,
            policy=self.policy,
            read_facts=self.read_facts,
            ask_binary=self.ask_binary,
        )

    def read_facts(self, config):
        return HostFacts()

    def ask_binary(self, inputs):
        refuses = inputs.config.get("maxPods") == REFUSED_BY_THE_BINARY
        return "maxPods is not supported" if refuses else None

    def _cluster(self, up):
        renews = up and self.max_pods != LOSES_LEASE
        renewed = self._date(self.now if renews else self.started_at - 1)
        seconds = self.loaded.get("nodeLeaseDurationSeconds", 40)
        lease = LeaseSpec(renew_time=renewed, lease_duration_seconds=seconds)
        return NodeSnapshot(
            taken_at=self._date(self.now),
            node=_node(self.cordoned, self.max_pods != FLAPS or self.now % 50 < 40),
            pods=_pods(tuple(self.pods.items()), self.max_pods != UNREADIES_POD),
            lease=Lease(metadata=ObjectMeta(), spec=lease),
        )

    # The agent's store and host. The agent can be killed just before or just after any write.

    def _instant(self):
        self.writes += 1
        if self.writes == self.kill_at_write:
            raise AgentKilled

    def _write(self, name, value, needs_space=True):
        self._instant()
        if self.disk_full and needs_space:
            raise OSError(errno.ENOSPC, "No space left on device")
        setattr(self, name, value)
        self._instant()

    def save(self, state):
        self._write("saved", msgspec.json.encode(state))

    def unpack(self, revisions):
        self.unpacked += revisions

    def mark(self):
        self._write("marked", True)

    def stage(self, drop_in, fallback):
        self._files.stage(drop_in, fallback)

    def put(self, drop_in):
        self._files.put(drop_in)

    def unstage(self):
        self._files.unstage()

    def read(self, path):
        return self.disk.get(path)

    def ensure(self, path, content):
        if self.disk.get(path) != content:
            self._write("disk", self.disk | {path: content})

    def move(self, source, target):
        others = {path: content for path, content in self.disk.items() if path != source}
        self._write("disk", others | {target: self.disk[source]}, needs_space=False)

    def remove(self, path):
        if path in self.disk:
            others = {each: content for each, content in self.disk.items() if each != path}
            self._write("disk", others, needs_space=False)

    def restart(self, set_aside):
        if "cpu_manager_state" in set_aside:
            self._write("cpu_checkpoint", None, needs_space=False)
        self._instant()
        units = mock.Mock(show=lambda _: self._unit())
        with mock.patch.multiple(kubelet_service, systemctl=self._systemctl, Unit=units):
            kubelet_service.restart(self._unit())
        self._instant()

    def _unit(self):
        state = {"stopped": "inactive", "running": "active"}.get(self.phase, "activating")
        limit = "10s" if self.has_start_limit else "0"
        return Unit(f"ActiveState={state}\nRestart=always\nStartLimitIntervalUSec={limit}")

    def _systemctl(self, verb, *_):
        if verb == "restart" or (verb == "try-restart" and self.phase != "stopped"):
            self.restarts += 1
            self._start_kubelet()

    # The fallback, which tests/real/test_way_back.py covers.

    def arm(self, state, trial):
        pass

    def update(self, state, observed, node, frozen):
        pass
