"""Ask the node's own kubelet binary about a configuration, without disturbing the one that runs.

A kubelet loads and validates everything, and only then takes its lock file. Given one that cannot
exist, it stops there, before it has opened a port or touched a cgroup.
"""

import posixpath
import subprocess
import tempfile
from pathlib import Path

from kubedial.agent.kubelet import RUNTIME_FOLDER, Setup, effective_of
from kubedial.agent.lastwords import last_words, secrets_in
from kubedial.engine.flags import FLAG_DEFAULTS, flag_value
from kubedial.engine.layers import Layers

_STOPPED_AT_LOCK = "unable to acquire file lock"
_TIMEOUT = 10


def objection_of(setup: Setup) -> str | None:
    """Why the binary refuses its layers. None if it does not, or cannot be asked."""
    layers = setup.layers
    if layers.drop_ins is None or "--" in layers.flags:  # After that, ours would be no flags.
        return None
    try:
        RUNTIME_FOLDER.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=RUNTIME_FOLDER) as name:
            output = _ask(setup.program, layers, Path(name))
    except (OSError, subprocess.TimeoutExpired):
        return None
    return output and last_words(output, secrets_in(effective_of(layers, setup.release)))


def _ask(kubelet: str, layers: Layers, folder: Path) -> str | None:
    assert layers.drop_ins
    drop_ins = folder / "drop-ins"
    drop_ins.mkdir()
    for file in layers.drop_ins.files:
        copy = drop_ins / posixpath.relpath(file.path, layers.drop_ins.path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.content)
    ours = (
        # Expendable, in case the last of the node's flags lacks its value and takes this one.
        "--exit-on-lock-contention=false",
        "--lock-file=/proc/none/lock",
        f"--config-dir={drop_ins}",
        f"--cert-dir={_certificates(layers, folder)}",
        f"--root-dir={folder}/root",
    )
    done = subprocess.run(
        [kubelet, *layers.flags, *ours],
        cwd=layers.working_directory,
        # Collecting garbage takes a fifth of so short a life.
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "GOGC": "400"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=_TIMEOUT,
        check=False,
    )
    output = done.stdout.decode(errors="replace").replace(str(drop_ins), layers.drop_ins.path)
    return output if done.returncode > 0 and _STOPPED_AT_LOCK not in output else None


def _certificates(layers: Layers, folder: Path) -> Path:
    """A folder that it may write to. With the node's own pair in it, it need not make a key."""
    real = Path(flag_value(layers.flags, "cert-dir") or FLAG_DEFAULTS["cert-dir"])
    certificates = folder / "pki"
    certificates.mkdir()
    for name in ("kubelet.crt", "kubelet.key"):
        if (source := Path(layers.working_directory, real, name)).exists():
            (certificates / name).symlink_to(source)
    return certificates
