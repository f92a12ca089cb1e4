"""The table of reasons and the code that gives them agree."""

import ast
import re
from pathlib import Path

import pytest

from kubedial.api.nodeconfig import DriftKind, NodeState
from kubedial.api.profile import Reason
from kubedial.api.reasons import REASONS
from kubedial.api.remedies import DRIFT_REMEDIES, PROFILE_REMEDIES, STATE_REMEDIES, fill_in
from kubedial.engine.change.review import REVIEW_RULES

SOURCES = {
    path: path.read_text() for path in (Path(__file__).parents[2] / "src/kubedial").rglob("*.py")
}


def reasons_given_in(source):
    for call in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)):
        if getattr(call.func, "id", "") in ("node_error", "symptom", "Objection"):
            given = [*call.args[:1], *(k.value for k in call.keywords if k.arg == "reason")]
            yield from (each.value for each in given if isinstance(each, ast.Constant))


def test_every_reason_that_is_given_is_in_the_table():
    given = {reason for source in SOURCES.values() for reason in reasons_given_in(source)}
    given |= {reason for reason, _ in REVIEW_RULES.values()}
    assert len(given) > 30
    assert given - REASONS.keys() == set()


def test_every_reason_in_the_table_is_given_somewhere():
    others = "".join(text for path, text in SOURCES.items() if path.name != "reasons.py")
    assert [name for name in REASONS if f'"{name}"' not in others] == []


@pytest.mark.parametrize(
    ("names", "remedies"),
    [
        (NodeState, STATE_REMEDIES),
        (Reason, PROFILE_REMEDIES),
        (DriftKind, DRIFT_REMEDIES),
        (REASONS, {name: reason.remedy for name, reason in REASONS.items()}),
    ],
)
def test_every_state_and_reason_has_a_remedy_in_whole_sentences(names, remedies):
    texts = {name: fill_in(remedies[name], "p", "n") for name in names}
    assert [name for name, text in texts.items() if not re.fullmatch(r"[A-Z].*\.", text)] == []
