"""What the manual shows must work. The pages that need a cluster are run in tests/real."""

import ast
import doctest
import importlib
import re
import shutil

import click
import pytest
import yaml
from click.testing import CliRunner

from kubedial.cli import COMMANDS, main, normalize_args
from kubedial.engine.change.policy import parse_policy
from kubedial.engine.layers import File
from kubedial.errors import KubedialError
from tests.docs.manual import PAGES, ROOT, Step, blocks, kubedial_calls, steps

ON_FILES = ("render", "explain", "validate", "diff", "import", "export", "upgrade-check")
YAML_WITHOUT_A_KIND = ("repos", "nodeRegistration", "resource.customizations.health.")


def each(found):
    assert found
    return pytest.mark.parametrize("block", found, ids=lambda block: block.place)


def parse(words):
    """As the command line is parsed, but nothing is run."""
    ctx = main.make_context("kubedial", list(words))
    while isinstance(group := ctx.command, click.Group):
        _, rest, _ = group.make_parser(ctx).parse_args(list(words))
        if not rest:
            return
        name, command, words = group.resolve_command(ctx, rest)
        if isinstance(command, click.Group) and not words:
            return
        ctx = command.make_context(name, normalize_args(command, words), parent=ctx)
    if "-" in ctx.params.get("files", ()) and ctx.params.get("yes") is False:
        ctx.fail("it cannot ask while it reads standard input")


def fault_in(words, whole=True):
    try:
        parse(words)
    except click.MissingParameter as error:
        return error.format_message() if whole else None
    except click.UsageError as error:
        return error.format_message()
    except KubedialError as error:
        return error.message
    except click.exceptions.Exit:  # --help
        return None


def calls_in(block):
    if block.language != "inline":
        return [call for step in steps(block) for call in kubedial_calls(step.command)]
    # A sentence may leave out the program, bracket what is optional, and give alternatives.
    text = re.sub(r"(?<=\w)\|[\w|-]+|[\[\]]", "", block.text)
    if " " in text and text.split()[0] in COMMANDS:
        text = f"kubedial {text}"
    return list(kubedial_calls(text)) if re.search("kubedial |kubectl dial ", text) else []


@pytest.fixture
def run(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    runner = CliRunner(env={"KUBECONFIG": str(tmp_path / "no-cluster")})
    return lambda *words, **more: runner.invoke(main, words, catch_exceptions=False, **more)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_line_parses(page):
    faults = {
        f"{block.place}: {fault}"
        for block in blocks("sh", "console", "inline", pages=[page])
        for call in calls_in(block)
        if (fault := fault_in(call, whole=block.language != "inline"))
    }
    assert faults == set()


@pytest.mark.parametrize(
    "line",
    [
        "kubedial stats",
        "sudo kubedial agent install --nope",
        "cat a | kubedial rollout pauze dense",
        "source <(kubedial completion csh)",
        "kubedial render --max-pods=5 > out",
        "kubectl dial apply",
        "cat a | kubedial apply -f -",
    ],
)
def test_a_wrong_command_line_would_be_found(line):
    (call,) = kubedial_calls(line)
    assert fault_in(call)


def on_examples(block):
    for step in steps(block):
        for call in kubedial_calls(step.command):
            if call[0] in ON_FILES and any(word.startswith("examples/") for word in call):
                yield step, call


@each([block for block in blocks("sh", "console") if any(on_examples(block))])
def test_commands_on_the_examples_print_what_is_shown(block, run):
    for step, call in on_examples(block):
        result = run(*call)
        if step.output is None:
            assert result.exit_code == ("examples/mistakes.yaml" in call), result.output
        else:
            assert step.shows(result.output), result.output


def test_only_three_dots_stand_for_other_output():
    assert Step("", "a\n...\nd\n").shows("a\nb\nc\nd\n")
    assert not any(map(Step("", "a\n...\nd\n").shows, ("a\nb\n", "x\na\nd\n", "a\nd\ne\n", "")))


@each(blocks("yaml"))
def test_yaml_passes_our_own_checks(block, run):
    documents = list(yaml.safe_load_all(block.text))
    if "rollout" in documents[0]:  # A part of a profile's spec.
        header = {"apiVersion": "kubedial.io/v1beta1", "kind": "KubeletProfile"}
        spec = {"nodeSelector": {}} | documents[0]
        documents = [header | {"metadata": {"name": "p"}, "spec": spec}]
    if any(each.get("kind") in ("KubeletProfile", "KubeletConfiguration") for each in documents):
        result = run("validate", "--strict", "-", input=yaml.safe_dump_all(documents))
    elif "onlineCpus" in documents[0]:
        result = run("validate", "--facts=-", "examples/node/config.yaml", input=block.text)
    elif "allow" in documents[0]:
        assert parse_policy(File(block.place, block.text.encode())).problem == ""
        return
    else:
        first_key = next(iter(documents[0]))
        assert "kind" in documents[0] or first_key.startswith(YAML_WITHOUT_A_KIND), "check it here"
        return
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", {b.page: 0 for b in blocks("pycon")}, ids=lambda page: page.name)
def test_python_sessions_give_what_is_shown(page):
    text = "\n".join(block.text for block in blocks("pycon", pages=[page]))
    example = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


@each(blocks("python"))
def test_python_that_needs_a_cluster_imports_and_calls_what_exists(block):
    nodes, known = list(ast.walk(ast.parse(block.text))), set()
    for statement in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        module = vars(importlib.import_module(statement.module))
        assert {alias.name for alias in statement.names} <= module.keys()
        known.update(*(dir(each) for each in module.values() if isinstance(each, type)))
    called = (node.func for node in nodes if isinstance(node, ast.Call))
    assert {each.attr for each in called if isinstance(each, ast.Attribute)} <= known


def test_every_make_target_and_python_module_that_is_named_exists():
    text = "\n".join(s.command for b in blocks("sh", "console", "inline") for s in steps(b))
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"(?m)^(?:sudo )?make ([a-z][\w-]*)", text)) - set(targets) == set()
    modules = set(re.findall(r"python3? -m ([\w.]+)", text))
    assert [name for name in modules if not importlib.util.find_spec(name)] == []
