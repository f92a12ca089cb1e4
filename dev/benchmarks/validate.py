"""Time `kubedial validate` beside a real kubelet's early check of the same file.

Run as root: `python -m benchmarks.validate`. The programs take turns, so that a busy machine slows
each alike, and medians are reported. The kubelet stops at a lock file that cannot exist, in a
network namespace of its own, with its serving certificate already made.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from kubedial.engine.schema import DEFAULT_RELEASE
from sandbox import binaries

BATCH = 1000
COLD_LIMIT = 2.5
BATCH_SPEED_UP = 20

# What kubeadm writes to a node, with the kind of changes that operators make.
_CONFIG = """\
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous:
    enabled: false
  webhook:
    cacheTTL: 0s
    enabled: true
authorization:
  mode: Webhook
  webhook:
    cacheAuthorizedTTL: 0s
    cacheUnauthorizedTTL: 0s
cgroupDriver: systemd
clusterDNS:
- 10.96.0.10
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cpuManagerReconcilePeriod: 0s
crashLoopBackOff: {{}}
evictionPressureTransitionPeriod: 0s
fileCheckFrequency: 0s
healthzBindAddress: 127.0.0.1
healthzPort: 10248
httpCheckFrequency: 0s
imageMaximumGCAge: 0s
imageMinimumGCAge: 0s
kubeReserved:
  cpu: 250m
  memory: {memory}Mi
logging:
  flushFrequency: 0
  options:
    json:
      infoBufferSize: "0"
    text:
      infoBufferSize: "0"
  verbosity: 0
maxPods: 200
memorySwap: {{}}
nodeStatusReportFrequency: 0s
nodeStatusUpdateFrequency: 0s
rotateCertificates: true
runtimeRequestTimeout: 0s
shutdownGracePeriod: 30s
shutdownGracePeriodCriticalPods: 10s
staticPodPath: /etc/kubernetes/manifests
streamingConnectionIdleTimeout: 0s
syncFrequency: 0s
volumeStatsAggPeriod: 0s
"""


def _seconds(command: Sequence[str | Path], expected: str, env: dict[str, str]) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    elapsed = time.perf_counter() - start
    if expected not in done.stdout + done.stderr:
        sys.exit(f"{command[0]} did not say {expected!r}:\n{done.stdout}{done.stderr}")
    return elapsed


def measure(directory: Path, rounds: int) -> dict[str, float]:
    """Return the median seconds of each kind of run."""
    files = [directory / f"node-{number}.yaml" for number in range(BATCH)]
    for number, file in enumerate(files):
        file.write_text(_CONFIG.format(memory=512 + number))
    # An installed wheel has its bytecode compiled; here the first, untimed run does that.
    env = {**os.environ, "PYTHONPYCACHEPREFIX": str(directory / "bytecode")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    kubedial = (Path(sys.executable).with_name("kubedial"), "validate")
    kubelet = (
        *("unshare", "--net", binaries(str(DEFAULT_RELEASE)) / "kubelet", f"--config={files[0]}"),
        *(
            f"--cert-dir={directory}/pki",
            f"--root-dir={directory}/state",
            "--lock-file=/proc/none/lock",
        ),
    )
    runs: dict[str, tuple[Sequence[str | Path], str]] = {
        "kubelet": (kubelet, "unable to acquire file lock"),
        "cold": ((*kubedial, files[0]), "passes"),
        "batch": ((*kubedial, *files), f"all {BATCH} pass"),
    }
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(1 + rounds):
        for name in ("kubelet", "cold") * 5 + ("batch",):
            samples[name].append(_seconds(*runs[name], env))
    return {name: statistics.median(seconds[1:]) for name, seconds in samples.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.validate", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="each has 5 single runs and a batch")
    with tempfile.TemporaryDirectory(prefix="kubedial-benchmark-") as directory:
        seconds = measure(Path(directory), parser.parse_args().rounds)
    cold = seconds["cold"] / seconds["kubelet"]
    speed_up = seconds["kubelet"] / (seconds["batch"] / BATCH)
    print(f"kubelet {DEFAULT_RELEASE}, one file   {seconds['kubelet'] * 1000:7.1f} ms")
    print(
        f"kubedial, one file       {seconds['cold'] * 1000:7.1f} ms  "
        f"{cold:.2f} times the kubelet's (at most {COLD_LIMIT})"
    )
    print(
        f"kubedial, each of {BATCH}   {seconds['batch'] * 1000 / BATCH:7.2f} ms  "
        f"{speed_up:.1f} times faster (at least {BATCH_SPEED_UP})"
    )
    return 0 if cold <= COLD_LIMIT and speed_up >= BATCH_SPEED_UP else 1


if __name__ == "__main__":
    sys.exit(main())
