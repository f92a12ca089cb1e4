"""Reads what a unit has written to the journal."""

import contextlib
import re
import subprocess

import msgspec

from kubedial.agent.node.units.crash_log import unquote

# Enough to reach past the stacks of a panic, or the usage text after a bad flag.
_MOST_LINES = 1000
_FIELD = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*"|\S*)')


class Entry(msgspec.Struct):
    message: str | list[int] | None = msgspec.field(default=None, name="MESSAGE")
    """The journal gives a message that is not printable as a list of bytes."""
    run: str = msgspec.field(default="", name="_SYSTEMD_INVOCATION_ID")
    microseconds: str = msgspec.field(default="0", name="__MONOTONIC_TIMESTAMP")

    @property
    def text(self) -> str:
        message = self.message or ""
        return message if isinstance(message, str) else bytes(message).decode(errors="replace")

    @property
    def at(self) -> float:
        """When the journal got it, in monotonic seconds."""
        return int(self.microseconds) / 1e6

    @property
    def fields(self) -> dict[str, str]:
        """The `key=value` pairs of a line that k3s, RKE2 or k0s has logged. Others have none."""
        pairs = _FIELD.findall(self.text) if self.text.startswith(("time=", "level=")) else []
        return {key: unquote(value) if value[:1] == '"' else value for key, value in pairs}


def read_run(unit: str, run: str, *options: str) -> list[Entry]:
    """Return the last lines that this run of the unit printed."""
    entries: list[Entry] = []
    for entry in reversed(read_journal(f"_SYSTEMD_UNIT={unit}", *options)):
        # The journal cannot tell the run of a process that had gone before its line was read.
        if entry.run in (run, ""):
            entries.append(entry)
        elif entries:
            break
    return entries[::-1]


def read_journal(*matches: str) -> list[Entry]:
    journal = ("journalctl", "--no-pager", "--quiet")
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        # The last line may still be on its way to the journal.
        subprocess.run([*journal, "--sync"], capture_output=True, timeout=1, check=False)
    with contextlib.suppress(OSError, subprocess.TimeoutExpired, msgspec.DecodeError):
        argv = [*journal, "--all", "--output=json", f"--lines={_MOST_LINES}", *matches]
        argv.append("--output-fields=MESSAGE,_SYSTEMD_INVOCATION_ID")
        done = subprocess.run(argv, capture_output=True, timeout=2, check=False)
        return msgspec.json.Decoder(Entry).decode_lines(done.stdout)
    return []
