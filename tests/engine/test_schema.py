import pytest

from kubedial.engine import tables
from kubedial.engine.release import Release
from kubedial.engine.schema import (
    ALL_NEEDS,
    CHECKED_RELEASES,
    DEFAULT_RELEASE,
    RELEASES,
    field_releases,
    schema_for,
)
from kubedial.errors import UsageError
from sandbox import binaries
from tools import release as release_tool


def test_the_default_is_the_newest_release_checked_against_a_binary():
    assert schema_for(DEFAULT_RELEASE).checked
    assert not any(schema_for(each).checked for each in RELEASES if each > DEFAULT_RELEASE)


def test_a_newer_release_is_read_as_the_newest_and_an_older_one_is_refused():
    assert schema_for(Release(2, 0)).release == RELEASES[-1]
    with pytest.raises(UsageError, match=r"1\.28 is older"):
        schema_for(Release(1, 28))


def test_fields_and_defaults_follow_the_release():
    assert len(schema_for(Release(1, 37)).root.fields) == 126
    assert field_releases(("logging", "options", "text", "splitStream"))[0] == (1, 30)
    defaults = [
        schema_for(Release(1, minor)).field(("failCgroupV1",)).default for minor in (34, 35)
    ]
    assert defaults == [False, True]


def test_a_path_reaches_into_maps_and_lists():
    schema = schema_for(DEFAULT_RELEASE)
    assert schema.field(("reservedMemory", "0", "limits", "memory")).kind == "quantity"
    assert schema.field(("staticPodURLHeader", "Authorization")).secret
    assert schema.field(("maxPods", "more")) is None


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_the_tables_fit_together(release):
    schema = schema_for(release)
    assert all(field.advice and field.needs in ALL_NEEDS for field in schema.walk())
    assert all(schema.field(flag.field) for flag in schema.flags.values())
    for gate in schema.gates.values():
        assert not gate.default or all(schema.gates[name].default for name in gate.requires)


def test_no_row_names_what_no_release_has():
    newest = schema_for(RELEASES[-1])
    assert all(newest.field(tuple(row[0].split("."))) for row in tables.rows("advice", 3))
    gates = {row[0] for row in tables.rows("gates", 2)}
    for name, _, others in tables.rows("prerequisites", 3):
        assert {name, *others.split()} <= gates


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("cpuManagerPolicy", "drain"),
        ("reservedMemory", "drain"),
        ("cgroupDriver", "reboot"),
        ("providerID", "never"),
        # The agent tries these under its health checks, so they must not be held or refused.
        *((name, "harmless") for name in ("maxPods", "kubeReserved", "evictionHard", "port")),
        *((name, "harmless") for name in ("featureGates", "contentType")),
    ],
)
def test_what_a_live_change_needs(name, change):
    assert schema_for(DEFAULT_RELEASE).field((name,)).needs == change


@pytest.mark.real
@pytest.mark.parametrize("release", CHECKED_RELEASES, ids=str)
def test_the_tables_agree_with_the_binary(release):
    assert release_tool.differences(binaries(str(release)) / "kubelet") == []


@pytest.mark.real
def test_the_comparison_notices_another_release(monkeypatch):
    monkeypatch.setattr(release_tool, "schema_for", lambda _: schema_for(Release(1, 33)))
    found = "\n".join(release_tool.differences(binaries("1.32") / "kubelet"))
    assert "field userNamespaces: absent in the binary" in found
    assert "gate SidecarContainers: beta,on in the binary, ga,on,locked in the tables" in found
