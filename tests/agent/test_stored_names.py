"""What an earlier release has stored must mean the same to this one, whatever the code calls it."""

from types import SimpleNamespace

import msgspec.inspect
import pytest

from kubedial.agent.decide.assignment import attempt_digest
from kubedial.agent.decide.migration import list_text_digests
from kubedial.agent.decide.state import DropInHeader, State, compute_digest
from kubedial.agent.node.cgroup_limits import _Original
from kubedial.agent.node.kubelet.reset_marker import _Place
from kubedial.agent.setup.agent_unit import Installation
from kubedial.api.nodeconfig import Assignment, Revision
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.engine.change.policy import Policy
from kubedial.engine.layers import DropInFolder, File, Layers

# By record and path in it. Add a new key here, and never change or remove one.
STORED_KEYS = {
    (State, ""): "assigned active lastKnownGood unused unchanged trial restartDue failures "
    "harmedWorkloads binary credentials restartToken latestSpec valuesInUse stalePods damage",
    (State, "active"): "label content leftOut dropIn",
    (State, "active.label"): "assignment digest",
    (State, "trial"): "attempt soak startedAt watch baseline acknowledged excused checkpoints "
    "tightened changed probe podRecords workloadsAtWork dropIns retry surroundings rescue setback "
    "undone",
    (State, "trial.watch"): "bootId began replaced run interruptions disturbed reachedApi soaked "
    "healthySince unwellSince unwellFor downSince trouble pausedSince excusedUntil soakEndedAt "
    "probePassed probeRetriedAt probeFailure",
    (State, "trial.baseline"): "pods readyPods lastingPods staticPods endedPods restarts workloads "
    "restartingAtStart troubledWorkloads devices awaitedCertificate",
    (State, "trial.podRecords"): "name workload isJob failures incidents excusedAt",
    (State, "trial.podRecords.incidents"): "at detail suspect",
    (State, "trial.setback"): "error blames kubeletWorks",
    (State, "failures"): "attempt verdict error untried",
    (State, "latestSpec"): "uid generation asks outdated",
    (State, "valuesInUse"): "field value replaced since until bootId",
    (KubeletProcess, ""): "id setup editedSince",
    (KubeletProcess, "setup"): "program version layers",
    (KubeletProcess, "setup.layers"): "config patches instance_config drop_ins flags flag_lines "
    "flag_findings working_directory",
    (KubeletProcess, "setup.layers.config"): "path content unreadable",
    (KubeletProcess, "setup.layers.drop_ins"): "path files skipped unreadable",
    (_Place, ""): "bootId mountPoint inode",
    (_Original, ""): "cgroup resource files properties overridden",
    (Installation, ""): "unit build bundled unitUnread",
}


def fields_by_key(info):
    """Looks through an optional value, a list or a map, to the record in it."""
    while not hasattr(info, "fields"):
        info = (
            getattr(info, "item_type", None) or getattr(info, "value_type", None) or info.types[0]
        )
    return {field.encode_name: field.type for field in info.fields}


@pytest.mark.parametrize(("record", "path"), STORED_KEYS)
def test_the_keys_on_disk_stay_as_they_are(record, path):
    fields = fields_by_key(msgspec.inspect.type_info(record))
    for key in filter(None, path.split(".")):
        fields = fields_by_key(fields[key])
    assert set(fields) == set(STORED_KEYS[record, path].split())


def test_the_digests_by_which_the_first_release_remembered_a_failure_are_known():
    layers = Layers(
        config=File("/c.yaml", b"maxPods: 1"),
        drop_ins=DropInFolder("/d", (File("/d/a.conf", b"a"),)),
        flags=("--v=2",),
    )
    (others,) = list_text_digests(
        KubeletInputs(program="/kubelet", version="v1.34.3", layers=layers)
    )
    revision = Revision(profile="p", revision="r", content='{"maxPods":1}')
    assignment = Assignment(revisions=(revision,), acknowledge=("x",))
    assert others == "1a2ad61b9d2ac5d4"
    assert DropInHeader.of(assignment).digest == "f4f7b1f87fc652a3"
    assert (
        attempt_digest(assignment, SimpleNamespace(other_layers_digest=others))
        == "1f3342dccc0edeb1"
    )
    assert compute_digest(Policy()) == "e10808d43975dc40"
