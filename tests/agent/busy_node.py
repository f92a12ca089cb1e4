"""The simulated node, with pods that have owners and histories, and a controller that probes.

tests/real/test_pod_watch.py and test_probe.py hold real kubelets to what is imitated here.
"""

from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from kubedial.agent.decide.probe_findings import Answer, DnsResult, ProbeFindings
from kubedial.agent.decide.signals.probe_pod import wanted_probe_id
from kubedial.api.core import Pod
from kubedial.api.probe import ProbeReport
from tests.agent.world import World

DAY = 86400


@dataclass
class FakePod:
    node: "BusyNode"
    name: str
    owner: str
    """KIND/NAME, or nothing."""
    policy: str
    created: float
    restarts: int = 0
    last_end: dict = field(default_factory=dict)
    down_until: float = 0
    phase: str = "Running"
    reason: str = ""
    stuck_in: str = ""
    ready: bool = True
    more_status: dict = field(default_factory=dict)

    def exit(self, code=1, reason="Error", ago=0, back_off=0):
        finished = self.node._date(self.node.now - ago)
        self.last_end = {"exitCode": int(code), "reason": reason, "finishedAt": finished}
        if self.policy == "Never":
            self.phase = "Failed" if code else "Succeeded"
        else:
            self.restarts += 1
            self.down_until = self.node.now - ago + back_off
        return self

    def delete(self):
        self.node.deleted.append(self.as_listed())
        self.node.others.remove(self)

    def as_listed(self):
        down = self.node.now < self.down_until
        container = {"name": "main", "restartCount": self.restarts - down, "containerID": "id"}
        if self.stuck_in:
            container = {"name": "main", "state": {"waiting": {"reason": self.stuck_in}}}
        elif self.phase != "Running":
            container["state"] = {"terminated": self.last_end}
        elif self.last_end:
            container["lastState"] = {"terminated": self.last_end}
            container["state"] = {"waiting": {"reason": "CrashLoopBackOff"}} if down else {}
        phase = "Pending" if self.stuck_in else self.phase
        ready = self.ready and phase == "Running" and not down
        kind, _, owner = self.owner.partition("/")
        owners = [{"apiVersion": "v1", "kind": kind, "name": owner, "uid": owner}] if owner else []
        metadata = {"name": self.name, "namespace": "default", "uid": self.name}
        metadata |= {"ownerReferences": owners, "creationTimestamp": self.node._date(self.created)}
        status = {"phase": phase, "reason": self.reason, "containerStatuses": [container]}
        status["startTime"] = self.node._date(self.created)
        status["conditions"] = [{"type": "Ready", "status": str(ready)}]
        pod = {
            "metadata": metadata,
            "spec": {"restartPolicy": self.policy},
            "status": status | self.more_status,
        }
        return msgspec.convert(pod, Pod)


class BusyNode(World):
    def __init__(self):
        self.others, self.deleted = [], []
        self.at_pid_limit = frozenset()
        self.fallback_ran = False
        self.probe_fault = lambda: ""
        """What goes wrong with a probe now."""
        super().__init__()

    def add_pod(self, name, owner="", policy="Always", age=0, **state):
        self.others.append(FakePod(self, name, owner, policy, self.now - age, **state))
        return self.others[-1]

    def add_service(self, name, **state):
        return self.add_pod(f"{name}-0", f"ReplicaSet/{name}", age=DAY, **state)

    def add_job(self, cron_job):
        job = f"{cron_job}-{29000000 + int(self.now)}"
        return self.add_pod(f"{job}-x", f"Job/{job}", "Never")

    def _observe(self):
        seen = replace(super()._observe(), at_pid_limit=self.at_pid_limit, probe=self._probe())
        seen = replace(seen, fallback_ran=self.fallback_ran)
        if seen.cluster is None:
            return seen
        pods = (*seen.cluster.pods, *(each.as_listed() for each in self.others))
        deleted = tuple(self.deleted) if self.agent.state.trial else ()
        return replace(seen, cluster=replace(seen.cluster, pods=pods, deleted_pods=deleted))

    def _probe(self):
        request, fault = wanted_probe_id(self.agent.state.trial), self.probe_fault()
        found = ProbeFindings(id=request, image=request and "pause")
        if not (request and self.status.probe) or fault == "no controller":
            return found
        pod = FakePod(self, "probe", "", "Never", self.now)
        if fault == "exits":
            pod.exit(2)
        pod.stuck_in = "ContainerCreating" * (fault == "stuck")
        problem = "connection refused" * (fault == "no logs")
        answer, expected = {
            "wrong DNS": (Answer.NONE, Answer.ADDRESS),
            "cluster has no DNS": (Answer.NONE, Answer.NONE),
        }.get(fault, (Answer.ADDRESS, Answer.ADDRESS))
        return replace(
            found,
            pod=pod.as_listed(),
            report=ProbeReport(id=request, logs_read=not problem, logs_problem=problem),
            dns=DnsResult(answer=answer, expected=expected, asked="10.0.0.9"),
        )
