from typing import Any

import pytest

from kubedial.engine import Effective, File, Layers, Release, diff, format_path, load
from kubedial.engine.documents.yaml_writer import to_yaml
from kubedial.engine.loading.config_file import HEADER


def loaded(*flags: str, minor: int = 34, **config: Any) -> Effective:
    file = File("/config.yaml", to_yaml(HEADER | config).encode())
    return load(Layers(config=file, flags=flags), Release(1, minor))


def changes(before: Effective, after: Effective) -> dict[str, tuple[Any, Any]]:
    return {format_path(c.field): (c.before, c.after) for c in diff(before, after)}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (loaded(), loaded(syncFrequency="60s", maxPods=0, featureGates={"MemoryQoS": False})),
        (loaded(), loaded("--root-dir=/var/lib/kubelet", "--config-dir=/d", "--node-labels=")),
        (loaded(), loaded(logging={"flushFrequency": 5 * 10**9})),
        (loaded(), loaded(memorySwap={"swapBehavior": "NoSwap"})),
        (loaded(maxPods=7), loaded("--max-pods=7")),
        (loaded(seccompDefault=True), loaded("--seccomp-default")),
        (loaded(kubeReserved={"cpu": "0.5"}), loaded(kubeReserved={"cpu": "500m"})),
        (loaded(evictionHard={"pid.available": "0%"}), loaded(evictionHard={})),
        (loaded(reservedSystemCPUs="0-1"), loaded(reservedSystemCPUs="1,0")),
        (loaded("--node-labels=a=1,b=2"), loaded("--node-labels=b=2", "--node-labels=a=1")),
    ],
)
def test_another_spelling_is_no_change(before: Effective, after: Effective) -> None:
    assert diff(before, after) == diff(after, before) == ()


def test_values_that_follow_from_others_are_changes_too() -> None:
    assert changes(loaded(), loaded("--node-ip=::1", maxParallelImagePulls=2, readOnlyPort=1)) == {
        "--node-ip": (None, "::1"),
        "maxParallelImagePulls": (None, 2),
        "readOnlyPort": (0, 1),
        "serializeImagePulls": (True, False),
    }
    assert changes(loaded(), loaded(tracing={})) == {"tracing": (None, {})}
    everything = changes(loaded(), loaded(featureGates={"AllAlpha": True}))
    assert everything["featureGates.MemoryQoS"] == (False, True)


def test_a_percentage_differs_from_the_same_number_of_bytes() -> None:
    before, after = (loaded(evictionHard={"pid.available": value}) for value in ("5", "5%"))
    assert changes(before, after) == {"evictionHard.pid.available": ("5", "5%")}


def test_releases_differ_in_their_defaults() -> None:
    found = changes(loaded(minor=29), loaded(minor=30))

    assert found["evictionHard.imagefs.inodesFree"] == (None, "5%")
    assert found["featureGates.NodeSwap"] == (False, True)


def test_a_change_says_what_it_needs() -> None:
    [change] = diff(loaded(), loaded(cpuManagerPolicy="static"))
    assert change.needs == "drain"


def test_secrets_are_compared_but_not_shown() -> None:
    before, after = (loaded(staticPodURLHeader={"A": [token]}) for token in ("old", "new"))
    assert changes(before, after) == {"staticPodURLHeader.A": (["REDACTED"], ["REDACTED"])}
