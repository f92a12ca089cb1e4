"""Builds an audit from each node's answer as it arrives, keeping each configuration once."""

import hashlib
from collections import Counter, defaultdict
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec

from kubedial.api.meta import clipped
from kubedial.engine.effective import Effective, LoadError
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import Origin
from kubedial.engine.kubeadm.writing import KUBEADM_FILE
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading import load
from kubedial.engine.release import Release
from kubedial.errors import UsageError
from kubedial.survey import unsafe, upgrades
from kubedial.survey.audit import Audit, AuditedNode, Concern, Configuration, Finding, Unread
from kubedial.survey.grouping import groups_of
from kubedial.survey.nodes import AddressedNode, without_identity
from kubedial.survey.reports import OnDisk, Reports
from kubedial.survey.settings import (
    Settings,
    as_running,
    differences,
    nearest_known,
    settings_from,
)

_LONGEST_MESSAGE = 400
_FIXES = {
    "Forbidden": "Ask for `get` on nodes/proxy. Mind that it also lets you run commands in pods.",
    "Unreachable": "Check the node, and the way to its kubelet from the API server.",
    "ConfigzOff": "It needs enableDebuggingHandlers. With kubedial's agent, its files are audited.",
    "CertificateRefused": "Check that `kubectl logs` works for a pod on it.",
    "Malformed": "Look at: kubectl get --raw /api/v1/nodes/NAME/proxy/configz",
    "Gone": "Run the audit again.",
}


class _Loaded(NamedTuple):
    key: str
    release: Release
    running: Effective
    settings: Settings


class _Judged(NamedTuple):
    concerns: tuple[Concern, ...]
    origins: dict[str, str]


class Surveyor:
    def __init__(self, reports: Reports, kubeadm: str | None, target: Release | None) -> None:
        """`kubeadm` is the configuration in its ConfigMap, and `target` a coming release."""
        self._reports, self._kubeadm_text, self._target = reports, kubeadm, target
        self._kubeadm: dict[Release, Settings | None] = {}
        self._loaded: dict[str, _Loaded] = {}
        self._judged: dict[tuple[int, int | None, bool], _Judged] = {}
        self._shown: dict[str, tuple[Release, Settings]] = {}
        self._nodes: list[AuditedNode] = []
        self._findings: dict[Concern, list[str]] = defaultdict(list)
        self._unread: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        self._origins: dict[str, dict[str, Counter[str]]] = defaultdict(dict)
        self.skipped: list[str] = []

    def add(self, node: AddressedNode, configz: dict[str, Any]) -> None:
        try:
            loaded = self._load(configz, node)
        except LoadError as error:
            # The message itself may quote a secret.
            field = next(
                (
                    each.field[0]
                    for each in error.findings
                    if each.severity == "error" and each.field
                ),
                "",
            )
            self.add_unread(node, "Malformed", f"its reply has a bad {field or 'structure'}")
        except UsageError:
            self.add_unread(node, "Malformed", "its Node names no kubelet version")
        else:
            self._record(node, "configz", loaded, self._reports.on_disk(node))

    def add_unread(self, node: AddressedNode, reason: str, message: str) -> None:
        """The node's report stands in, if it has one. It stays among the unread even so."""
        message = general = clipped(message, _LONGEST_MESSAGE)
        own = (node.metadata.name, *(each.address for each in node.status.addresses))
        for name in filter(None, own):
            general = general.replace(f'"{name}"', '"NODE"').replace(f" {name}:", " NODE:")
        self._unread[reason, general][node.metadata.name] = message
        disk = self._reports.on_disk(node)
        try:
            loaded = disk and self._load(disk.effective.values, node)
        except (LoadError, UsageError):
            loaded = None
        self._record(node, "report" if loaded else "none", loaded, disk)

    def finish(self, time: datetime, server: str, selector: str) -> Audit:
        nodes = sorted(self._nodes, key=lambda node: node.name)
        shown = {key: self._shown[key] for node in nodes if (key := node.configuration)}
        strangeness = {
            key: len(differences(self._kubeadm.get(release) or Settings({}, own.defaults), own))
            for key, (release, own) in shown.items()
        }
        findings = [
            Finding(**msgspec.structs.asdict(concern), nodes=tuple(sorted(names)))
            for concern, names in self._findings.items()
        ]
        findings.sort(key=lambda f: (f.severity, -len(f.nodes), f.rule, f.field, f.message))
        unread = [
            Unread(
                reason=reason,
                message=general if len(said) > 1 else min(said.values()),
                fix=_FIXES[reason],
                nodes=tuple(sorted(said)),
            )
            for (reason, general), said in self._unread.items()
        ]
        return Audit(
            time=time.replace(microsecond=0),
            server=server,
            selector=selector,
            target_release=str(self._target) if self._target else None,
            skipped=tuple(dict.fromkeys(self.skipped)),
            groups=groups_of(nodes, {key: own for key, (_, own) in shown.items()}, strangeness),
            findings=tuple(findings),
            unread=tuple(sorted(unread, key=lambda each: (-len(each.nodes), each.nodes))),
            nodes=tuple(nodes),
            configurations={key: self._configuration(key) for key in shown},
            defaults={str(release): own.defaults for release, own in shown.values()},
        )

    def _configuration(self, key: str) -> Configuration:
        release, settings = self._shown[key]
        origins = {
            field: dict(sorted(at.items())) for field, at in sorted(self._origins[key].items())
        }
        return Configuration(release=str(release), values=settings.values, origins=origins)

    def _load(self, config: dict[str, Any], node: AddressedNode) -> _Loaded:
        release = Release.parse(node.status.node_info.kubelet_version)
        shared = without_identity(config, node)
        exact = _digest(release, shared)
        if exact not in self._loaded:
            running = as_running(shared, release)
            settings = settings_from(running, release)
            # This one is shown, so it is of the values without their secrets.
            key = _digest(release, settings.values)[:12]
            self._loaded[exact] = _Loaded(key, release, running, settings)
            self._shown[key] = (release, settings)
        return self._loaded[exact]

    def _record(
        self,
        node: AddressedNode,
        source: Literal["configz", "report", "none"],
        loaded: _Loaded | None,
        disk: OnDisk | None,
    ) -> None:
        name, labels = node.metadata.name, node.metadata.labels
        self._nodes.append(
            AuditedNode(
                name=name,
                kubelet_version=node.status.node_info.kubelet_version,
                labels=labels,
                source=source,
                configuration=loaded.key if loaded else None,
            )
        )
        concerns = list(self._reports.drift(node))
        if loaded:
            linux = labels.get("kubernetes.io/os") != "windows"
            key = (id(loaded), disk.number if disk else None, linux)
            if key not in self._judged:
                self._judged[key] = self._judge(node, loaded, disk, linux)
            concerns += self._judged[key].concerns
            concerns += unsafe.too_few_addresses(loaded.running, node.spec.pod_cidrs)
            for field, origin in self._judged[key].origins.items():
                self._origins[loaded.key].setdefault(field, Counter())[origin] += 1
        for concern in dict.fromkeys(concerns):
            self._findings[concern].append(name)

    def _judge(
        self, node: AddressedNode, loaded: _Loaded, disk: OnDisk | None, linux: bool
    ) -> _Judged:
        _, release, running, settings = loaded
        reported = self._reported_origins(node, loaded, disk) if disk else {}
        kubeadm = self._kubeadm_settings(release) if linux else None
        concerns = [*unsafe.open_doors(running), *unsafe.read_only_port(running)]
        if linux:
            concerns += unsafe.unprotected(running)
        if release != running.release:
            concerns.append(_unknown_release(release, running.release))
        if kubeadm:
            path = disk.layers.config.path if disk and disk.layers.config else KUBEADM_FILE
            concerns += upgrades.unlike_kubeadm(settings, kubeadm, reported, path)
        if self._target and linux:
            layers = disk.layers if disk else None
            concerns += upgrades.under_release(running, settings, layers, self._target)
        return _Judged(tuple(concerns), _origins(settings, kubeadm, reported))

    def _reported_origins(
        self, node: AddressedNode, loaded: _Loaded, disk: OnDisk
    ) -> dict[str, Origin]:
        """Only of the values that are the same on disk: a file does not explain another value."""
        try:
            on_disk = self._load(disk.effective.values, node).settings
        except LoadError:
            return {}
        stale = {each.field for each in differences(on_disk, loaded.settings)}
        origins = {
            format_path(path): said[-1].origin for path, said in disk.effective.history.items()
        }
        return {field: origin for field, origin in origins.items() if field not in stale}

    def _kubeadm_settings(self, release: Release) -> Settings | None:
        if self._kubeadm_text is not None and release not in self._kubeadm:
            layers = Layers(config=File(KUBEADM_FILE, self._kubeadm_text.encode()))
            try:
                # Whatever the ConfigMap says, kubeadm writes this.
                values = load(layers, nearest_known(release)).values | {"rotateCertificates": True}
                self._kubeadm[release] = settings_from(as_running(values, release), release)
            except LoadError:
                self._kubeadm[release] = None
                self.skipped.append(f"kubeadm's ConfigMap: kubelet {release} could not load it")
        return self._kubeadm.get(release)


def _origins(
    settings: Settings, kubeadm: Settings | None, reported: dict[str, Origin]
) -> dict[str, str]:
    """Where an agent says that each value was set, or else what can be told from outside."""
    unlike = {each.field for each in differences(kubeadm, settings)} if kubeadm else set()
    origins = dict.fromkeys(settings.values, "kubeadm's ConfigMap" if kubeadm else "a file or flag")
    origins |= dict.fromkeys(unlike, "a file or flag on the node, not kubeadm's ConfigMap")
    return origins | {f: str(at) for f, at in reported.items() if f in origins or at.profile}


def _unknown_release(release: Release, read_as: Release) -> Concern:
    return Concern(
        rule="release-unknown",
        field="",
        message=f"kubedial does not know kubelet {release}, and reads it as {read_as}",
        fix="Its defaults may show as differences. Upgrade whichever of the two is behind.",
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()
