"""`kubedial plan`: what a profile would do to which nodes and pods."""

import itertools
from collections.abc import Callable, Sequence

import click

from kubedial.api.core import PODS
from kubedial.api.report import NODE_REPORTS
from kubedial.cli.options.cluster import cluster_options, connect
from kubedial.cli.options.output import output_option
from kubedial.cli.printing.tables import NEEDS, dim, print_table, show
from kubedial.cli.printing.terminal import print_data, printable, styled
from kubedial.cli.printing.wording import print_wrapped, spoken_duration
from kubedial.cli.reading.background import in_background
from kubedial.cli.reading.profile_checks import located
from kubedial.cli.reading.profile_files import (
    ProfileFile,
    files_option,
    nothing_applied,
    read_profiles,
    show_findings,
)
from kubedial.cli.reading.snapshot import read_fleet
from kubedial.engine.words import counted, listed
from kubedial.fleet.forecast import Forecaster, Outcome, ValueChange
from kubedial.fleet.members import Fleet
from kubedial.fleet.preview import Batch, Group, Preview, preview
from kubedial.fleet.revisions import current_revision, rejections, releases_of
from kubedial.fleet.selection import select
from kubedial.kube.client import Client

_HEADINGS = {
    Outcome.REFUSED: ("would refuse it", "red"),
    Outcome.HELD: ("would be held", "yellow"),
    Outcome.DRAIN: ("would be drained, then restart the kubelet", "yellow"),
    Outcome.RESTART: ("would restart the kubelet", "cyan"),
    Outcome.NO_RESTART: ("would need no restart", "green"),
    Outcome.UNKNOWN: ("cannot be previewed", "yellow"),
    Outcome.UP_TO_DATE: ("already up to date", "green"),
}
_ROLES = {"Canary": "canary", "Batch": "batch", "ControlPlane": "control plane"}
_POD_LABELS = {Outcome.DRAIN: "would evict", Outcome.RESTART: "would lose"}
_GROUPS_PER_OUTCOME = 3
_MOST_CHANGES = 12
_MOST_STEP_ROWS = 6


@click.command("plan")
@files_option
@output_option("text", "json", "yaml")
@cluster_options
def command(
    files: tuple[str, ...], output: str, kubeconfig: str | None, context: str | None
) -> None:
    """Show what applying these profiles would do. Changes nothing, and contacts no node.

    Exits with 1 if a profile would be rejected, or a node would refuse it.

    \b
    Example:
      kubedial plan -f dense.yaml
    """
    profiles = read_profiles(files)
    _, previews = make_plan(connect(kubeconfig, context), profiles)
    if output == "text":
        print_plan(previews)
    else:
        print_data({"profiles": previews}, output)
    if not all(each.sound for each in previews):
        raise click.exceptions.Exit(1)


def make_plan(client: Client, sources: Sequence[ProfileFile]) -> tuple[Fleet, list[Preview]]:
    """Raises if the engine rejects a profile, having shown each fault at its line."""
    reports = in_background(lambda: client.list(NODE_REPORTS))
    pods = in_background(lambda: client.list(PODS))
    fleet = read_fleet(client, with_history=True, coming=[each.profile for each in sources])
    if faults := sum(_show_rejections(source, fleet) for source in sources):
        raise nothing_applied(faults)
    by_node = {each.metadata.name: each.status for each in reports.result().items}
    forecaster = Forecaster(by_node, pods.result().items)
    return fleet, preview(fleet, [source.profile for source in sources], forecaster)


def _show_rejections(source: ProfileFile, fleet: Fleet) -> int:
    profile = source.profile
    releases = releases_of(select(profile, fleet.members).values())
    revision, missing = current_revision(profile, fleet)
    found = [missing.finding] if missing else rejections(profile, revision, releases)
    return show_findings(source.file, [located(each, source.root) for each in found])


def print_plan(previews: Sequence[Preview]) -> None:
    for each in previews:
        if each.current_revision is None:
            revision = f"new, revision {each.revision}"
        elif each.current_revision == each.revision:
            revision = f"still revision {each.revision}"
        else:
            revision = f"revision {each.current_revision} -> {each.revision}"
        title = styled(f"Profile {each.profile}", bold=True)
        click.echo(f"{title} ({revision}) selects {counted(each.selected)}\n")
        for outcome, groups in itertools.groupby(each.groups, lambda group: group.outcome):
            _print_groups(outcome, list(groups))
        _print_batches(each)
        for error in each.errors:
            print_wrapped(error, label="error:", colour="red")
        for warning in (*each.warnings, *_exposed(each.batches)):
            print_wrapped(warning, label="warning:", colour="yellow")
        if each is not previews[-1]:
            click.echo()


def _print_groups(outcome: Outcome, groups: list[Group]) -> None:
    words, colour = _HEADINGS[outcome]
    for group in groups[:_GROUPS_PER_OUTCOME]:
        leaving = ", no longer selected," if group.leaving else ""
        heading = styled(f"{counted(len(group.nodes))}{leaving} {words}", fg=colour, bold=True)
        click.echo(f"{heading}  {dim(listed(group.nodes, 3))}")
        print_table([_change_row(change) for change in group.changes[:_MOST_CHANGES]], "    ")
        if len(group.changes) > _MOST_CHANGES:
            click.echo(dim(f"    and {len(group.changes) - _MOST_CHANGES} more values"))
        for remark in group.remarks[:_MOST_CHANGES]:
            rule = f" [{remark.rule}]" if remark.rule else ""
            print_wrapped(remark.message + rule, indent=4, label=f"{remark.reason}:", colour=colour)
        if group.pods:
            label = f"{_POD_LABELS.get(outcome, 'protects')} {counted(len(group.pods), 'pod')}:"
            print_wrapped(listed(group.pods, 6), indent=4, label=label)
        click.echo()
    if rest := groups[_GROUPS_PER_OUTCOME:]:
        nodes = counted(sum(len(group.nodes) for group in rest))
        more = f"{nodes} in {counted(len(rest), 'more group')} {words}; -o yaml lists them all"
        click.echo(styled(more, fg=colour) + "\n")


def _change_row(change: ValueChange) -> tuple[str, ...]:
    after = "(another secret)" if change.before == change.after else show(change.after)
    source = f"from {change.profile}" if change.profile else ""
    needs = "" if change.needs == "harmless" else NEEDS[change.needs]
    return (
        printable(change.field),
        f"{show(change.before)} {dim('->')} {styled(after, bold=True)}",
        dim(printable("; ".join(filter(None, (source, needs))))),
    )


def _print_batches(plan: Preview) -> None:
    if not plan.batches:
        return
    steps, total = counted(len(plan.batches), "step"), spoken_duration(plan.estimated_seconds)
    click.echo(f"{styled(steps, bold=True)} with a soak of {plan.soak}: about {total}")
    runs = [list(run) for _, run in itertools.groupby(plan.batches, _likeness(plan.batches))]
    rows, first = [], 1
    for run in runs:
        last = first + len(run) - 1
        sizes = [len(batch.nodes) for batch in run]
        size = counted(max(sizes))
        if len(run) > 1:
            size = f"{size} each" if len(set(sizes)) == 1 else f"{sizes[0]:,} growing to {size}"
        numbers = f"{first}-{last}" if len(run) > 1 else str(first)
        names = listed((name for batch in run for name in batch.nodes), 3)
        rows.append((numbers, _ROLES[run[0].role], size, dim(names)))
        first = last + 1
    print_table(rows, "    ")
    click.echo()


def _likeness(batches: Sequence[Batch]) -> Callable[[Batch], object]:
    """Steps of one size share a row; in a long rollout, all steps of one role do."""
    kinds = {(batch.role, len(batch.nodes)) for batch in batches}
    if len(kinds) > _MOST_STEP_ROWS:
        return lambda batch: batch.role
    return lambda batch: (batch.role, len(batch.nodes))


def _exposed(batches: Sequence[Batch]) -> list[str]:
    names = [
        f"{workload} (step {number})"
        for number, batch in enumerate(batches, 1)
        for workload in batch.whole_workloads
    ]
    reason = "a restart makes pods unready for a moment, and one step has every replica of"
    return [f"{reason} {listed(names, 3)}"] if names else []
