"""Checks a kubelet against section 4.2 of the CIS Kubernetes Benchmark, as numbered in v1.12.

Item 4.2.7 is not here. It is about --hostname-override, which is no part of the configuration.
"""

import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple

from kubedial.audit.results import Concern, Severity
from kubedial.engine.change.sensitive_fields import list_weak_ciphers
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.scalars import parse_duration
from kubedial.engine.words import format_list

# These are spelt as the benchmark spells them, because its scanners compare the names.
_STRONG_CIPHERS = [
    f"TLS_ECDHE_{key}_WITH_{cipher}"
    for cipher in ("AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305")
    for key in ("ECDSA", "RSA")
]
_POD_PIDS = 8192
"""A quarter of Linux's smallest usual pid_max, and far more than most pods need."""
_FEWEST_EVENTS = 5
"""The lowest default that eventRecordQPS has ever had."""
_ROTATION_GATE = "RotateKubeletServerCertificate"


class Item(NamedTuple):
    number: str
    rule: str
    field: str
    fix: str
    value: Any = None
    """What a profile sets the field to. It is None if more than a profile is needed."""
    may_break: str = ""
    severity: Severity = "warning"


class Failure(NamedTuple):
    item: Item
    message: str

    def to_concern(self) -> Concern:
        item = self.item
        return Concern(
            rule=item.rule,
            severity=item.severity,
            field=item.field,
            message=self.message,
            fix=item.fix,
            cis=item.number,
        )


ANONYMOUS = Item(
    "4.2.1",
    "anonymous-access",
    "authentication.anonymous.enabled",
    "Set authentication.anonymous.enabled to false.",
    False,
    "anything that calls the kubelet's port without credentials",
)
ALWAYS_ALLOW = Item(
    "4.2.2",
    "always-allow",
    "authorization.mode",
    "Set authorization.mode to Webhook.",
    "Webhook",
    "any client that has no RBAC rule for the kubelet's API",
    "error",
)
NO_CLIENT_CA = Item(
    "4.2.3",
    "client-ca-missing",
    "authentication.x509.clientCAFile",
    "Set authentication.x509.clientCAFile to the authority of the API server's client certificate.",
)
READ_ONLY_PORT = Item(
    "4.2.4",
    "read-only-port",
    "readOnlyPort",
    "Set readOnlyPort to 0, once nothing scrapes it.",
    0,
    "monitoring agents that still read that port",
)
NO_IDLE_TIMEOUT = Item(
    "4.2.5",
    "streams-never-time-out",
    "streamingConnectionIdleTimeout",
    "Remove the flag that sets it to 0.",
    "4h",
    "exec and port-forward sessions that are idle for four hours",
)
NO_IPTABLES_CHAINS = Item(
    "4.2.6",
    "iptables-chains-off",
    "makeIPTablesUtilChains",
    "Set makeIPTablesUtilChains to true.",
    True,
    "a firewall that expects to be the only writer of iptables rules",
)
FEW_EVENTS = Item(
    "4.2.8",
    "events-dropped",
    "eventRecordQPS",
    "Set eventRecordQPS to 50.",
    50,
    "an API server that is already short of capacity for writes",
)
SELF_SIGNED = Item(
    "4.2.9",
    "serving-certificate-self-signed",
    "serverTLSBootstrap",
    "Install something that approves the nodes' certificate requests, then set "
    "serverTLSBootstrap to true.",
    severity="note",
)
NO_ROTATION = Item(
    "4.2.10",
    "client-certificate-not-rotated",
    "rotateCertificates",
    "Set rotateCertificates to true, unless something else renews the node's credentials.",
    True,
    "a node whose certificate requests nobody approves",
)
NO_SERVING_ROTATION = Item(
    "4.2.11",
    "serving-rotation-gate-off",
    f"featureGates.{_ROTATION_GATE}",
    f"Set featureGates.{_ROTATION_GATE} to true.",
    True,
    "nothing, because the gate acts only together with serverTLSBootstrap",
)
WEAK_CIPHERS = Item(
    "4.2.12",
    "weak-ciphers",
    "tlsCipherSuites",
    "List only suites that have ECDHE, and GCM or CHACHA20, in their names.",
    _STRONG_CIPHERS,
    "old TLS clients that have none of these suites",
)
NO_PID_LIMIT = Item(
    "4.2.13",
    "no-pod-pid-limit",
    "podPidsLimit",
    f"Set podPidsLimit, for example to {_POD_PIDS}.",
    _POD_PIDS,
    f"pods with more than {_POD_PIDS:,} processes and threads",
)
NO_SECCOMP = Item(
    "4.2.14",
    "seccomp-off",
    "seccompDefault",
    "Set seccompDefault to true.",
    True,
    "new containers that need a system call which the runtime's default profile blocks. Running "
    "ones are not affected, so recreate some pods on the canary before you approve",
)
KERNEL_REWRITTEN = Item(
    "4.2.6 before v1.7",
    "kernel-settings-rewritten",
    "protectKernelDefaults",
    "Put the kubelet's six kernel settings in /etc/sysctl.d, then set protectKernelDefaults to "
    "true. Without them, the kubelet would not start after a reboot.",
    severity="note",
)
ITEMS = (
    *(ANONYMOUS, ALWAYS_ALLOW, NO_CLIENT_CA, READ_ONLY_PORT, NO_IDLE_TIMEOUT, NO_IPTABLES_CHAINS),
    *(FEW_EVENTS, SELF_SIGNED, NO_ROTATION, NO_SERVING_ROTATION, WEAK_CIPHERS, NO_PID_LIMIT),
    *(NO_SECCOMP, KERNEL_REWRITTEN),
)
FAILED_BY_DEFAULT = {item.rule for item in (WEAK_CIPHERS, NO_PID_LIMIT, NO_SECCOMP)}


def find_failures(config: Effective, *, is_linux: bool) -> Iterator[Failure]:
    if port := _get_value(config, READ_ONLY_PORT):
        yield Failure(READ_ONLY_PORT, f"port {port} shows every pod's spec, without credentials")
    if config.get("enableServer", default=True):
        yield from _check_access(config)
        yield from _check_tls(config)
    if not _get_value(config, NO_ROTATION):
        yield Failure(NO_ROTATION, "the kubelet does not renew its client certificate")
    if 0 < (rate := _get_value(config, FEW_EVENTS) or 0) < _FEWEST_EVENTS:
        yield Failure(FEW_EVENTS, f"the kubelet records only {rate} of its events each second")
    if is_linux:
        yield from _check_linux(config)


def _check_access(config: Effective) -> Iterator[Failure]:
    allows_all = _get_value(config, ALWAYS_ALLOW) == "AlwaysAllow"
    if _get_value(config, ANONYMOUS) and allows_all:
        message = "anyone who can reach the kubelet can run commands in its pods"
        yield Failure(ANONYMOUS._replace(severity="error"), message)
    elif _get_value(config, ANONYMOUS):
        yield Failure(ANONYMOUS, "the kubelet accepts requests without credentials")
    if allows_all:
        yield Failure(ALWAYS_ALLOW, "the kubelet allows everything to anyone who authenticates")
    if not _get_value(config, NO_CLIENT_CA):
        yield Failure(NO_CLIENT_CA, "the kubelet cannot verify a caller's certificate")
    if (timeout := _get_value(config, NO_IDLE_TIMEOUT)) and not parse_duration(timeout):
        yield Failure(NO_IDLE_TIMEOUT, "idle exec and port-forward sessions have no time limit")


def _check_tls(config: Effective) -> Iterator[Failure]:
    # /configz shows the certificate that the kubelet made for itself like any other.
    certificate = posixpath.basename(config.get("tlsCertFile") or "kubelet.crt")
    if certificate == "kubelet.crt" and not _get_value(config, SELF_SIGNED):
        yield Failure(SELF_SIGNED, "the kubelet seems to sign its own serving certificate")
    if _get_value(config, NO_SERVING_ROTATION) is False:
        yield Failure(NO_SERVING_ROTATION, "the kubelet cannot renew its serving certificate")
    if config.get("tlsMinVersion") == "VersionTLS13":  # It has only strong suites.
        return
    if not (suites := _get_value(config, WEAK_CIPHERS)):
        yield Failure(WEAK_CIPHERS, "the kubelet offers Go's default suites, some of them weak")
    elif weak := list_weak_ciphers(suites):
        yield Failure(WEAK_CIPHERS, f"the kubelet offers weak suites: {format_list(weak)}")


def _check_linux(config: Effective) -> Iterator[Failure]:
    if not _get_value(config, NO_IPTABLES_CHAINS):
        yield Failure(NO_IPTABLES_CHAINS, "neighbours may reach the node's loopback ports")
    if (_get_value(config, NO_PID_LIMIT) or 0) <= 0:
        yield Failure(NO_PID_LIMIT, "one pod can take all the process ids of the node")
    if not _get_value(config, NO_SECCOMP):
        yield Failure(NO_SECCOMP, "pods without a seccomp profile may make any system call")
    if not _get_value(config, KERNEL_REWRITTEN):
        yield Failure(KERNEL_REWRITTEN, "the kubelet overwrites kernel settings when it starts")


def _get_value(config: Effective, item: Item) -> Any:
    return config.get(*parse_path(item.field))
