"""An audit, or a comparison of two, on one screen. With `everything`, all of it."""

import bisect
import itertools
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple
from unicodedata import east_asian_width

import click

from kubedial.cli.printing.tables import dim, show
from kubedial.cli.printing.terminal import printable, styled
from kubedial.cli.printing.wording import print_wrapped
from kubedial.engine.release import Release
from kubedial.engine.words import counted, listed
from kubedial.survey.audit import Audit, Difference, Finding, Group
from kubedial.survey.comparison import Comparison

# Together these keep a summary within 24 lines.
_MOST_GROUPS = 6
_LARGEST_SHOWN = 3
_MOST_PROBLEMS = 8
_MOST_CHANGES = 6
_LONGEST_LINE = 160
_WIDEST_NAME = 28
_COLOURS = {"error": "red", "warning": "yellow", "unread": "red", "resolved": "green"}


def print_audit(audit: Audit, everything: bool) -> None:
    read = sum(node.source == "configz" for node in audit.nodes)
    releases = ", ".join(map(str, sorted(map(Release.parse, audit.defaults))))
    facts = [f"Read {read:,} of {counted(len(audit.nodes))}"]
    facts += [f"with {audit.selector}"] if audit.selector else []
    facts += [f"(kubelet {releases})"] if releases else []
    _line((" ".join([*facts, f"at {audit.server}"]), _bold))
    if audit.groups:
        click.echo()
        (_print_each_group if everything else _print_groups)(audit.groups)
    unread = [_Problem("unread", u.reason, u.message, u.fix, u.nodes) for u in audit.unread]
    if problems := unread + _problems(audit.findings):
        click.echo()
        _print_problems(problems, everything)
    click.echo()
    if audit.skipped:
        _line((f"Not checked: {'; '.join(audit.skipped)}", _colour("yellow")), whole=everything)
    _print_verdict(audit, hint=not everything)


def _print_verdict(audit: Audit, hint: bool) -> None:
    unread = len(audit.nodes) - sum(node.source == "configz" for node in audit.nodes)
    odd = sum(len(group.nodes) for group in audit.groups if group.odd)
    errors = sum(each.severity == "error" for each in audit.findings)
    counts = (
        (unread, f"{counted(unread)} unread"),
        (odd, counted(odd, "odd node")),
        (errors, counted(errors, "error")),
        (len(audit.findings) - errors, counted(len(audit.findings) - errors, "warning")),
    )
    if words := ", ".join(text for count, text in counts if count):
        colour = _colour("red" if audit.fails(strict=False) else "yellow")
        _line((f"{words}.", colour), (" -o wide shows all." if hint else "", dim))
    else:
        coming = f", also under kubelet {audit.target_release}" if audit.target_release else ""
        _line((f"No odd nodes and no findings{coming}.", _colour("green")))


def _print_groups(groups: Sequence[Group]) -> None:
    telling = sorted(groups[_LARGEST_SHOWN:], key=lambda group: not group.odd)
    chosen = {group.name for group in [*groups[:_LARGEST_SHOWN], *telling][:_MOST_GROUPS]}
    shown = [group for group in groups if group.name in chosen]
    which = {group.name: _cut(group.label or _names(group.nodes), _WIDEST_NAME) for group in shown}
    width = max(len("WHICH"), *map(len, which.values()))
    _line((f"GROUP  NODES  {'WHICH':{width}}{'  DIFFERENCES' if len(groups) > 1 else ''}", dim))
    roomy = sum(len(group.differences) or 1 for group in groups) <= _MOST_GROUPS + 1
    for group in shown:
        mark = f"{group.name}{' odd' if group.odd else ''}"
        peer = f"from {group.compared_with}: " if group.compared_with else ""
        first, *others = _difference_rows(group.differences, roomy)
        head = f"{len(group.nodes):5,}  {which[group.name]:{width}}  "
        _line(
            (f"{mark:6} ", _colour("yellow") if group.odd else _bold),
            (head, str),
            (peer, dim),
            (first, str),
        )
        for row in others:
            _line((" " * len(f"{mark:6} {head}{peer}") + row, str))
    if rest := [group for group in groups if group.name not in chosen]:
        nodes, odd = counted(sum(len(g.nodes) for g in rest)), sum(g.odd for g in rest)
        _line((f"and {counted(len(rest), 'more group')} of {nodes}, {odd:,} of them odd", dim))


def _print_each_group(groups: Sequence[Group]) -> None:
    for group in groups:
        notes = [counted(len(group.nodes)), group.label, group.odd and "odd"]
        notes.append(group.compared_with and f"compared with {group.compared_with}")
        title = (f"Group {group.name}: ", _colour("yellow") if group.odd else _bold)
        _line(title, (", ".join(note for note in notes if note), str), whole=True)
        _print_details(group.differences, group.nodes)


def _print_details(differences: Iterable[Difference], nodes: Iterable[str]) -> None:
    for each in differences:
        print_wrapped(_difference(each), indent=2)
    print_wrapped(" ".join(nodes), indent=2, label="nodes:")


class _Problem(NamedTuple):
    word: str
    rule: str
    message: str
    fix: str
    nodes: Sequence[str]


def _problems(findings: Iterable[Finding], word: str = "") -> list[_Problem]:
    return [_Problem(word or f.severity, f.rule, f.message, f.fix, f.nodes) for f in findings]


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
        where = (
            f" {_cut(nodes[0], _WIDEST_NAME) if len(nodes) == 1 else counted(len(nodes))}",
            _bold,
        )
        head = (
            (f"{first.word:9}", _colour(_COLOURS[first.word])),
            (first.rule, str),
            (" on", str),
            where,
        )
        if 2 * len(kinds) <= _MOST_PROBLEMS:
            _line(*head, (more, dim))
            _line((f"{'':9}{first.message}", str))
        else:
            _line(*head, (f": {first.message}", str), (more, dim))
    if len(kinds) > len(shown):
        _line((f"and {len(kinds) - len(shown):,} more kinds", dim))


def print_comparison(comparison: Comparison, everything: bool) -> None:
    changed = sum(len(each.nodes) for each in comparison.changed)
    since = f"Since {comparison.before:%Y-%m-%d %H:%M %Z}"
    _line((f"{since}: {counted(changed)} changed, {comparison.unchanged:,} did not", _bold))
    changes = comparison.changed if everything else comparison.changed[:_MOST_CHANGES]
    roomy = sum(len(each.differences) for each in comparison.changed) <= _MOST_CHANGES
    for each in changes:
        if everything:
            _line(("changed ", _colour("cyan")), (counted(len(each.nodes)), _bold))
            _print_details(each.differences, each.nodes)
            continue
        names, (first, *others) = _names(each.nodes), _difference_rows(each.differences, roomy)
        _line(("changed ", _colour("cyan")), (names, _bold), (f": {first}", str))
        for row in others:
            _line((" " * len(f"changed {names}: ") + row, str))
    if rest := comparison.changed[len(changes) :]:
        _line((f"and {counted(sum(len(each.nodes) for each in rest), 'more node')}", dim))
    upgrades = comparison.upgraded if everything else comparison.upgraded[:2]
    notes = [
        *(("kubelet ", "cyan", u.nodes, f": {u.before} -> {u.after}") for u in upgrades),
        ("added   ", "cyan", comparison.added, ""),
        ("removed ", "cyan", comparison.removed, ""),
        ("unknown ", "red", comparison.unknown, ": not read in both audits"),
    ]
    for word, colour, nodes, text in notes:
        if nodes:
            names = " ".join(nodes) if everything else _names(nodes)
            _line((word, _colour(colour)), (names, _bold), (text, str), whole=everything)
    problems = _problems(comparison.new_findings)
    if problems := problems + _problems(comparison.resolved_findings, "resolved"):
        click.echo()
        _print_problems(problems, everything)


def _difference_rows(differences: Sequence[Difference], roomy: bool) -> list[str]:
    """A row each if there is room. Otherwise one, in which several fields go without values."""
    if roomy or len(differences) < 2:
        return [*map(_difference, differences)] or [""]
    return [f"{len(differences)} fields: {', '.join(each.field for each in differences)}"]


def _difference(each: Difference) -> str:
    return f"{each.field} {show(each.before)} -> {show(each.after)}"


def _names(nodes: Sequence[str]) -> str:
    fitting = (text for most in (3, 2) if len(text := listed(nodes, most)) <= _WIDEST_NAME)
    return next(fitting, listed(nodes, 1))


def _bold(text: str) -> str:
    return styled(text, bold=True)


def _colour(name: str) -> Callable[[str], str]:
    return lambda text: styled(text, fg=name)


def _cut(text: str, width: int) -> str:
    text = printable(text)
    # Most of East Asia's characters take two columns.
    ends = list(
        itertools.accumulate(
            1 + (east_asian_width(each) in ("W", "F")) for each in text[: width + 1]
        )
    )
    fits = not ends or ends[-1] <= width
    return text if fits else text[: bisect.bisect_right(ends, width - 3)] + "..."


def _line(*parts: tuple[str, Callable[[str], str]], whole: bool = False) -> None:
    """Anyone's text in styled parts, cut where the terminal ends, so that it takes one row."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else _LONGEST_LINE
    texts = [printable(text) for text, _ in parts]
    rest = "".join(texts).rstrip()
    rest, line = rest if whole else _cut(rest, room), ""
    for text, (_, style) in zip(texts, parts, strict=True):
        if piece := rest[: len(text)]:
            line, rest = line + style(piece), rest[len(text) :]
    click.echo(line)
