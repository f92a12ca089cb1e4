"""Checks the flags that have no field."""

import re

from kubedial.engine.findings import Origin
from kubedial.engine.names import is_ip_address, is_label_value, is_qualified_name
from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.string_formats import LABEL_SPELLING
from kubedial.engine.rules.wording import quote

_RESERVED_LABEL = r"(?:.*\.)?(?:kubernetes|k8s)\.io/.*"
_LABEL_FOR_KUBELETS = (
    r"(?:.*\.)?(?:kubelet|node)\.kubernetes\.io/.*"
    r"|kubernetes\.io/(?:hostname|os|arch)"
    r"|beta\.kubernetes\.io/(?:os|arch|instance-type)"
    r"|(?:topology|failure-domain\.beta)\.kubernetes\.io/(?:zone|region)"
)

_NEEDS = {
    "exit-on-lock-contention": "lock-file",
    "image-credential-provider-bin-dir": "image-credential-provider-config",
    "image-credential-provider-config": "image-credential-provider-bin-dir",
}


def check(config: ConfigView) -> Violations:
    yield from _check_node_labels(config.flags.get("node-labels", ""))
    yield from _check_node_addresses(config.flags.get("node-ip", ""))
    yield from _check_cloud_provider(config)
    yield from _check_files(config)
    for flag, needed in _NEEDS.items():
        if config.flags.get(flag, "") not in ("", "false") and not config.may_have_flag(needed):
            yield _report("setting-requires", flag, f"needs --{needed}", "Pass both, or neither.")
    if config.flags.get(age := "minimum-container-ttl-duration", "").startswith("-"):
        yield _report("value-out-of-range", age, "cannot be negative", "Remove it.")


def list_paths(config: ConfigView) -> dict[str, str]:
    """Return the files and directories that must exist at start, by flag."""
    flags = ["image-credential-provider-config", "image-credential-provider-bin-dir"]
    # With --bootstrap-kubeconfig, the kubelet writes its own kubeconfig.
    if not config.may_have_flag("bootstrap-kubeconfig"):
        flags.append("kubeconfig")
    return {flag: config.flags[flag] for flag in flags if config.flags.get(flag)}


def _check_files(config: ConfigView) -> Violations:
    for flag, path in list_paths(config).items():
        if config.is_missing(path):
            what = f"names {quote(path)}, which does not exist on this host"
            yield _report("file-missing", flag, what, "Put it there, or correct the path.")


def _report(rule: str, flag: str, what: str, fix: str) -> Violation:
    return Violation(rule, (), f"--{flag} {what}", fix, origin=Origin("flag", f"--{flag}"))


def _check_node_labels(labels: str) -> Violations:
    for label in filter(None, labels.split(",")):
        key, _, value = label.partition("=")
        if not is_qualified_name(key) or not is_label_value(value):
            what, fix = f"has the malformed label {quote(label)}", f"Use {LABEL_SPELLING}."
        elif re.fullmatch(_RESERVED_LABEL, key) and not re.fullmatch(_LABEL_FOR_KUBELETS, key):
            what = f"has {quote(key)}, which a kubelet may not set on its own Node"
            fix = "Set it with kubectl label, or use the prefix node.kubernetes.io/."
        else:
            continue
        yield _report("node-label-invalid", "node-labels", what, fix)


def _check_node_addresses(text: str) -> Violations:
    # The kubelet skips whatever is not an address.
    addresses = [part.strip() for part in text.split(",") if is_ip_address(part.strip())]
    families = {":" in address for address in addresses}
    if len(addresses) > 1 and (len(families) < len(addresses) or {"0.0.0.0", "::"} & {*addresses}):
        fix = "Give one address, or one IPv4 and one IPv6 address of the node."
        yield _report("address-invalid", "node-ip", f"cannot be {quote(text)}", fix)


def _check_cloud_provider(config: ConfigView) -> Violations:
    provider = config.flags.get("cloud-provider", "")
    if provider not in ("", "external") and config.is_release_in("1.31-"):
        what = f"cannot be {quote(provider)}: the kubelet no longer has providers built in"
        fix = "Use external, with your cloud's controller manager."
        yield _report("value-not-allowed", "cloud-provider", what, fix)
