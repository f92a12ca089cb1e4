"""The pages that list what the source defines must list all of it, and no more."""

import re

import pytest
import yaml
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from kubedial.agent.daemon import render_metrics
from kubedial.agent.reporting import metrics as agent
from kubedial.api.nodeconfig import Drift, NodeConfigStatus, UnappliedValue
from kubedial.controller import metrics as controller
from tests.docs.manual import ROOT, blocks
from tests.fleet.simulation import World
from tools import docs


@pytest.mark.parametrize("name", docs.PAGES)
def test_generated_pages_are_current(name):
    assert (ROOT / name).read_text() == docs.PAGES[name](), "run: make docs"


@pytest.mark.parametrize("name", ["docs/reference/api.md", "docs/reference/commands.md"])
def test_every_field_key_and_option_is_described(name):
    assert re.findall(r"(?m)^\| (`.*?`) .*\| (?:\[.*\])? \|$", docs.PAGES[name]()) == []


def served_metrics():
    world = World(1)
    world.apply(pods=50)
    of_agent, of_controller = agent.Metrics(), controller.Metrics(lambda: True)
    of_agent.follow(NodeConfigStatus(state="Promoted"), 0)
    fleet = world.run().fleet()
    ((name, node),) = fleet.nodes.items()
    amiss = replace(
        node.status,
        state="RolledBack",
        drift=(Drift(kind="RestartPending", message=""),),
        unapplied=(UnappliedValue(field="", rule="", message=""),),
    )
    of_controller.follow(replace(fleet, nodes={name: replace(node, status=amiss)}))
    of_controller.count_request("GET", "OK", 0)
    text = (render_metrics(of_agent) + of_controller.render()).decode()
    return {
        family.name + "_total" * (family.type == "counter"): {
            label for sample in family.samples for label in sample.labels if label != "le"
        }
        for family in text_string_to_metric_families(text)
        if family.name.startswith("kubedial_")
    }


def test_the_metrics_page_has_each_metric_with_its_labels():
    rows = re.findall(r"(?m)^\| (`kubedial_.*?)\|(.*?)\|", (ROOT / "docs/metrics.md").read_text())
    listed = {
        name: set(re.findall(r"\w+", labels))
        for names, labels in rows
        for name in re.findall(r"\w+", names)
    }
    assert listed == served_metrics()


def test_the_hook_takes_kubelet_files_and_no_others():
    hook, _ = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    ours = ["kubelet-config.yaml", "a/KubeletConfig-gpu.yml", "kubelet-profiles/a/b.yaml"]
    ours += ["etc/kubelet.conf.d/10-a.conf"]
    others = ["config.yaml", "tasks/kubelet.yaml", "kubelet.conf", "kubeletconfiguration+json.yaml"]
    others += ["kubelet-profiles/kustomization.yaml", "kubelet-profiles/README.md"]
    taken = [n for n in ours + others if re.search(hook["files"], n)]
    assert [name for name in taken if not re.search(hook["exclude"], name)] == ours
    assert any(f"id: {hook['id']}\n" in block.text for block in blocks("yaml"))
