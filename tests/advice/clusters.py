"""Made-up clusters to advise on."""

import msgspec

from kubedial.advice.profiles import recommend
from kubedial.advice.survey import Survey
from kubedial.api.core import Node, Pod
from kubedial.api.host_use import HostUse, Level
from kubedial.api.profile import KubeletProfile
from kubedial.audit.settings import wrap_in_layers
from kubedial.engine.change.pod_risk.amounts import read_quantity
from kubedial.engine.facts import HostFacts
from kubedial.engine.release import Release
from kubedial.fleet.model.capacity import Measurement
from kubedial.fleet.model.nodes import build_fleet_node
from kubedial.fleet.model.reported_config import NodeKubelet
from kubedial.fleet.model.revisions import build_revision
from kubedial.fleet.model.selection import select

MIB, GIB, DAY = 2**20, 2**30, 1440
RELEASE = Release(1, 34)
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}
TYPE = "node.kubernetes.io/instance-type"


def level(high, peak=None):
    return Level(high=high, peak=peak or high)


def measured(mib=400, days=10, peak_mib=None, source="agent", **more):
    levels = {"millicores": level(50), "pids": level(300), "disk_bytes": level(GIB)}
    levels |= {"memory_bytes": level(mib * MIB, (peak_mib or mib) * MIB), "pods": level(110)}
    return Measurement(HostUse(minutes=int(days * DAY), **levels | more), source, 2**22)


class Cluster:
    def __init__(self):
        self.nodes, self.kubelets, self.measurements, self.pods = {}, [], {}, {}
        self.profiles, self.unread = [], {}

    def add(self, *names, gib=16, cpus=4, labels=None, use=None, flags=(), chosen=True, **config):
        for name in names:
            capacity = {
                "cpu": str(cpus),
                "memory": str(int(gib * GIB)),
                "ephemeral-storage": "99Gi",
            }
            metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}}
            node = msgspec.convert({"metadata": metadata, "status": {"capacity": capacity}}, Node)
            self.nodes[name] = build_fleet_node(node, None)
            self.measurements[name] = use or measured()
            layers = msgspec.structs.replace(wrap_in_layers(config), flags=tuple(flags))
            facts = HostFacts(online_cpus=f"0-{cpus - 1}", memory_bytes=int(gib * GIB))
            self.kubelets += [NodeKubelet(node, RELEASE, layers, facts=facts)] * chosen
        return self

    def request(self, node, **requests):
        spec = {"containers": [{"resources": {"requests": requests}}]}
        self.pods[node] = [msgspec.convert({"metadata": {"name": "p"}, "spec": spec}, Pod)]
        return self

    def apply(self, name, spec):
        """Roll a profile out."""
        profile = msgspec.convert({"metadata": {"name": name}, "spec": spec}, KubeletProfile)
        self.profiles = [*(p for p in self.profiles if p.metadata.name != name), profile]
        ordered = sorted(self.profiles, key=lambda each: each.spec.priority)
        self.kubelets = [
            k._replace(active=tuple(build_revision(p) for p in ordered if k.name in self.picks(p)))
            for k in self.kubelets
        ]
        return self

    def picks(self, profile):
        return set(select(profile, self.nodes))

    def survey(self):
        parts = (self.nodes, self.kubelets, self.measurements, self.pods, self.profiles)
        return Survey(*parts, unread=self.unread)

    def advise(self):
        return recommend(self.survey()).advice

    def specs(self):
        return {
            each.proposal.name: each.proposal.build_manifest()["spec"] for each in self.advise()
        }

    def config(self):
        (spec,) = self.specs().values()
        return spec["config"]

    def reserved(self, resource="memory"):
        fields = (self.config().get(field, {}) for field in ("kubeReserved", "systemReserved"))
        return sum(read_quantity(each.get(resource, "0")) for each in fields)

    def warnings(self):
        return "\n".join(warning for each in self.advise() for warning in each.warnings)


def one(**options):
    return Cluster().add("n1", **options)
