from datetime import UTC, datetime

import msgspec
import pytest

from kubedial.api.profile import KubeletProfile, VersionRange, Window
from kubedial.fleet.model.revisions import build_revision, find_disagreements
from kubedial.fleet.model.selection import is_in_range, resolve_limit
from kubedial.fleet.model.windows import find_next_opening
from tests.fleet.simulation import World


def revision(**spec: object):
    return build_revision(
        msgspec.convert({"metadata": {"name": "p"}, "spec": spec}, KubeletProfile)
    )


@pytest.mark.parametrize(
    ("version", "bounds", "fits"),
    [
        ("v1.33.4", "1.33", True),
        ("v1.33.4", "<=1.33", True),
        ("v1.33.4", ">1.33", False),
        ("v1.33.4-eks-1a2b", ">=1.31 <1.34", True),
        ("v1.34.0-rc.1", ">= 1.31, < 1.34", False),
        ("v1.33.4", ">=v1.33.5", False),
        ("v1.9.0", "!=1.33,<1.10", True),
        ("", "1.33", None),
    ],
)
def test_version_ranges(version: str, bounds: str, fits: bool | None) -> None:
    assert is_in_range(version, msgspec.convert(bounds, VersionRange)) is fits


def test_a_node_follows_its_own_kubelet_version_and_keeps_what_it_has_without_one() -> None:
    world = World(3)
    world.apply(pods=200, kubeletVersions="1.34")
    world.run()
    for name, version in (("n1", "v1.35.0"), ("n2", "garbled")):
        world.patch_node(name, {"status": {"nodeInfo": {"kubeletVersion": version}}})
    assert world.run().running(200) == ["n2", "n3"]


@pytest.mark.parametrize(
    ("limit", "nodes"), [(3, 3), ("10%", 2), ("1%", 1), ("100%", 29), ("0", 1), ("many", 1)]
)
def test_limits_round_down_to_at_least_one(limit: int | str, nodes: int) -> None:
    assert resolve_limit(limit, 29) == nodes


def test_content_has_no_header_and_holds_unset_as_null() -> None:
    config = {"kind": "KubeletConfiguration", "maxPods": 5.0, "podsPerCore": None}
    unset = ["evictionHard.memory.available", "featureGates", "featureGates.Old"]
    assert revision(config=config, unset=unset).content == (
        '{"evictionHard":{"memory.available":null},"featureGates":null,"maxPods":5}'
    )


def test_only_what_reaches_a_node_makes_a_new_revision() -> None:
    plain = revision(config={"a": 1, "b": 2})
    assert plain == revision(config={"b": 2, "a": 1}, nodeNames=["n"], rollout={"soak": "1s"})
    assert plain.revision != revision(config={"a": 1, "b": 2}, priority=1).revision
    assert plain.revision != revision(config={"a": 1, "b": 2}, autoReserve=["cpu"]).revision


@pytest.mark.parametrize(
    ("other", "fields"),
    [
        ({"config": {"kubeReserved": {"cpu": "1", "memory": "1Gi"}}}, ()),
        ({"config": {"kubeReserved": {"cpu": "2"}}}, ("kubeReserved.cpu",)),
        ({"unset": ["kubeReserved"]}, ("kubeReserved",)),
        ({"autoReserve": ["cpu", "memory"]}, ("kubeReserved.cpu",)),
    ],
)
def test_disagreements(other: dict, fields: tuple[str, ...]) -> None:
    one = revision(config={"kubeReserved": {"cpu": "1"}})
    assert (
        find_disagreements(one, revision(**other))
        == find_disagreements(revision(**other), one)
        == fields
    )


@pytest.mark.parametrize(
    ("now", "opens"),
    [
        ("03-28 20:59", "03-28 21:00"),
        ("03-28 21:00", None),
        ("03-29 01:59", None),  # The clocks went forward in the night: 03:59 in Berlin.
        ("03-29 02:00", "04-04 20:00"),
    ],
)
def test_a_window_runs_over_midnight_on_local_time(now: str, opens: str | None) -> None:
    def utc(text: str) -> datetime:
        return datetime.fromisoformat(f"2026-{text}").replace(tzinfo=UTC)

    window = Window(days=("Sat",), start="22:00", end="04:00", time_zone="Europe/Berlin")
    assert find_next_opening([window], utc(now)) == (opens and utc(opens))
