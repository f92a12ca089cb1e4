"""The cluster-side commands, against a real API server and controller with simulated nodes."""

import json
import os
import pty
import random
import select
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import yaml
from click.testing import CliRunner, Result
from msgspec.structs import replace

from benchmarks import simulated
from kubedial.api.core import CRDS, NODES, PODS
from kubedial.api.install.rbac import PROFILE_CRD
from kubedial.api.nodeconfig import NODE_CONFIGS, NodeError
from kubedial.api.profile import FINALIZER, PROFILES
from kubedial.api.report import NODE_REPORTS
from kubedial.cli import main
from kubedial.operations.snapshot import is_controller_running
from sandbox import product
from sandbox.waiting import wait_for
from tests.controller.harness import SimulatedFleet, manifest, simulated_fleet
from tests.fleet.lies import lying_report, lying_status
from tests.fleet.simulation import BAD

pytestmark = pytest.mark.real

APPLY = ("apply", "--yes", "-f", "-")
PLAN = ("plan", "-f", "-")


class Shell:
    def __init__(self, fleet: SimulatedFleet) -> None:
        self._runner = CliRunner(env={"KUBECONFIG": str(fleet.cluster.kubeconfig)})

    def __call__(
        self, *args: str, given: list[dict] | None = None, exits: int | None = 0
    ) -> Result:
        stdin = yaml.safe_dump_all(given or [])
        result = self._runner.invoke(main, args, input=stdin, catch_exceptions=False)
        assert exits in (result.exit_code, None), result.output
        return result


@pytest.fixture(scope="module")
def shared_fleet() -> Iterator[SimulatedFleet]:
    with simulated_fleet("fleet-cli") as fleet:
        yield fleet


@pytest.fixture
def fleet(request) -> Iterator[SimulatedFleet]:
    if any(map(request.node.get_closest_marker, ("fresh_cluster", "spoils_cluster"))):
        with simulated_fleet("fleet-cli-own") as own:
            yield own
    else:
        yield request.getfixturevalue("shared_fleet")


@pytest.fixture
def kubedial(fleet: SimulatedFleet) -> Shell:
    return Shell(fleet)


@pytest.mark.fresh_cluster
def test_plan_groups_nodes_by_outcome_and_changes_nothing(fleet, kubedial: Shell) -> None:
    fleet.add_pool("roomy", 3)
    fleet.add_pool("flagged", 1, "--max-pods=50")
    fleet.add_pool("bare", 1, alive=False)
    for node, index in (("roomy-3", 0), ("roomy-3", 1), ("roomy-3", 2), ("roomy-2", 7)):
        pod = simulated.pod_object(node, index)
        pod["metadata"]["finalizers"] = ["example.com/keep"]  # Its owner does not exist.
        fleet.client.create(PODS.within("default"), pod)
    profile = manifest("mixed", 2, nodeSelector={}, rollout={"soak": "5m"})

    (plan,) = json.loads(kubedial(*PLAN, "-o", "json", given=[profile]).stdout)["profiles"]
    assert [(group["outcome"], group["nodes"], group["pods"]) for group in plan["groups"]] == [
        ("Held", ["flagged-1"], []),
        ("Held", ["roomy-3"], ["default/service-2-roomy-3"]),
        ("Restart", ["roomy-1", "roomy-2"], []),
        ("Unknown", ["bare-1"], []),
    ]
    assert [batch["nodes"] for batch in plan["batches"]] == [["roomy-2"], ["roomy-1"]]
    text = kubedial(*PLAN, given=[profile]).stdout
    for expected in (
        "110 -> 2",
        "--max-pods",
        "about 10m",
        "default/service-7 (step 1)",
        "no agent",
    ):
        assert expected in text
    assert fleet.client.find(PROFILES, "mixed") is None


def test_plan_marks_all_that_a_drain_destroys_or_is_blocked_by(fleet, kubedial: Shell) -> None:
    fleet.add_pool("marked", 2)
    bare = [f"bare-{number}" for number in range(8)]
    for name in bare:
        fleet.add_pod("marked-1", "default", name, {"metadata": {"ownerReferences": None}})
    fleet.add_pod("marked-1", "default", "a-harmless-one")
    fleet.add_pod("marked-2", "default", "guarded")
    fleet.add_budget("default", "strict", "guarded", 1)
    config = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}

    def plan(*options: str, **drain: bool) -> str:
        profile = manifest("marked", config=config, rollout={"drain": drain})
        return kubedial(*PLAN, *options, given=[profile]).stdout

    text = plan()
    assert "2 nodes would be held" in text
    assert all(f"blocks the drain: default/{name} on marked-1" in text for name in bare)
    assert "default/guarded on marked-2: disruption budget default/strict allows no" in text
    text = plan(force=True)
    assert all(f"evicted with consent: default/{name} on marked-1" in text for name in bare)
    groups = json.loads(plan("-ojson", force=True))["profiles"][0]["groups"]
    assert [(each["outcome"], len(each["markedPods"])) for each in groups] == [
        ("Held", 1),
        ("Drain", 8),
    ]


def test_plan_tells_no_restart_from_refusal(fleet: SimulatedFleet, kubedial: Shell) -> None:
    fleet.add_pool("judged", 1)
    assert "would need no restart" in kubedial(*PLAN, given=[manifest("judged", 110)]).stdout
    greedy = manifest("judged", config={"kubeReserved": {"cpu": "17"}})
    assert "1 node would refuse it" in kubedial(*PLAN, given=[greedy], exits=1).stdout


def test_strict_fails_where_apply_would_be_held_or_selects_no_node(fleet, kubedial: Shell) -> None:
    fleet.add_pool("strict", 1)
    fleet.add_pool("masked", 1, "--max-pods=50")
    kubedial(*PLAN, "--strict", given=[manifest("strict", 120, rollout={"requireApproval": True})])
    kubedial("rollout", "freeze", "strict-1")
    for name, why in (("masked", "would be held"), ("none", "no node"), ("strict", "frozen")):
        kubedial(*PLAN, given=[manifest(name, 120)])
        assert why in kubedial(*PLAN, "--strict", given=[manifest(name, 120)], exits=1).stderr
    kubedial("rollout", "thaw", "strict-1")


def test_every_way_back_shows_its_drain_and_what_it_reopens(fleet, kubedial, tmp_path) -> None:
    (agent,) = fleet.add_pool("hard", 1)
    report = simulated.report(0)
    text = report.layers.config.text.replace("{enabled: false}", "{enabled: true}")
    patch = {"status": {"layers": {"config": {"text": text + "readOnlyPort: 10255\n"}}}}
    fleet.client.patch(NODE_REPORTS, "hard-1", patch, "status")
    config = {"readOnlyPort": 0, "authentication": {"anonymous": {"enabled": False}}}
    config |= {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
    hard = manifest("hard", config=config, rollout={"drain": {"force": True}})
    assert "weakens" not in kubedial(*APPLY, given=[hard]).stdout
    fleet.add_pod("hard-1", "default", "precious", {"metadata": {"ownerReferences": None}})
    before = fleet.profile("hard")

    for command in (
        "plan --delete hard",
        f"plan --prune -f {tmp_path}",
        "rollout undo hard --dry-run",
        "uninstall --dry-run",
        "uninstall --dry-run --node hard-1",
    ):
        shown = kubedial(*command.split()).stdout
        assert "weakens security: readOnlyPort 0 -> 10255 on hard-1" in shown, command
        assert "weakens security: authentication.anonymous.enabled false -> true" in shown, command
        # An agent that leaves drains nothing.
        fate = "protects 1 pod" if "--node" in command else "evicted with consent"
        assert f"{fate}: default/precious" in shown, command
    unconfirmed = kubedial("uninstall", exits=2)
    assert "weakens security" in unconfirmed.stdout
    assert "instead: kubedial uninstall --keep-settings" in unconfirmed.stderr
    assert "weakens" not in kubedial("uninstall", "--keep-settings", "--dry-run").output
    assert "hard" not in [
        each["profile"]
        for each in json.loads(kubedial(*PLAN, "--prune", "-ojson", given=[hard]).stdout)[
            "profiles"
        ]
        if each["action"] == "Delete"
    ]
    assert "Did you mean hard?" in kubedial("plan", "--delete", "hardd", exits=1).stderr
    with mock.patch("kubedial.cli.commands.rollout.has_terminal", return_value=True):
        assert "Pass --yes" in kubedial("rollout", "undo", "hard", exits=2).stderr
    assert (fleet.profile("hard").metadata, len(agent.tried)) == (before.metadata, 1)

    fleet.client.patch(PROFILES, "hard", {"spec": {"deletionPolicy": "Retain"}})
    assert "weakens" not in kubedial("plan", "--delete", "hard").stdout
    assert "weakens security" in kubedial("rollout", "undo", "hard").stdout
    assert agent.values == {}


def test_apply_follows_to_the_end_and_replaces_the_whole_spec(fleet, kubedial: Shell) -> None:
    agents = fleet.add_pool("web", 3)
    fleet.kubectl_apply(manifest("web", config={"maxPods": 120, "podPidsLimit": 9}))
    fleet.await_state("web", "Promoted")
    result = kubedial(*APPLY, given=[manifest("web", 121)])
    assert result.stdout.endswith("web Promoted: promoted on 3 nodes\n")
    assert "web Canary: 0 of 3 nodes done" in result.stderr
    assert [agent.values for agent in agents] == [{"maxPods": 121}] * 3
    fleet.kubectl_apply(manifest("web", config={"podPidsLimit": 9}))
    assert fleet.profile("web").spec.config == {"podPidsLimit": 9}


def test_a_failure_exits_1_and_retry_and_undo_follow_too(fleet, kubedial: Shell) -> None:
    agents = fleet.add_pool("db", 2)
    kubedial(*APPLY, given=[manifest("db", 120)])
    assert (
        "failed on db-1: it crashed"
        in kubedial(*APPLY, given=[manifest("db", BAD)], exits=1).stdout
    )
    kubedial("rollout", "status", "db", exits=1)
    kubedial("rollout", "retry", "db", exits=1)
    assert [len(agent.tried) for agent in agents] == [3, 1]
    kubedial(*APPLY, given=[manifest("db", 122)])
    kubedial("rollout", "undo", "db")
    assert [agent.values for agent in agents] == [{"maxPods": 120}] * 2
    history = yaml.safe_load(kubedial("rollout", "history", "db", "-o", "yaml").stdout)
    assert [(each["state"], each["nodes"]) for each in history["revisions"]] == [
        ("Completed", 2),
        ("NotCompleted", 0),
        ("Undone", 0),
    ]
    assert fleet.profile("db").metadata.generation == 3


def test_steering_a_rollout(fleet: SimulatedFleet, kubedial: Shell) -> None:
    agents = fleet.add_pool("slow", 3)
    kubedial(*APPLY, "--no-wait", given=[manifest("slow", 120, rollout={"requireApproval": True})])
    fleet.await_state("slow", "AwaitingApproval")
    assert "has not ended" in kubedial("rollout", "status", "slow", "--timeout=1ms", exits=1).stderr
    for step, state in (
        ("pause slow", "Paused"),
        ("approve slow", "Paused"),
        ("freeze --all", "Frozen"),
    ):
        kubedial("rollout", *step.split())
        fleet.await_state("slow", state)
    for step in ("resume slow", "freeze slow-2", "thaw --all"):
        kubedial("rollout", *step.split())
    fleet.await_state("slow", "NodesHeld")
    assert [len(agent.tried) for agent in agents] == [1, 0, 1]
    kubedial("rollout", "thaw", "slow-2")
    fleet.await_state("slow", "Promoted")
    agents[0].pending_edits = True
    kubedial("rollout", "restart", "slow")
    assert [len(agent.tried) for agent in agents] == [2, 1, 1]


def test_any_bad_document_applies_nothing(fleet: SimulatedFleet, kubedial: Shell) -> None:
    fleet.add_pool("twins", 1)
    good = manifest("twins", 120)
    for other, complaint in (
        (manifest("other", config={"maxPod": 1}), "<stdin>:20:5: error: maxPod is not a field"),
        (manifest("other", 121, nodeNames=["twins-1"]), "disagrees on maxPods on twins-1"),
        (good, "is also defined at <stdin>:1"),
        (manifest("other") | {"metadata": {"name": "o", "labels": {"a b": ""}}}, "is invalid"),
    ):
        assert complaint in kubedial(*APPLY, given=[good, other], exits=1).output
    assert "Pass --yes" in kubedial("apply", "-f", "-", given=[good], exits=2).stderr
    assert fleet.client.find(PROFILES, "twins") is None


def test_apply_says_when_no_node_is_selected(kubedial: Shell) -> None:
    assert "selects no node" in kubedial(*APPLY, given=[manifest("nobody", 120)]).stdout


def test_a_live_node_is_explained_and_its_secrets_stay_hidden(fleet, kubedial: Shell) -> None:
    fleet.add_pool("vault", 2)
    secret = manifest("vault", config={"maxPods": 120, "staticPodURLHeader": {"A": ["hunter2"]}})
    special = manifest("special", 130, nodeNames=["vault-2"], priority=1)
    applied = kubedial(*APPLY, given=[special, secret])
    assert "maxPods is set by profile special" in applied.stdout
    explained = json.loads(kubedial("explain", "maxPods", "--node=vault-2", "-ojson").stdout)
    assert explained["values"][0]["origin"]["profile"] == "special"
    between = kubedial("diff", "--node=vault-1", "--to-node=vault-2").stdout
    assert "maxPods  120 -> 130  profile special" in between
    validated = json.loads(kubedial("validate", "--node=vault-2", "-ojson").stdout)
    assert "node vault-2" in json.dumps(validated)
    assert yaml.safe_load(kubedial("render", "--node=vault-1").stdout)["maxPods"] == 120
    commands = (
        "status -owide",
        "status -ojson",
        "rollout history vault -oyaml",
        "diff --node=vault-1",
    )
    commands += ("rollout status vault -ojson", "render --node=vault-1", "explain --node=vault-1")
    printed = [applied.output, *(kubedial(*each.split()).output for each in commands)]
    printed += [fleet.controller.log.read_text(), fleet.cluster.kubectl("get", "events", "-oyaml")]
    assert "hunter2" not in "".join(printed)
    assert "no node 'nowhere'" in kubedial("render", "--node=nowhere", exits=1).stderr


def test_a_live_node_is_imported_exported_and_checked_for_an_upgrade(fleet, kubedial) -> None:
    fleet.add_pool("aged", 1, "--pod-infra-container-image=pause")
    kubedial(*APPLY, given=[manifest("aged", 120)])
    for source in ("--node=aged-1 --format=file", "--node=aged-1", "--profile=aged"):
        assert yaml.safe_load(kubedial("export", *source.split()).stdout)["maxPods"] == 120
    (imported,) = yaml.safe_load_all(kubedial("import", "--node=aged-1").stdout)
    assert imported["spec"]["nodeNames"] == ["aged-1"]
    assert "maxPods" not in imported["spec"]["config"], "that is the profile's, and not the node's"
    checked = json.loads(kubedial("upgrade-check", "--node=aged-1", "-ojson", exits=1).stdout)
    breaks = [each for each in checked["issues"] if each["outcome"] == "Breaks"]
    assert [(each["rule"], each["nodes"]) for each in breaks] == [("flag-unknown", ["aged-1"])]


def is_answered(config) -> bool:
    return config.status.observed_generation == config.metadata.generation


def answer_uninstall(fleet: SimulatedFleet, name: str) -> str:
    """Answer as a real agent does once it has left. Return how it was asked to leave."""
    wait_for(lambda: fleet.config(name).spec.uninstall, "the request to uninstall")
    wait_for(lambda: is_answered(fleet.config(name)), "the simulated agent's last status")
    config, fleet.agents[name].alive = fleet.config(name), False
    fleet.client.patch(NODE_CONFIGS, name, {"status": {"state": "Uninstalled"}}, "status")
    return config.spec.uninstall


def test_the_report_of_an_uninstalled_agent_is_not_taken_for_the_node(fleet, kubedial) -> None:
    fleet.add_pool("left", 1)
    kubedial("render", "--node=left-1")
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(answer_uninstall, fleet, "left-1")
        done = kubedial("uninstall", "--node=left-1", "--yes")
    assert (asked.result(), done.stdout) == ("Revert", "kubedial is removed from left-1.\n")
    assert "has not reported" in kubedial("render", "--node=left-1", exits=1).stderr


def test_on_a_terminal_apply_asks_and_a_nodes_words_stay_text(fleet, kubedial, tmp_path) -> None:
    hostile = NodeError(reason="Odd", message="[bold]x[/bold] \x1b]0;title\x07")
    fleet.add_pool("odd", 1, hold=hostile)
    (tmp_path / "odd.json").write_text(json.dumps(manifest("odd", 120)))
    ours, theirs = pty.openpty()
    argv, env = ["kubedial", "apply", "-f", tmp_path], fleet.cluster.env | {"TERM": "xterm"}
    screen = bytearray()

    def shows(text: bytes) -> bool:
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as process:
        wait_for(lambda: shows(b"Apply? [y/N]"), "the question")
        assert fleet.client.find(PROFILES, "odd") is None
        os.write(ours, b"y\n")
        wait_for(lambda: shows(b"NodesHeld:"), "the verdict")
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 1
    for output in (screen.decode(), kubedial("status", "odd-1").output):
        assert "[bold]x[/bold]" in output
        assert "\x1b]" not in output
    assert "▒" in screen.decode()


def test_no_command_trips_over_what_a_node_writes(fleet: SimulatedFleet, kubedial: Shell) -> None:
    liar, _ = fleet.add_pool("liar", 2)
    for name in ("liar-1", "liar-2"):  # Some commands ask for /configz, and are refused at once.
        status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
        fleet.client.patch(NODES, name, {"status": status}, "status")
    kubedial(*APPLY, given=[manifest("liar", 120)])
    liar.alive, honest, rng = False, fleet.config("liar-1"), random.Random(0)
    report = fleet.client.get(NODE_REPORTS, "liar-1")
    commands = (
        *("status", "status -owide", "status liar-1", "plan -f-", "doctor --node=liar-1"),
        *("explain --node=liar-1", "validate --node=liar-1", "render --node=liar-1"),
        *("diff --node=liar-1 --to-node=liar-2", "audit -lpool=liar", "rollout history liar"),
        *("import --node=liar-1", "upgrade-check --node=liar-1 --to=1.35"),
    )
    unreadable = {"state": "Trial", "trial": {"startedAt": "0000-01-01T00:00:00Z"}}
    lies = [lying_status(rng, honest.status, [each.key for each in liar.active]) for _ in range(2)]
    for status in (unreadable, *lies):
        if status is not unreadable:
            unique = {each.type: each for each in status.conditions}
            status = replace(status, conditions=tuple(unique.values()))
        fleet.client.replace_status(NODE_CONFIGS, honest, status)
        fleet.client.replace_status(NODE_REPORTS, report, lying_report(rng))
        for command in commands:
            output = kubedial(*command.split(), given=[manifest("liar", 130)], exits=None).output
            assert "Usage:" not in output, command
            assert not set(output) & set("\0\x1b\x07\x9b\N{RIGHT-TO-LEFT OVERRIDE}"), command
    fleet.client.replace_status(NODE_REPORTS, report, report.status)
    liar.alive = True
    fleet.await_state("liar", "Promoted")


def test_status_fits_a_screen(fleet: SimulatedFleet, kubedial: Shell) -> None:
    fleet.add_pool("many", 30)
    for number in range(1, 13):
        fleet.apply(f"many{number}", 120, nodeNames=[f"many-{number}"])
    fleet.await_state("many12", "Promoted")
    assert len(kubedial("status").stdout.splitlines()) <= 30
    data = json.loads(kubedial("status", "-o", "json").stdout)
    assert {node["name"] for node in data["nodes"]} == set(fleet.agents)


def test_a_deletion_without_a_controller_says_how_to_go_on(fleet, kubedial: Shell) -> None:
    fleet.apply("orphan", 120)
    wait_for(lambda: fleet.profile("orphan").status.revision, "the finalizer and a status")
    with fleet.controller_stopped():
        deletion = fleet.cluster.run("kubectl", "delete", "kp", "orphan", "--wait=false")
        command = deletion.stderr.rpartition("as they are: ")[2].strip()
        assert command.startswith("kubectl patch kp/orphan ")
        assert command in kubedial("status").stderr
        assert command in kubedial("doctor", exits=1).stdout
        assert command.replace("orphan", "NAME") in fleet.cluster.kubectl("describe", "kp/orphan")
        for doomed in (f"crd/{PROFILE_CRD}", "namespace/kubedial-system"):
            dry_run = fleet.cluster.run("kubectl", "delete", doomed, "--dry-run=server")
            assert "kubectl patch $(kubectl get kp -o name)" in dry_run.stderr
        other = fleet.cluster.run("kubectl", "delete", "ns/kube-node-lease", "--dry-run=server")
        assert not other.stderr
        fleet.cluster.run("sh", "-c", command)
        assert fleet.client.find(PROFILES, "orphan") is None


@pytest.mark.spoils_cluster
def test_without_a_controller_or_crds_commands_say_so(fleet, kubedial: Shell) -> None:
    fleet.cluster.kubectl("delete", "crd", PROFILE_CRD)
    for args in (("status",), PLAN, ("controller",), ("rollout", "undo", "x")):
        assert "CRDs are not installed" in kubedial(*args, given=[manifest("x")], exits=2).stderr
    fleet.controller.terminate()
    product.install_crds(fleet.cluster)
    assert "no controller is running" in kubedial("status").stderr
    assert "Start one with" in kubedial(*APPLY, given=[manifest("x", 120)], exits=1).stderr


@pytest.mark.spoils_cluster
def test_uninstall_ends_a_deletion_of_the_crds_that_hangs(fleet, kubedial: Shell) -> None:
    fleet.controller.terminate()
    fleet.apply("stuck", 120)
    fleet.client.patch(PROFILES, "stuck", {"metadata": {"finalizers": [FINALIZER]}})
    fleet.cluster.kubectl("delete", "crd", "--all", "--wait=false")
    wait_for(lambda: len(fleet.client.list(CRDS).items) == 1, "all but the profiles' CRD to go")
    assert fleet.profile("stuck").metadata.deletion_timestamp
    kubedial("uninstall", "--keep-settings", "--yes")
    assert not fleet.client.list(CRDS).items


@pytest.mark.spoils_cluster
def test_uninstall_reverts_the_profiles_before_the_agents_leave(fleet, kubedial: Shell) -> None:
    (agent,) = fleet.add_pool("last", 1)
    kubedial(*APPLY, given=[manifest("last", 120)])
    with fleet.controller_stopped():
        assert "--keep-settings" in kubedial("uninstall", "--yes", exits=1).stderr
    wait_for(lambda: is_controller_running(fleet.client), "the controller")
    with ThreadPoolExecutor() as pool:
        pool.submit(answer_uninstall, fleet, "last-1")
        done = kubedial("uninstall", "--yes")
    assert "last Deleted" in done.stdout
    assert done.stdout.endswith("kubedial is removed from the cluster.\n")
    assert (agent.values, fleet.client.list(CRDS).items) == ({}, [])
    assert "objects are gone" in kubedial("uninstall", "--yes").stdout
