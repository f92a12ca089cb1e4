"""The queries that checks send to Prometheus, and its answers, as plain values."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from kubedial.api.checks import Check, CheckReason

_NODES = re.compile(r"\$nodes\b|\$\{nodes\}")
_VARIABLE = re.compile(r"\$\{?[A-Za-z_]\w*\}?")
# A comment, a string with the operator of its matcher if it has one, or a variable outside both.
_TOKEN = re.compile(
    r"""\#.*|(?:(?P<operator>=~|!~|!=|=)\s*)?"""
    r"""(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`)|(?P<variable>\$\{?\w*\}?)"""
)


class Query(NamedTuple):
    template: str
    nodes: tuple[str, ...]
    """The names that $nodes stands for."""
    at: datetime | None = None
    """The time at which the server is to evaluate it. By default, that is the present."""

    @property
    def text(self) -> str:
        def fill_in(token: re.Match[str]) -> str:
            if not token["string"]:
                return token[0]
            pattern = _build_pattern(self.nodes, token["string"][0])
            # Old servers look up a bare list of names in their index, and scan for any other form.
            is_alone = _NODES.fullmatch(token["string"][1:-1])
            return _NODES.sub(lambda _: pattern if is_alone else f"(?:{pattern})", token[0])

        return _TOKEN.sub(fill_in, self.template)


class Sample(NamedTuple):
    value: float
    labels: str = ""
    """The labels of its series as PromQL writes them, or "" if it has none."""


class Answer(NamedTuple):
    """The part of an answer that a verdict needs. Its size is the same for any number of series."""

    asked_at: datetime
    lowest: Sample | None = None
    highest: Sample | None = None
    not_a_number: Sample | None = None
    problem: tuple[CheckReason, str] | None = None
    """Why there is no result, as a reason and a message."""


def build_query(check: Check, nodes: tuple[str, ...], at: datetime | None = None) -> Query:
    if check.query:
        return Query(check.query, nodes, at)
    names = _build_pattern(check.alerts, '"')
    return Query(f'ALERTS{{alertstate="firing",alertname=~"{names}"}}', nodes, at)


def _build_pattern(names: tuple[str, ...], quote: str) -> str:
    """Return a regular expression for exactly these names, for use between these quotes."""

    def escape(found: re.Match[str]) -> str:
        return r"\." if found[0] == "." else rf"\x{{{ord(found[0]):x}}}"

    pattern = "|".join(re.sub(r"[^-_:A-Za-z0-9]", escape, name) for name in names)
    return pattern if quote == "`" else pattern.replace("\\", "\\\\")


def find_query_mistakes(check: Check) -> Iterator[tuple[str, str]]:
    """Yield each wrong use of a variable, with its fix. The rest is for the server to parse."""
    example = 'node=~"$nodes"'
    has_nodes = False
    for token in _TOKEN.finditer(check.query):
        text = token["string"] or token["variable"] or ""
        if _NODES.search(text):
            has_nodes = True
            if token["operator"] not in ("=~", "!~"):
                yield "has $nodes outside a regular expression's matcher", f"Write {example}."
        # Outside a matcher, a string may name the groups of label_replace in this way.
        others = _VARIABLE.findall(_NODES.sub("", text))
        if others and (token["operator"] or token["variable"]):
            yield f"has the unknown variable {others[0]}", "The only variable is $nodes."
    if check.compare and not has_nodes:
        yield "compares nodes, but does not use $nodes", f"Add a matcher such as {example}."
