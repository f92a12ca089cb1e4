"""`plan`, `audit` and the commands that take --node all work a node out as its agent does."""

import json

import pytest

from benchmarks import simulated
from kubedial.api.meta import ObjectMeta
from kubedial.api.nodeconfig import (
    AssignmentRef,
    ConfigMapSource,
    NodeConfigStatus,
    NodeKubeletConfig,
    Revision,
    Variant,
)
from kubedial.api.report import NodeKubeletReport
from kubedial.audit.reports import Disks
from kubedial.convert import export, import_nodes, upgrade
from kubedial.engine.release import Release
from kubedial.errors import KubedialError
from kubedial.fleet.model.reported_config import AgentReports, compose_from_report
from tests.audit.fleets import node

REPORT = simulated.report(0)  # Its kubelet is 1.34.
LACKING = "no ConfigMap kube-system/kubelet-1.34"


def variant(release, max_pods):
    source = ConfigMapSource(
        namespace="kube-system",
        name=f"kubelet-{release}",
        uid="u",
        resource_version="1",
        kubelet_config_key="kubelet",
    )
    return Variant(release=release, content=json.dumps({"maxPods": max_pods}), config_map=source)


def per_release(*variants):
    return Revision(profile="p", revision="abc", content="{}", priority=-1, variants=variants)


def reports_of(revision, active):
    metadata = ObjectMeta(name="n")
    config = NodeKubeletConfig(
        metadata=metadata, status=NodeConfigStatus(state="Promoted", active=active)
    )
    return AgentReports([NodeKubeletReport(metadata=metadata, status=REPORT)], [config], [revision])


@pytest.mark.parametrize(("others", "max_pods"), [((), 33), ((variant("1.34", 34),), 34)])
def test_an_upgraded_node_keeps_its_variant_until_its_release_has_one(others, max_pods):
    revision = per_release(variant("1.32", 32), variant("1.33", 33), *others)
    active = AssignmentRef.of([revision.as_variant(variant("1.33", 33))])
    reports = reports_of(revision, active)

    assert compose_from_report(REPORT, [revision], active).effective.get("maxPods") == max_pods
    assert reports.find_kubelet(node("n")).load().get("maxPods") == max_pods
    assert Disks(reports).find(node("n")).effective.get("maxPods") == max_pods


def test_a_revision_with_no_variant_for_the_node_is_never_left_out_silently():
    revision = per_release(variant("1.33", 33))
    active = AssignmentRef.of([revision.as_variant(variant("1.32", 32))])
    reports = reports_of(revision, active)
    kubelet = reports.find_kubelet(node("n"))

    with pytest.raises(KubedialError, match=LACKING):
        compose_from_report(REPORT, [revision], active)
    with pytest.raises(KubedialError, match=LACKING):
        export.export_node(kubelet, None)
    assert Disks(reports).find(node("n")) is None
    assert LACKING in import_nodes.import_cluster("i", [node("n")], [kubelet], {}).unread["n"]
    assert LACKING in upgrade.check_nodes([kubelet], {}, Release(1, 35), None, []).unchecked["n"]
