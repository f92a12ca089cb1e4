"""The sandbox as a run needs it: rigged nodes, and the means to change them and to break them."""

import base64
import contextlib
import json
import re
import time
from collections.abc import Iterator

import msgspec
import yaml

from kubedial.api.core import PODS
from kubedial.api.meta import Object, Resource, find_condition
from kubedial.api.profile import PROFILES as PROFILE_OBJECTS
from kubedial.api.profile import RETRY, KubeletProfile, Reason
from kubedial.fleet.model.revisions import build_revision
from kubedial.kube.client import Client
from kubedial.kube.errors import NotFoundError
from sandbox import Node, Sandbox, SandboxError, product, wait_for
from sandbox.dns import start_dns
from stress import background, schedule
from stress.promises import KubeletEvent
from stress.record import Outage, Record
from stress.schedule import Change, FaultKind, Kind

BACKGROUND_PODS = PODS.within(background.NAMESPACE)

_SOAK = "6s"

_RUN_LOG = "/var/log/kubelet-runs"
_RUN_LOG_SCRIPT = f"""\
echo "$(date +%s.%N) ${{SERVICE_RESULT:-start}} $(base64 -w0 {product.DROP_IN} 2>&-)" >> {_RUN_LOG}
"""
_RUN_LOG_UNIT = """\
[Service]
ExecStartPre=/bin/sh /etc/log-kubelet-run.sh
ExecStopPost=/bin/sh /etc/log-kubelet-run.sh
"""

_READ_COMMAND = "cat /proc/$(systemctl show --value --property=MainPID kubelet)/cmdline"
_LIST_ETC = r"find /etc -type f -exec sha256sum {} + -o -printf '%y  %p\n'"


class StressCluster:
    def __init__(self, cluster: Sandbox, record: Record) -> None:
        """Boot the nodes, record how they are without kubedial, and install it."""
        self.cluster, self._record = cluster, record
        nodes = cluster.add_nodes(*schedule.NODES, releases=schedule.RELEASES)
        self.nodes = {node.name: node for node in nodes}
        for node in nodes:
            _prepare_node(node)
        self.local = {name: cluster.configz(name) for name in self.nodes}
        self.pods = cluster.run_pods()
        self.first_files = {name: self.files(name) for name in self.nodes}
        start_dns(cluster)
        self._controller = product.install(cluster)
        self.client = product.connect(cluster)
        for manifest in background.standing_workloads():
            self.apply_manifest(manifest)
        wait_for(
            lambda: background.has_warmed_up(self.client.list(BACKGROUND_PODS).items, len(nodes)),
            "the crashing pods to crash",
            timeout=180,
        )

    def apply_manifest(self, manifest: background.Manifest) -> None:
        kind, metadata = manifest["kind"], manifest["metadata"]
        plural, namespace = f"{kind.lower()}s", metadata.get("namespace", "")
        resource = Resource(manifest["apiVersion"], kind, plural, Object, namespace)
        self.client.apply(resource, metadata["name"], manifest, fieldManager="stress")

    def files(self, node: str) -> dict[str, str]:
        """Return a digest of each file in /etc, and the other paths that could be ours."""
        lines = self.nodes[node].run("sh", "-c", _LIST_ETC).stdout.splitlines()
        etc = {path: what[:12] for what, _, path in (line.partition("  ") for line in lines)}
        return dict.fromkeys(product.find_traces(self.nodes[node]), "there") | etc

    def api_objects(self) -> dict[str, str]:
        """Return the cluster-wide objects that installing or the controller has created."""
        kinds = "crds,namespaces,clusterroles,clusterrolebindings,validatingadmissionpolicies"
        names = self.cluster.kubectl("get", kinds, "--output=name").split()
        return dict.fromkeys((name for name in names if "kubedial" in name), "there")

    def read_from_disk(self, node: str, path: str) -> str:
        """Return a file's text, or nothing if it is missing. The node needs no power for this."""
        with contextlib.suppress(FileNotFoundError):
            return (self.nodes[node].disk.root / path.lstrip("/")).read_text()
        return ""

    def kubelet_events(self, node: str, skip: int) -> Iterator[KubeletEvent]:
        for line in self.read_from_disk(node, _RUN_LOG).split("\n")[skip:-1]:
            moment, what, drop_in = line.split(" ")
            if what == "start":
                yield KubeletEvent(
                    float(moment), _parse_drop_in(base64.b64decode(drop_in).decode())
                )
            else:
                yield KubeletEvent(float(moment), orderly=what == "success")

    def read_kubelet_command(self, node: str) -> list[str]:
        """Return the running kubelet's arguments, or none if there is no such process just now."""
        with contextlib.suppress(SandboxError, OSError):
            words = self.nodes[node].run("sh", "-c", _READ_COMMAND, timeout=5).stdout.split("\0")
            return words[1:] if words[0].endswith("/kubelet") else []
        return []

    def connect_as(self, node: str) -> Client:
        """Return a client that signs in with the node's own certificate."""
        key = self.cluster.directory / f"{node}.pem"
        key.write_text(self.nodes[node].read("/var/lib/kubelet/pki/kubelet-client-current.pem"))
        config = yaml.safe_load(self.cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"client-certificate": str(key), "client-key": str(key)}
        key.with_suffix(".conf").write_text(json.dumps(config))
        return Client.connect(str(key.with_suffix(".conf")), timeout=5)

    def apply(self, change: Change) -> str:
        """Apply the change, and return its revision."""
        if change.kind is Kind.DELETION:
            with contextlib.suppress(NotFoundError):
                self.client.delete(PROFILE_OBJECTS, change.profile)
            return ""
        profile = schedule.PROFILES[change.profile]
        edits = {name: value for name, value in change.config.items() if name.startswith("--")}
        to_set = {name: value for name, value in edits.items() if value is not None}
        text = product.profile(
            change.profile,
            {name: value for name, value in change.config.items() if name not in edits},
            flags={"set": to_set, "remove": sorted(edits.keys() - to_set.keys())},
            nodeSelector=None,
            nodeNames=profile.nodes,
            priority=profile.priority,
            acknowledge=change.acknowledge,
            rollout={"soak": _SOAK, "maxUnavailable": change.max_unavailable},
        )
        revision = build_revision(msgspec.json.decode(text, type=KubeletProfile))
        self._record.revisions[revision.key] = change
        self.client.apply(PROFILE_OBJECTS, change.profile, json.loads(text))
        return revision.revision

    def retry_inconclusive(self) -> None:
        """Retry each inconclusive profile, which keeps its slot until an operator does that."""
        for profile in self.client.list(PROFILE_OBJECTS).items:
            ready = find_condition(profile.status.conditions, "Ready")
            if ready and (ready.reason == Reason.INCONCLUSIVE or "rollout retry" in ready.message):
                request = {RETRY: f"{profile.status.revision}/{time.time():.0f}"}
                name = profile.metadata.name
                with contextlib.suppress(NotFoundError):
                    self.client.patch(PROFILE_OBJECTS, name, {"metadata": {"annotations": request}})
                self._record.say("operator", f"retries {name}")
                self._record.count("Changes", "retry")

    def inject(self, outage: Outage) -> None:
        match outage.kind:
            case FaultKind.API_OUTAGE:
                self.cluster.stop_api_server()
            case FaultKind.CONTROLLER_KILL:
                self._controller.kill()
            case FaultKind.POWER_CUT:
                self.nodes[outage.node].cut_power()
            case FaultKind.PARTITION:
                self.nodes[outage.node].cut_link()
            case FaultKind.RUNTIME_OUTAGE:
                self.nodes[outage.node].stop_runtime()
            case FaultKind.AGENT_KILL | FaultKind.KUBELET_KILL:
                unit = "kubelet" if outage.kind is FaultKind.KUBELET_KILL else "kubedial-agent"
                # It fails if the unit has no process just now.
                self.nodes[outage.node].run("systemctl", "kill", "-sKILL", unit, check=False)

    def repair(self, outage: Outage) -> None:
        """End an outage. systemd restarts what was killed, and a boot starts the runtime."""
        match outage.kind:
            case FaultKind.API_OUTAGE:
                self.cluster.start_api_server()
            case FaultKind.CONTROLLER_KILL:
                self._restart_controller()
            case FaultKind.POWER_CUT:
                self.nodes[outage.node].power_on()
            case FaultKind.PARTITION:
                self.nodes[outage.node].restore_link()
            case FaultKind.RUNTIME_OUTAGE if self.nodes[outage.node].powered:
                self.nodes[outage.node].start_runtime()

    def _restart_controller(self) -> None:
        """Return once it has connected. From then on it waits out an outage of the API server."""

        def connections() -> int:
            return self._controller.log.read_text().count("msg=connected")

        before = connections()
        self._controller = product.restart_controller(self.cluster)
        wait_for(lambda: connections() > before, "the controller to connect")


def _parse_drop_in(text: str) -> dict[str, object]:
    """Return a drop-in's fields and flags, in the form of a change's config."""
    removed = dict.fromkeys(f"--{name}" for name in re.findall("(?m)^# flag remove (.*)", text))
    flags = removed | dict(re.findall("(?m)^# flag set (.*?)=(.*)", text))
    return {**(yaml.safe_load(text) or {}), **flags}


def _prepare_node(node: Node) -> None:
    node.write("/etc/log-kubelet-run.sh", _RUN_LOG_SCRIPT)
    node.write("/etc/systemd/system/kubelet.service.d/15-run-log.conf", _RUN_LOG_UNIT)
    fatal = f"{schedule.FATAL_FIELD}: {schedule.FATAL_VALUE}"
    fatal += f"\n# flag set {schedule.FATAL_FLAG}={schedule.FATAL_FLAG_VALUE}"
    product.add_start_hook(node, fatal, "echo 'this machine will not have it'; exit 1")
    if node.name == schedule.FLAGGED_NODE:
        flags = f"{schedule.FLAG} {schedule.REMOVABLE_FLAG} {schedule.REMOVABLE_VALUE}"
        node.write("/etc/default/kubelet", f"KUBELET_EXTRA_ARGS={flags}\n")
        node.run("systemctl", "restart", "kubelet")
