"""Ask a real kubelet what it makes of some layers, without letting it start.

The kubelet loads, merges and validates, logs the result, and then fails to take a lock file that
cannot exist. It runs in a network namespace of its own (so this needs root), and writes only to a
temporary directory. Checks that come after the lock are not reached.
"""

import json
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kubedial.engine.layers import Layers

_STOPPED_AT_LOCK = "unable to acquire file lock"
_DUMP = re.compile(r'"KubeletConfiguration" configuration=<\n(.*?)\n >', re.DOTALL)
_PASSED_LOADING = re.compile(
    r"initialize logging|failed to validate kubelet configuration|failed to construct kubelet dep"
    r"|failed to run Kubelet"
)
_KEY_FILE_MISSING = re.compile(r"failed to construct kubelet dependencies.*no such file")
_WITHOUT_KEY_FILES = ("--client-ca-file=", "--tls-cert-file=", "--tls-private-key-file=")

# The first is expendable: a flag that lacks its value takes the next argument for it.
OWN_FLAGS = ("--exit-on-lock-contention=false", "-v=5", "--logging-format=text")
"""What the oracle adds, and so what a verdict cannot speak for."""


@dataclass(frozen=True)
class Verdict:
    loaded: bool
    """The files and flags were read and merged."""
    accepted: bool
    """The result also passed every check that comes before the lock."""
    error: str = ""
    internal: dict[str, Any] = field(default_factory=dict)
    """The kubelet's own dump, with Go's field names."""
    added_flags: tuple[str, ...] = OWN_FLAGS


def ask(kubelet: Path, layers: Layers) -> Verdict:
    """Return the verdict of the binary `kubelet`, with the paths that `layers` gives the files."""
    with tempfile.TemporaryDirectory(prefix="kubedial-oracle-") as directory:
        root = Path(directory)
        arguments = [*_write(layers, root / "host"), *layers.flags]
        added: tuple[str, ...] = OWN_FLAGS
        log = log_of(kubelet, [*arguments, *added], root)
        if _KEY_FILE_MISSING.search(log):
            added += _WITHOUT_KEY_FILES
            log = log_of(kubelet, [*arguments, *added], root)
        log = log.replace(f"{root}/host", "").replace(str(_certificates()), "/var/lib/kubelet/pki")
    dump = _DUMP.search(log)
    if dump and _STOPPED_AT_LOCK in log:
        return Verdict(True, True, internal=json.loads(dump[1]), added_flags=added)
    reasons = re.findall(r"(?m)^(?:E\d{4}|panic:|Error).*(?:\n\t.*)*", log)
    error = re.sub(r"^E\d{4}.*?\] ", "", reasons[-1]) if reasons else log[-300:]
    return Verdict(bool(_PASSED_LOADING.search(log)), False, error, added_flags=added)


def _write(layers: Layers, root: Path) -> list[str]:
    def place(path: str) -> Path:
        placed = (root / path.lstrip("/")).resolve()
        if not placed.is_relative_to(root.resolve()):
            raise ValueError(f"{path} leads out of the temporary directory")
        return placed

    arguments, files = [], []
    if layers.config:
        arguments.append(f"--config={place(layers.config.path)}")
        files.append(layers.config)
    if layers.drop_ins:
        arguments.append(f"--config-dir={place(layers.drop_ins.path)}")
        place(layers.drop_ins.path).mkdir(parents=True)
        files += layers.drop_ins.files
    for file in files:
        place(file.path).parent.mkdir(parents=True, exist_ok=True)
        place(file.path).write_bytes(file.content)
    return arguments


_certificate_directories: list[tempfile.TemporaryDirectory[str]] = []


def _certificates() -> Path:
    """Return one directory for the whole process, since making a key takes most of the time."""
    if not _certificate_directories:
        _certificate_directories.append(tempfile.TemporaryDirectory(prefix="kubedial-oracle-"))
    return Path(_certificate_directories[0].name)


def log_of(kubelet: Path, arguments: list[str], root: Path) -> str:
    if "--" in arguments:
        raise ValueError("`--` would hide the flag that keeps the kubelet from starting")
    stop = [
        "--lock-file=/proc/none/lock",
        f"--cert-dir={_certificates()}",
        f"--root-dir={root}/state",
    ]
    done = subprocess.run(
        ["/usr/bin/unshare", "--net", kubelet, *arguments, *stop],
        env={"KUBELET_CONFIG_DROPIN_DIR_ALPHA": "1", "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        cwd=root,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=60,
        check=False,
    )
    return done.stdout.decode(errors="replace")
