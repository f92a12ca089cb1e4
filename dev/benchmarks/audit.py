"""`kubedial audit` against a loop over `kubectl get --raw`, through a real API server.

Run as root: python -m benchmarks.audit [NODES...]

Both are timed as whole commands. The loop only fetches, and runs at the first size only. The API
server and the simulated kubelets share the machine's cores with whichever is being timed.
"""

import json
import os
import subprocess
import tempfile
import time
from typing import NamedTuple

import click

from benchmarks import kubelets
from sandbox import Sandbox

_RUNS = 3
_LOOP = """
for node in $(kubectl get nodes --output=name); do
  kubectl get --raw "/api/v1/nodes/${node#node/}/proxy/configz" || exit
done"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: bytes


def measure(cluster: Sandbox, *argv: str) -> Run:
    with tempfile.TemporaryFile() as output:
        began = time.monotonic()
        process = subprocess.Popen(argv, env=cluster.env, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise click.ClickException(f"{argv[0]} exited with {process.returncode}")
        output.seek(0)
        return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read())


def audit(cluster: Sandbox, size: int) -> Run:
    """Time an audit, which counts only if it has found exactly the edited nodes."""
    run = measure(cluster, "kubedial", "audit", "--output=json")
    groups = json.loads(run.output)["groups"]
    odd = sorted(name for group in groups if group["odd"] for name in group["nodes"])
    if odd != [kubelets.node_name(number) for number in range(size) if kubelets.is_edited(number)]:
        raise click.ClickException(f"the audit found the wrong nodes: {odd}")
    return run._replace(output=b"")


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=click.IntRange(10, 10_000), metavar="[NODES...]")
def main(sizes: tuple[int, ...]) -> None:
    ordered = sorted(set(sizes or (500, 2500, 5000)))
    click.echo(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with Sandbox(f"audit-benchmark-{os.getpid()}") as cluster:
        cluster.stop_controllers()  # They would mark the simulated nodes as lost.
        kubelets.start(cluster, ordered[-1])
        before: tuple[int, float] | None = None
        for size in ordered:
            kubelets.register(cluster, range(before[0] if before else 0, size))
            runs = [audit(cluster, size) for _ in range(1 if before else _RUNS)]
            seconds, cpu, peak, _ = sorted(runs)[len(runs) // 2]
            line = f"{size:5} nodes: audit {seconds:5.2f} s, CPU {cpu:5.2f} s, peak {peak:4.0f} MiB"
            if before:
                growth = (peak - before[1]) * 1024 / (size - before[0])
                click.echo(f"{line}, {growth:.1f} KiB for each further node")
            else:
                loop = measure(cluster, "sh", "-c", _LOOP).seconds
                click.echo(f"{line}; kubectl loop {loop:.1f} s, {loop / seconds:.1f} times as long")
            before = size, peak


if __name__ == "__main__":
    main()
