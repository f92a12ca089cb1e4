"""What /configz can confirm, and what it takes to ask."""

import pytest

from kubedial.agent.decide import configz as confirmation
from kubedial.engine.change.compose import compose_values
from kubedial.engine.layers import File, Layers
from kubedial.engine.release import Release

BASE = b"apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"


def predicted(values, release="1.34"):
    return compose_values(values, Layers(config=File("/c", BASE)), Release.parse(release)).effective


@pytest.mark.parametrize(
    ("release", "values", "reason"),
    [
        ("1.33", {}, None),
        ("1.32", {}, "NeedsNodesProxy"),
        ("1.32", {("featureGates", "KubeletFineGrainedAuthz"): True}, None),
        ("1.34", {("featureGates", "KubeletFineGrainedAuthz"): False}, "NeedsNodesProxy"),
        ("1.30", {("authorization", "mode"): "AlwaysAllow"}, None),
        ("1.34", {("enableDebuggingHandlers",): False}, "ConfigzOff"),
        ("1.34", {("enableServer",): False}, "ConfigzOff"),
    ],
)
def test_values_stay_unconfirmed_where_asking_would_take_more(release, values, reason):
    obstacle = confirmation.find_obstacle(predicted(values, release))
    assert (obstacle and (obstacle.status, obstacle.reason)) == (reason and ("Unknown", reason))


def test_a_value_is_compared_as_the_kubelet_spells_it():
    values = {("syncFrequency",): "120s", ("readOnlyPort",): 0, ("maxPods",): None}
    config = predicted(values)
    configz = {"syncFrequency": "2m0s", "maxPods": 110}
    assert list(confirmation.find_differences(values, config, configz)) == []


def test_a_value_that_differs_is_named_and_a_secret_is_not_shown():
    values = {("maxPods",): 150, ("staticPodURLHeader", "Token"): ["ours"]}
    configz = {"maxPods": 110, "staticPodURLHeader": {"Token": ["hunter2"]}}
    differing = tuple(confirmation.find_differences(values, predicted(values), configz))
    verdict = confirmation.build_condition(differing)
    assert [each.field for each in differing] == list(values)
    assert (verdict.status, "shows 110 for maxPods" in verdict.message) == ("False", True)
    assert "hunter2" not in verdict.message
