"""Commands that take several contexts, against a real API server with simulated nodes."""

import json

import pytest
import yaml
from click.testing import CliRunner
from markdown_it import MarkdownIt

from kubedial.cli import main
from tests.controller.harness import manifest, simulated_fleet

pytestmark = pytest.mark.real

AWKWARD = "`<b>|\n# x"
BOTH = ("--context=one", "--context", AWKWARD)
PLAN = ("plan", "-f-")


@pytest.fixture(scope="module")
def kubedial():
    with simulated_fleet("contexts") as fleet:
        fleet.add_pool("roomy", 2)
        config = yaml.safe_load(fleet.cluster.kubeconfig.read_text())
        context = config["contexts"][0]["context"]
        config["contexts"] = [
            {"name": "one", "context": context},
            {"name": "broken", "context": context | {"cluster": "missing"}},
            {"name": AWKWARD, "context": context},
        ]
        (file := fleet.cluster.directory / "several.conf").write_text(json.dumps(config))
        runner, given = CliRunner(env={"KUBECONFIG": str(file)}), json.dumps(manifest("roomy", 77))
        yield lambda *args: runner.invoke(main, args, input=given, catch_exceptions=False)


@pytest.mark.parametrize("command", [("status",), PLAN, ("upgrade-check",), ("audit",)])
def test_each_context_gets_its_own_answer_although_one_fails(kubedial, command):
    alone, every = (
        kubedial(*command, "-ojson", option) for option in ("--context=one", "--all-contexts")
    )
    first, broken, last = json.loads(every.stdout)["contexts"]
    assert every.exit_code == broken["exitCode"] == 2
    assert "missing" in broken["error"]["message"]
    assert (first["context"], last["context"]) == ("one", AWKWARD)
    assert first["exitCode"] == last["exitCode"] == alone.exit_code
    assert first["result"].keys() == last["result"].keys() == json.loads(alone.stdout).keys()
    assert kubedial(*command, *BOTH).stdout.startswith("=== one ===\n")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (("apply", "-f-", "--yes"), "one cluster at a time"),
        (("uninstall", "--yes"), "one cluster at a time"),
        (("status", "--watch"), "--watch does not work"),
        (("audit", "--save=a.json"), "--save does not work"),
        ((*PLAN, "--prometheus-url=http://127.0.0.1:1"), "--prometheus-url does not work"),
        (("status", "--all-contexts"), "both --context and --all-contexts"),
    ],
)
def test_what_is_for_one_cluster_refuses_two(kubedial, command, words):
    result = kubedial(*command, *BOTH)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_plan_in_markdown_has_a_table_and_keeps_names_as_text(kubedial):
    result = kubedial(*PLAN, "-omarkdown", *BOTH)
    assert result.exit_code == 0, result.output
    html = MarkdownIt().enable("table").render(result.stdout)
    assert (html.count("<h2>"), html.count("<h1>"), html.count("<b>")) == (2, 0, 0)
    assert html.count("<td>2 would restart the kubelet</td>") == html.count("<pre>") == 2
    assert "110 -&gt; 77" in html
