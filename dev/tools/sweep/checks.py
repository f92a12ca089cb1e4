"""Whether a node is whole, as kubectl and the container runtime tell it. Nothing asks kubedial."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sandbox import Node, Sandbox, SandboxError
from sandbox.control_plane import is_ready
from tools.sweep import pods

_PATIENCE = 90
"""Seconds for each thing that has to come about, on a machine that may be busy."""

_TO_START = 300
"""All nodes start their pods at the same time."""

_GRACE = 50
"""The control plane gives a node up after this many seconds without a heartbeat."""
_SILENT = "the kubelet does not renew its lease"


class Resident(NamedTuple):
    uid: str
    phase: str
    containers: tuple[str, ...]
    """Their IDs, those of init containers too."""
    processes: tuple[str, ...]
    """The PIDs of those that the runtime says are running."""


class Checker:
    """Each check returns what is wrong, or nothing."""

    def __init__(self, cluster: Sandbox, node: Node) -> None:
        """Wait until the node's pods are ready, and record how they are."""
        self._cluster, self._node = cluster, node
        if problem := _lasting(self._unready, _TO_START):
            raise SandboxError(f"node {node.name} does not work before any change: {problem}")
        self._first = self._residents()

    def lost_pods(self) -> str:
        return "; ".join(losses(self._first, self._residents()))

    def damage(self) -> str:
        """Return what is wrong. Pods are compared last, so that a late loss has had its time."""
        try:
            heartbeat = self._heartbeat()
            problem = (
                self.lost_pods()
                or _lasting(self._unready)
                or self._try_a_new_pod()
                or _lasting(lambda: _SILENT if self._heartbeat() == heartbeat else "", _GRACE)
            )
            return self.lost_pods() or problem
        except SandboxError as error:
            return str(error)

    def _heartbeat(self) -> str:
        lease = ("lease", self._node.name, "--namespace=kube-node-lease")
        return str(self._get(*lease)["spec"]["renewTime"])

    def _unready(self) -> str:
        if not is_ready(self._get("node", self._node.name)):
            return "the Node is not Ready"
        ready = [pod["metadata"]["name"] for pod in self._get("pods")["items"] if is_ready(pod)]
        unready = [name for name in pods.RESIDENTS if not any(p.startswith(name) for p in ready)]
        return f"not ready: {', '.join(unready)}" if unready else ""

    def _residents(self) -> dict[str, Resident]:
        listing = self._node.run("ctr", "--namespace=k8s.io", "tasks", "list").stdout
        tasks = (line.split() for line in listing.splitlines())
        running = {f"containerd://{task}": pid for task, pid, state in tasks if state == "RUNNING"}
        return {
            pod["metadata"]["name"]: _resident(pod, running)
            for pod in self._get("pods")["items"]
            if pod["metadata"]["name"].startswith(pods.RESIDENTS)
        }

    def _try_a_new_pod(self) -> str:
        name = f"new-{secrets.token_hex(3)}"
        manifest = json.dumps(pods.new_pod(name, self._node.name))
        self._kubectl("create", "--validate=false", "--filename=-", stdin=manifest)
        try:
            self._kubectl("wait", "--for=condition=Ready", f"pod/{name}", f"--timeout={_PATIENCE}s")
        except SandboxError:
            events = self._get("events", f"--field-selector=involvedObject.name={name}")["items"]
            warnings = [each["message"] for each in events if each["type"] == "Warning"]
            phase = self._get("pod", name)["status"]["phase"]
            return f"a new pod is {phase}: {warnings[-1] if warnings else 'no warning says why'}"
        if problem := _lasting(lambda: self._self_test(name)):
            return f"a new pod: {problem}"
        if (greeting := self._kubectl("exec", name, "-c", "main", "--", "echo", "hi")) != "hi\n":
            return f"exec in a new pod printed {greeting!r}"
        self._kubectl("delete", "pod", name, f"--timeout={_PATIENCE}s")
        return ""

    def _self_test(self, name: str) -> str:
        log = self._kubectl("logs", name, "--container=main", "--tail=3").strip()
        return "" if log.endswith(pods.ALL_WORKS) else log.rpartition("\n")[2] or "no log"

    def _get(self, *what: str) -> dict[str, Any]:
        found: dict[str, Any] = json.loads(self._kubectl("get", *what, "--output=json"))
        return found

    def _kubectl(self, *args: str, stdin: str | None = None) -> str:
        return self._cluster.kubectl(f"--namespace={self._node.name}", *args, input=stdin)


def losses(before: dict[str, Resident], now: dict[str, Resident]) -> Iterator[str]:
    for name, old in before.items():
        new = now.get(name)
        if new is None or new.uid != old.uid:
            yield f"pod {name} is gone"
        elif new.phase != old.phase:
            yield f"pod {name} is {new.phase}"
        elif new != old:
            yield f"a container of pod {name} was stopped or restarted"


def _resident(pod: dict[str, Any], running: dict[str, str]) -> Resident:
    metadata, status = pod["metadata"], pod["status"]
    statuses = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    containers = tuple(each.get("containerID", "") for each in statuses)
    return Resident(
        uid=metadata["uid"],
        phase="being deleted" if "deletionTimestamp" in metadata else status["phase"],
        containers=containers,
        processes=tuple(running[each] for each in containers if each in running),
    )


def _lasting(check: Callable[[], str], patience: float = _PATIENCE) -> str:
    """Return the check's complaint, unless it ends in time."""
    deadline = time.monotonic() + patience
    while (problem := check()) and time.monotonic() < deadline:
        time.sleep(1.5)
    return problem
