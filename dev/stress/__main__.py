"""`python -m stress`: see docs/stress.md."""

import logging
import secrets
import shutil
import sys
import tempfile
import time
from pathlib import Path

import click

from kubedial.errors import KubedialError
from sandbox import Sandbox
from stress.background import churn
from stress.cluster import StressCluster
from stress.promises import Promise
from stress.record import Record
from stress.runner import Runner
from stress.schedule import RELEASES, schedule

_HEADINGS = (
    "Changes",
    "Faults",
    "Faults within a trial",
    "Other users' actions",
    "Background containers that ended",
    "Background containers that ended within a trial",
    "Node states",
    "Undone trials",
)


@click.command()
@click.option("--seed", type=int, help="Of the schedule.  [default: a random one]")
@click.option("--minutes", default=30.0, show_default=True, type=click.FloatRange(0, 24 * 60))
@click.option("--name", default="stress", show_default=True, help="Of the sandbox.")
def main(seed: int | None, minutes: float, name: str) -> None:
    """Change and break a real cluster, and check kubedial's promises throughout."""
    seed = secrets.randbelow(10**6) if seed is None else seed
    logging.getLogger("kubedial").setLevel(logging.ERROR)  # Our own watches lose the server too.
    nodes = ", ".join(f"{node} ({release})" for node, release in RELEASES.items())
    click.echo(f"Seed {seed}, {minutes:g} minutes. Starting {nodes}.")
    record = Record()
    with Sandbox(name) as cluster:
        sandbox = StressCluster(cluster, record)
        try:
            Runner(sandbox, record).run([*schedule(seed, minutes * 60), *churn(seed, minutes * 60)])
        except KubedialError as error:
            record.fail(f"the run cannot go on: {error}")
        evidence = _save_evidence(cluster, seed) if record.violations else None
    _summarize(record)
    if evidence:
        began = time.strftime("%H:%M:%S", time.localtime(record.began))
        click.echo("\nFAILED\n" + "".join(f"  {each}\n" for each in record.violations))
        click.echo(f"Journals and objects are in {evidence}. The timeline began at {began}.")
        click.echo(f"The same schedule again: make stress SEED={seed} MINUTES={minutes:g}")
        sys.exit(1)
    unchecked = [promise for promise in Promise if not record.checks[promise]]
    but = f", but the run was too short to check: {', '.join(unchecked)}" if unchecked else ""
    click.echo(f"\nSeed {seed}: no promise was broken{but}.")


def _save_evidence(cluster: Sandbox, seed: int) -> Path:
    directory = Path(tempfile.mkdtemp(prefix=f"kubedial-stress-{seed}-"))
    shutil.copy(cluster.directory / "daemons/kubedial.log", directory / "controller.log")
    kinds = "kubeletprofiles,nodekubeletconfigs,nodes,pods,events"
    objects = cluster.kubectl("get", kinds, "--all-namespaces", "--output=yaml", check=False)
    (directory / "objects.yaml").write_text(objects)
    for node in cluster.nodes:
        node.power_on()
        journal = node.run("journalctl", "--output=short-precise", check=False).stdout
        (directory / f"{node.name}.journal").write_text(journal)
    return directory


def _summarize(record: Record) -> None:
    click.echo()
    for heading in _HEADINGS:
        counts = [(item, n) for (under, item), n in record.tally.most_common() if under == heading]
        items = ", ".join(f"{number} {item}" for item, number in counts)
        click.echo(f"{heading}: {sum(number for _, number in counts)}{items and f' ({items})'}")
    click.echo(f"\n{'Promise':<22}{'checks':>8}{'violations':>12}")
    for promise in Promise:
        broken = sum(each.startswith(f"{promise}:") for each in record.violations)
        click.echo(f"{promise:<22}{record.checks[promise]:>8}{broken:>12}")


if __name__ == "__main__":
    try:
        main(prog_name="python -m stress")
    except (KubedialError, OSError) as error:
        sys.exit(f"error: {error}")
