"""Prints a plan, for `plan`, `apply`, `rollout undo` and `uninstall`."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

import click

from kubedial.cli.output.flag_view import build_flag_row
from kubedial.cli.output.tables import NEEDS, format_age, format_change, format_value, print_table
from kubedial.cli.output.terminal import colourize, dim, escape, print_wrapped
from kubedial.engine.words import format_count, format_list
from kubedial.fleet.model.capacity import format_size, to_whole_units
from kubedial.fleet.views.node_forecast import MarkedPod, Outcome, ValueChange
from kubedial.fleet.views.plan_batches import Batch
from kubedial.fleet.views.plan_preview import Action, OutcomeGroup, Preview

HEADINGS = {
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
_MOST_UNHARMED = 6
"""Only pods that stay, or are replaced elsewhere, are ever left out of a list."""


def print_plan(previews: Sequence[Preview], *, every_group: bool = False) -> None:
    """Print the plan. A command that has no -o yaml to point to asks for `every_group`."""
    for each in previews:
        click.echo(_format_title(each) + "\n")
        for outcome, alike in itertools.groupby(each.groups, lambda group: group.outcome):
            groups = list(alike)
            _print_groups(outcome, groups, len(groups) if every_group else _GROUPS_PER_OUTCOME)
        _print_batches(each)
        for result in (result for result in each.checks if result.verdict == "Pass"):
            print_wrapped(result.message, label="ok:", colour="green")
        for error in each.errors:
            print_wrapped(error, label="error:", colour="red")
        for warning in list_warnings(each):
            print_wrapped(warning, label="warning:", colour="yellow")
        _print_weakenings(each.groups)
        if each is not previews[-1]:
            click.echo()


def list_warnings(plan: Preview) -> list[str]:
    return [*plan.warnings, *_warn_of_whole_workloads(plan.batches)]


def _format_title(plan: Preview) -> str:
    name, nodes = colourize(f"Profile {plan.profile}", bold=True), format_count(plan.selected)
    if plan.action is Action.UNINSTALL:
        return f"{colourize('The agents', bold=True)} revert what is left on {nodes}, one at a time"
    if plan.action is not Action.APPLY:
        verb = "deleted" if plan.action is Action.DELETE else "undone"
        return f"{name} (revision {plan.revision}) would be {verb}"
    if plan.current_revision is None:
        revision = f"new, revision {plan.revision}"
    elif plan.current_revision == plan.revision:
        revision = f"still revision {plan.revision}"
    else:
        revision = f"revision {plan.current_revision} -> {plan.revision}"
    return f"{name} ({revision}) selects {nodes}"


def _print_weakenings(groups: Sequence[OutcomeGroup]) -> None:
    """Print every change that weakens security, also in the groups that were not shown."""
    nodes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for group in groups:
        for each in group.changes:
            if each.weakens_security and group.outcome is not Outcome.REFUSED:
                change = f"{each.field} {format_value(each.before)} -> {format_value(each.after)}"
                nodes[click.unstyle(change), each.weakens_security] += group.nodes
    for (change, danger), names in sorted(nodes.items()):
        text = f"{change} on {format_list(sorted(names), 3)}: {danger}"
        print_wrapped(text, label="weakens security:", colour="red")


def _print_groups(outcome: Outcome, groups: list[OutcomeGroup], most: int) -> None:
    words, colour = HEADINGS[outcome]
    for group in groups[:most]:
        leaving = ", no longer selected," if group.leaving else ""
        nodes, names = format_count(len(group.nodes)), dim(format_list(group.nodes, 3))
        heading = colourize(f"{nodes}{leaving} {words}", fg=colour, bold=True)
        click.echo(f"{heading}  {names}")
        _print_changes(group)
        if outcome is not Outcome.REFUSED:
            _print_allocatable(group)
        for remark in group.remarks[:_MOST_CHANGES]:
            rule = f" [{remark.rule}]" if remark.rule else ""
            print_wrapped(remark.message + rule, indent=4, label=f"{remark.reason}:", colour=colour)
        if group.pods:
            verb, pods = _POD_LABELS.get(outcome, "protects"), format_count(len(group.pods), "pod")
            named = len(group.pods) if outcome is Outcome.RESTART else _MOST_UNHARMED
            print_wrapped(format_list(group.pods, named), indent=4, label=f"{verb} {pods}:")
        _print_marked(group.marked_pods)
        click.echo()
    if rest := groups[most:]:
        nodes = format_count(sum(len(group.nodes) for group in rest))
        more = f"{nodes} in {format_count(len(rest), 'more group')} {words}; -o yaml lists them all"
        click.echo(colourize(more, fg=colour))
        _print_marked([pod for group in rest for pod in group.marked_pods])
        click.echo()


def _print_marked(pods: Sequence[MarkedPod]) -> None:
    """Print every marked pod, however many there are: each would be lost, or needs a person."""
    for pod in sorted(pods, key=lambda each: (not each.blocks_drain, each.cause)):
        label = "blocks the drain:" if pod.blocks_drain else "evicted with consent:"
        text = f"{pod.pod} on {pod.node}: {pod.message} [{pod.cause}]"
        print_wrapped(text, indent=4, label=label, colour="red")
    for cause, fix in sorted({(pod.cause, pod.fix) for pod in pods if pod.blocks_drain}):
        print_wrapped(f"{fix}.", indent=4, label=f"for {cause}:")


def _print_changes(group: OutcomeGroup) -> None:
    """Print the values that change, and then the flags. A flag without a field can be both."""
    by_name = {each.field: each for each in group.changes}
    flags = [
        build_flag_row(each, *_list_notes(by_name.pop(each.flag, None))) for each in group.flags
    ]
    values = [_build_row(each) for each in by_name.values()]
    print_table([*values[:_MOST_CHANGES], *flags[:_MOST_CHANGES]], "    ")
    rest = {"more value": values[_MOST_CHANGES:], "more flag": flags[_MOST_CHANGES:]}
    if counts := [format_count(len(rows), noun) for noun, rows in rest.items() if rows]:
        click.echo(dim(f"    and {' and '.join(counts)}"))


def _print_allocatable(group: OutcomeGroup) -> None:
    for each in group.allocatable:
        share = f" ({each.after / each.before - 1:+.1%})" if each.before else ""
        total = _format_amounts(each.resource, each.before, each.after)
        room = _format_amounts(
            each.resource, *(n - each.requested for n in (each.before, each.after))
        )
        where = f" on {each.node}, which has the least" if len(group.nodes) > 1 else ""
        text = f"{total}{share}, headroom {room}{where}"
        print_wrapped(text, indent=4, label=f"allocatable {each.resource}:")


def _format_amounts(resource: str, *amounts: int) -> str:
    unit = to_whole_units(resource, 1)
    return " -> ".join(format_size(resource, Fraction(each, unit)) for each in amounts)


def _build_row(change: ValueChange) -> tuple[str, ...]:
    source = f"from {change.profile}" if change.profile else ""
    notes = dim(escape("; ".join(filter(None, (source, *_list_notes(change))))))
    return escape(change.field), format_change(change.before, change.after), notes


def _list_notes(change: ValueChange | None) -> Iterator[str]:
    if change and change.needs != "harmless":
        yield NEEDS[change.needs]
    if change and change.weakens_security:
        yield "weakens security"


def _print_batches(plan: Preview) -> None:
    if not plan.batches:
        return
    steps, total = format_count(len(plan.batches), "step"), format_age(plan.estimated_seconds)
    click.echo(f"{colourize(steps, bold=True)} with a soak of {plan.soak}: about {total}")
    # Steps of one role and size share a row. In a long rollout, all steps of one role do.
    by_size = len({(each.role, len(each.nodes)) for each in plan.batches}) <= _MOST_STEP_ROWS
    alike = itertools.groupby(plan.batches, lambda each: (each.role, by_size and len(each.nodes)))
    rows, first = [], 1
    for run in (list(steps) for _, steps in alike):
        last = first + len(run) - 1
        sizes = [len(batch.nodes) for batch in run]
        size = format_count(max(sizes))
        if len(run) > 1:
            size = f"{size} each" if len(set(sizes)) == 1 else f"{sizes[0]:,} growing to {size}"
        numbers = f"{first}-{last}" if len(run) > 1 else str(first)
        names = format_list((name for batch in run for name in batch.nodes), 3)
        rows.append((numbers, _ROLES[run[0].role], size, dim(names)))
        first = last + 1
    print_table(rows, "    ")
    click.echo()


def _warn_of_whole_workloads(batches: Sequence[Batch]) -> list[str]:
    names = [
        f"{workload} (step {number})"
        for number, batch in enumerate(batches, 1)
        for workload in batch.whole_workloads
    ]
    reason = "a restart makes pods unready for a moment, and one step has every replica of"
    return [f"{reason} {format_list(names, 3)}"] if names else []
