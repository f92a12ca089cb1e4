"""A real API server and the real controller, with real or simulated nodes."""

import contextlib
import functools
import json
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from benchmarks import simulated
from kubedial.api.budgets import BUDGETS
from kubedial.api.core import LEASES, NODES, PODS
from kubedial.api.meta import API_VERSION, Condition, find_condition
from kubedial.api.nodeconfig import NODE_CONFIGS, NodeKubeletConfig
from kubedial.api.profile import PROFILES, KubeletProfile
from kubedial.api.report import NODE_REPORTS
from kubedial.fleet.views.profile_state import ProfileState
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError
from kubedial.kube.informer import Informer
from sandbox import Sandbox, product
from sandbox.processes import Result
from sandbox.waiting import wait_for
from tests.fleet.simulation import Agent, merged


def manifest(name: str, pods: int | None = None, **spec: Any) -> dict[str, Any]:
    """A profile for the nodes labelled pool=NAME, unless it says otherwise."""
    base: dict[str, Any] = {"config": {"maxPods": pods}} if pods else {}
    base |= {} if "nodeNames" in spec else {"nodeSelector": {"matchLabels": {"pool": name}}}
    spec = base | spec | {"rollout": {"soak": "0s"} | spec.get("rollout", {})}
    metadata = {"name": name}
    return {"apiVersion": API_VERSION, "kind": PROFILES.kind, "metadata": metadata, "spec": spec}


class Installation:
    """kubedial in a sandbox, with the controller running as its ServiceAccount."""

    def __init__(self, cluster: Sandbox, *options: str) -> None:
        self.cluster, self.options = cluster, options
        self.client = Client.connect(str(cluster.kubeconfig))
        product.install_crds(cluster)
        self.controller = product.start_controller(cluster, options=options)
        self.controller_kubeconfig = cluster.directory / "kubedial-controller.conf"

    @contextlib.contextmanager
    def controller_stopped(self) -> Iterator[None]:
        self.controller.terminate()
        yield
        self.controller = product.start_controller(self.cluster, options=self.options)

    def kubedial(self, *args: object, stdin: str = "") -> Result:
        return self.cluster.run("kubedial", *map(str, args), input=stdin, check=False)

    def apply(self, name: str, pods: int | None = None, **spec: Any) -> None:
        self.client.apply(PROFILES, name, manifest(name, pods, **spec))

    def kubectl_apply(self, *manifests: dict[str, Any]) -> None:
        self.cluster.kubectl("apply", "-f-", input="\n".join(map(json.dumps, manifests)))

    def profile(self, name: str) -> KubeletProfile:
        return self.client.get(PROFILES, name)

    def config(self, node: str) -> NodeKubeletConfig | None:
        return self.client.find(NODE_CONFIGS, node)

    def await_state(self, name: str, reason: str) -> Condition:
        def reached() -> Condition | None:
            view = ProfileState(name, self.profile(name))
            return view.ready if view.reason == reason else None

        try:
            return wait_for(reached, f"profile {name} to be {reason}")
        except Exception as error:
            error.add_note(str(find_condition(self.profile(name).status.conditions, "Ready")))
            error.add_note(self.controller.log.read_text()[-2000:])
            raise

    def await_agents(self, *nodes: str) -> None:
        def reported(node: str) -> bool:
            config, report = self.config(node), self.client.find(NODE_REPORTS, node)
            return bool(config and config.status.state and report and report.status.layers)

        wait_for(lambda: all(map(reported, nodes)), "the agents to report")


class SimulatedFleet(Installation):
    def __init__(self, cluster: Sandbox) -> None:
        super().__init__(cluster)
        self.agents: dict[str, Agent] = {}
        self.peaks: dict[str, int] = {}
        """By pool: the most nodes that were ever on trial at once."""
        self._flags: dict[str, tuple[str, ...]] = {}
        self._reported: set[str] = set()
        self._changed, self._stopping = threading.Event(), threading.Event()
        self._configs = Informer(self.client, NODE_CONFIGS, lambda _: self._changed.set())
        self._configs.start()
        self._threads = [threading.Thread(target=job) for job in (self._answer, self._beat)]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._configs.stop()
        for thread in self._threads:
            thread.join()

    def add_pool(self, pool: str, size: int, *flags: str, **quirks: Any) -> list[Agent]:
        names = [f"{pool}-{number}" for number in range(1, size + 1)]
        for name in names:
            self._flags[name] = flags
            self.agents[name] = Agent(**{"shortest_trial": 0.1} | quirks)
            self.client.create(NODES, simulated.node_object(name, pool=pool))
        self.await_agents(*(name for name in names if self.agents[name].alive))
        return [self.agents[name] for name in names]

    def add_pod(self, node: str, namespace: str, name: str, *patches: dict) -> None:
        """A Ready pod with a controller, unless a merge patch says otherwise."""
        owner = {"apiVersion": "v1", "kind": "Node", "name": node, "controller": True}
        owner["uid"] = self.client.get(NODES, node).metadata.uid
        # With no grace period, an evicted pod goes although no kubelet confirms it.
        spec = {"nodeName": node, "terminationGracePeriodSeconds": 0}
        pod = {
            "metadata": {"name": name, "labels": {"app": name}, "ownerReferences": [owner]},
            "spec": spec | {"containers": [{"name": "main", "image": "none"}]},
        }
        pods = PODS.within(namespace)
        self.client.create(pods, functools.reduce(merged, patches, pod))
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.client.patch(pods, name, {"status": ready}, "status")

    def add_budget(self, namespace: str, name: str, app: str, min_available: int) -> None:
        budgets = BUDGETS.within(namespace)
        spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": min_available}
        self.client.create(budgets, {"metadata": {"name": name}, "spec": spec})
        wait_for(lambda: self.client.get(budgets, name).status.expected_pods, "its status")

    def _answer(self) -> None:
        while not self._stopping.is_set():
            self._changed.wait(0.05)
            self._changed.clear()
            for name, config in self._configs.snapshot().items():
                if name in self.agents and self.agents[name].alive:
                    with contextlib.suppress(ClusterError):
                        self._answer_for(name, config)

    def _answer_for(self, name: str, config: NodeKubeletConfig) -> None:
        status = self.agents[name].answer(config, datetime.now(UTC))
        pool = name.rpartition("-")[0]
        on_trial = sum(bool(a.trial) for n, a in self.agents.copy().items() if n.startswith(pool))
        self.peaks[pool] = max(self.peaks.get(pool, 0), on_trial)
        if status != config.status:
            self.client.replace_status(NODE_CONFIGS, config, status)
        if config.metadata.uid not in self._reported:
            report = {"status": simulated.report(0, *self._flags[name])}
            self.client.patch(NODE_REPORTS, name, report, "status")
            self._reported.add(config.metadata.uid)

    def _beat(self) -> None:
        """Renew each Node's Lease, or Kubernetes would soon declare it down."""
        leases = LEASES.within("kube-node-lease")
        while not self._stopping.wait(10):
            for name in list(self.agents):
                spec = {"renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")}
                with contextlib.suppress(ClusterError):
                    self.client.apply(leases, name, {"metadata": {"name": name}, "spec": spec})


@contextlib.contextmanager
def simulated_fleet(name: str) -> Iterator[SimulatedFleet]:
    with Sandbox(name) as cluster, contextlib.closing(SimulatedFleet(cluster)) as fleet:
        yield fleet
