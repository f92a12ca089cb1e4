"""The controller and the CLI on a real API server with simulated nodes, each beside a baseline.

Run as root: python -m benchmarks.fleet [NODES...]

A simulated agent promotes whatever it is assigned as soon as its soak is over. With no soak, a
rollout's time is the controller's and the API server's alone. Its baseline makes the same writes, a
spec and a status for each node, over as many connections, with no controller, no agents and no
order.
"""

import contextlib
import json
import multiprocessing
import os
import re
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec.structs import replace

from benchmarks import simulated
from kubedial.api.core import NODES, PODS
from kubedial.api.meta import Condition
from kubedial.api.nodeconfig import NODE_CONFIGS, AssignmentRef, NodeConfigStatus, NodeKubeletConfig
from kubedial.api.profile import PROFILES, UNDO, Rollout
from kubedial.api.report import NODE_REPORTS
from kubedial.controller.writer import WORKERS
from kubedial.fleet.model.nodes import duration
from kubedial.fleet.views.profile_state import ProfileState
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError
from kubedial.kube.informer import Informer
from sandbox import Sandbox, product
from sandbox.processes import Daemon
from sandbox.waiting import wait_for

T = TypeVar("T")

_PATIENCE = 1800
_REST_SECONDS = 10
_HEARTBEATS = 2000
_LARGEST_UNDO = 500
"""Each soaking agent is a thread here, and the default budget gives any fleet ten steps."""
_STATUS_REPORT_SECONDS = 300
"""How often a kubelet with nothing to say writes its Node's status."""
_WRITES = re.compile(
    r'^apiserver_request_total\{(.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*)\} (.+)$'
)


def for_each(function: Callable[[T], object], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(function, items))


def seconds(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def promoted(config: NodeKubeletConfig) -> NodeConfigStatus:
    ref = config.spec.assignment.ref if config.spec.assignment else AssignmentRef.of(())
    generation = config.metadata.generation
    conditions = tuple(
        Condition(type=type_, status="True", reason="Simulated", observed_generation=generation)
        for type_ in ("Ready", "KubeletHealthy", "StoreIntact")
    )
    return NodeConfigStatus(
        observed_generation=generation,
        state="Promoted",
        assigned=ref,
        active=ref,
        last_known_good=ref,
        conditions=conditions,
    )


def run_agents(kubeconfig: str) -> None:
    client, pool = Client.connect(kubeconfig), ThreadPoolExecutor(WORKERS)

    def answer(config: NodeKubeletConfig) -> None:
        with contextlib.suppress(ClusterError):
            client.replace_status(NODE_CONFIGS, config, promoted(config))

    def on_change(name: str) -> None:
        config = mirror.get(name)
        if config and config.status.observed_generation != config.metadata.generation:
            assignment = config.spec.assignment
            soak = duration(assignment.soak).total_seconds() if assignment else 0
            if soak:
                threading.Timer(soak, pool.submit, (answer, config)).start()
            else:
                pool.submit(answer, config)

    mirror = Informer(client, NODE_CONFIGS, on_change)
    mirror.start()
    threading.Event().wait()


@contextlib.contextmanager
def agents(cluster: Sandbox) -> Iterator[None]:
    spawn = multiprocessing.get_context("spawn")
    process = spawn.Process(target=run_agents, args=(str(cluster.kubeconfig),), daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def cpu_seconds(daemon: Daemon) -> float:
    fields = Path(f"/proc/{daemon.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(daemon: Daemon) -> float:
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


class Bench:
    def __init__(self, cluster: Sandbox, size: int, pods_per_node: int, runs: int) -> None:
        self.runs = runs
        self.cluster, self.client = cluster, product.connect(cluster)
        self.names = [f"node-{number:04}" for number in range(size)]
        self.pods_per_node = pods_per_node
        self._max_pods = 110

    def median(self, work: Callable[[], object]) -> float:
        return statistics.median(seconds(work) for _ in range(self.runs))

    def populate(self) -> None:
        def create(number: int) -> None:
            name = self.names[number]
            self.client.create(NODES, simulated.node_object(name, number))
            for index in range(self.pods_per_node):
                self.client.create(PODS.within("default"), simulated.pod_object(name, index))

        for_each(create, range(len(self.names)))

    def provision(self) -> None:
        """Create the nodes' objects as admin, whose grants the API server need not check."""
        controller = self.cluster.spawn("provisioner", "kubedial", "controller")

        def answered() -> bool:
            states = [config.status.state for config in self.client.list(NODE_CONFIGS).items]
            return len(states) == len(self.names) and all(states)

        def report(number: int) -> None:
            status = {"status": simulated.report(number)}
            self.client.patch(NODE_REPORTS, self.names[number], status, "status")

        last = self.names[-1]
        wait_for(lambda: self.client.find(NODE_CONFIGS, last), "the last node's objects", _PATIENCE)
        wait_for(answered, "every agent's first answer", _PATIENCE)
        for_each(report, range(len(self.names)))
        controller.terminate()

    def first_status(self) -> None:
        self.client.apply(PROFILES, "bench", json.loads(self.next_profile(kubeletVersions="0.1")))
        wait_for(self._is_ready, "the controller to list the fleet", _PATIENCE)

    def _is_ready(self) -> bool:
        return ProfileState("bench", self.client.get(PROFILES, "bench")).has("Ready")

    def next_profile(self, **spec: Any) -> str:
        self._max_pods += 1
        return product.profile("bench", {"maxPods": self._max_pods}, **spec)

    def roll_out(self) -> None:
        self.client.apply(PROFILES, "bench", json.loads(self.next_profile()))
        wait_for(self._is_ready, "the rollout", _PATIENCE)

    def undo(self) -> float:
        """Return the time of an undo under the default soak and budget."""
        body = json.loads(product.profile("bench", {"maxPods": self._max_pods}, rollout={}))
        revision = self.client.apply(PROFILES, "bench", body).status.revision
        request = {"metadata": {"annotations": {UNDO: revision}}}
        began = time.monotonic()
        self.client.patch(PROFILES, "bench", request)

        def undone() -> bool:
            return ProfileState("bench", self.client.get(PROFILES, "bench")).reason == "Undone"

        wait_for(undone, "the undo", _PATIENCE)
        return time.monotonic() - began

    def to_the_canary(self) -> float:
        """Return the time from a profile's write until a watcher sees the first assignment."""
        body = json.loads(self.next_profile(rollout={"soak": "0s", "requireApproval": True}))
        version = self.client.list(NODE_CONFIGS, fieldSelector="metadata.name=none").version
        self.client.apply(PROFILES, "bench", body)
        elapsed = seconds(lambda: next(self.client.watch(NODE_CONFIGS, version, 60, 60)))

        def waiting() -> bool:
            return (
                ProfileState("bench", self.client.get(PROFILES, "bench")).reason
                == "AwaitingApproval"
            )

        wait_for(waiting, "the canary")
        return elapsed

    def bare_writes(self) -> float:
        configs = self.client.list(NODE_CONFIGS).items
        answer_by = datetime.now(UTC).replace(microsecond=0)

        def write(config: NodeKubeletConfig) -> None:
            spec = replace(config.spec, answer_by=answer_by)
            patch = [{"op": "add", "path": "/spec", "value": spec}]
            config = self.client.patch(NODE_CONFIGS, config.metadata.name, patch)
            self.client.replace_status(NODE_CONFIGS, config, promoted(config))

        return seconds(lambda: for_each(write, configs))

    def writes_so_far(self) -> int:
        """Return the API server's count of writes, apart from Leases and its own Endpoints."""
        lines = self.client.request("GET", "/metrics").decode().splitlines()
        counters = (match.groups() for match in map(_WRITES.match, lines) if match)
        routine = re.compile('resource="(leases|endpoints|endpointslices)"')
        return sum(int(float(count)) for labels, count in counters if not routine.search(labels))

    def heartbeats(self) -> None:
        def beat(number: int) -> None:
            now = datetime.fromtimestamp(number, UTC)
            patch = [{"op": "add", "path": "/status/conditions/3/lastHeartbeatTime", "value": now}]
            self.client.patch(NODES, self.names[number % len(self.names)], patch, "status")

        for_each(beat, range(_HEARTBEATS))

    def command(self, *argv: str, stdin: str | None = None) -> float:
        return self.median(lambda: self.cluster.run(*argv, input=stdin, timeout=_PATIENCE))


def say(what: str, ours: float, baseline: str = "", theirs: float = 0, unit: str = "s") -> None:
    against = f"  {ours / theirs:5.2f} x {baseline} ({theirs:.2f} {unit})" if baseline else ""
    click.echo(f"  {what:<42}{ours:9.2f} {unit:<4}{against}")


def measure_controller(bench: Bench, controller: Daemon) -> float:
    """Return the time of a full rollout."""
    rollout = bench.median(bench.roll_out)
    if len(bench.names) <= _LARGEST_UNDO:
        bench.roll_out()  # So that there is a revision before it.
        soak = duration(Rollout().soak).total_seconds()
        say("an undo at the default soak", bench.undo(), "one soak", soak)

    writes, cpu = bench.writes_so_far(), cpu_seconds(controller)
    time.sleep(_REST_SECONDS)
    say(f"writes in {_REST_SECONDS} s at rest", bench.writes_so_far() - writes, unit="")
    say("CPU at rest", 100 * (cpu_seconds(controller) - cpu) / _REST_SECONDS, unit="%")

    cpu = cpu_seconds(controller)
    bench.heartbeats()
    each = (cpu_seconds(controller) - cpu) / _HEARTBEATS
    say("CPU for one Node heartbeat", 1000 * each, unit="ms")
    say(
        "CPU for a fleet's heartbeats",
        100 * each * len(bench.names) / _STATUS_REPORT_SECONDS,
        unit="%",
    )

    latency = statistics.median(bench.to_the_canary() for _ in range(7))
    say("from the profile to the canary's spec", 1000 * latency, unit="ms")
    say("peak memory of the controller", peak_mebibytes(controller), unit="MiB")
    return rollout


def measure_commands(bench: Bench) -> None:
    for_status = "kubeletprofiles,nodes,nodekubeletconfigs"
    for_plan = f"{for_status},nodekubeletreports,controllerrevisions,pods"
    get = ("kubectl", "get", "--all-namespaces")
    status = bench.command("kubedial", "status")
    say("kubedial status", status, "kubectl get", bench.command(*get, for_status))
    plan = bench.command("kubedial", "plan", "-f", "-", stdin=bench.next_profile())
    say("kubedial plan", plan, "kubectl get", bench.command(*get, for_plan))


@click.command()
@click.argument("sizes", nargs=-1, type=click.IntRange(2, 9999))
@click.option("--pods-per-node", default=2, show_default=True)
@click.option("--runs", default=3, show_default=True, help="Times are medians of this many.")
def main(sizes: tuple[int, ...], pods_per_node: int, runs: int) -> None:
    """Measure at each of SIZES, by default 500 and 5000."""
    for size in sizes or (500, 5000):
        click.echo(f"{size} simulated nodes, {size * pods_per_node} pods, {os.cpu_count()} cores")
        with Sandbox("fleet-bench") as cluster:
            product.install_crds(cluster)
            cluster.stop_controllers()  # They would declare nodes down that send no heartbeat.
            bench = Bench(cluster, size, pods_per_node, runs)
            bench.populate()
            with agents(cluster):
                bench.provision()
                controller = product.start_controller(cluster)
                say("from a cold start to the first status", seconds(bench.first_status))
                rollout = measure_controller(bench, controller)
            controller.terminate()
            bare = statistics.median(bench.bare_writes() for _ in range(runs))
            say("a full rollout", rollout, "bare writes", bare)
            say("the same, for each node", 1000 * rollout / size, unit="ms")
            measure_commands(bench)


if __name__ == "__main__":
    main()
