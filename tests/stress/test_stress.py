"""The schedule, and that each check of `make stress` passes what is right and fails what is not."""

from collections import Counter

import pytest

from kubedial.api.core import Pod, PodSpec
from kubedial.api.meta import Condition, ObjectMeta
from kubedial.api.nodeconfig import (
    AssignmentRef,
    NodeConfigStatus,
    NodeError,
    ProbeRequest,
    RevisionRef,
    UnappliedValue,
)
from kubedial.api.probe import probe_pod_name
from kubedial.api.profile import KubeletProfile, ProfileSpec, ProfileStatus
from stress import promises
from stress.background import churn
from stress.promises import Container, KubeletEvent, Promise, Stopwatch
from stress.record import Record
from stress.schedule import Change, Fault, FaultKind, Kind, schedule

LOCAL = {"eventBurst": 100, "registryBurst": 7, "syncFrequency": "1m0s"}
REVISIONS = {
    ("base", "good"): Change(0, "base", Kind.GOOD, {"eventBurst": 1}),
    ("left", "good"): Change(0, "left", Kind.GOOD, {"eventBurst": 2, "syncFrequency": "60s"}),
    ("left", "crash"): Change(0, "left", Kind.CRASHING, {"maxOpenFiles": 999_999}),
    ("left", "masked"): Change(0, "left", Kind.MASKED, {"registryBurst": 3}),
    ("left", "typo"): Change(0, "left", Kind.MISSPELT, {"eventBurts": 3}),
    ("left", "flag"): Change(0, "left", Kind.GOOD_FLAG, {"--housekeeping-interval": "11s"}),
    ("left", "removal"): Change(0, "left", Kind.FLAG_REMOVAL, {"--registry-qps": None}),
}


def status(state, *names, **more):
    pairs = (name.split("@") for name in names)
    ref = AssignmentRef.of(RevisionRef(profile=name, revision=digest) for name, digest in pairs)
    return NodeConfigStatus(state=state, assigned=ref, active=ref, last_known_good=ref, **more)


def profile(reason):
    conditions = (Condition(type="Ready", status="Unknown", reason=reason),)
    return KubeletProfile(
        metadata=ObjectMeta(), spec=ProfileSpec(), status=ProfileStatus(conditions=conditions)
    )


def test_the_seed_alone_decides_the_schedule():
    assert schedule(1, 1800) == schedule(1, 1800) != schedule(2, 1800)
    assert schedule(1, 300) == [event for event in schedule(1, 1800) if event.at < 300]
    assert list(churn(1, 300)) == [event for event in churn(1, 1800) if event.at < 300]
    assert len({event.what for event in churn(1, 1800)}) == 4


@pytest.mark.parametrize("seed", range(20))
def test_half_an_hour_has_everything_and_no_change_while_the_api_server_is_away(seed):
    events = schedule(seed, 1800)
    changes = [each for each in events if isinstance(each, Change)]
    faults = [each for each in events if isinstance(each, Fault)]
    counts = Counter([each.kind for each in changes] + [each.kind for each in faults])
    assert min(counts[each] for each in (*Kind, *FaultKind)) >= 3
    for outage in (each for each in faults if each.kind is FaultKind.API_OUTAGE):
        assert not [each for each in changes if outage.at <= each.at <= outage.at + outage.lasts]


def test_a_claim_is_true_only_if_all_of_configz_agrees():
    def untrue(node, names, **configz):
        claim = status("Promoted", *names)
        return list(promises.untrue_claims(node, claim, LOCAL, LOCAL | configz, REVISIONS))

    assert not untrue("n1", ["left@good", "base@good"], eventBurst=2)
    assert "eventBurst is 1, not 2" in untrue("n1", ["left@good", "base@good"], eventBurst=1)[0]
    assert "maxPods is 5, not absent" in untrue("n1", [], maxPods=5)[0]
    assert not untrue("n2", ["left@masked"])
    assert untrue("n1", ["left@masked"])
    assert not untrue("n1", ["left@flag"])
    assert not untrue("n2", ["left@removal"], registryPullQPS=5)
    assert untrue("n2", ["left@removal"], registryPullQPS=3)


def test_a_claim_is_true_only_if_the_command_line_agrees():
    def untrue(name, *command):
        return any(promises.untrue_flags("n1", status("Promoted", name), command, REVISIONS))

    assert not untrue("left@flag", "--v=2", "--housekeeping-interval=11s")
    assert untrue("left@flag", "--v=2")
    assert untrue("left@good", "--housekeeping-interval=11s")


@pytest.mark.parametrize("confirmed", ["True", "Unknown", "False"])
def test_an_agent_must_not_find_configz_against_itself(confirmed):
    conditions = (Condition(type="Confirmed", status=confirmed, reason="Any"),)
    claim = status("Promoted", conditions=conditions)
    assert any(promises.denied_claims("n1", claim)) == (confirmed == "False")


def test_a_fatal_revision_is_no_fallback():
    assert not list(promises.bad_fallbacks("n1", status("Promoted", "left@good"), REVISIONS))
    assert list(promises.bad_fallbacks("n1", status("Promoted", "left@crash"), REVISIONS))


def test_a_fault_stops_the_watch_and_only_a_recovery_resets_it():
    running = Stopwatch(45).after(40, wrong=True).after(600, wrong=None)
    assert not running.expired
    assert running.after(6, wrong=True).expired
    assert not running.after(1, wrong=False).after(6, wrong=True).expired


@pytest.mark.parametrize(
    ("phase", "now", "power_cuts", "lost"),
    [
        ("Running", Container("a", 100), [], False),
        ("Running", None, [150], False),
        ("Running", Container("b", 200), [150], False),
        ("Running", Container("b", 200), [], True),
        ("Running", Container("b", 200), [50, 250], True),
        ("Failed", None, [150], True),
        ("Deleted", None, [], True),
    ],
)
def test_only_a_power_cut_in_its_lifetime_may_end_a_container(phase, now, power_cuts, lost):
    assert any(promises.lost_pod("web", phase, Container("a", 100), now, power_cuts)) == lost


@pytest.mark.parametrize(
    ("state", "name", "false"),
    [
        ("RolledBack", "left@good", True),
        ("Refused", "left@masked", True),
        ("Inconclusive", "left@good", False),
        ("RolledBack", "left@crash", False),
    ],
)
def test_a_node_may_blame_only_a_bad_revision(state, name, false):
    claim = status(state, "base@good", name)
    assert any(promises.false_blame_by_node("n1", claim, REVISIONS)) == false


@pytest.mark.parametrize(
    ("state", "name", "pod", "false"),
    [
        ("Inconclusive", "left@good", "background/flaky", True),
        ("RollingBack", "left@typo", "background/flaky", True),
        ("Held", "left@good", "background/flaky", True),
        ("Trial", "left@good", "background/flaky", False),
        ("Inconclusive", "left@good", "default/web", False),
        ("RolledBack", "left@crash", "background/flaky", False),
    ],
)
def test_a_harmless_change_may_wait_for_background_pods_but_not_stop(state, name, pod, false):
    claim = status(state, name, error=NodeError(reason="PodsFailing", message="", pods=(pod,)))
    assert any(promises.stopped_for_background_pods("n1", claim, REVISIONS)) == false


def test_only_the_probe_pod_that_a_node_asks_for_is_wanted():
    old, new, other = (
        Pod(metadata=ObjectMeta(name=probe_pod_name(node, request)), spec=PodSpec(node_name=node))
        for node, request in (("n1", "old"), ("n1", "new"), ("n2", "old"))
    )
    asking = status("Trial", probe=ProbeRequest(id="new", image="pause"))
    assert promises.unwanted_probe_pods("n1", asking, [old, new, other]) == [old.metadata.name]
    assert promises.unwanted_probe_pods("n1", status("Promoted"), [new]) == [new.metadata.name]


def test_a_profile_may_blame_only_a_bad_revision():
    check = promises.false_blame_by_profile
    assert any(check(profile("Failed"), REVISIONS["left", "good"]))
    assert not any(check(profile("Inconclusive"), REVISIONS["left", "good"]))
    assert not any(check(profile("Failed"), REVISIONS["left", "crash"]))


@pytest.mark.parametrize(
    ("second", "orderly", "recoveries", "needless"),
    [
        ({"eventBurst": 2}, True, [], False),
        ({"eventBurst": 1}, True, [], True),
        ({"eventBurst": 1, "syncFrequency": "60s", "registryBurst": 9}, True, [], True),
        ({"eventBurst": 1}, False, [], False),
        ({"eventBurst": 1}, True, [95], False),
        ({"eventBurst": 1}, True, [10, 105], True),
    ],
)
def test_a_restart_must_change_a_value(second, orderly, recoveries, needless):
    first = KubeletEvent(0, {"eventBurst": 1})
    events = first, KubeletEvent(100, orderly=orderly), KubeletEvent(101, second)
    assert any(promises.needless_restart("n2", LOCAL, events, recoveries)) == needless


def test_a_value_without_effect_must_be_admitted():
    def silent(node, name, *admitted):
        values = tuple(UnappliedValue(field=each, rule="", message="") for each in admitted)
        claim = status("Promoted", name, unapplied=values)
        return any(promises.silent_no_ops_on_node(node, claim, REVISIONS))

    assert silent("n2", "left@masked")
    assert silent("n1", "left@typo")
    assert not silent("n2", "left@masked", "registryBurst")
    assert not silent("n1", "left@masked")
    masked = REVISIONS["left", "masked"]
    assert any(promises.silent_no_ops_in_profile(profile("Promoted"), masked))
    assert not any(promises.silent_no_ops_in_profile(profile("ValuesNotApplied"), masked))


def test_access_is_wrong_either_way():
    assert any(promises.wrong_access("n1", "GET /other", due=False, granted=True))
    assert any(promises.wrong_access("n1", "GET /own", due=True, granted=False))
    assert not any(promises.wrong_access("n1", "GET /other", due=False, granted=False))


def test_a_file_that_is_left_changed_or_gone_is_a_trace_and_fails_the_run(capsys):
    record = Record()
    record.check(Promise.TRACE, promises.differences({"/a": "1"}, {"/a": "1"}))
    assert not record.violated.is_set()
    record.check(
        Promise.TRACE, promises.differences({"/a": "1", "/b": "1"}, {"/a": "2", "/c": "d"})
    )
    assert record.violated.is_set()
    assert len(record.violations) == 3
    assert "Leaves no trace: /c is d, not absent" in capsys.readouterr().out
