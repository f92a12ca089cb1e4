"""Finds the line in a kubelet's output that says why it stopped."""

import json
import re
from collections.abc import Iterable, Iterator

from kubedial.engine.effective import Effective
from kubedial.engine.redaction import REDACTED

_KLOG = re.compile(r"(?P<level>[IWEF])\d{4} [\d:.]+ +\d+ \S+\] (?P<text>.*)")
_COMMAND_FAILED = re.compile(r'"command failed" err=(".*")')
_GO_FATAL = re.compile(r"panic: |fatal error: |Error: ")
# A failed validation goes on to print the whole configuration.
_CONFIGURATION_DUMP = re.compile(r", path: &.*")
_MAX_LENGTH = 1000
# How likely a line is to say why the kubelet stopped.
_ROUTINE, _FOREIGN, _ERROR, _FATAL = range(4)


def find_crash_message(output: str, secrets: Iterable[str] = ()) -> str:
    """Return the last of the likeliest lines, with the secrets redacted, or "" without output."""
    lines = [_rank(line.strip()) for line in output.split("\n") if line.strip()]
    _, message = max(reversed(lines), key=lambda ranked: ranked[0], default=(_ROUTINE, ""))
    message = _CONFIGURATION_DUMP.sub("", message)
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = message.replace(secret, REDACTED)
    return " ".join(message.split())[:_MAX_LENGTH]


def has_fatal_line(output: str) -> bool:
    return any(_rank(line.strip())[0] == _FATAL for line in output.split("\n"))


def find_secrets(config: Effective) -> Iterator[str]:
    """Yield every value that any layer has given to a secret field."""
    for path, settings in config.history.items():
        if path[0] in ("staticPodURLHeader", "staticPodURL"):
            for value in (setting.value for setting in settings if setting.value):
                yield from map(str, value) if isinstance(value, list | tuple) else (str(value),)


def _rank(line: str) -> tuple[int, str]:
    """Return how likely the line is to be the reason, and the line without its log header."""
    if _GO_FATAL.match(line):
        return _FATAL, line
    if klog := _KLOG.match(line):
        if failed := _COMMAND_FAILED.match(klog["text"]):
            return _FATAL, unquote(failed[1])
        return {"F": _FATAL, "E": _ERROR}.get(klog["level"], _ROUTINE), klog["text"]
    try:
        entry = json.loads(line)
        text = str(entry["msg"])
        return (_ERROR, f"{text}: {entry['err']}") if "err" in entry else (_ROUTINE, text)
    except (ValueError, KeyError, TypeError, RecursionError):
        # It is not from the kubelet's logger: a wrapper, an ExecStartPre, or a notice about a flag.
        return (_ROUTINE if line.startswith("Flag --") else _FOREIGN), line


def unquote(text: str) -> str:
    """Return the text of a string that Go has quoted."""
    try:
        return str(json.loads(text))
    except ValueError:
        return text.strip('"')
