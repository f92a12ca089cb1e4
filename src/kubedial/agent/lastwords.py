"""Pick, from all that a kubelet printed, the line that says why it stopped. Pure."""

import json
import re
from collections.abc import Iterable, Iterator

from kubedial.engine.effective import Effective
from kubedial.engine.redaction import REDACTED

_KLOG = re.compile(r"(?P<level>[IWEF])\d{4} [\d:.]+ +\d+ \S+\] (?P<text>.*)")
_COMMAND_FAILED = re.compile(r'"command failed" err=(".*")')
_FATAL = re.compile(r"panic: |fatal error: |Error: ")
# A failed validation goes on to print the whole configuration.
_CONFIGURATION_DUMP = re.compile(r", path: &.*")
_LONGEST = 1000


def last_words(output: str, secrets: Iterable[str] = ()) -> str:
    """Empty if nothing was printed."""
    lines = [_ranked(line.strip()) for line in output.split("\n") if line.strip()]
    _, words = max(reversed(lines), key=lambda ranked: ranked[0], default=(0, ""))
    words = _CONFIGURATION_DUMP.sub("", words)
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        words = words.replace(secret, REDACTED)
    return " ".join(words.split())[:_LONGEST]


def secrets_in(config: Effective) -> Iterator[str]:
    """Every value that any layer gave a secret field."""
    for path, settings in config.history.items():
        if path[0] in ("staticPodURLHeader", "staticPodURL"):
            for value in (setting.value for setting in settings if setting.value):
                yield from map(str, value) if isinstance(value, list | tuple) else (str(value),)


def _ranked(line: str) -> tuple[int, str]:
    """The line without its log header, and how likely it is to be the reason."""
    if _FATAL.match(line):
        return 3, line
    if klog := _KLOG.match(line):
        if failed := _COMMAND_FAILED.match(klog["text"]):
            return 3, _unquoted(failed[1])
        return {"F": 3, "E": 2}.get(klog["level"], 0), klog["text"]
    try:
        entry = json.loads(line)
        return (2, f"{entry['msg']}: {entry['err']}") if "err" in entry else (0, str(entry["msg"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        # Not the kubelet's logger: a wrapper, an ExecStartPre, or a notice about a flag.
        return (0 if line.startswith("Flag --") else 1), line


def _unquoted(text: str) -> str:
    try:
        return str(json.loads(text))
    except ValueError:
        return text.strip('"')
