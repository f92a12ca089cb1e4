"""The controller against a real API server, under its own RBAC. The nodes are simulated."""

import json
import threading
from collections.abc import Iterator

import pytest

from kubedial.api.core import CONFIG_MAPS, NODES, PODS
from kubedial.api.history import REVISIONS
from kubedial.api.install import rbac
from kubedial.api.install.manifests import manifests
from kubedial.api.meta import NAMESPACE
from kubedial.api.nodeconfig import NODE_CONFIGS, STARTUP_TAINT
from kubedial.api.profile import PROFILES
from kubedial.api.report import NODE_REPORTS
from kubedial.controller.reconciler import Controller
from kubedial.kube.client import Client, build_path
from kubedial.kube.errors import RequestError
from kubedial.kube.kubeconfig import load_kubeconfig
from sandbox.waiting import wait_for
from tests.controller.harness import SimulatedFleet, manifest, simulated_fleet
from tests.controller.unreliable import Unreliable
from tests.fleet.simulation import BAD
from tests.fleet.test_drains import BARE, CROWDED, annotated

pytestmark = pytest.mark.real

IN_KUBE_SYSTEM = CONFIG_MAPS.within("kube-system")


def source_named(name: str) -> dict:
    return {"namespace": "kube-system", "name": name, "kubeletConfigKey": "kubelet"}


@pytest.fixture(scope="module")
def fleet() -> Iterator[SimulatedFleet]:
    with simulated_fleet("fleet-controller") as fleet:
        yield fleet


def own_objects(node: str) -> list:
    role = rbac.NODE_ROLE_PREFIX + node
    return [
        (NODE_CONFIGS, node),
        (NODE_REPORTS, node),
        (rbac.ROLES, role),
        (rbac.ROLE_BINDINGS, role),
    ]


def test_a_node_may_read_its_own_objects_and_patch_their_status_only(fleet: SimulatedFleet) -> None:
    fleet.add_pool("access", 2)

    def may(verb: str, resource: str, name: str) -> bool:
        plural, _, subresource = resource.partition("/")
        attributes = {"group": "kubedial.io", "namespace": NAMESPACE, "verb": verb, "name": name}
        spec = {
            "user": "system:node:access-1",
            "groups": ["system:nodes", "system:authenticated"],
            "resourceAttributes": attributes | {"resource": plural, "subresource": subresource},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return b'"allowed":true' in fleet.client.request("POST", path, {"spec": spec})

    kinds = (NODE_CONFIGS.plural, NODE_REPORTS.plural)
    allowed = {
        (verb, resource, name)
        for verb in ("get", "list", "watch", "patch", "update", "create", "delete")
        for resource in (*kinds, *(f"{kind}/status" for kind in kinds), PROFILES.plural)
        for name in ("access-1", "access-2", "")
        if may(verb, resource, name)
    }
    assert allowed == {
        *((verb, kind, "access-1") for kind in kinds for verb in ("get", "list", "watch")),
        *(("patch", f"{kind}/status", "access-1") for kind in kinds),
    }


def test_no_role_opens_a_kubelet_or_a_secret() -> None:
    rules = [rule for each in manifests("image") for rule in each.get("rules", ())]
    granted = {resource for rule in rules for resource in rule["resources"]}
    assert "nodes" in granted
    assert not [each for each in granted if "*" in each or "proxy" in each or each == "secrets"]
    assert not {"*", "escalate", "bind", "impersonate"} & {v for r in rules for v in r["verbs"]}


def test_the_controller_can_grant_nothing_but_a_nodes_own_configz(fleet: SimulatedFleet) -> None:
    def refused(*args: str) -> bool:
        own = f"--kubeconfig={fleet.controller_kubeconfig}"
        done = fleet.cluster.run("kubectl", own, *args, "--dry-run=server", check=False)
        assert done.returncode == 0 or "may only let a node" in done.stderr, done.stderr
        return done.returncode != 0

    role = ("create", "clusterrole", "kubedial-configz:a", "--verb=get", "--resource=nodes/configz")
    wait_for(lambda: refused(*role), "the admission policy to be in force")
    assert not refused(*role, "--resource-name=a")
    assert refused(*role, "--resource-name=b")
    binding = ("create", "clusterrolebinding", "kubedial-configz:a", "--user=system:node:a")
    assert refused(*binding, "--clusterrole=kubedial-controller")
    assert refused("delete", "clusterrolebinding", "cluster-admin", "--wait=false")


def test_a_nodes_objects_are_repaired_and_adopt_what_runs(fleet: SimulatedFleet) -> None:
    (agent,) = fleet.add_pool("repair", 1)
    fleet.apply("repair", 200)
    fleet.await_state("repair", "Promoted")
    for resource, name in own_objects("repair-1"):
        fleet.client.delete(resource, name)
    wait_for(lambda: all(fleet.client.find(*each) for each in own_objects("repair-1")), "repair")
    role = fleet.client.get(*own_objects("repair-1")[2])
    fleet.client.patch(rbac.ROLES, role.metadata.name, {"rules": None})
    wait_for(lambda: fleet.client.get(rbac.ROLES, role.metadata.name).rules == role.rules, "rules")
    fleet.await_agents("repair-1")
    fleet.await_state("repair", "Promoted")
    adopted = wait_for(lambda: fleet.config("repair-1").spec.assignment, "the adoption")
    assert (len(agent.tried), adopted.revisions) == (1, agent.active)


def test_a_node_that_is_replaced_starts_anew_and_loses_its_taint(fleet: SimulatedFleet) -> None:
    fleet.add_pool("again", 1)
    fleet.apply("again", 200)
    fleet.await_state("again", "Promoted")
    del fleet.agents["again-1"]
    fleet.client.delete(NODES, "again-1")
    (agent,) = fleet.add_pool("again", 1, alive=False)
    taint = {"key": STARTUP_TAINT, "effect": "NoSchedule"}
    node = fleet.client.patch(NODES, "again-1", {"spec": {"taints": [taint]}})

    def is_its_own() -> bool:
        config = fleet.config("again-1")
        return bool(config) and config.metadata.owner_references[0].uid == node.metadata.uid

    wait_for(is_its_own, "a new NodeKubeletConfig")
    assert fleet.client.get(NODES, "again-1").spec.taints
    agent.alive = True
    wait_for(lambda: not fleet.client.get(NODES, "again-1").spec.taints, "the taint to go")
    assert agent.values == {"maxPods": 200}


def test_kubectl_alone_is_enough(fleet: SimulatedFleet) -> None:
    agents = fleet.add_pool("plain", 4)
    fleet.kubectl_apply(manifest("plain", 200))
    fleet.cluster.kubectl("wait", "--for=condition=Ready", "kp/plain")
    assert all(agent.values == {"maxPods": 200} for agent in agents)
    assert fleet.cluster.kubectl("get", "kp", "plain").split()[-5:-1] == [
        "4",
        "4",
        "True",
        "Promoted",
    ]

    fleet.kubectl_apply(manifest("plain", BAD))
    fleet.cluster.kubectl("wait", "--for=condition=Stalled", "kp/plain")
    described = ("describe", "kp", "plain")
    wait_for(lambda: "Warning  Failed" in fleet.cluster.kubectl(*described), "the Event")

    fleet.cluster.kubectl("delete", "kp", "plain")
    assert [agent.values for agent in agents] == [{}] * 4
    assert fleet.peaks["plain"] == 1

    def history() -> list:
        return [each for each in fleet.client.list(REVISIONS).items if each.data.profile == "plain"]

    wait_for(lambda: not history(), "the history to be pruned")


def test_a_drain_evicts_nothing_until_every_hazard_is_dealt_with(fleet: SimulatedFleet) -> None:
    (agent,) = fleet.add_pool("drain", 1, hold=CROWDED)
    patches = {"bare": BARE, "scratch": {"spec": {"volumes": [{"name": "a", "emptyDir": {}}]}}}
    patches |= {"job": annotated("karpenter.sh/do-not-disrupt", "true")}
    patches |= {"db": {}, "twice": {}, "web": {}}
    for name, patch in patches.items():
        fleet.add_pod("drain-1", "default", name, patch)
    for name, app, least in (("db", "db", 1), ("one", "twice", 0), ("two", "twice", 0)):
        fleet.add_budget("default", name, app, least)

    def pods() -> set[str]:
        found = fleet.client.list(PODS, fieldSelector="spec.nodeName=drain-1").items
        return {pod.metadata.name for pod in found}

    def blocked_by(*names: str) -> str:
        def message() -> str | None:
            errors = [step.error for step in fleet.config("drain-1").spec.steps if step.error]
            problems = fleet.profile("drain").status.problems
            wanted = tuple(f"default/{name}" for name in names)
            told = errors and problems and problems[0].message == errors[0].message
            return problems[0].message if told and errors[0].pods == wanted else None

        found = wait_for(message, f"the drain to be blocked by {names}")
        assert pods() == set(patches)
        assert not fleet.client.get(NODES, "drain-1").spec.unschedulable
        return found

    fleet.apply("drain", 200, rollout={"drain": {}})
    message = blocked_by("bare", "db", "job", "scratch", "twice")
    assert "budget default/db allows no eviction" in message
    assert "(default/one, default/two)" in message

    fleet.apply("drain", 200, rollout={"drain": {"force": True, "deleteEmptyDirData": True}})
    blocked_by("db", "twice")

    fleet.kubectl_apply(*refusal_to_evict("web"))
    eviction = build_path(PODS.within("default"), "web", "eviction", dryRun="All")

    def is_refused() -> bool:
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}}
        try:
            return not fleet.client.request("POST", eviction, body)
        except RequestError:
            return True

    wait_for(is_refused, "the admission policy to be in force")
    fleet.cluster.kubectl("delete", "pdb", "db", "two")
    assert "it is busy" in blocked_by("web")

    fleet.cluster.kubectl("delete", "validatingadmissionpolicybinding", "no-eviction")
    fleet.await_state("drain", "Promoted")
    assert (pods(), len(agent.tried)) == (set(), 1)
    ours = "--field-selector=reason=Evicted,source=kubedial-controller"
    events = fleet.cluster.kubectl("get", "events", ours, "-ojsonpath={..involvedObject.name}")
    assert sorted(events.split()) == sorted(patches)


def refusal_to_evict(pod: str) -> list[dict]:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/eviction"]}]},
            "validations": [{"expression": f"request.name != '{pod}'", "message": "it is busy"}],
        },
        "ValidatingAdmissionPolicyBinding": {
            "policyName": "no-eviction",
            "validationActions": ["Deny"],
        },
    }
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no-eviction"}}
    return [header | {"kind": kind, "spec": spec} for kind, spec in specs.items()]


def test_a_new_profile_is_not_taken_for_healthy_by_flux(fleet: SimulatedFleet) -> None:
    reply = fleet.client.request("POST", build_path(PROFILES, dryRun="All"), manifest("new", 200))
    assert b'"observedGeneration":-1' in reply


@pytest.mark.parametrize(
    "spec",
    [
        {"kubeletVersions": "newest"},
        {"rollout": {"maxUnavailable": 0}},
        {"rollout": {"windows": [{"start": "24:00", "end": "01:00"}]}},
    ],
)
def test_the_api_server_refuses_a_malformed_spec(fleet: SimulatedFleet, spec: dict) -> None:
    with pytest.raises(RequestError, match="is invalid"):
        fleet.apply("malformed", 200, **spec)


def test_server_side_apply_can_empty_a_map(fleet: SimulatedFleet) -> None:
    none = {"kubeletVersions": "0.1"}
    fleet.apply("emptied", 200, rollout={"drain": {"timeout": "1m"}}, **none)
    fleet.apply("emptied", config={}, nodeSelector={}, rollout={"drain": {}}, **none)
    spec = fleet.profile("emptied").spec
    assert (spec.config, spec.node_selector.match_labels, spec.rollout.drain.timeout) == (
        {},
        {},
        "10m",
    )


def test_bad_objects_stop_no_other(fleet: SimulatedFleet) -> None:
    deep: dict = {}
    for _ in range(200):
        deep = {"a": deep}
    fleet.apply("x" * 253, config=deep, nodeNames=["nowhere"])
    liar, *sound = fleet.add_pool("liar", 3)
    liar.alive = False
    lies = {"state": "Trial", "trial": {"startedAt": "0000-01-01T00:00:00Z"}}
    assert not fleet.client.patch(NODE_CONFIGS, "liar-1", {"status": lies}, "status").status.state
    fleet.apply("liar", 200)
    fleet.await_state("liar", "NodesUnreachable")
    assert [agent.values for agent in sound] == [{"maxPods": 200}] * 2
    assert "nested too deeply" in fleet.await_state("x" * 253, "InvalidConfiguration").message


def test_a_node_that_fills_its_object_to_the_limit_loses_its_turn(fleet: SimulatedFleet) -> None:
    liar, *sound = fleet.add_pool("brim", 3)
    liar.alive = False
    # Each of these takes six bytes as JSON, which brings the object close to etcd's limit.
    text = "\x1b" * 2048
    note = {"field": text[:512], "message": text}
    lies = {"assigned": {"name": text * 5}, "unapplied": [note | {"rule": ""}] * 32}
    lies["drift"] = [note | {"kind": "", "file": text[:512]}] * 32
    lies["error"] = {"reason": "", "message": text, "pods": [text[:512]] * 32}
    fleet.client.patch(NODE_CONFIGS, "brim-1", {"status": lies}, "status")
    files = {"kubelet": "maxPods: 200", "ballast": "x" * 300_000}
    fleet.client.create(IN_KUBE_SYSTEM, {"metadata": {"name": "brim"}, "data": files})
    fleet.apply("brim", configMap=source_named("brim"))
    ready = fleet.await_state("brim", "NodesHeld")
    assert "brim-1: its NodeKubeletConfig cannot be written" in ready.message
    assert [agent.values for agent in sound] == [{"maxPods": 200}] * 2
    liar.alive = True
    fleet.await_state("brim", "Promoted")


def test_an_author_must_be_able_to_read_the_config_map(fleet: SimulatedFleet) -> None:
    def as_author(document: dict) -> str:
        argv = ("kubectl", "apply", "--as=author", "-f-")
        return fleet.cluster.run(*argv, input=json.dumps(document), check=False).stderr

    def naming(config_map: str, per_release: bool = False, **spec) -> dict:
        source = source_named(config_map) | {"perRelease": per_release}
        return manifest("authored", configMap=source, **spec)

    for grant in (
        "clusterrole author --verb=get,create,patch --resource=kubeletprofiles",
        "clusterrolebinding author --clusterrole=author --user=author",
        "role author -n kube-system --verb=get --resource=configmaps --resource-name=open",
        "rolebinding author -n kube-system --role=author --user=author",
    ):
        fleet.cluster.kubectl("create", *grant.split())
    wait_for(lambda: not as_author(manifest("authored", 120)), "the author's rights")
    assert "may not get ConfigMap closed in namespace kube-system" in as_author(naming("closed"))
    assert "may not get every ConfigMap" in as_author(naming("open", per_release=True))
    assert as_author(naming("open")) == ""

    fleet.kubectl_apply(naming("closed"))
    assert as_author(naming("closed", priority=5)) == ""
    assert "may not get ConfigMap closed" in as_author(naming("closed", nodeSelector={}))
    fleet.await_state("authored", "SourceUnavailable")
    fleet.cluster.kubectl("delete", "kubeletprofile", "authored")
    assert "may not get ConfigMap closed" in as_author(naming("closed"))
    warnings = ("get", "validatingadmissionpolicies", "-o", "jsonpath={..expressionWarnings}")
    assert fleet.cluster.kubectl(*warnings) == ""


def test_even_a_controller_with_all_rights_keeps_to_the_source_namespaces(
    fleet: SimulatedFleet,
) -> None:
    private = {"metadata": {"name": "private"}, "data": {"kubelet": "maxPods: 200"}}
    fleet.client.create(CONFIG_MAPS.within("default"), private)
    with fleet.controller_stopped():
        admin = f"--kubeconfig={fleet.cluster.kubeconfig}"
        controller = fleet.cluster.spawn("admin", "kubedial", "controller", admin)
        fleet.apply("private", configMap=source_named("private") | {"namespace": "default"})
        assert (
            "default may not be read" in fleet.await_state("private", "SourceUnavailable").message
        )
        controller.terminate()


def test_429s_lost_replies_and_expired_watches_repeat_no_step(fleet: SimulatedFleet) -> None:
    transport = Unreliable(load_kubeconfig(str(fleet.controller_kubeconfig)))
    controller = Controller(Client(transport))
    thread = threading.Thread(target=controller.run)
    with fleet.controller_stopped():
        thread.start()
        try:
            agents = fleet.add_pool("faulty", 12)
            fleet.apply("faulty", 200, rollout={"maxUnavailable": 3})
            fleet.await_state("faulty", "Promoted")
            fleet.apply("faulty", BAD, rollout={"maxUnavailable": 3})
            fleet.await_state("faulty", "Failed")
        finally:
            controller.stop()
            thread.join()
    assert [len(agent.tried) for agent in agents] == [2] + [1] * 11
    assert fleet.peaks["faulty"] <= 3
    assert len(+transport.faults) == 3


def test_a_standby_takes_over_from_a_leader_that_resigns(fleet: SimulatedFleet) -> None:
    agents = fleet.add_pool("standby", 6, shortest_trial=0.5)
    standby = fleet.cluster.spawn(
        "standby", "kubedial", "controller", f"--kubeconfig={fleet.controller_kubeconfig}"
    )
    wait_for(lambda: "standing by" in standby.log.read_text(), "the second controller")
    fleet.apply("standby", 200)
    wait_for(lambda: agents[1].tried, "the second step")
    fleet.controller.terminate()
    fleet.controller = standby
    fleet.await_state("standby", "Promoted")
    assert ([len(agent.tried) for agent in agents], fleet.peaks["standby"]) == ([1] * 6, 1)
    assert "assigned" in standby.log.read_text()


def test_a_rollout_survives_a_restart_of_the_api_server(fleet: SimulatedFleet) -> None:
    agents = fleet.add_pool("outage", 5, shortest_trial=0.5)
    fleet.apply("outage", 200)
    wait_for(lambda: agents[1].tried, "the second step")
    fleet.cluster.stop_api_server()
    fleet.cluster.start_api_server()
    fleet.await_state("outage", "Promoted")
    assert ([len(agent.tried) for agent in agents], fleet.peaks["outage"]) == ([1] * 5, 1)


def test_deleting_the_crd_reverts_nothing(fleet: SimulatedFleet) -> None:
    fleet.add_pool("kept", 2)
    fleet.apply("kept", 200)
    fleet.await_state("kept", "Promoted")
    before = {each.metadata.name: each.spec for each in fleet.client.list(NODE_CONFIGS).items}
    fleet.cluster.kubectl("delete", "crd", rbac.PROFILE_CRD)
    assert {e.metadata.name: e.spec for e in fleet.client.list(NODE_CONFIGS).items} == before
    assert fleet.controller.running
