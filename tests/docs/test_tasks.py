"""The task pages and the runbooks leave nothing out. real/test_tasks.py runs their commands."""

import re

import pytest
import yaml
from click.testing import CliRunner

from kubedial.cli import main
from tests.docs.manual import ROOT, anchors, blocks

TASKS = sorted(ROOT.glob("docs/tasks/*.md"))
PROFILES = sorted(ROOT.glob("examples/tasks/**/*.yaml"))
RUNBOOKS = ROOT / "docs/runbooks.md"
ALERTS = [
    rule
    for group in yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
]


@pytest.mark.parametrize("path", PROFILES, ids=lambda path: path.name)
def test_a_tasks_profile_is_valid_without_a_warning(path):
    result = CliRunner().invoke(main, ["validate", "--strict", str(path)])
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", TASKS, ids=lambda page: page.name)
def test_a_task_has_a_profile_and_shows_it_as_it_is_in_the_file(page):
    assert any(str(path.relative_to(ROOT)) in page.read_text() for path in PROFILES)
    for block in blocks("yaml", pages=[page]):
        comment, _, shown = block.text.partition("\n")
        if "kind: KubeletProfile" in shown:
            assert (ROOT / comment.removeprefix("# ")).read_text().partition("\n")[2] == shown


def test_the_page_on_stuck_rollouts_has_every_state_and_reason_of_the_reference():
    reference = (ROOT / "docs/reference/reasons.md").read_text()
    tables = re.findall(r"(?m)^\| (?:State|Reason|Kind) \|.*\n((?:\|.*\n)+)", reference)
    names = set(re.findall(r"(?m)^\| `(\w+)`", "".join(tables)))
    spans = blocks("inline", pages=[ROOT / "docs/tasks/stuck-rollout.md"])
    assert {"RolledBack", "PodsAtRisk", "Conflict", "WouldNotStart"} <= names
    assert names - {span.text for span in spans} == set()


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert["alert"])
def test_an_alert_names_a_runbook_that_has_all_four_parts(alert):
    path, _, anchor = alert["annotations"]["runbook"].partition("#")
    assert (ROOT / path, anchor) == (RUNBOOKS, alert["alert"].lower())
    assert anchor in anchors(RUNBOOKS)
    runbook = RUNBOOKS.read_text().partition(f"\n## {alert['alert']}\n")[2].partition("\n## ")[0]
    parts = ["What it means", "How urgent", "What to run", "How to fix it"]
    assert re.findall(r"(?m)^\*\*([\w ]+)\.\*\*", runbook) == parts


def test_every_runbook_belongs_to_an_alert():
    assert re.findall(r"(?m)^## (.*)", RUNBOOKS.read_text()) == [each["alert"] for each in ALERTS]
