"""How fast a change arrives and a crash is undone, and what an idle agent costs.

Run as root: python -m benchmarks.agent
"""

import contextlib
import itertools
import json
import os
import re
import statistics
import time
from collections.abc import Callable
from functools import partial

from kubedial.api.meta import GROUP
from kubedial.api.profile import PROFILES
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError
from sandbox import Node, Sandbox, product, wait_for

_ROUNDS = 15
_ORIGINAL_ROUNDS = 4
_CRASHES = 5
_SETTLE_SECONDS = 20  # After a promotion, the agent still confirms the values, and reports.
_IDLE_SECONDS = 240  # This is two whole periods of the agent's slowest check.
_BARE_PYTHON = """\
import http.client, ssl
context = ssl.create_default_context()
print(open("/proc/self/status").read().partition("VmRSS:")[2].split()[0])
"""
_POLL = 0.01


def _seconds_until(client: Client, max_pods: int, action: Callable[[], object]) -> float:
    """Return the time from the start of `action` until /configz shows the value."""
    began = time.monotonic()
    action()
    while time.monotonic() - began < 120:
        with contextlib.suppress(ClusterError):
            configz = json.loads(client.request("GET", "/api/v1/nodes/n1/proxy/configz"))
            if configz["kubeletconfig"]["maxPods"] == max_pods:
                return time.monotonic() - began
        time.sleep(_POLL)
    raise TimeoutError(f"maxPods {max_pods} never arrived")


def _report(what: str, samples: list[float]) -> float:
    median = statistics.median(samples)
    print(
        f"{what:50}{median:6.2f} s  ({min(samples):.2f} to {max(samples):.2f}, {len(samples)} runs)"
    )
    return median


def _apply(cluster: Sandbox, max_pods: int, soak: str = "0s") -> None:
    cluster.kubectl("apply", "-f-", input=product.profile("bench", {"maxPods": max_pods}, soak))


def _await_ready(cluster: Sandbox) -> None:
    cluster.kubectl("wait", "--for=condition=Ready", "kubeletprofile/bench", "--timeout=60s")


def _write(client: Client, max_pods: int) -> None:
    """Apply the profile without kubectl, which takes time to start and to fetch the schema."""
    client.apply(PROFILES, "bench", json.loads(product.profile("bench", {"maxPods": max_pods})))


def _changes(cluster: Sandbox, node: Node, client: Client) -> list[list[float]]:
    """Time bare restarts, changes by kubectl and changes by a request, taking turns."""
    bare: list[float] = []
    ways = (partial(_apply, cluster), partial(_write, client))
    ours: list[list[float]] = [[] for _ in ways]
    restart = partial(node.run, "systemctl", "restart", "kubelet")
    values = itertools.count(120)
    for _ in range(_ROUNDS):
        for way, samples, max_pods in zip(ways, ours, values, strict=False):
            samples.append(_seconds_until(client, max_pods, partial(way, max_pods)))
            _await_ready(cluster)
        bare.append(_seconds_until(client, max_pods, restart))
        time.sleep(2)  # As long as a trial lets a kubelet settle.
    return [bare, *ours]


def _crash(cluster: Sandbox, node: Node, client: Client, max_pods: int) -> float:
    """Time the undo of a crash late in a soak, when the agent no longer watches closely."""
    good = cluster.configz("n1")["maxPods"]
    _seconds_until(client, max_pods, partial(_apply, cluster, max_pods, "10m"))
    time.sleep(11 + max_pods % _CRASHES / _CRASHES)
    abort = ("systemctl", "kill", "--kill-whom=main", "--signal=ABRT", "kubelet")
    seconds = _seconds_until(client, good, partial(node.run, *abort))
    wait_for(lambda: product.node_status(client, "n1").state == "RolledBack", "the verdict")
    return seconds


def _idle(node: Node, client: Client) -> None:
    pid = product.agent_pid(node)

    def cpu_seconds() -> float:
        ticks = node.read(f"/proc/{pid}/stat").split()[13:17]  # Its children's too.
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def writes() -> int:
        line = (
            rf'apiserver_request_total{{.*group="{GROUP}".*verb="(?!GET|LIST|WATCH)\w+".*}} (\d+)'
        )
        return sum(map(int, re.findall(line, client.request("GET", "/metrics").decode())))

    time.sleep(_SETTLE_SECONDS)
    cpu, written = cpu_seconds(), writes()
    time.sleep(_IDLE_SECONDS)
    share = 100 * (cpu_seconds() - cpu) / _IDLE_SECONDS
    ours = product.resident_mib(node, pid)
    bare = int(node.run(f"/proc/{pid}/exe", "-c", _BARE_PYTHON).stdout) / 1024
    print(
        f"idle for {_IDLE_SECONDS} s: {ours:.1f} MiB, "
        f"{ours / bare:.2f} times a bare Python with TLS ({bare:.1f} MiB), "
        f"{share:.2f}% of a core, {writes() - written} API writes (of {written} before)"
    )


def _original() -> list[float]:
    """Time Dynamic Kubelet Configuration, under the same stock unit."""
    with Sandbox("bench-original", "1.21") as cluster:
        node, client = cluster.add_node("n1"), product.connect(cluster)
        cluster.run_pods()
        node.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--dynamic-config-dir=/var/lib/dkc\n")
        node.run("systemctl", "restart", "kubelet")
        header = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
        config = header | cluster.configz("n1")
        samples = []
        for max_pods in range(120, 120 + _ORIGINAL_ROUNDS):
            name, text = f"config-{max_pods}", json.dumps(config | {"maxPods": max_pods})
            cluster.kubectl("create", "configmap", name, f"--from-literal=kubelet={text}")
            source = {"namespace": "default", "name": name, "kubeletConfigKey": "kubelet"}
            patch = json.dumps({"spec": {"configSource": {"configMap": source}}})
            assign = partial(cluster.kubectl, "patch", "node", "n1", f"--patch={patch}")
            samples.append(_seconds_until(client, max_pods, assign))
        return samples


def main() -> None:
    with Sandbox("bench-agent") as cluster:
        node, client = cluster.add_node("n1"), product.connect(cluster)
        cluster.run_pods()
        product.install(cluster)
        bare_samples, our_samples, direct_samples = _changes(cluster, node, client)
        bare = _report("systemctl restart kubelet, to /configz", bare_samples)
        ours = _report("kubectl apply, to the new value in /configz", our_samples)
        direct = _report("the same from a request, without kubectl", direct_samples)
        crashes = [_crash(cluster, node, client, 200 + number) for number in range(_CRASHES)]
        _report("a crash, to last-known-good in /configz", crashes)
        _apply(cluster, 250)
        _await_ready(cluster)
        _idle(node, client)
    original = _report("Dynamic Kubelet Configuration on 1.21.2, the same", _original())
    print(f"a change takes {ours / bare:.2f} times a bare restart ({direct / bare:.2f} by request)")
    print(f"a change is {original / ours:.0f} times faster than the original")


if __name__ == "__main__":
    main()
