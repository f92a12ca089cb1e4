"""Rollouts over four real nodes, each with its own kubelet and agent."""

import functools
import json
import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from kubedial.api.core import NODES, PODS
from kubedial.api.meta import NAMESPACE
from kubedial.api.nodeconfig import NODE_CONFIGS, STARTUP_TAINT
from kubedial.api.profile import PROFILES
from kubedial.api.report import NODE_REPORTS
from kubedial.fleet.rollout.node_patches import CORDONED
from kubedial.kube.informer import Informer
from sandbox import Sandbox, product
from sandbox.node import Node
from sandbox.waiting import wait_for
from tests.controller.harness import Installation, manifest
from tests.docs import manual
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

NAMES = ("n1", "n2", "n3", "n4")
EVERY_NODE = {"nodeSelector": {}}

_AS_KUBELET = """
import http.client, ssl, sys, urllib.parse
method, url, body = sys.argv[1], urllib.parse.urlsplit(sys.argv[2]), sys.argv[3]
context = ssl._create_unverified_context(certfile="/var/lib/kubelet/pki/kubelet-client-current.pem")
connection = http.client.HTTPSConnection(url.netloc, context=context, timeout=20)
headers = {"Content-Type": "application/merge-patch+json"}
connection.request(method, f"{url.path}?{url.query}", None if body == "null" else body, headers)
print(connection.getresponse().status)
"""


@shared_fixture
def fleet() -> Iterator[Installation]:
    with Sandbox("fleet-real") as cluster, ThreadPoolExecutor() as pool:
        installing = pool.submit(Installation, cluster)
        nodes = cluster.add_nodes(*NAMES)
        fleet = installing.result()
        list(pool.map(functools.partial(product.install_agent, cluster), nodes))
        cluster.run_pods(1)
        fleet.await_agents(*NAMES)
        yield fleet


def starts(fleet: Installation) -> dict[str, int]:
    """How often each node's kubelet has come up."""

    def count(node: Node) -> int:
        journal = node.run("journalctl", "--unit=kubelet", "--output=cat").stdout
        return journal.count('"Started kubelet"')

    return {name: count(fleet.cluster.node(name)) for name in NAMES}


def since(before: dict[str, int], fleet: Installation) -> list[int]:
    return [count - before[name] for name, count in starts(fleet).items()]


def values(fleet: Installation, field: str) -> list[object]:
    return [fleet.cluster.configz(name).get(field) for name in NAMES]


@contextmanager
def trials_at_once(fleet: Installation) -> Iterator[set[int]]:
    """Every number of nodes that were on trial together, by the API server's order of events."""
    seen: set[int] = set()
    listed = threading.Event()

    def count(_: str) -> None:
        seen.add(sum(bool(config.status.trial) for config in informer.snapshot().values()))
        listed.set()

    informer = Informer(fleet.client, NODE_CONFIGS, count)
    informer.start()
    assert listed.wait(30)
    yield seen
    informer.stop()


def follow(fleet: Installation, folder: Path, page: list[manual.Block]) -> None:
    """Save each file and type each command that the page shows. Progress is on stderr."""
    wrong = []
    for block in page:
        if block.language == "yaml":
            (folder / block.text.split()[1]).write_text(block.text)
            continue
        for step in manual.steps(block):
            done = fleet.cluster.run("env", "-C", folder, "sh", "-c", step.command, check=False)
            if not step.shows(done.stdout):
                wrong.append(f"$ {step.command}\n{done.stdout}{done.stderr}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.fresh_cluster
def test_the_first_rollout_goes_as_the_manual_shows(fleet: Installation, tmp_path: Path) -> None:
    before, containers = starts(fleet), product.list_containers(fleet.cluster)
    page = manual.blocks("yaml", "console", pages=[manual.ROOT / "docs/first-rollout.md"])
    follow(fleet, tmp_path, page)
    assert (since(before, fleet), values(fleet, "containerLogMaxSize")) == ([2] * 4, ["10Mi"] * 4)
    assert product.list_containers(fleet.cluster) == containers


def test_a_node_is_diagnosed_and_recovered_as_the_manual_shows(
    fleet: Installation, tmp_path: Path
) -> None:
    product.delete_profiles(fleet.cluster)
    page, node = [manual.ROOT / "docs/troubleshooting.md"], fleet.cluster.node("n1")
    fleet.apply("gpu", 60)
    fleet.await_state("gpu", "NoNodesSelected")
    follow(fleet, tmp_path, manual.blocks("console", pages=page))
    fleet.cluster.kubectl("label", "node", "n1", "pool=gpu")
    fleet.await_state("gpu", "Promoted")

    scripts = manual.section(manual.ROOT / "docs/tasks/stuck-rollout.md", "Recovery by hand", "sh")
    recover, validate, resume = (block.text for block in scripts)
    node.run("sh", "-ec", recover)
    wait_for(lambda: fleet.cluster.configz("n1")["maxPods"] == 110, "the local configuration")
    assert "passes" in node.run("sh", "-ec", validate).stdout
    fleet.cluster.kubectl("delete", "kp", "gpu", "--wait=false")
    node.run("sh", "-ec", resume)
    wait_for(lambda: fleet.client.find(PROFILES, "gpu") is None, "the profile to go")
    assert fleet.cluster.configz("n1")["maxPods"] == 110
    fleet.cluster.kubectl("label", "node", "n1", "pool-")


def test_a_nodes_credentials_reach_its_own_status_and_nothing_else(fleet: Installation) -> None:
    node, ours = fleet.cluster.node("n1"), "/apis/kubedial.io/v1beta1"
    home = f"{ours}/namespaces/{NAMESPACE}"

    def ask(method: str, url: str, body: object = None) -> int:
        url = f"https://{fleet.cluster.endpoint}{url}" if url.startswith("/") else url
        return int(
            node.run(product.PYTHON, "-c", _AS_KUBELET, method, url, json.dumps(body)).stdout
        )

    for kind in (NODE_CONFIGS, NODE_REPORTS):
        every, before = f"{home}/{kind.plural}", fleet.client.get(kind, "n1")
        assert ask("GET", f"{every}/n1") == 200
        for others in ("/n2", "", "?watch=1", "?watch=1&fieldSelector=metadata.name=n2"):
            assert ask("GET", every + others) == 403
        assert ask("PATCH", f"{every}/n2/status", {}) == ask("PATCH", f"{every}/n1", {}) == 403
        assert ask("DELETE", f"{every}/n1") == ask("POST", every, {}) == 403
        metadata = {"labels": {"a": "b"}, "annotations": {"a": "b"}, "finalizers": ["a.io/b"]}
        smuggled = {"metadata": metadata | {"ownerReferences": None}, "spec": {"frozen": True}}
        assert ask("PATCH", f"{every}/n1/status", smuggled) == 200
        after = fleet.client.get(kind, "n1")
        by_the_server = {"resource_version": "", "managed_fields": ()}
        assert replace(after.metadata, **by_the_server) == replace(before.metadata, **by_the_server)
    assert not fleet.config("n1").spec.frozen
    for url in (
        f"{ours}/kubeletprofiles",
        f"/apis/apps/v1/namespaces/{NAMESPACE}/controllerrevisions",
        "/api/v1/nodes/n2/proxy/configz",
        *(f"https://{fleet.cluster.node('n2').address}:10250/{p}" for p in ("configz", "pods")),
    ):
        assert ask("GET", url) == 403, url


def test_an_agents_metrics_stay_on_loopback(fleet: Installation) -> None:
    sockets = fleet.cluster.node("n1").run("cat", "/proc/net/tcp", "/proc/net/tcp6").stdout
    assert set(re.findall(rf"(\w+):{10261:04X} 0+:0000 0A", sockets)) == {"0100007F"}


@pytest.mark.extended
def test_two_profiles_at_once_with_the_controller_killed_on_the_way(fleet: Installation) -> None:
    product.delete_profiles(fleet.cluster)
    before, rollout = starts(fleet), {"maxUnavailable": 2}
    with trials_at_once(fleet) as seen:
        fleet.kubectl_apply(
            manifest("dense", 150, rollout=rollout, **EVERY_NODE),
            manifest("pids", config={"podPidsLimit": 4096}, rollout=rollout, **EVERY_NODE),
        )
        wait_for(
            lambda: any(step.role == "Batch" for n in NAMES for step in fleet.config(n).spec.steps),
            "the rollouts to pass their canaries",
        )
        fleet.controller.kill()
        fleet.controller = product.start_controller(fleet.cluster)
        fleet.await_state("dense", "Promoted")
        fleet.await_state("pids", "Promoted")
    assert (values(fleet, "maxPods"), values(fleet, "podPidsLimit")) == ([150] * 4, [4096] * 4)
    assert (since(before, fleet), max(seen)) == ([2] * 4, 2)
    assert "assigned" in fleet.controller.log.read_text().rpartition("leading as")[2]


def test_a_recreated_object_adopts_what_runs_without_a_restart(fleet: Installation) -> None:
    if not product.has_profile(fleet.cluster, "dense"):
        fleet.apply("dense", 140, nodeNames=["n2"])
        fleet.await_state("dense", "Promoted")
    before, active = starts(fleet), fleet.config("n2").status.active
    fleet.client.delete(NODE_CONFIGS, "n2")

    def adopted() -> bool:
        config = fleet.config("n2")
        answered = config and config.status.observed_generation == config.metadata.generation
        return bool(answered and config.spec.assignment and config.status.state == "Promoted")

    wait_for(adopted, "the agent to answer the adoption")
    assert (fleet.config("n2").spec.assignment.ref, since(before, fleet)) == (active, [0] * 4)


def test_a_bad_change_disturbs_one_of_four(fleet: Installation) -> None:
    for node in fleet.cluster.nodes:
        product.add_start_hook(node, "maxPods: 66", "exit 1")
    before, known = starts(fleet), values(fleet, "maxPods")
    containers = product.list_containers(fleet.cluster)
    bad = manifest("bad", 66, priority=9, rollout={"maxUnavailable": 4}, **EVERY_NODE)
    result = fleet.kubedial("apply", "--yes", "-f", "-", stdin=json.dumps(bad))
    assert result.returncode == 1
    assert "bad Failed: failed on n1:" in result.stdout
    assert (since(before, fleet), values(fleet, "maxPods")) == ([1, 0, 0, 0], known)
    assert fleet.config("n1").status.state == "RolledBack"
    fleet.cluster.kubectl("delete", "kp", "bad")
    assert since(before, fleet) == [1, 0, 0, 0]
    assert product.list_containers(fleet.cluster) == containers


def test_a_drain_blocked_by_a_disruption_budget_holds_the_node(fleet: Installation) -> None:
    (guarded,) = fleet.cluster.run_pods(1, ["n2"], app="db")
    fleet.cluster.kubectl("create", "pdb", "db", "--selector=app=db", "--min-available=1")
    config = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
    fleet.apply("pinned", config=config, nodeNames=["n2"], rollout={"drain": {}})
    message = fleet.await_state("pinned", "NodesHeld").message
    assert f"default/{guarded}" in message
    assert "budget default/db" in message
    assert not fleet.client.get(NODES, "n2").spec.unschedulable
    assert fleet.client.get(PODS.within("default"), guarded).ready
    assert fleet.cluster.configz("n2")["cpuManagerPolicy"] == "none"

    fleet.cluster.kubectl("delete", "pdb", "db")
    fleet.apply("pinned", config=config, nodeNames=["n2"], rollout={"drain": {"force": True}})
    fleet.await_state("pinned", "Promoted")
    assert fleet.cluster.configz("n2")["cpuManagerPolicy"] == "static"
    assert fleet.client.find(PODS.within("default"), guarded) is None
    wait_for(lambda: CORDONED not in fleet.client.get(NODES, "n2").metadata.annotations, "uncordon")


@pytest.mark.spoils_cluster
@pytest.mark.extended
def test_a_late_joiner_gets_the_completed_revision_not_the_one_on_trial(
    fleet: Installation,
) -> None:
    late = {"nodeSelector": {"matchExpressions": [_one_of("n4", "n5")]}, "priority": 5}
    fleet.apply("late", 120, **late)
    fleet.await_state("late", "Promoted")
    fleet.apply("late", 121, rollout={"soak": "1h"}, **late)

    node = fleet.cluster.boot_node("n5")
    taint = f"--register-with-taints={STARTUP_TAINT}:NoSchedule"
    node.write("/etc/default/kubelet", f"KUBELET_EXTRA_ARGS={taint}\n")
    node.join()

    def taints() -> list[str]:
        return [each.key for each in fleet.client.get(NODES, "n5").spec.taints]

    assert STARTUP_TAINT in taints()
    product.install_agent(fleet.cluster, node)
    wait_for(lambda: STARTUP_TAINT not in taints(), "the start-up taint to go")
    assert [fleet.cluster.configz(name)["maxPods"] for name in ("n4", "n5")] == [121, 120]


def _one_of(*names: str) -> dict[str, object]:
    return {"key": "kubernetes.io/hostname", "operator": "In", "values": names}
