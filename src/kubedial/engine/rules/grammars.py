"""Rules on strings with a grammar of their own: taints, sysctls, image names and the like."""

import re
from typing import Any

from kubedial.engine.names import TAINT_EFFECTS, dotted_sysctl, is_label_value, is_qualified_name
from kubedial.engine.rules.subject import Problem, Problems, Subject
from kubedial.engine.rules.wording import choose, quote

# Left to `re` to compile on first use: most files never need them, and start-up time counts.
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
LABEL_SPELLING = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"

_SYSCTL_WORD = r"[a-z0-9](?:[-_a-z0-9]*[a-z0-9])?"
_SYSCTL_NAME = rf"(?:{_SYSCTL_WORD}[./])*{_SYSCTL_WORD}"
_SYSCTL_PATTERN = rf"(?:{_SYSCTL_WORD}[./])*(?:[a-z0-9][-_a-z0-9]*)?[a-z0-9*]"
_NAMESPACED = (
    r"(?:net|fs\.mqueue)\..*|kernel\.(?:sem|shm(?:all|max|mni|_rmid_forced)?|msg(?:max|mnb|mni)?)"
)
_NAMESPACED_FROM_1_37 = r"user\..*|kernel\.domainname"
_LONGEST_SYSCTL = 253

_IMAGE_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REGISTRY = rf"(?i:{_DNS_LABEL}(?:\.{_DNS_LABEL})*|\[[a-f0-9:]+\])(?::[0-9]+)?"
_IMAGE_NAME = rf"(?:{_REGISTRY}/)?{_IMAGE_WORD}(?:/{_IMAGE_WORD})*"
_LONGEST_IMAGE_NAME = 1000


def check(config: Subject) -> Problems:
    for taint in config["registerWithTaints"]:
        yield from _taint(taint)
    for pattern in config["allowedUnsafeSysctls"]:
        yield from _sysctl(config, "allowedUnsafeSysctls", pattern, _SYSCTL_PATTERN)
    yield from _default_sysctls(config)
    for pattern in config["preloadedImagesVerificationAllowlist"] or ():
        yield from _image_pattern(config, pattern)
    for entry in config["logging.vmodule"]:
        yield from _vmodule(entry.get("filePattern", ""), entry.get("verbosity", 0))
    yield from _pod_logs_dir(config["podLogsDir"])


def _taint(taint: dict[str, Any]) -> Problems:
    key, value, effect = (taint.get(part) or "" for part in ("key", "value", "effect"))

    def problem(what: str, fix: str) -> Problem:
        return Problem(
            "taint-invalid", ("registerWithTaints",), f"the taint {quote(key)} {what}", fix
        )

    if not is_qualified_name(key):
        yield problem(
            "has a malformed key", f"Use {LABEL_SPELLING}, after an optional example.com/."
        )
    if not is_label_value(value):
        yield problem(f"has the malformed value {quote(value)}", f"Use {LABEL_SPELLING}.")
    if effect and effect not in TAINT_EFFECTS:
        yield problem(f"has the unknown effect {quote(effect)}", choose(effect, TAINT_EFFECTS))
    if "timeAdded" in taint:
        yield problem("has timeAdded, which only the cluster may set", "Remove timeAdded.")


def _sysctl(config: Subject, field: str, name: str, grammar: str) -> Problems:
    namespaced = _NAMESPACED + (f"|{_NAMESPACED_FROM_1_37}" if config.within("1.37-") else "")
    if len(name) > _LONGEST_SYSCTL or not re.fullmatch(grammar, name):
        yield Problem(
            "sysctl-invalid",
            (field,),
            f"{field} has {quote(name)}, which is not a sysctl's name",
            "Give one name in each entry, in lower case, as in net.core.somaxconn.",
        )
    elif not re.fullmatch(namespaced, dotted_sysctl(name).removesuffix("*")):
        yield Problem(
            "sysctl-invalid",
            (field,),
            f"{field} has {quote(name)}, which is shared by the whole host",
            "Set it on the host. Pods have their own net.*, fs.mqueue.*, kernel.shm*, kernel.msg* "
            "and kernel.sem.",
        )


def _default_sysctls(config: Subject) -> Problems:
    seen = set()
    for name in config["defaultPodSysctls"] or ():
        yield from _sysctl(config, "defaultPodSysctls", name, _SYSCTL_NAME)
        if dotted_sysctl(name) in seen:
            message = f"defaultPodSysctls has {quote(dotted_sysctl(name))} in two spellings"
            yield Problem("sysctl-invalid", ("defaultPodSysctls",), message, "Keep one.")
        seen.add(dotted_sysctl(name))


def _image_pattern(config: Subject, pattern: str) -> Problems:
    if pattern.endswith("/*"):
        valid = pattern != "/*" and pattern.count("*") == 1 and pattern == pattern.strip()
    else:
        valid = len(pattern) < _LONGEST_IMAGE_NAME and bool(re.fullmatch(_IMAGE_NAME, pattern))
        valid = valid and (_is_fully_qualified(pattern) or not config.within("-1.34"))
    if not valid:
        field = "preloadedImagesVerificationAllowlist"
        yield Problem(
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


def _vmodule(pattern: str, level: int) -> Problems:
    fields = ("logging.vmodule",)
    if not pattern or "=" in pattern or "," in pattern:
        message = f"logging.vmodule cannot have the filePattern {quote(pattern)}"
        fix = "Give each entry one file name or glob, without '=' or ','."
        yield Problem("vmodule-invalid", fields, message, fix)
    if level >= 2**31:
        message = f"logging.vmodule cannot have the verbosity {level}"
        yield Problem("vmodule-invalid", fields, message, "Use a level from 0 to 10.")


def _pod_logs_dir(path: str | None) -> Problems:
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
    message = f"podLogsDir is {quote(path)}, which {reason}"
    yield Problem("pod-logs-dir-invalid", ("podLogsDir",), message, "Write it like /var/log/pods.")
