"""Checks strings that have their own syntax, such as taints, sysctls and image names."""

import re
from typing import Any

from kubedial.engine.names import TAINT_EFFECTS, dotted_sysctl, is_label_value, is_qualified_name
from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.wording import quote, suggest_choice

# `re` compiles these on first use. Most files never need them, and start-up time counts.
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
LABEL_SPELLING = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"

_SYSCTL_WORD = r"[a-z0-9](?:[-_a-z0-9]*[a-z0-9])?"
_SYSCTL_NAME = rf"(?:{_SYSCTL_WORD}[./])*{_SYSCTL_WORD}"
_SYSCTL_PATTERN = rf"(?:{_SYSCTL_WORD}[./])*(?:[a-z0-9][-_a-z0-9]*)?[a-z0-9*]"
_NAMESPACED = (
    r"(?:net|fs\.mqueue)\..*|kernel\.(?:sem|shm(?:all|max|mni|_rmid_forced)?|msg(?:max|mnb|mni)?)"
)
_NAMESPACED_FROM_1_37 = rf"{_NAMESPACED}|user\..*|kernel\.domainname"
_LONGEST_SYSCTL = 253

_IMAGE_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REGISTRY = rf"(?i:{_DNS_LABEL}(?:\.{_DNS_LABEL})*|\[[a-f0-9:]+\])(?::[0-9]+)?"
_IMAGE_NAME = rf"(?:{_REGISTRY}/)?{_IMAGE_WORD}(?:/{_IMAGE_WORD})*"
_LONGEST_IMAGE_NAME = 1000


def check(config: ConfigView) -> Violations:
    for taint in config["registerWithTaints"]:
        yield from _check_taint(taint)
    for pattern in config["allowedUnsafeSysctls"]:
        yield from _check_sysctl(config, "allowedUnsafeSysctls", pattern, _SYSCTL_PATTERN)
    yield from _check_default_sysctls(config)
    for pattern in config["preloadedImagesVerificationAllowlist"] or ():
        yield from _check_image_pattern(config, pattern)
    for entry in config["logging.vmodule"]:
        yield from _check_vmodule(entry.get("filePattern", ""), entry.get("verbosity", 0))
    yield from _check_pod_logs_dir(config["podLogsDir"])


def _check_taint(taint: dict[str, Any]) -> Violations:
    key, value, effect = (taint.get(part) or "" for part in ("key", "value", "effect"))

    def report(what: str, fix: str) -> Violation:
        message = f"the taint {quote(key)} {what}"
        return Violation("taint-invalid", ("registerWithTaints",), message, fix)

    if not is_qualified_name(key):
        fix = f"Use {LABEL_SPELLING}, after an optional prefix such as example.com/."
        yield report("has a malformed key", fix)
    if not is_label_value(value):
        yield report(f"has the malformed value {quote(value)}", f"Use {LABEL_SPELLING}.")
    if effect and effect not in TAINT_EFFECTS:
        fix = suggest_choice(effect, TAINT_EFFECTS)
        yield report(f"has the unknown effect {quote(effect)}", fix)
    if "timeAdded" in taint:
        yield report("has timeAdded, which only the cluster may set", "Remove timeAdded.")


def _check_sysctl(config: ConfigView, field: str, name: str, grammar: str) -> Violations:
    namespaced = _NAMESPACED_FROM_1_37 if config.is_release_in("1.37-") else _NAMESPACED
    if len(name) > _LONGEST_SYSCTL or not re.fullmatch(grammar, name):
        what = f"has {quote(name)}, which is not a sysctl's name"
        fix = "Give one name in each entry, in lower case, as in net.core.somaxconn."
        yield Violation.about("sysctl-invalid", field, what, fix)
    elif not re.fullmatch(namespaced, dotted_sysctl(name).removesuffix("*")):
        what = f"has {quote(name)}, which applies to the whole host, not to one pod"
        own = "net.*, fs.mqueue.*, kernel.shm*, kernel.msg* and kernel.sem"
        fix = f"Set it on the host. Pods have their own {own}."
        yield Violation.about("sysctl-invalid", field, what, fix)


def _check_default_sysctls(config: ConfigView) -> Violations:
    seen = set()
    for name in config["defaultPodSysctls"] or ():
        yield from _check_sysctl(config, "defaultPodSysctls", name, _SYSCTL_NAME)
        if dotted_sysctl(name) in seen:
            what = f"has {quote(dotted_sysctl(name))} in two spellings"
            yield Violation.about("sysctl-invalid", "defaultPodSysctls", what, "Keep one.")
        seen.add(dotted_sysctl(name))


def _check_image_pattern(config: ConfigView, pattern: str) -> Violations:
    if pattern.endswith("/*"):
        valid = pattern != "/*" and pattern.count("*") == 1 and pattern == pattern.strip()
    else:
        valid = len(pattern) < _LONGEST_IMAGE_NAME and bool(re.fullmatch(_IMAGE_NAME, pattern))
        valid = valid and (_is_fully_qualified(pattern) or not config.is_release_in("-1.34"))
    if not valid:
        field = "preloadedImagesVerificationAllowlist"
        yield Violation(
            "image-pattern-invalid",
            (field,),
            f"{field} cannot hold {quote(pattern)}",
            "Give a name with its registry and no tag, as in registry.k8s.io/pause, or a prefix "
            "that ends in /*.",
        )


def _is_fully_qualified(image: str) -> bool:
    registry, _, rest = image.partition("/")
    if registry == "docker.io":
        return "/" in rest
    is_host = registry == "localhost" or bool(re.search("[.:A-Z]", registry))
    return is_host and bool(rest) and registry != "index.docker.io"


def _check_vmodule(pattern: str, level: int) -> Violations:
    fields = ("logging.vmodule",)
    if not pattern or "=" in pattern or "," in pattern:
        message = f"logging.vmodule cannot have the filePattern {quote(pattern)}"
        fix = "Give each entry one file name or glob, without '=' or ','."
        yield Violation("vmodule-invalid", fields, message, fix)
    if level >= 2**31:
        message = f"logging.vmodule cannot have the verbosity {level}"
        yield Violation("vmodule-invalid", fields, message, "Use a level from 0 to 10.")


def _check_pod_logs_dir(path: str | None) -> Violations:
    if path is None or path == "/":
        return
    if not path.startswith("/"):
        reason = "is not absolute"
    elif {"", ".", ".."} & set(path.split("/")[1:]):
        reason = "has a trailing or doubled slash, '.' or '..'"
    elif not path.isascii():
        reason = "is not ASCII"
    else:
        return
    fix = "Write it like /var/log/pods."
    yield Violation.invalid("pod-logs-dir-invalid", "podLogsDir", path, reason, fix)
