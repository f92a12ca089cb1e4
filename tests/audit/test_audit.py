"""Groups, findings, the agents' reports, and the comparison of two audits."""

import json
import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import simulated
from kubedial.api.meta import ObjectMeta, OwnerReference
from kubedial.api.nodeconfig import (
    AssignmentRef,
    Drift,
    NodeConfigStatus,
    NodeKubeletConfig,
    Revision,
)
from kubedial.api.report import NodeKubeletReport
from kubedial.audit.comparison import compare
from kubedial.audit.page import render_page
from kubedial.audit.results import parse_audit
from kubedial.engine.change.compose import compose
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES
from kubedial.errors import KubedialError
from kubedial.fleet.model.reported_config import AgentReports
from tests.audit.fleets import SECRETS, Survey, configz, node, rules
from tests.fleet.lies import lying_report, lying_status

DENSE = Revision(profile="dense", revision="abc", content='{"maxPods": 200}')


def changes(differences):
    return [(each.field, each.before, each.after) for each in differences]


def test_an_odd_node_is_compared_with_its_own_pool():
    survey = Survey().add("web", 20).add("gpu", 5, labels={"pool": "gpu"}, maxPods=16, eventBurst=9)
    audit = survey.add(
        "edited", labels={"pool": "gpu"}, maxPods=16, eventBurst=9, registryBurst=1
    ).audit()
    web, gpu, edited = audit.groups
    assert (web.odd, gpu.odd, gpu.label) == (False, False, "pool=gpu")
    assert (edited.odd, edited.nodes, edited.compared_with) == (True, ("edited",), gpu.name)
    assert changes(edited.differences) == [("registryBurst", 10, 1)]
    assert (audit.fails(strict=False), audit.fails(strict=True)) == (False, True)


@pytest.mark.parametrize(
    ("labels", "odd"),
    [
        ({"node-role.kubernetes.io/control-plane": ""}, False),
        ({"topology.kubernetes.io/zone": "b"}, True),
        ({"serial": "4711"}, True),
    ],
)
def test_only_a_label_of_role_or_pool_explains_a_lone_node(labels, odd):
    assert Survey().add("n", 3).add("one", labels=labels, maxPods=9).audit().groups[1].odd == odd


def test_of_two_nodes_the_one_unlike_kubeadm_is_odd():
    audit = Survey(kubeadm={"maxPods": 50}).add("a").add("b", maxPods=50).audit()
    assert [group.nodes for group in audit.groups if group.odd] == [("a",)]


@pytest.mark.parametrize(
    "config", [{}, {"failCgroupV1": False}, {"evictionHard": {"memory.available": "1Gi"}}]
)
def test_releases_with_the_same_file_are_one_group(config):
    survey = Survey(kubeadm=config)
    for release in map(str, RELEASES):
        survey.add(f"on-{release}", release=release, **config)
    assert len(survey.audit().groups) == 1
    assert "kubeadm-differs" not in rules(survey.audit())


def test_spellings_and_what_is_each_nodes_own_are_no_difference():
    survey = Survey(kubeadm={})
    for number, memory in enumerate(("1Gi", "1024Mi", "1073741824")):
        name, address = f"n{number}", f"10.0.0.{number}"
        reply = configz(
            kubeReserved={"cpu": "0.1", "memory": memory},
            providerID=f"cloud:///{name}",
            address=address,
            clusterDNS=[address],
            tlsCertFile=f"/pki/{name}.crt",
            tlsPrivateKeyFile=f"/pki/{name}/key",
            featureGates={"GracefulNodeShutdown": True} if number else {},
        )
        survey.answering(node(name, address=address), reply)
    assert (len(survey.audit().groups), survey.audit().findings) == (1, ())


@pytest.mark.parametrize(
    ("config", "found"),
    [
        ({}, {}),
        (
            {
                "authentication": {"anonymous": {"enabled": True}},
                "authorization": {"mode": "AlwaysAllow"},
            },
            {"anonymous-access": "error", "always-allow": "error", "client-ca-missing": "warning"},
        ),
        ({"readOnlyPort": 10255}, {"read-only-port": "warning"}),
        ({"evictionHard": {"nodefs.available": "5%"}}, {"eviction-defaults-dropped": "warning"}),
        ({"evictionHard": {}}, {"eviction-defaults-dropped": "warning"}),
        (
            {"evictionHard": {"memory.available": "0%"}, "mergeDefaultEvictionSettings": True},
            {"memory-eviction-off": "warning"},
        ),
        ({"kubeReserved": {"cpu": "1"}}, {"no-reservations": "warning"}),
        ({"kubeReserved": {}, "systemReserved": {"memory": "1Gi"}, "reservedSystemCPUs": "0"}, {}),
        ({"maxPods": 253}, {}),
        ({"maxPods": 254}, {"pod-cidr-small": "warning"}),
    ],
)
def test_unsafe_settings(config, found):
    audit = Survey().add("n", cidrs=("fd00::/64", "10.1.0.0/24"), **config).audit()
    assert {each.rule: each.severity for each in audit.findings} == found
    assert audit.fails(strict=False) == ("error" in found.values())


def test_a_value_unlike_kubeadms_is_found_either_way_round():
    survey = Survey(kubeadm={"maxPods": 50}).add("behind").add("edited", maxPods=50, eventBurst=1)
    survey.add(
        "fine", maxPods=50, resolvConf="/run/resolv.conf", containerRuntimeEndpoint="unix:///s"
    )
    found = {(each.rule, each.field, each.nodes) for each in survey.audit().findings}
    assert found == {
        ("kubeadm-differs", "maxPods", ("behind",)),
        ("kubeadm-differs", "eventBurst", ("edited",)),
    }


def test_a_configmap_that_does_not_load_is_said_to_be_unchecked():
    assert "could not load" in Survey(kubeadm={"maxPods": "many"}).add("n").audit().skipped[0]


def test_a_coming_release_refuses_a_gate_even_at_its_default():
    survey = Survey(target="1.35").add("gated", featureGates={"SizeMemoryBackedVolumes": True})
    audit = survey.add("old", release="1.30").add("there", release="1.35").audit()
    assert rules(audit) == {
        "release-refuses": ("gated",),
        "release-changes-default": ("gated", "old"),
    }
    assert audit.fails(strict=False)


def test_a_new_default_threshold_does_not_reach_a_node_that_sets_its_own():
    survey = Survey(target="1.30").add("plain", release="1.29")
    audit = survey.add("own", release="1.29", evictionHard={"memory.available": "1Gi"}).audit()
    (found,) = (each for each in audit.findings if each.field == "evictionHard.imagefs.inodesFree")
    assert (found.rule, found.nodes) == ("release-changes-default", ("plain",))


@pytest.mark.parametrize("release", ["1.27", "1.99"])
def test_an_unknown_release_is_still_audited(release):
    reply = configz(readOnlyPort=1)
    del reply["containerLogMaxFiles" if release == "1.27" else "failCgroupV1"]
    audit = Survey(target="1.35").answering(node("n", release), reply).audit()
    assert rules(audit).keys() >= {"read-only-port", "release-unknown"}
    assert "containerLogMaxFiles" not in audit.configurations[audit.nodes[0].configuration].values


def test_unread_nodes_are_listed_by_reason_and_fail_the_audit():
    survey = (
        Survey()
        .add("fine")
        .down("a", "dial tcp a:10250: refused")
        .down("b", "dial tcp b:10250: refused")
    )
    audit = survey.answering(node("liar"), {"maxPods": "hunter2"}).audit()
    assert [(each.reason, each.nodes) for each in audit.unread] == [
        ("Unreachable", ("a", "b")),
        ("Malformed", ("liar",)),
    ]
    assert [group.nodes for group in audit.groups] == [("fine",)]
    assert audit.fails(strict=False)
    assert "hunter2" not in repr(audit)


NAMES = st.sampled_from(
    [*configz(), "featureGates", "reservedMemory", "clusterDNS", "tracing", "--x", "new", "cpu"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=60, deadline=None)
@given(
    st.dictionaries(NAMES, JSON, max_size=2), st.sampled_from(["1.27", "1.30", "1.34", "1.99", "x"])
)
def test_no_reply_breaks_the_audit(reply, release):
    audit = (
        Survey(kubeadm={}, target="1.36").add("n").answering(node("odd", release), reply).audit()
    )
    assert parse_audit("saved", msgspec.json.encode(audit)).nodes == audit.nodes


def test_secrets_reach_nothing_and_are_not_hinted_at():
    def audit(secret):
        config = json.loads(json.dumps(SECRETS).replace("hunter2", secret))
        return Survey(kubeadm=config, target="1.35").add("n", 2).add("s", **config).audit()

    assert "hunter2" not in render_page(audit("hunter2"))
    assert audit("hunter2") == audit("another")


def reported(*flags, drift=(), owner="", state="Promoted"):
    """The agent of node n, with the profile `dense`, and what its kubelet would serve."""
    owners = (OwnerReference(api_version="v1", kind="Node", name="n", uid=owner),)
    metadata, report = ObjectMeta(name="n", owner_references=owners), simulated.report(0, *flags)
    status = NodeConfigStatus(state=state, active=AssignmentRef.of([DENSE]), drift=drift)
    config = NodeKubeletConfig(metadata=metadata, status=status)
    running = compose([DENSE], report.layers.layers(), Release(1, 34), report.facts).effective
    reports = AgentReports([NodeKubeletReport(metadata=metadata, status=report)], [config], [DENSE])
    return reports, running.values


def test_no_report_or_status_keeps_a_node_out_of_the_audit():
    rng, (_, reply), metadata = random.Random(0), reported(), ObjectMeta(name="n")
    honest = NodeConfigStatus(state="Promoted", active=AssignmentRef.of([DENSE]))
    for _ in range(40):
        report = NodeKubeletReport(metadata=metadata, status=lying_report(rng))
        config = NodeKubeletConfig(metadata=metadata, status=lying_status(rng, honest, [DENSE.key]))
        survey = Survey(kubeadm={}, reports=AgentReports([report], [config], [DENSE]))
        audit = survey.answering(node("n"), reply).audit()
        assert audit.nodes[0].configuration in audit.configurations


def test_a_report_says_where_values_come_from_and_which_outlast_kubeadm():
    reports, reply = reported("--event-burst=7")
    audit = (
        Survey(kubeadm={}, reports=reports)
        .answering(node("n"), reply | {"clusterDomain": "was"})
        .audit()
    )
    origins = audit.configurations[audit.nodes[0].configuration].origins
    assert origins["maxPods"] == {"profile dense": 1}
    assert origins["eventBurst"] == {"--event-burst": 1}
    assert origins["staticPodPath"] == {"/var/lib/kubelet/config.yaml:30": 1}
    assert "config.yaml" not in repr(origins["clusterDomain"])
    lost = {each.field for each in audit.findings if each.rule == "kubeadm-differs"}
    assert lost & {"maxPods", "eventBurst", "staticPodPath"} == {"staticPodPath"}


def test_a_report_stands_in_for_a_silent_node_but_never_clears_it():
    audit = Survey(reports=reported("--read-only-port=1")[0]).down("n").audit()
    assert (audit.nodes[0].source, audit.unread[0].nodes) == ("report", ("n",))
    assert audit.configurations[audit.nodes[0].configuration].values["maxPods"] == 200
    assert "read-only-port" in rules(audit)
    assert audit.fails(strict=False)


@pytest.mark.parametrize("left", [{"owner": "an earlier node"}, {"state": "Uninstalled"}])
def test_a_report_that_was_left_behind_is_not_used(left):
    assert Survey(reports=reported(**left)[0]).down("n").audit().nodes[0].source == "none"


def test_the_agents_word_adds_drift_and_flags_that_a_release_drops():
    drift = (Drift(kind="WouldNotStart", message="bad"), Drift(kind="RestartPending", message="x"))
    reports, reply = reported("--pod-infra-container-image=pause", drift=drift)
    audit = Survey(target="1.35", reports=reports).answering(node("n"), reply).audit()
    assert rules(audit).keys() >= {"would-not-start", "drift", "release-refuses"}


def test_a_comparison_tells_edits_from_upgrades_and_from_silence():
    before = Survey().add("same").add("edited", readOnlyPort=1).add("upgraded").add("gone")
    after = (
        Survey()
        .add("same")
        .add("edited", kubeReserved={"cpu": "100m"})
        .add("upgraded", release="1.35")
    )
    before.add("silent", readOnlyPort=1), after.add("new").down("silent")
    found = compare(parse_audit("saved", msgspec.json.encode(before.audit())), after.audit())
    (changed,) = found.changed
    assert changed.nodes == ("edited",)
    assert changes(changed.differences) == [
        ("kubeReserved.memory", "1Gi", None),
        ("readOnlyPort", 1, 0),
    ]
    assert (found.added, found.removed, found.unknown) == (("new",), ("gone",), ("silent",))
    assert (found.unchanged, found.upgraded[0].nodes) == (2, ("upgraded",))
    assert [(f.rule, f.nodes) for f in found.new_findings] == [("no-reservations", ("edited",))]
    assert [(f.rule, f.nodes) for f in found.resolved_findings] == [("read-only-port", ("edited",))]
    assert found.fails(strict=False)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"kind": "Pod"}, "not a saved audit"),
        ({"format": 2}, "format 2"),
        ({"nodes": 3}, "nodes"),
        ({"configurations": {}}, "lacks a configuration"),
        ({"defaults": {}}, "lacks a configuration"),
    ],
)
def test_a_bad_saved_audit_is_explained(edit, message):
    saved = msgspec.to_builtins(Survey().add("n").audit()) | edit
    with pytest.raises(KubedialError, match=message):
        parse_audit("saved", json.dumps(saved).encode())
