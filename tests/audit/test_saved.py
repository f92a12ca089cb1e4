"""An audit that the first release saved still opens whole.

`audit-format-1.json` was written by that release's code. Never regenerate it.
"""

import json
from pathlib import Path

from click.testing import CliRunner

from kubedial.audit.comparison import compare
from kubedial.audit.results import parse_audit
from kubedial.cli import main
from tests.audit import fleets
from tests.audit.fleets import Survey

SAVED = Path(__file__).with_name("audit-format-1.json")


def show(*options):
    result = CliRunner().invoke(
        main, ["audit", f"--from={SAVED}", *options], catch_exceptions=False
    )
    assert (result.exit_code, result.stderr) == (1, "")  # One of its nodes is unread.
    return result.stdout


def test_every_key_and_value_survives(tmp_path):
    saved = json.loads(SAVED.read_text())
    assert all(saved[key] for key in saved.keys() - {"selector"}), "it has some of everything"
    assert json.loads(show("-ojson", f"--save={tmp_path / 'again.json'}")) == saved
    assert json.loads((tmp_path / "again.json").read_text()) == saved
    assert json.dumps(saved, separators=(",", ":")) in show("-ohtml")


def test_every_node_and_finding_is_printed():
    saved, printed = json.loads(SAVED.read_text()), show("-owide")
    assert {node["name"] for node in saved["nodes"]} <= set(printed.split())
    for each in (*saved["findings"], *saved["unread"]):
        assert each["message"] in printed
        assert each["fix"] in printed


def test_only_real_changes_show_against_a_new_audit(monkeypatch):
    then = {key: fleets.SOUND[key] for key in ("kubeReserved", "rotateCertificates")}
    monkeypatch.setattr(fleets, "SOUND", then)
    now = Survey(kubeadm={}, target="1.35").add("web", 5).add("dense", 2, maxPods=250).add("open")
    found = compare(parse_audit("saved", SAVED.read_bytes()), now.audit())
    assert (found.unchanged, [each.nodes for each in found.changed]) == (7, [("open",)])
    assert all(each.cis for each in found.new_findings), "only new rules find anything"
    assert {each.field for each in found.resolved_findings} == {"readOnlyPort"}
