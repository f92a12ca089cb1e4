"""Builds an audit from each node's answer as it arrives, keeping each configuration once."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from kubedial.api.core import Pod
from kubedial.api.meta import clipped
from kubedial.audit import capacity, cis, host_risks, results, settings, upgrades
from kubedial.audit.grouping import build_groups
from kubedial.audit.nodes import AddressedNode, remove_identity
from kubedial.audit.reports import Disks, OnDisk, check_drift
from kubedial.audit.results import Audit, AuditedNode, Concern
from kubedial.audit.settings import Settings, find_differences
from kubedial.engine.effective import Effective, LoadError
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import Origin
from kubedial.engine.kubeadm.writing import KUBEADM_FILE
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load
from kubedial.engine.release import Release
from kubedial.engine.rules.host import count_pod_addresses
from kubedial.errors import UsageError
from kubedial.fleet.model.capacity import Measurement, is_windows
from kubedial.fleet.model.reported_config import AgentReports

_LONGEST_MESSAGE = 400
_FIXES = {
    "Forbidden": "Ask for `get` on nodes/proxy. Note that it also lets you run commands in pods.",
    "Unreachable": "Check that the node is up, and that the API server can reach its kubelet.",
    "ConfigzOff": "Turn on enableDebuggingHandlers, or install the agent to audit the files.",
    "CertificateRefused": "Check that `kubectl logs` works for a pod on it.",
    "Malformed": "See its reply: kubectl get --raw /api/v1/nodes/NAME/proxy/configz",
    "Gone": "Run the audit again.",
}


class _Loaded(NamedTuple):
    """One distinct reply of /configz."""

    key: str
    release: Release
    running: Effective
    settings: Settings


class AuditBuilder:
    def __init__(
        self,
        agents: AgentReports,
        kubeadm: str | None,
        target: Release | None,
        skipped: Iterable[str] = (),
    ) -> None:
        """`kubeadm` is the configuration in its ConfigMap, and `target` a coming release."""
        self._agents, self._disks = agents, Disks(agents)
        self._kubeadm_text, self._target, self._skipped = kubeadm, target, list(skipped)
        self._kubeadm: dict[Release, Settings | None] = {}
        self._loaded: dict[str, _Loaded] = {}
        self._checked: dict[tuple[object, ...], tuple[list[Concern], dict[str, str]]] = {}
        self._in_use: dict[str, _Loaded] = {}
        self._nodes: list[AuditedNode] = []
        self._linux: list[tuple[AddressedNode, Effective]] = []
        self._findings: dict[Concern, list[str]] = defaultdict(list)
        self._unread: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        self._origins: dict[str, dict[str, Counter[str]]] = defaultdict(dict)

    def add(self, node: AddressedNode, configz: dict[str, Any]) -> None:
        try:
            loaded = self._load(configz, node)
        except LoadError as error:
            # The error's own message may quote a secret, so only the field is named.
            fields = (f.field[0] for f in error.findings if f.severity == "error" and f.field)
            self.add_unread(node, "Malformed", f"its reply has a bad {next(fields, 'structure')}")
        except UsageError:
            self.add_unread(node, "Malformed", "its Node names no kubelet version")
        else:
            self._record(node, "configz", loaded, self._disks.find(node))

    def add_unread(self, node: AddressedNode, reason: str, message: str) -> None:
        """List the node as unread, and audit its agent's report instead if it has one."""
        message = general = clipped(message, _LONGEST_MESSAGE)
        # Nodes whose messages differ only in their own name or address are listed together.
        for name in filter(None, (node.metadata.name, *(a.address for a in node.status.addresses))):
            general = general.replace(f'"{name}"', '"NODE"').replace(f" {name}:", " NODE:")
        self._unread[reason, general][node.metadata.name] = message
        disk = self._disks.find(node)
        try:
            loaded = disk and self._load(disk.effective.values, node)
        except (LoadError, UsageError):
            loaded = None
        self._record(node, "report" if loaded else "none", loaded, disk)

    def skip(self, what: str) -> None:
        self._skipped.append(what)

    def finish(
        self,
        time: datetime,
        server: str,
        selector: str,
        measured: Mapping[str, Measurement] = {},
        pods: Mapping[str, Sequence[Pod]] | None = None,
    ) -> Audit:
        """`measured` and `pods` are by node. Without `pods`, the audit has no pools."""
        nodes = sorted(self._nodes, key=lambda node: node.name)
        in_use = {key: self._in_use[key] for node in nodes if (key := node.configuration)}
        own = {key: each.settings for key, each in in_use.items()}
        deviation = {key: self._measure_deviation(each) for key, each in in_use.items()}
        findings = [
            results.AuditFinding(**msgspec.structs.asdict(concern), nodes=tuple(sorted(names)))
            for concern, names in self._findings.items()
        ]
        findings += capacity.find_overuse(self._linux, measured)
        findings.sort(key=_rank)
        unread = [
            results.UnreadNodes(
                reason=reason,
                message=general if len(messages) > 1 else min(messages.values()),
                fix=_FIXES[reason],
                nodes=tuple(sorted(messages)),
            )
            for (reason, general), messages in self._unread.items()
        ]
        return Audit(
            time=time.replace(microsecond=0),
            server=server,
            selector=selector,
            target_release=str(self._target) if self._target else None,
            skipped=tuple(dict.fromkeys(self._skipped)),
            groups=build_groups(nodes, own, deviation),
            findings=tuple(findings),
            unread=tuple(sorted(unread, key=lambda each: (-len(each.nodes), each.nodes))),
            nodes=tuple(nodes),
            configurations={key: self._build_configuration(each) for key, each in in_use.items()},
            defaults={str(each.release): each.settings.defaults for each in in_use.values()},
            pools=msgspec.UNSET
            if pods is None
            else capacity.build_pools(self._linux, measured, pods),
        )

    def _measure_deviation(self, loaded: _Loaded) -> int:
        """Count the fields that differ from kubeadm's ConfigMap, or else from the defaults."""
        norm = self._kubeadm.get(loaded.release) or Settings({}, loaded.settings.defaults)
        return len(find_differences(norm, loaded.settings))

    def _build_configuration(self, loaded: _Loaded) -> results.Configuration:
        by_field = sorted(self._origins[loaded.key].items())
        origins = {field: dict(sorted(counts.items())) for field, counts in by_field}
        release, values = str(loaded.release), loaded.settings.values
        return results.Configuration(release=release, values=values, origins=origins)

    def _load(self, config: dict[str, Any], node: AddressedNode) -> _Loaded:
        release = Release.parse(node.status.node_info.kubelet_version)
        shared = remove_identity(config, node)
        exact = _digest(release, shared)
        if exact not in self._loaded:
            running = settings.load_configz(shared, release)
            own = settings.extract_settings(running, release)
            # This digest is printed, so it covers the values without their secrets.
            key = _digest(release, own.values)[:12]
            self._loaded[exact] = _Loaded(key, release, running, own)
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
        concerns = list(check_drift(self._agents, node))
        if loaded:
            self._in_use[loaded.key] = loaded
            # Nodes that are alike share these objects, and so are checked only once.
            is_linux = not is_windows(node)
            key = (id(loaded), id(disk), is_linux, count_pod_addresses(node.spec.pod_cidrs))
            if key not in self._checked:
                self._checked[key] = self._check(node, loaded, disk, is_linux)
            shared, origins = self._checked[key]
            self._linux += [(node, loaded.running)] if is_linux else []
            concerns += shared
            for field, origin in origins.items():
                self._origins[loaded.key].setdefault(field, Counter())[origin] += 1
        for concern in dict.fromkeys(concerns):
            self._findings[concern].append(name)

    def _check(
        self, node: AddressedNode, loaded: _Loaded, disk: OnDisk | None, is_linux: bool
    ) -> tuple[list[Concern], dict[str, str]]:
        """Return the concerns about a configuration, and where each of its values was set."""
        _, release, running, own = loaded
        reported = self._find_reported_origins(node, loaded, disk) if disk else {}
        kubeadm = self._load_kubeadm(release) if is_linux else None
        concerns = [each.to_concern() for each in cis.find_failures(running, is_linux=is_linux)]
        concerns += host_risks.check_pod_addresses(running, node.spec.pod_cidrs)
        if is_linux:
            concerns += host_risks.check_host_protection(running)
        unsafe = {each.field for each in concerns}
        if release != running.release:
            concerns.append(_describe_unknown_release(release, running.release))
        if kubeadm:
            path = disk.layers.config.path if disk and disk.layers.config else KUBEADM_FILE
            concerns += upgrades.check_against_kubeadm(own, kubeadm, reported, path, unsafe)
        if self._target and is_linux:
            layers = disk.layers if disk else None
            concerns += upgrades.check_against_release(running, own, layers, self._target, unsafe)
        return concerns, _describe_origins(own, kubeadm, reported)

    def _find_reported_origins(
        self, node: AddressedNode, loaded: _Loaded, disk: OnDisk
    ) -> dict[str, Origin]:
        """Return the origin of each value that is the same on disk as in the running kubelet."""
        try:
            on_disk = self._load(disk.effective.values, node).settings
        except LoadError:
            return {}
        stale = {each.field for each in find_differences(on_disk, loaded.settings)}
        origins = {format_path(p): each[-1].origin for p, each in disk.effective.history.items()}
        return {field: origin for field, origin in origins.items() if field not in stale}

    def _load_kubeadm(self, release: Release) -> Settings | None:
        if self._kubeadm_text is not None and release not in self._kubeadm:
            layers = Layers(config=File(KUBEADM_FILE, self._kubeadm_text.encode()))
            try:
                values = load(layers, settings.clamp_to_known(release)).values
                # kubeadm writes this whatever the ConfigMap says.
                running = settings.load_configz(values | {"rotateCertificates": True}, release)
                self._kubeadm[release] = settings.extract_settings(running, release)
            except LoadError:
                self._kubeadm[release] = None
                self._skipped.append(f"kubeadm's ConfigMap: kubelet {release} could not load it")
        return self._kubeadm.get(release)


def _rank(finding: results.AuditFinding) -> tuple[int, bool, int, str, str, str]:
    """Sort by severity. What only lacks hardening goes after what is specific to this fleet."""
    severity = get_args(results.Severity).index(finding.severity)
    is_usual = finding.rule in cis.FAILED_BY_DEFAULT
    return severity, is_usual, -len(finding.nodes), finding.rule, finding.field, finding.message


def _describe_origins(
    own: Settings, kubeadm: Settings | None, reported: dict[str, Origin]
) -> dict[str, str]:
    """Return where each value was set: as an agent reports it, or else as far as one can tell."""
    unlike = {each.field for each in find_differences(kubeadm, own)} if kubeadm else set()
    origins = dict.fromkeys(own.values, "kubeadm's ConfigMap" if kubeadm else "a file or flag")
    origins |= dict.fromkeys(unlike, "a file or flag on the node, not kubeadm's ConfigMap")
    return origins | {f: str(at) for f, at in reported.items() if f in origins or at.profile}


def _describe_unknown_release(release: Release, read_as: Release) -> Concern:
    return Concern(
        rule="release-unknown",
        field="",
        message=f"kubedial does not know kubelet {release}, and reads it as {read_as}",
        fix="Its defaults may show as differences. Upgrade whichever of the two is behind.",
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()
