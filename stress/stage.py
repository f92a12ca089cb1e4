"""The sandbox as a run needs it: rigged nodes, and the means to change them and to break them."""

import base64
import contextlib
import json
import time
from collections.abc import Iterator

import msgspec
import yaml

from kubedial.api.meta import find_condition
from kubedial.api.profile import PROFILES as PROFILE_OBJECTS
from kubedial.api.profile import RETRY, KubeletProfile, Reason
from kubedial.fleet.revisions import revision_of
from kubedial.kube.client import Client
from kubedial.kube.errors import NotFoundError
from sandbox import Node, Sandbox, product
from stress import schedule
from stress.promises import KubeletEvent
from stress.record import Outage, Record
from stress.schedule import Change, Kind, Mishap

_SOAK = "6s"

_DIARY = "/var/log/kubelet-runs"
_DIARIST = f"""\
echo "$(date +%s.%N) ${{SERVICE_RESULT:-start}} $(base64 -w0 {product.DROP_IN} 2>&-)" >> {_DIARY}
"""
_DIARIST_UNIT = """\
[Service]
ExecStartPre=/bin/sh /etc/kubelet-diary.sh
ExecStopPost=/bin/sh /etc/kubelet-diary.sh
"""

_LIST_ETC = r"find /etc -type f -exec sha256sum {} + -o -printf '%y  %p\n'"


class Stage:
    def __init__(self, cluster: Sandbox, record: Record) -> None:
        """Boots the nodes, notes how they are without kubedial, and installs it."""
        self.cluster, self._record = cluster, record
        nodes = cluster.add_nodes(*schedule.NODES, releases=schedule.RELEASES)
        self.nodes = {node.name: node for node in nodes}
        for node in nodes:
            _rig(node)
        self.local = {name: cluster.configz(name) for name in self.nodes}
        self.pods = cluster.run_pods()
        self.first_files = {name: self.files(name) for name in self.nodes}
        self._controller = product.install(cluster)
        self.client = product.connect(cluster)

    def files(self, node: str) -> dict[str, str]:
        """All of /etc by its content, and elsewhere whatever could be ours."""
        lines = self.nodes[node].run("sh", "-c", _LIST_ETC).stdout.splitlines()
        etc = {path: what[:12] for what, _, path in (line.partition("  ") for line in lines)}
        return dict.fromkeys(product.traces(self.nodes[node]), "there") | etc

    def api_objects(self) -> dict[str, str]:
        """Of the kinds that installing or the controller creates outside our namespace."""
        kinds = "crds,namespaces,clusterroles,clusterrolebindings,validatingadmissionpolicies"
        names = self.cluster.kubectl("get", kinds, "--output=name").split()
        return dict.fromkeys((name for name in names if "kubedial" in name), "there")

    def from_disk(self, node: str, path: str) -> str:
        """Works while the node has no power. Empty if there is no such file."""
        with contextlib.suppress(FileNotFoundError):
            return (self.nodes[node].disk.root / path.lstrip("/")).read_text()
        return ""

    def kubelet_events(self, node: str, skip: int) -> Iterator[KubeletEvent]:
        for line in self.from_disk(node, _DIARY).split("\n")[skip:-1]:
            moment, what, drop_in = line.split(" ")
            if what == "start":
                yield KubeletEvent(float(moment), yaml.safe_load(base64.b64decode(drop_in)) or {})
            else:
                yield KubeletEvent(float(moment), orderly=what == "success")

    def client_of(self, node: str) -> Client:
        """Signed in with that node's own certificate."""
        key = self.cluster.folder / f"{node}.pem"
        key.write_text(self.nodes[node].read("/var/lib/kubelet/pki/kubelet-client-current.pem"))
        config = yaml.safe_load(self.cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"client-certificate": str(key), "client-key": str(key)}
        key.with_suffix(".conf").write_text(json.dumps(config))
        return Client.connect(str(key.with_suffix(".conf")), timeout=5)

    def apply(self, change: Change) -> str:
        """Returns the revision."""
        if change.kind is Kind.DELETION:
            with contextlib.suppress(NotFoundError):
                self.client.delete(PROFILE_OBJECTS, change.profile)
            return ""
        profile = schedule.PROFILES[change.profile]
        text = product.profile(
            change.profile,
            change.config,
            nodeSelector=None,
            nodeNames=profile.nodes,
            priority=profile.priority,
            acknowledge=change.acknowledge,
            rollout={"soak": _SOAK, "maxUnavailable": change.max_unavailable},
        )
        revision = revision_of(msgspec.json.decode(text, type=KubeletProfile))
        self._record.revisions[revision.key] = change
        self.client.apply(PROFILE_OBJECTS, change.profile, json.loads(text))
        return revision.revision

    def retry_inconclusive(self) -> None:
        """Such a profile keeps its slot until the operator steps in."""
        for profile in self.client.list(PROFILE_OBJECTS).items:
            ready = find_condition(profile.status.conditions, "Ready")
            if ready and (ready.reason == Reason.INCONCLUSIVE or "rollout retry" in ready.message):
                request = {RETRY: f"{profile.status.revision}/{time.time():.0f}"}
                name = profile.metadata.name
                with contextlib.suppress(NotFoundError):
                    self.client.patch(PROFILE_OBJECTS, name, {"metadata": {"annotations": request}})
                self._record.say("operator", f"retries {name}")
                self._record.count("Changes", "retry")

    def inflict(self, outage: Outage) -> None:
        match outage.mishap:
            case Mishap.API_OUTAGE:
                self.cluster.stop_api_server()
            case Mishap.CONTROLLER_KILL:
                self._controller.kill()
            case Mishap.POWER_CUT:
                self.nodes[outage.node].cut_power()
            case Mishap.PARTITION:
                self.nodes[outage.node].cut_link()
            case Mishap.RUNTIME_OUTAGE:
                self.nodes[outage.node].stop_runtime()
            case Mishap.AGENT_KILL | Mishap.KUBELET_KILL:
                unit = "kubelet" if outage.mishap is Mishap.KUBELET_KILL else "kubedial-agent"
                # It fails if the unit has no process just now.
                self.nodes[outage.node].run("systemctl", "kill", "-sKILL", unit, check=False)

    def repair(self, outage: Outage) -> None:
        """systemd brings back what was killed on a node, and a boot starts the runtime."""
        match outage.mishap:
            case Mishap.API_OUTAGE:
                self.cluster.start_api_server()
            case Mishap.CONTROLLER_KILL:
                self._controller = product.restart_controller(self.cluster)
            case Mishap.POWER_CUT:
                self.nodes[outage.node].power_on()
            case Mishap.PARTITION:
                self.nodes[outage.node].restore_link()
            case Mishap.RUNTIME_OUTAGE if self.nodes[outage.node].powered:
                self.nodes[outage.node].start_runtime()


def _rig(node: Node) -> None:
    node.write("/etc/kubelet-diary.sh", _DIARIST)
    node.write("/etc/systemd/system/kubelet.service.d/15-diary.conf", _DIARIST_UNIT)
    fatal = f"{schedule.FATAL_FIELD}: {schedule.FATAL_VALUE}"
    product.before_start(node, fatal, "echo 'this machine will not have it'; exit 1")
    if node.name == schedule.FLAGGED_NODE:
        node.write("/etc/default/kubelet", f"KUBELET_EXTRA_ARGS={schedule.FLAG}\n")
        node.run("systemctl", "restart", "kubelet")
