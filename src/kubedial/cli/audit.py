"""`kubedial audit`: what every kubelet runs, read with a kubeconfig alone."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec

from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.report import NODE_REPORTS
from kubedial.cli.options.cluster import cluster_options, connect, selector_option
from kubedial.cli.options.output import output_option
from kubedial.cli.options.releases import known_target
from kubedial.cli.printing.audit_view import print_audit, print_comparison
from kubedial.cli.printing.terminal import print_data, print_note
from kubedial.cli.reading.snapshot import list_nodes, read_history, read_kubeadm_text
from kubedial.engine.release import Release
from kubedial.errors import KubedialError, UsageError
from kubedial.kube.client import Client
from kubedial.kube.configz import Limits, Unread, read_each_configz
from kubedial.kube.errors import DeniedError, NotInstalledError
from kubedial.survey.audit import Audit, read_audit
from kubedial.survey.comparison import compare
from kubedial.survey.nodes import ADDRESSED_NODES
from kubedial.survey.page import page_of
from kubedial.survey.reports import Reports
from kubedial.survey.surveyor import Surveyor

_LIMITS = Limits()


@click.command("audit")
@selector_option
@click.option("--kubelet-version", metavar="RELEASE", help="Also check against a coming release.")
@output_option("text", "wide", "json", "yaml", "html")
@click.option("--save", metavar="FILE", help="Also write the audit to FILE, as JSON.")
@click.option("--from", "saved", metavar="FILE", help="Read a saved audit, and not the cluster.")
@click.option("--compare", "earlier", metavar="FILE", help="Show what changed since this audit.")
@click.option("--strict", is_flag=True, help="Fail on warnings, odd nodes and changes too.")
@click.option(
    "--qps",
    type=click.IntRange(1, 10_000),
    default=_LIMITS.per_second,
    metavar="N",
    show_default=True,
    help="Ask at most N nodes a second.",
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 256),
    default=_LIMITS.concurrency,
    metavar="N",
    show_default=True,
    help="Wait for at most N nodes at once.",
)
@cluster_options
def command(
    selector: str,
    kubelet_version: str | None,
    output: str,
    save: str | None,
    saved: str | None,
    earlier: str | None,
    strict: bool,
    qps: int,
    concurrency: int,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Group the nodes by what their kubelets run, and find the odd and the unsafe.

    It only reads, and needs nothing installed. It exits with 1 if it finds an error, or cannot
    read a node.

    \b
    Examples:
      kubedial audit
      kubedial audit -l pool=dense --kubelet-version 1.35
      kubedial audit -o html > audit.html
      kubedial audit --save monday.json
      kubedial audit --compare monday.json
    """
    if saved and (selector or kubelet_version):
        fix = "Leave out -l and --kubelet-version, or audit the cluster again."
        raise UsageError("a saved audit has its nodes and its checks already", fix)
    if earlier and output == "html":
        raise UsageError("a comparison has no page", "Use -o text, wide, json or yaml.")
    target = known_target(Release.parse(kubelet_version)) if kubelet_version else None
    before = _read(earlier) if earlier else None
    if saved:
        audit = _read(saved)
    else:
        selector = selector or (before.selector if before else "")
        limits = Limits(concurrency=concurrency, per_second=qps)
        audit = _take(connect(kubeconfig, context), selector, target, limits)
    if before and before.server != audit.server:
        print_note(f"{earlier} is of another cluster, {before.server}")
    comparison = compare(before, audit) if before else None
    try:
        if output in ("json", "yaml"):
            print_data(comparison or audit, output)
        elif output == "html":
            click.echo(page_of(audit), nl=False)
        elif comparison:
            print_comparison(comparison, everything=output == "wide")
        else:
            print_audit(audit, everything=output == "wide")
    finally:
        if save:
            _write(save, audit)
    if (comparison or audit).fails(strict):
        raise click.exceptions.Exit(1)


def _take(client: Client, selector: str, target: Release | None, limits: Limits) -> Audit:
    # First and alone, so that bad credentials are what the operator hears of.
    nodes = {node.metadata.name: node for node in list_nodes(client, ADDRESSED_NODES, selector)}
    skipped: list[str] = []
    surveyor = Surveyor(_reports(client, skipped), _kubeadm_config(client, skipped), target)
    surveyor.skipped += skipped
    with _progress(len(nodes)) as advance:
        for asked, answer in read_each_configz(client, list(nodes.values()), limits):
            node = nodes[asked.metadata.name]
            if isinstance(answer, Unread):
                surveyor.add_unread(node, *answer)
            else:
                surveyor.add(node, answer)
            advance()
    return surveyor.finish(datetime.now(UTC), client.server, selector)


def _kubeadm_config(client: Client, skipped: list[str]) -> str | None:
    try:
        return read_kubeadm_text(client)
    except DeniedError:
        skipped.append("kubeadm's ConfigMap: you may not read kube-system/kubelet-config")
        return None


def _reports(client: Client, skipped: list[str]) -> Reports:
    try:
        configs = client.list(NODE_CONFIGS).items
        return Reports(client.list(NODE_REPORTS).items, configs, read_history(client).values())
    except NotInstalledError:
        return Reports()
    except DeniedError:
        # The server refuses before it looks whether there is such a kind.
        with contextlib.suppress(NotInstalledError, DeniedError):
            client.request("GET", f"/apis/{NODE_CONFIGS.api_version}")
            skipped.append("the agents' reports: you may not list them in kubedial-system")
        return Reports()


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import progress
    from rich.console import Console

    columns = ("Reading /configz", progress.BarColumn(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total)
        yield lambda: bar.advance(task)


def _read(path: str) -> Audit:
    try:
        with click.open_file(path, "rb") as file:
            return read_audit(path, file.read())
    except OSError as error:
        raise KubedialError(f"cannot read {path}: {error.strerror}", "Check the path.") from None


def _write(path: str, audit: Audit) -> None:
    try:
        Path(path).write_text(json.dumps(msgspec.to_builtins(audit), indent=2) + "\n")
    except OSError as error:
        fix = "Check that the folder exists, and that you may write to it."
        raise KubedialError(f"cannot save the audit to {path}: {error.strerror}", fix) from None
