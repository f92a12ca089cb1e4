"""Asks the node's own kubelet binary about a configuration, without disturbing the one that runs.

A kubelet loads and validates everything, and only then takes its lock file. Given one that cannot
exist, it stops there, before it has opened a port or touched a cgroup.
"""

import posixpath
import subprocess
import tempfile
from pathlib import Path

from kubedial.agent.node.kubelet.sign_in import why_next_start_cannot_sign_in
from kubedial.agent.node.units.crash_log import find_crash_message, find_secrets
from kubedial.agent.storage.store import RUNTIME_DIRECTORY
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.layers import Layers
from kubedial.engine.loading.flag_edits import with_edited_flags
from kubedial.engine.loading.flags import FLAG_DEFAULTS, flag_value

_STOPPED_AT_LOCK = "unable to acquire file lock"
_TIMEOUT = 10


def ask_binary(inputs: KubeletInputs) -> str | None:
    """Return why the binary refuses these inputs, or None if it does not or cannot be asked."""
    if problem := why_next_start_cannot_sign_in(inputs):  # The binary would stop before that.
        return problem
    layers = with_edited_flags(inputs.layers)
    if layers.drop_ins is None or "--" in layers.flags:  # Flags after `--` would be ignored.
        return None
    try:
        RUNTIME_DIRECTORY.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=RUNTIME_DIRECTORY) as name:
            output = _run(inputs.program, layers, Path(name))
    except (OSError, subprocess.TimeoutExpired):
        return None
    return output and find_crash_message(output, find_secrets(inputs.config))


def _run(kubelet: str, layers: Layers, scratch: Path) -> str | None:
    """Run the kubelet on a copy of the drop-ins. Return its output if it fails before the lock."""
    assert layers.drop_ins
    drop_ins = scratch / "drop-ins"
    drop_ins.mkdir()
    for file in layers.drop_ins.files:
        copy = drop_ins / posixpath.relpath(file.path, layers.drop_ins.path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.content)
    ours = (
        # This one does not matter, in case the last of the node's flags takes it as its value.
        "--exit-on-lock-contention=false",
        "--lock-file=/proc/none/lock",
        f"--config-dir={drop_ins}",
        f"--cert-dir={_make_cert_dir(layers, scratch)}",
        f"--root-dir={scratch}/root",
    )
    done = subprocess.run(
        [kubelet, *layers.flags, *ours],
        cwd=layers.working_directory,
        # By default, collecting garbage takes a fifth of so short a run.
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "GOGC": "400"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=_TIMEOUT,
        check=False,
    )
    output = done.stdout.decode(errors="replace").replace(str(drop_ins), layers.drop_ins.path)
    return output if done.returncode > 0 and _STOPPED_AT_LOCK not in output else None


def _make_cert_dir(layers: Layers, scratch: Path) -> Path:
    """Return a directory with links to the node's certificate, so that no key has to be made."""
    real = Path(flag_value(layers.flags, "cert-dir") or FLAG_DEFAULTS["cert-dir"])
    certificates = scratch / "pki"
    certificates.mkdir()
    for name in ("kubelet.crt", "kubelet.key"):
        if (source := Path(layers.working_directory, real, name)).exists():
            (certificates / name).symlink_to(source)
    return certificates
