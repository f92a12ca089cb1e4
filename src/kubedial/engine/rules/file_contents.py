"""Reports what is wrong inside the other files that the kubelet reads at its start."""

import posixpath
from typing import NamedTuple

from kubedial.engine.facts import FileFault
from kubedial.engine.findings import Origin
from kubedial.engine.loading.flags import FLAG_DEFAULTS
from kubedial.engine.rules.config_view import ConfigView, Violation, Violations

_CLIENT_CA = "authentication.x509.clientCAFile"
_KEY_PAIR = ("tlsCertFile", "tlsPrivateKeyFile")
_PROVIDER_FLAGS = ("image-credential-provider-config", "image-credential-provider-bin-dir")
_RULES = {
    "client-ca": "certificate-invalid",
    "key-pair": "certificate-invalid",
    "rotated-pair": "certificate-invalid",
    "kubeconfig": "kubeconfig-invalid",
    "credential-providers": "credential-provider-invalid",
    "checkpoint": "checkpoint-corrupt",
}
# The checkpoints that are not those of the CPU and memory managers, with their releases and gates.
_CHECKPOINTS = (
    ("pod_status_manager_state", "-1.32", "InPlacePodVerticalScaling"),
    ("allocated_pods_state", "1.33-", "InPlacePodVerticalScaling"),
    ("actuated_pods_state", "1.33-", "InPlacePodVerticalScaling"),
    ("dra_manager_state", "all", "DynamicResourceAllocation"),
)


class NamedFiles(NamedTuple):
    """Files that the kubelet reads together, for one purpose."""

    use: str
    paths: tuple[str, ...]


def check(config: ConfigView) -> Violations:
    if not config.host.file_faults:
        return
    named = list_files(config)
    for fault in config.host.file_faults:
        fields = named.get(NamedFiles(fault.use, fault.paths))
        in_release = not fault.releases or str(config.release) in fault.releases
        if fields is not None and in_release and not (fault.gate and config.is_gate_on(fault.gate)):
            yield _report(config, fault, fields)


def list_files(config: ConfigView) -> dict[NamedFiles, tuple[str, ...]]:
    """Return the files that this configuration makes the kubelet read, with the fields that do."""
    flags = FLAG_DEFAULTS | config.flags
    named: dict[NamedFiles, tuple[str, ...]] = {}

    def add(use: str, *paths: str, fields: tuple[str, ...] = ()) -> None:
        if paths[0]:
            named[NamedFiles(use, paths)] = fields

    add("client-ca", config[_CLIENT_CA], fields=(_CLIENT_CA,))
    add("credential-providers", *(flags.get(name, "") for name in _PROVIDER_FLAGS))
    add("kubeconfig", flags.get("kubeconfig", ""), flags.get("bootstrap-kubeconfig", ""))
    if config["enableServer"] and config[_KEY_PAIR[1]] and not config["serverTLSBootstrap"]:
        add("key-pair", *(config[name] for name in _KEY_PAIR), fields=_KEY_PAIR)
    for field, side in (("rotateCertificates", "client"), ("serverTLSBootstrap", "server")):
        if config[field] and flags.get("kubeconfig"):
            path = posixpath.join(flags["cert-dir"], f"kubelet-{side}-current.pem")
            add("rotated-pair", path, fields=(field,))
    for name, releases, gate in _CHECKPOINTS:
        if config.is_release_in(releases) and config.is_gate_on(gate):
            add("checkpoint", posixpath.join(flags["root-dir"], name))
    return named


def _report(config: ConfigView, fault: FileFault, fields: tuple[str, ...]) -> Violation:
    fields += config.gate_fields(fault.gate)
    # With a field, the finding points there, so that a profile which names a bad file is at fault.
    is_set = any(map(config.setting, fields))
    place = Origin("file", fault.file, fault.line)
    message = fault.message if fault.line is None or not is_set else f"{place}: {fault.message}"
    rule = "gate-required" if fault.gate else _RULES[fault.use]
    origin = None if is_set else place
    return Violation(rule, fields if is_set else (), message, fault.fix, fault.fatal, origin)
