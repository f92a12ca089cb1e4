"""Each command of ours that a message, a remedy or an alert gives is whole, and parses."""

import ast
import html
import re
import shlex

import pytest
import yaml
from click.testing import CliRunner

from kubedial.cli import COMMANDS, main
from tests.docs.manual import ROOT, kubedial_calls
from tests.docs.test_examples import fault_in

# A command stands in backticks, or runs from a colon or the start to the end of its sentence.
QUOTED = re.compile(r"`((?:sudo )?kubedial [^`]*)`")
BARE = re.compile(
    rf"(?:^|: |\()((?:sudo )?kubedial (?:{'|'.join(COMMANDS)})\b.*?)(?=[.,;]\s|[.)]?$|\))",
    re.MULTILINE,
)
# These name a command in a sentence, and do not ask anyone to run it as it stands.
ONLY_NAMED = {"`kubedial agent VALUE` needs root"}


def commands_in(text):
    text = re.sub(r"\{\{.*?\}\}|\{\w+\}", "VALUE", text)
    return [] if text in ONLY_NAMED else QUOTED.findall(text) + BARE.findall(text)


def strings_in(node):
    """With VALUE for what an f-string fills in. Docstrings are left to the manual's tests."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(p.value if isinstance(p, ast.Constant) else "VALUE" for p in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from strings_in(child)


def messages():
    for path in (ROOT / "src/kubedial").rglob("*.py"):
        yield from ((path.name, text) for text in strings_in(ast.parse(path.read_text())))
    for path in (ROOT / "src/kubedial").rglob("*.html"):
        for code in re.findall("<code>(.*?)</code>", path.read_text()):
            yield path.name, html.unescape(code)
    for group in yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]:
        for rule in group["rules"]:
            yield from ((rule["alert"], text) for text in rule["annotations"].values())


def faults_in(text):
    calls = (call for command in commands_in(text) for call in kubedial_calls(command))
    return list(filter(None, map(fault_in, calls)))


def test_every_command_in_a_message_parses():
    found = [(place, text) for place, text in messages() if commands_in(text)]
    assert len(found) > 50
    assert [(place, text, faults) for place, text in found if (faults := faults_in(text))] == []


@pytest.mark.parametrize(
    "text",
    [
        "Undo that, or run: kubedial rollout restart",
        "Activate it with `kubedial rollout restart`.",
        "See `kubedial stats`.",
        "Wait: kubedial status {node} --follow. Then go on.",
        "Adopt it: kubedial import --node NAME | kubedial apply -f -",
    ],
)
def test_a_wrong_command_would_be_found(text):
    assert faults_in(text)


@pytest.mark.parametrize(
    "words",
    [["my file.yaml"], ["--config", "my file.yaml", "--kubelet-version=1.33", "--", "--port=-2"]],
)
def test_the_advice_to_validate_names_the_same_input(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
    (tmp_path / "my file.yaml").write_text(header + "maxPods: -1\n")
    (advice,) = QUOTED.findall(CliRunner().invoke(main, ["render", *words]).stderr)
    advised = CliRunner().invoke(main, shlex.split(advice)[1:])
    assert "maxPods is -1" in advised.stdout
    assert advised.stdout == CliRunner().invoke(main, ["validate", *words]).stdout
