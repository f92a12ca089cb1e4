"""`kubedial audit`: show what every kubelet runs, with a kubeconfig alone."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from kubedial.audit.clusters import compare_clusters
from kubedial.audit.comparison import compare
from kubedial.audit.page import render_page
from kubedial.audit.results import Audit, parse_audit
from kubedial.cli import contexts, options
from kubedial.cli.output.audit_view import print_audit, print_cluster_differences, print_comparison
from kubedial.cli.output.terminal import format_data, print_data, print_note
from kubedial.engine.release import Release
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet.model.upgrades import require_known
from kubedial.kube.configz import Limits
from kubedial.operations.audit import take_audit


def _limit_option(name: str, default: int, most: int, text: str) -> Callable[[Any], Any]:
    allowed = click.IntRange(1, most)
    return click.option(
        name, type=allowed, default=default, metavar="N", show_default=True, help=text
    )


@click.command("audit")
@options.selector
@click.option("--kubelet-version", metavar="RELEASE", help="Also check against a coming release.")
@options.output("text", "wide", "json", "yaml", "html")
@click.option("--save", metavar="FILE", help="Also write the audit to FILE, as JSON.")
@click.option("--from", "saved", metavar="FILE", help="Read a saved audit instead of the cluster.")
@click.option("--compare", "earlier", metavar="FILE", help="Show what changed since this audit.")
@click.option("--strict", is_flag=True, help="Fail on warnings, odd nodes and changes too.")
@_limit_option("--qps", Limits().per_second, 10_000, "Ask at most N nodes a second.")
@_limit_option("--concurrency", Limits().concurrency, 256, "Wait for at most N nodes at once.")
@options.clusters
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
) -> None:
    """Group the nodes by what their kubelets run, and find odd nodes and unsafe settings.

    It only reads, and needs nothing installed. It exits with 1 if it finds an error, or cannot
    read a node.

    \b
    Examples:
      kubedial audit
      kubedial audit -l pool=dense --kubelet-version 1.35
      kubedial audit -o html > audit.html
      kubedial audit --save monday.json
      kubedial audit --compare monday.json
      kubedial audit --all-contexts
    """
    if saved and (selector or kubelet_version):
        fix = "Remove those options, or audit the cluster again."
        raise UsageError("-l and --kubelet-version do not apply to a saved audit", fix)
    if earlier and output == "html":
        raise UsageError("--compare cannot print HTML", "Use -o text, wide, json or yaml.")
    target = require_known(Release.parse(kubelet_version)) if kubelet_version else None
    limits = Limits(concurrency=concurrency, per_second=qps)
    for_one = ("--save", save), ("--from", saved), ("--compare", earlier)
    if chosen := contexts.list_chosen(*for_one, ("-o html", output == "html")):
        _audit_clusters(chosen, selector, target, limits, output, strict)
        return
    before = _read_audit(earlier) if earlier else None
    if saved:
        audit = _read_audit(saved)
    else:
        selector = selector or (before.selector if before else "")
        with_pools = bool(save) or (output not in ("text", "wide") and not before)
        audit = take_audit(
            options.connect(), selector, target, limits, _show_progress, with_pools=with_pools
        )
    if before and before.server != audit.server:
        print_note(f"{earlier} is an audit of another cluster, {before.server}")
    comparison = compare(before, audit) if before else None
    try:
        if output in ("json", "yaml"):
            print_data(comparison or audit, output)
        elif output == "html":
            click.echo(render_page(audit), nl=False)
        elif comparison:
            print_comparison(comparison, everything=output == "wide")
        else:
            print_audit(audit, everything=output == "wide")
    finally:
        if save:
            _save_audit(save, audit)
    if (comparison or audit).fails(strict):
        raise click.exceptions.Exit(1)


def _audit_clusters(
    chosen: Sequence[str],
    selector: str,
    target: Release | None,
    limits: Limits,
    output: str,
    strict: bool,
) -> None:
    everything, with_pools = output == "wide", output in ("json", "yaml")

    def ask() -> contexts.Answer[Audit]:
        client = options.connect()
        audit = take_audit(client, selector, target, limits, _show_progress, with_pools=with_pools)
        return contexts.Answer(audit, lambda: print_audit(audit, everything), audit.fails(strict))

    def find_differences(audits: Mapping[str, Audit]) -> contexts.Answer[object]:
        found = compare_clusters(audits)
        read = sum(bool(each.configurations) for each in audits.values())
        return contexts.Answer(found, lambda: print_cluster_differences(found, read, everything))

    contexts.answer(ask, chosen, output, find_differences)


def _show_progress(answers: Iterable[Any], total: int) -> Iterable[Any]:
    if not sys.stderr.isatty():
        yield from answers
        return
    from rich import console, progress  # It is slow to import.

    columns = ("Reading /configz", progress.BarColumn(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        yield from bar.track(answers, total)


def _read_audit(path: str) -> Audit:
    try:
        with click.open_file(path, "rb") as file:
            return parse_audit(path, file.read())
    except OSError as error:
        raise KubedialError(f"cannot read {path}: {error.strerror}", "Check the path.") from None


def _save_audit(path: str, audit: Audit) -> None:
    try:
        Path(path).write_text(format_data(audit, "json"))
    except OSError as error:
        fix = "Check that the directory exists, and that you may write to it."
        raise KubedialError(f"cannot save the audit to {path}: {error.strerror}", fix) from None
