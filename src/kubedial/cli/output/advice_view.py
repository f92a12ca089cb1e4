"""Explains `recommend`'s profiles, on stderr."""

from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction

import click

from kubedial.advice import sizing
from kubedial.advice.groups import Group
from kubedial.advice.hardening import HardeningAdvice
from kubedial.advice.profiles import Advice
from kubedial.api.host_use import HostUse
from kubedial.cli.output.terminal import print_wrapped
from kubedial.engine.words import format_count, format_list
from kubedial.fleet.model.capacity import ALLOCATABLE, format_size


def print_advice(advice: Sequence[Advice]) -> None:
    for each in advice:
        print_wrapped(_describe_group(each.group), label=f"{each.proposal.name}:", err=True)
        print_wrapped(" ".join(_describe_history(each.group)), indent=2, err=True)
        for subject, before, after, why in each.reasons:
            change = f"stays {before}" if before == after else f"{before} -> {after}"
            print_wrapped(
                f"{why}.", indent=2, label=f"{subject} {change}:", colour="cyan", err=True
            )
        _print_warnings(each.warnings)
        if len(advice) > 1:
            print_wrapped(_describe_allocatable([each]), indent=2, err=True)
        click.echo(err=True)
    if advice:
        print_wrapped(_describe_allocatable(advice), err=True)


def print_hardening(advice: HardeningAdvice) -> None:
    for each in advice.profiles:
        names = format_list([member.name for member in each.group], 3)
        nodes = f"{format_count(len(each.group))} ({names})"
        print_wrapped(nodes, label=f"{each.proposal.name}:", err=True)
        for item in each.items:
            label = f"{item.field} (CIS {item.number}):"
            text = f"it may break {item.may_break}."
            print_wrapped(text, indent=2, label=label, colour="cyan", err=True)
        _print_warnings(each.warnings)
        click.echo(err=True)
    if not advice.profiles:
        print_wrapped("There is nothing that a profile could fix.", err=True)
    for (number, message, fix), nodes_with in advice.left_out.items():
        text = f"on {format_list(nodes_with, 3)}, {message}. {fix}"
        print_wrapped(text, label=f"Left to you, CIS {number}:", colour="yellow", err=True)


def _print_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        text = f"{warning.rstrip('.')}."
        print_wrapped(text, indent=2, label="warning:", colour="yellow", err=True)


def _describe_group(group: Group) -> str:
    cpus, memory = (sizing.find_smallest(group, each) for each in ("cpu", "memory"))
    nodes = format_count(
        len(group), "control plane node" if group[0].node.control_plane else "node"
    )
    size = f"{format_count(cpus, 'CPU')}, {format_size('memory', memory)}"
    names = format_list([each.name for each in group], 3)
    return f"{nodes} with {size} and room for {format_count(group[0].slots, 'pod')} ({names})"


def _describe_history(group: Group) -> Iterator[str]:
    measured = [each.capacity.measurement for each in group]
    sources = Counter(each.source for each in measured)
    if minutes := [each.use.minutes for each in measured if each.source == "agent"]:
        span = " to ".join(dict.fromkeys(map(_format_minutes, (min(minutes), max(minutes)))))
        yield f"Agents have measured {format_count(len(minutes))} for {span}."
    if stalls := _list_stalls([each.use for each in measured]):
        yield f"Pressure has reached: {', '.join(stalls)}."
    if count := sources["silent agent"]:
        yield f"The agents of {format_count(count)} have reported nothing for over a day."
    if count := sources["kubelet"]:
        yield f"For {format_count(count)} there is only one reading, from the kubelet's summary."
    if count := sources["none"]:
        yield f"For {format_count(count)} there is no measurement."
    if not all(each.kubelet.is_reported for each in group):
        yield "Without an agent, a flag that would mask a value cannot be seen."
    if not sizing.has_long_history(group):
        yield f"The history is short (under {sizing.LONG_HISTORY_DAYS} days), so values only rise."


def _list_stalls(uses: Sequence[HostUse]) -> list[str]:
    pressures = {
        "memory": [each.memory_pressure for each in uses],
        "CPU": [each.cpu_pressure for each in uses],
        "disks": [each.io_pressure for each in uses],
    }
    worst = {name: max(each.high if each else 0 for each in v) for name, v in pressures.items()}
    return [f"{name} {percent}%" for name, percent in worst.items() if percent]


def _format_minutes(minutes: int) -> str:
    if minutes >= 2 * 1440:
        return format_count(minutes // 1440, "day")
    return (
        format_count(minutes // 60, "hour") if minutes >= 120 else format_count(minutes, "minute")
    )


def _describe_allocatable(advice: Sequence[Advice]) -> str:
    changes = []
    for resource in ALLOCATABLE:
        before = sum((each.before[resource] for each in advice), Fraction(0))
        if change := sum(each.after[resource] for each in advice) - before:
            share = f" ({float(abs(change) / before):.1%})" if before else ""
            verb = "gains" if change > 0 else "loses"
            changes.append(f"{verb} {format_size(resource, abs(change))} of {resource}{share}")
    nodes = format_count(sum(len(each.group) for each in advice))
    return f"Allocatable, over {nodes}: {', '.join(changes) or 'no change'}."
