"""Prints an audit, or a comparison of two. It fits one screen, unless `everything` is set."""

import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import click
from rich.cells import cell_len, set_cell_size

from kubedial.audit.clusters import ClusterDifference, Share
from kubedial.audit.comparison import Comparison
from kubedial.audit.results import Audit, AuditFinding, Difference, NodeGroup
from kubedial.cli.output.tables import format_value
from kubedial.cli.output.terminal import colourize, escape, print_wrapped
from kubedial.engine.release import Release
from kubedial.engine.words import format_count, format_list

# Together these keep a summary within 24 lines.
_MOST_GROUPS = 6
_LARGEST_SHOWN = 3
_MOST_PROBLEMS = 8
_MOST_CHANGES = 6
_LONGEST_LINE = 160
_WIDEST_NAME = 28
_COLOURS = {
    "error": "red",
    "warning": "yellow",
    "note": "cyan",
    "unread": "red",
    "resolved": "green",
}


def print_audit(audit: Audit, everything: bool) -> None:
    read = sum(node.source == "configz" for node in audit.nodes)
    releases = ", ".join(map(str, sorted(map(Release.parse, audit.defaults))))
    facts = [f"Read {read:,} of {format_count(len(audit.nodes))}"]
    facts += [f"with {audit.selector}"] if audit.selector else []
    facts += [f"(kubelet {releases})"] if releases else []
    _print_line((" ".join([*facts, f"at {audit.server}"]), "bold"))
    if audit.groups:
        click.echo()
        (_print_each_group if everything else _print_groups)(audit.groups)
    unread = [_Problem("unread", u.reason, u.message, u.fix, u.nodes) for u in audit.unread]
    shown = [each for each in audit.findings if everything or each.severity != "note"]
    if problems := unread + _list_problems(shown):
        click.echo()
        _print_problems(problems, everything)
    click.echo()
    if audit.skipped:
        _print_line((f"Not checked: {'; '.join(audit.skipped)}", "yellow"), whole=everything)
    _print_verdict(audit, hint=not everything)


def _print_verdict(audit: Audit, hint: bool) -> None:
    unread = len(audit.nodes) - sum(node.source == "configz" for node in audit.nodes)
    odd = sum(len(group.nodes) for group in audit.groups if group.odd)
    found = Counter(each.severity for each in audit.findings)
    counts = (
        (unread, f"{format_count(unread)} unread"),
        (odd, format_count(odd, "odd node")),
        *((found[each], format_count(found[each], each)) for each in ("error", "warning")),
    )
    if words := ", ".join(text for count, text in counts if count):
        colour = "red" if audit.fails(strict=False) else "yellow"
        _print_line((f"{words}.", colour), (" -o wide shows all." if hint else "", "dim"))
    else:
        coming = f", also under kubelet {audit.target_release}" if audit.target_release else ""
        notes = f" -o wide shows {format_count(found['note'], 'note')}." if found and hint else ""
        what = "warnings" if found else "findings"
        _print_line((f"No odd nodes and no {what}{coming}.", "green"), (notes, "dim"))


def _print_groups(groups: Sequence[NodeGroup]) -> None:
    # After the largest groups, the odd ones are the most useful to show.
    odd_first = sorted(groups[_LARGEST_SHOWN:], key=lambda group: not group.odd)
    chosen = {group.name for group in [*groups[:_LARGEST_SHOWN], *odd_first][:_MOST_GROUPS]}
    shown = [group for group in groups if group.name in chosen]
    which = {g.name: _cut(g.label or _list_names(g.nodes), _WIDEST_NAME) for g in shown}
    width = max(len("WHICH"), *map(len, which.values()))
    last_column = "  DIFFERENCES" if len(groups) > 1 else ""
    _print_line((f"GROUP  NODES  {'WHICH':{width}}{last_column}", "dim"))
    has_room = sum(len(group.differences) or 1 for group in groups) <= _MOST_GROUPS + 1
    for group in shown:
        mark = f"{group.name}{' odd' if group.odd else ''}"
        peer = f"from {group.compared_with}: " if group.compared_with else ""
        first, *others = _format_rows(group.differences, has_room)
        head = f"{len(group.nodes):5,}  {which[group.name]:{width}}  "
        style = "yellow" if group.odd else "bold"
        _print_line((f"{mark:6} ", style), (head, ""), (peer, "dim"), (first, ""))
        for row in others:
            _print_line((" " * len(f"{mark:6} {head}{peer}") + row, ""))
    if rest := [group for group in groups if group.name not in chosen]:
        nodes, odd = format_count(sum(len(g.nodes) for g in rest)), sum(g.odd for g in rest)
        more = format_count(len(rest), "more group")
        _print_line((f"and {more} of {nodes}, {odd:,} of them odd", "dim"))


def _print_each_group(groups: Sequence[NodeGroup]) -> None:
    for group in groups:
        notes = [format_count(len(group.nodes)), group.label, group.odd and "odd"]
        notes.append(group.compared_with and f"compared with {group.compared_with}")
        title = (f"Group {group.name}: ", "yellow" if group.odd else "bold")
        _print_line(title, (", ".join(note for note in notes if note), ""), whole=True)
        _print_details(group.differences, group.nodes)


def _print_details(differences: Iterable[Difference], nodes: Iterable[str]) -> None:
    for each in differences:
        print_wrapped(_format_difference(each), indent=2)
    print_wrapped(" ".join(nodes), indent=2, label="nodes:")


class _Problem(NamedTuple):
    word: str
    rule: str
    message: str
    fix: str
    nodes: Sequence[str]


def _list_problems(findings: Iterable[AuditFinding], word: str = "") -> list[_Problem]:
    return [
        _Problem(word or f.severity, f.rule, f.message + _cite(f), f.fix, f.nodes) for f in findings
    ]


def _cite(finding: AuditFinding) -> str:
    return f" (CIS {finding.cis})" if isinstance(finding.cis, str) else ""


def _print_problems(problems: Sequence[_Problem], everything: bool) -> None:
    if everything:
        for each in problems:
            label = f"{each.word} {each.rule}:"
            print_wrapped(each.message, label=label, colour=_COLOURS[each.word])
            print_wrapped(each.fix, indent=2)
            _print_details((), each.nodes)
        return
    kinds: dict[tuple[str, str], list[_Problem]] = {}
    for each in problems:
        kinds.setdefault((each.word, each.rule), []).append(each)
    shown = list(kinds.values())[:_MOST_PROBLEMS]
    for first, *others in shown:
        nodes = sorted({name for each in (first, *others) for name in each.nodes})
        more = f" (and {len(others):,} more like it)" if others else ""
        where = _cut(nodes[0], _WIDEST_NAME) if len(nodes) == 1 else format_count(len(nodes))
        word = (f"{first.word:9}", _COLOURS[first.word])
        head = (word, (f"{first.rule} on ", ""), (where, "bold"))
        if 2 * len(kinds) <= _MOST_PROBLEMS:
            _print_line(*head, (more, "dim"))
            _print_line((f"{'':9}{first.message}", ""))
        else:
            _print_line(*head, (f": {first.message}", ""), (more, "dim"))
    if len(kinds) > len(shown):
        _print_line((f"and {len(kinds) - len(shown):,} more kinds", "dim"))


def print_comparison(comparison: Comparison, everything: bool) -> None:
    changed = format_count(sum(len(each.nodes) for each in comparison.changed))
    since = f"Since {comparison.before:%Y-%m-%d %H:%M %Z}"
    _print_line((f"{since}: {changed} changed, {comparison.unchanged:,} did not", "bold"))
    changes = comparison.changed if everything else comparison.changed[:_MOST_CHANGES]
    has_room = sum(len(each.differences) for each in comparison.changed) <= _MOST_CHANGES
    for each in changes:
        if everything:
            _print_line(("changed ", "cyan"), (format_count(len(each.nodes)), "bold"))
            _print_details(each.differences, each.nodes)
            continue
        names, (first, *others) = _list_names(each.nodes), _format_rows(each.differences, has_room)
        _print_line(("changed ", "cyan"), (names, "bold"), (f": {first}", ""))
        for row in others:
            _print_line((" " * len(f"changed {names}: ") + row, ""))
    if rest := sum(len(each.nodes) for each in comparison.changed[len(changes) :]):
        _print_line((f"and {format_count(rest, 'more node')}", "dim"))
    upgrades = comparison.upgraded if everything else comparison.upgraded[:2]
    notes = [
        *(("kubelet ", "cyan", u.nodes, f": {u.before} -> {u.after}") for u in upgrades),
        ("added   ", "cyan", comparison.added, ""),
        ("removed ", "cyan", comparison.removed, ""),
        ("unknown ", "red", comparison.unknown, ": not read in both audits"),
    ]
    for word, colour, nodes, text in notes:
        if nodes:
            names = " ".join(nodes) if everything else _list_names(nodes)
            _print_line((word, colour), (names, "bold"), (text, ""), whole=everything)
    problems = _list_problems(comparison.new_findings)
    if problems := problems + _list_problems(comparison.resolved_findings, "resolved"):
        click.echo()
        _print_problems(problems, everything)


def print_cluster_differences(
    differences: Sequence[ClusterDifference], clusters: int, everything: bool
) -> None:
    if clusters < 2:
        _print_line(("Too few clusters could be read to compare them.", "yellow"))
        return
    fields = format_count(len(differences), "field") if differences else "no field"
    _print_line((f"The {clusters} clusters differ in {fields}.", "bold"))
    shown = differences if everything else differences[:_MOST_PROBLEMS]
    for each in shown:
        _print_line((each.field, "cyan"), whole=everything)
        contexts_with: dict[str, list[str]] = {}
        for context, shares in each.values.items():
            contexts_with.setdefault(_format_shares(shares), []).append(context)
        for value, names in contexts_with.items():
            _print_line((f"  {', '.join(names)}: ", "dim"), (value, ""), whole=everything)
    if rest := len(differences) - len(shown):
        _print_line((f"and {format_count(rest, 'more field')}. -o wide shows all.", "dim"))


def _format_shares(shares: Sequence[Share]) -> str:
    if len(shares) == 1:
        return click.unstyle(format_value(shares[0].value))
    return click.unstyle(
        ", ".join(f"{format_value(s.value)} on {format_count(s.nodes)}" for s in shares)
    )


def _format_rows(differences: Sequence[Difference], has_room: bool) -> list[str]:
    """Return a row for each difference if there is room, or else one that names the fields."""
    if has_room or len(differences) < 2:
        return [*map(_format_difference, differences)] or [""]
    return [f"{len(differences)} fields: {', '.join(each.field for each in differences)}"]


def _format_difference(each: Difference) -> str:
    return f"{each.field} {format_value(each.before)} -> {format_value(each.after)}"


def _list_names(nodes: Sequence[str]) -> str:
    fitting = (text for most in (3, 2) if len(text := format_list(nodes, most)) <= _WIDEST_NAME)
    return next(fitting, format_list(nodes, 1))


def _cut(text: str, width: int) -> str:
    """Escape the text, and cut it to `width` columns. Most East Asian characters take two."""
    text = escape(text)
    fits = len(text) <= width and cell_len(text) <= width
    return text if fits else set_cell_size(text[:width], width - 3) + "..."


def _print_line(*parts: tuple[str, str], whole: bool = False) -> None:
    """Print untrusted (text, style) parts. Unless `whole`, cut them to the terminal's width."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else _LONGEST_LINE
    texts = [escape(text) for text, _ in parts]
    rest = "".join(texts).rstrip()
    rest, line = rest if whole else _cut(rest, room), ""
    for text, (_, style) in zip(texts, parts, strict=True):
        if piece := rest[: len(text)]:
            line, rest = line + _apply_style(piece, style), rest[len(text) :]
    click.echo(line)


def _apply_style(text: str, style: str) -> str:
    """Return the text in a style, which is "bold", "dim", a colour, or empty for none."""
    if style in ("bold", "dim"):
        return colourize(text, **{style: True})
    return colourize(text, fg=style) if style else text
