"""Tells from the logs of RKE2 or k0s when their kubelet has exited, and what it printed."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kubedial.agent.node.units.unit_log import Entry

_STATUS = re.compile(r"exit status (?P<code>\d+)|signal: (?P<signal>\w+)|<nil>|fork/exec")
_FAULTS = ("aborted", "segmentation", "bus", "illegal")
_KLOG_PID = re.compile(r"[IWEF]\d{4} [\d:.]+ +(\d+) ")
_TAIL_BYTES = 256 * 1024
# A child that had died just before a restart may be logged only afterwards.
_LOG_DELAY = 1


class Exit(NamedTuple):
    at: float
    """In monotonic seconds."""
    failed: bool
    """It ended with an error, and not on a signal from outside."""
    output: str = ""
    """What the child had printed, if the supervisor passes that on to the journal."""


class Restart(NamedTuple):
    """kubedial's latest restart of the kubelet."""

    at: float = 0
    pid: int = 0
    """The child that was told to stop, or 0 if there was none."""


def parse_exits(entries: Sequence[Entry]) -> list[Exit]:
    exits, output = [], []
    for entry in entries:
        fields = entry.fields
        message, from_k0s = fields.get("msg", ""), fields.get("component") == "kubelet"
        status = _STATUS.search(f"{message} {fields.get('error', '')}")
        if from_k0s and "stream" in fields:
            output.append(message)
        elif not fields:  # RKE2 without a log file.
            output.append(entry.text)
        elif status and (from_k0s or message.startswith("Kubelet exited: ")):
            clean = status[0] == "<nil>" or status["code"] == "0"
            failed = status["signal"] in _FAULTS if status["signal"] else not clean
            exits.append(Exit(entry.at, failed, "\n".join(output)))
            output = []
    return exits


def select_exits(exits: Sequence[Exit], since: float, restart: Restart) -> list[Exit]:
    """Return the exits after `since`, but none of a child that started before our restart."""
    if restart.at <= since:
        return [each for each in exits if each.at > since]
    if restart.pid:
        return [each for each in exits if each.at > restart.at][1:]
    return [each for each in exits if each.at > restart.at + _LOG_DELAY]


def read_tail(path: str) -> str:
    with contextlib.suppress(OSError), Path(path).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return file.read().decode(errors="replace")
    return ""


def cut_last_run(log: str, running_pid: int) -> str:
    """Return what the last kubelet that has ended wrote to a log that all of them share."""
    lines: list[str] = []
    pid = ""
    for line in log.split("\n"):
        if (header := _KLOG_PID.match(line)) and header[1] != pid:
            if header[1] == str(running_pid):
                break
            lines, pid = [], header[1]
        lines.append(line)
    return "\n".join(lines)
