"""Exports seeded samples of settings in every format, and reads them back."""

import json
import random

import pytest

from kubedial.convert.export_platforms import write_platform_file
from kubedial.engine import File, Layers, format_path, load, parse_path
from kubedial.engine.change.difference import normalize_value
from kubedial.engine.discovery import discover
from kubedial.engine.documents.yaml_writer import to_yaml
from kubedial.engine.formats.table import WRITABLE
from tests.engine.formats.platform_files import RELEASE, load_text

AWKWARD_TEXT = ["no", "1e3", "a: b # c", 'it\'s "so"', "back\\slash", "ünï [x]", "= {y}, z "]

# Each group is valid by itself and with the others.
GROUPS = [
    {"maxPods": [57, 203]},
    {"podPidsLimit": [4099, 20011]},
    {"cpuCFSQuota": [False]},
    {"topologyManagerPolicy": ["restricted", "best-effort"]},
    {"imageGCHighThresholdPercent": [71, 74], "imageGCLowThresholdPercent": [52, 61]},
    {"containerLogMaxSize": ["37Mi", "100Mi"], "containerLogMaxFiles": [3, 7]},
    {"allowedUnsafeSysctls": [["net.core.somaxconn"], ["kernel.msg*", "net.*"]]},
    {"kubeReserved.cpu": ["310m", "2"], "kubeReserved.memory": ["1111Mi"]},
    {"systemReserved.ephemeral-storage": ["3Gi"]},
    {"evictionHard.memory.available": ["333Mi", "7%"]},
    {"evictionSoft.nodefs.available": ["23%"], "evictionSoftGracePeriod.nodefs.available": ["90s"]},
    {"shutdownGracePeriod": ["3m20s"], "shutdownGracePeriodCriticalPods": ["11s"]},
    {"registryPullQPS": [0, 13]},
    {"featureGates.MemoryQoS": [True]},
    {"providerID": AWKWARD_TEXT},
    {"--node-labels": ["pool=dense", "a=1,example.com/b=2"]},
    {"--housekeeping-interval": ["15s", None]},
    {"--cert-dir": [f"/{text}" for text in AWKWARD_TEXT]},
]


def draw_values(seed):
    chance = random.Random(seed)
    groups = chance.sample(GROUPS, chance.randint(1, len(GROUPS)))
    return {parse_path(name): chance.choice(each) for g in groups for name, each in g.items()}


@pytest.mark.parametrize("name", WRITABLE)
def test_each_value_comes_back_or_is_named(name):
    returned = set()
    for seed in range(12):
        values = draw_values(seed)
        content, left_out, notes = write_platform_file(WRITABLE[name], "dense", values, RELEASE)
        text = content if isinstance(content, str) else to_yaml(content)
        if WRITABLE[name].file_name.endswith(".json"):
            text = json.dumps(content)
        assert all(format_path(path) in " ".join(notes) for path in left_out), seed
        if not (kept := {path: value for path, value in values.items() if path not in left_out}):
            continue
        [found] = discover(File(WRITABLE[name].file_name, text.encode()))
        effective = load(Layers(config=found.file), RELEASE)
        for path, value in kept.items():
            got = effective.flags[path[0][2:]] if path[0][0] == "-" else effective.get(*path)
            assert normalize_value(path, got) == normalize_value(path, value), (seed, path)
            returned.add(path[0])
    assert {"imageGCHighThresholdPercent", "cpuCFSQuota"} <= returned


@pytest.mark.parametrize("name", ["bottlerocket", "openshift"])
def test_one_hard_threshold_turns_no_other_off(name):
    values = {
        ("evictionHard", "memory.available"): "1Gi",
        ("evictionHard", "imagefs.available"): None,
    }
    content = write_platform_file(WRITABLE[name], "dense", values, RELEASE).content
    thresholds = load_text(content if isinstance(content, str) else to_yaml(content)).get(
        "evictionHard"
    )

    assert thresholds["memory.available"] == "1Gi"
    assert thresholds["nodefs.available"] == "10%"
    assert "imagefs.available" not in thresholds


def test_nodeadm_takes_everything_but_the_removal_of_a_flag():
    for seed in range(30):
        values = draw_values(seed)
        written = write_platform_file(WRITABLE["nodeadm"], "dense", values, RELEASE)
        assert written.left_out == [path for path, value in values.items() if value is None]
