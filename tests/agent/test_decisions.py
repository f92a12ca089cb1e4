import itertools
from unittest import mock

import pytest

from kubedial.agent.decide.state import Idle, Soaking, UndoWaiting, VerifyingUndo
from kubedial.agent.decide.step import Action, step
from kubedial.api.meta import find_condition
from kubedial.api.reasons import REASONS, node_error
from kubedial.engine.change.gate import NO_ROOM_FOR_PROBE
from tests.agent import world as kubelet
from tests.agent.world import World

STATIC_CPU = {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "1"}}


@pytest.fixture
def world():
    return World()


def names(status):
    return status.assigned.name, status.active.name, status.last_known_good.name


def test_a_node_without_an_assignment_reports_its_local_configuration(world):
    assert world.status.state == "Promoted"
    assert names(world.status) == ("local", "local", "local")


def test_a_healthy_change_is_promoted_after_its_soak_and_not_before(world):
    world.assign(150, soak="1m")
    assert (world.status.state, world.max_pods) == ("Trial", 150)
    assert names(world.status) == ("p@150", "p@150", "local")
    assert 60 <= world.run_until("Promoted", 70) <= 61
    assert names(world.status) == ("p@150", "p@150", "p@150")
    assert (world.restarts, world.status.unchanged, world.status.trial) == (1, False, None)


def test_a_trial_writes_its_status_only_when_something_happens(world):
    world.assign(150, soak="10m")
    world.run(700)
    assert [status.state for status in world.statuses] == ["Promoted", "Trial", "Trial", "Promoted"]


def test_transition_times_move_only_on_a_transition(world):
    def times():
        return {each.type: each.last_transition_time for each in world.status.conditions}

    first = times()
    world.run(5)
    world.promote(150)
    assert [name for name in first if first[name] != times()[name]] == ["Ready"]


def test_the_same_effective_configuration_restarts_nothing(world):
    world.assign(110)
    assert (world.status.state, world.status.unchanged, world.restarts) == ("Promoted", True, 0)
    assert names(world.status) == ("p@110", "p@110", "p@110")


def test_an_invalid_change_is_refused_without_touching_the_kubelet(world):
    world.assign(kubelet.INVALID)
    assert (world.status.state, world.status.error.field) == ("Refused", "maxPods")
    assert (world.restarts, world.drop_in) == (0, "")


@pytest.mark.parametrize(
    ("value", "state", "reason", "seconds"),
    [
        (kubelet.CRASHES, "RolledBack", "KubeletCrashed", 0),
        (kubelet.CRASHES_LATE, "RolledBack", "KubeletCrashed", 5),
        (kubelet.HANGS, "RolledBack", "KubeletUnhealthy", 30),
        (kubelet.LOSES_LEASE, "RolledBack", "LeaseNotRenewed", 30),
        (kubelet.REJECTS_POD, "RolledBack", "PodsLost", 1),
        (kubelet.LOSES_STATIC_POD, "Inconclusive", "StaticPodLost", 10),
        (kubelet.LOSES_DEVICES, "Inconclusive", "DevicesMissing", 60),
        (kubelet.UNREADIES_POD, "Inconclusive", "PodsNotReady", 120),
        (kubelet.CUTS_THE_NODE_OFF, "Inconclusive", "APIServerUnreachable", 120),
    ],
)
def test_a_change_that_does_harm_is_undone_once(world, value, state, reason, seconds):
    world.promote(150)
    world.assign(value)
    assert seconds <= world.run_until(state, 200) <= seconds + 1
    assert world.status.error.reason == reason
    assert names(world.status) == (f"p@{value}", "p@150", "p@150")
    world.run(300)
    assert (world.status.state, world.max_pods, world.restarts) == (state, 150, 3)


def test_a_crash_is_undone_without_the_api_server_and_quoted(world):
    world.assign(kubelet.CRASHES_LATE)
    world.api_up, world.config = False, None
    world.run(7)
    assert (world.phase, world.drop_in, world.status.state) == ("running", "", "RolledBack")
    assert world.status.error.message == "the kubelet exited: cannot run with 202"


@pytest.mark.parametrize("change", ["retry", "other layers", "acknowledge"])
def test_a_failure_is_remembered_until_something_relevant_changes(world, change):
    world.assign(kubelet.CRASHES)
    world.run_until("RolledBack", 5)
    world.promote(150)
    world.start_agent()
    world.assign(kubelet.CRASHES, soak="1h")
    assert (world.status.state, world.restarts) == ("RolledBack", 3)
    if change == "other layers":
        world.local = b"maxPods: 110"
    options = {"retry": {"retry": "1"}, "acknowledge": {"acknowledge": ("x",)}}.get(change, {})
    world.assign(kubelet.CRASHES, **options)
    assert (world.status.state, world.restarts) == ("Trial", 4)


def test_when_last_known_good_fails_too_the_node_is_at_fault_and_left_alone(world):
    world.broken = True
    world.assign(150)
    world.run_until("NodeFault", 5)
    world.run(300)
    assert (world.status.state, world.restarts, world.drop_in) == ("NodeFault", 2, "")
    assert find_condition(world.status.conditions, "KubeletHealthy").status == "False"
    world.broken = False
    world.run(60)
    assert (world.status.state, world.restarts) == ("Inconclusive", 2)


def test_a_node_that_was_down_before_condemns_nothing_and_catches_up(world):
    world.broken = True
    world.operator_restarts()
    world.assign(150)
    world.run(120)
    assert (world.status.state, world.restarts) == ("NodeFault", 2)
    world.broken = False
    world.run_until("Promoted", 30)
    assert world.max_pods == 150


def test_a_fix_reaches_a_kubelet_that_a_promoted_value_has_killed(world):
    world.assign(kubelet.CRASHES_LATE, soak="0s")
    world.run(8)
    assert (world.status.state, world.phase) == ("Promoted", "crashed")
    world.promote(150)
    assert (world.phase, world.max_pods) == ("running", 150)


def test_a_node_that_is_unwell_before_a_change_holds_it(world):
    world.loaded["maxPods"] = kubelet.LOSES_LEASE
    world.assign(150)
    assert (world.status.state, world.status.error.reason) == ("Held", "NodeUnhealthy")
    world.assign(150, acknowledge=("node-unhealthy",))
    assert world.status.state == "Trial"


def obstruct(reason):
    def begin(world):
        world.api_up, world.obstacle = False, node_error(reason, "what the server said")

    return begin, lambda world: setattr(world, "api_up", True)


OUTAGES = {
    "NodeDeleted": obstruct("NodeDeleted"),
    "CredentialsRefused": obstruct("CredentialsRefused"),
    "APIServerUnreachable": (
        lambda world: setattr(world, "api_up", False),
        lambda world: setattr(world, "api_up", True),
    ),
    "RuntimeDown": (
        lambda world: (setattr(world, "runtime_up", False), world.operator_restarts()),
        World.start_runtime,
    ),
    "KubeletStopped": (World.operator_stops, World.operator_restarts),
}


@pytest.mark.parametrize("reason", OUTAGES)
def test_an_outage_pauses_a_trial_for_as_long_as_it_lasts(world, reason):
    begin, end = OUTAGES[reason]
    world.assign(150, soak="1m")
    world.run(30)
    begin(world)
    world.run(901)
    assert (world.status.state, world.status.error.reason) == ("Trial", reason)
    assert world.status.trial.ends_at is None
    end(world)
    assert 30 <= world.run_until("Promoted", 60) <= 42
    assert world.restarts == 1


@pytest.mark.parametrize("reason", OUTAGES)
def test_an_outage_holds_a_change_that_has_not_begun(world, reason):
    begin, end = OUTAGES[reason]
    begin(world)
    world.assign(150)
    world.run(60)
    assert (world.status.state, world.status.error.reason, world.restarts) == ("Held", reason, 0)
    end(world)
    world.run_until("Promoted", 60)


INTERRUPTIONS = [World.reboot, World.operator_restarts, World.kill_kubelet]


@pytest.mark.parametrize("interrupt", INTERRUPTIONS)
@pytest.mark.parametrize(("times", "state"), [(2, "Promoted"), (3, "Inconclusive")])
def test_interruptions_are_never_blamed_but_the_third_ends_a_trial(world, interrupt, times, state):
    world.assign(150, soak="2m")
    for _ in range(times):
        world.run(20)
        interrupt(world)
    world.run_until(state, 150)
    assert world.max_pods == (150 if state == "Promoted" else 110)


LATE = [{"mount_takes": 3}, {"mount_takes": 25}, {"runtime_takes": 3}, {"runtime_takes": 25}]


@pytest.mark.parametrize("late", LATE)
def test_a_crash_from_before_the_node_was_ready_does_not_end_a_trial(world, late):
    world.assign(150, soak="1m")
    world.run(10)
    world.reboot(**late)
    world.run_until("Promoted", 120)
    assert (world.max_pods, world.restarts) == (150, 1)


@pytest.mark.parametrize("late", LATE)
def test_a_kubelet_that_systemd_gave_up_before_the_node_was_ready_is_undone_unblamed(world, late):
    world.assign(150, soak="1m")
    world.run(10)
    world.restart_delay = float("inf")
    world.reboot(**late)
    world.run_until("Inconclusive", 120)
    assert (world.phase, world.max_pods) == ("running", 110)


@pytest.mark.parametrize("has_start_limit", [False, True])
def test_a_stopped_kubelet_is_never_started_even_by_an_undo(world, has_start_limit):
    world.has_start_limit = has_start_limit
    world.assign(kubelet.CRASHES_LATE)
    world.restart = mock.Mock(side_effect=OSError("systemd does not answer"))
    world.run_until("RollingBack", 7)
    assert isinstance(world.agent.state.phase, VerifyingUndo)
    assert world.agent.state.restart_due
    world.operator_stops()
    del world.restart
    world.run(600)
    assert not world.agent.state.restart_due
    assert (world.phase, world.drop_in, world.restarts) == ("stopped", "", 1)
    world.operator_restarts()
    world.run_until("RolledBack", 5)


def test_a_serving_certificate_that_nobody_approves_is_waited_for_five_minutes(world):
    world.assign(kubelet.AWAITS_CERTIFICATE)
    world.run(290)
    assert (world.status.state, world.status.error.reason) == ("Trial", "ServingCertificatePending")
    world.run_until("RolledBack", 15)
    assert world.max_pods == 110


def test_a_change_that_would_cost_pods_is_held_until_they_have_gone(world):
    world.assign(1)
    world.run(100)
    error = world.status.error
    assert (world.status.state, error.pods, error.needs_drain) == ("Held", ("default/web",), True)
    assert world.restarts == 0
    del world.pods["web"]
    world.run_until("Promoted", 30)


def test_an_undo_waits_for_pods_while_the_kubelet_works(world):
    world.promote(2)
    world.assign(kubelet.UNREADIES_POD)
    world.pods["worker"] = ""
    world.run(200)
    assert (world.status.state, world.status.error.pods) == ("RollingBack", ("default/worker",))
    assert world.max_pods == kubelet.UNREADIES_POD
    del world.pods["worker"]
    world.run_until("Inconclusive", 20)


def test_an_undo_of_a_dead_kubelet_waits_for_nothing_and_names_its_cost(world):
    world.promote(2)
    world.assign(kubelet.CRASHES_LATE)
    world.pods["worker"] = ""
    world.run_until("RolledBack", 7)
    assert world.status.error.pods == ("default/worker",)


def test_a_cpu_policy_needs_a_drain_and_a_fresh_checkpoint_both_ways(world):
    world.run(1)
    world.assign(STATIC_CPU | {"maxPods": kubelet.CRASHES_LATE})
    assert (world.status.state, world.status.error.reason) == ("Held", "DrainRequired")
    world.pods, world.cordoned = {}, True
    world.run(3)
    assert (world.phase, world.cpu_checkpoint) == ("running", "static")
    world.run_until("RolledBack", 10)
    assert (world.phase, world.cpu_checkpoint) == ("running", "none")


def test_a_checkpoint_that_the_old_kubelet_wrote_again_is_no_fault_of_the_change(world):
    world.pods, world.cordoned = {}, True
    world.assign(STATIC_CPU)
    world.cpu_checkpoint = "none"
    world.run_until("Promoted", 20)


def test_a_newer_revision_supersedes_a_trial_and_restarts_the_clock(world):
    world.assign(150, soak="1m")
    world.run(50)
    world.assign(150, name="same-values", soak="1m")
    assert world.run_until("Promoted", 70) >= 60
    assert (world.restarts, world.status.unchanged) == (1, False)
    assert "p@150" not in {status.last_known_good.name for status in world.statuses}


def test_returning_to_last_known_good_needs_no_soak(world):
    world.assign(150, soak="1h")
    world.run(5)
    world.assign(None, soak="1h")
    assert world.run_until("Promoted", 5) > 0
    assert world.drop_in == ""


def test_a_missing_object_keeps_what_runs(world):
    world.promote(150)
    world.config = None
    world.start_agent()
    world.run(100)
    assert (world.max_pods, world.restarts) == (150, 1)


def test_a_frozen_node_starts_and_promotes_nothing_but_is_still_saved_from_a_crash(world):
    world.assign(150, frozen=True)
    assert (world.status.state, world.restarts) == ("Frozen", 0)
    world.assign(kubelet.CRASHES_LATE, soak="0s")
    world.assign(kubelet.CRASHES_LATE, soak="0s", frozen=True)
    world.run(4)
    assert names(world.status) == ("p@202", "p@202", "local")
    world.run_until("RolledBack", 3)


def test_a_paused_agent_touches_nothing(world):
    world.assign(kubelet.CRASHES)
    world.paused = True
    world.run(60)
    assert (world.status.state, world.restarts, world.phase) == ("Frozen", 1, "crashed")
    world.paused = False
    world.run_until("RolledBack", 2)


def test_a_trial_ends_if_the_kubelet_is_started_without_its_file(world):
    world.assign(150)
    world.drop_in = ""
    world.operator_restarts()
    world.run_until("Inconclusive", 5)
    assert (world.max_pods, world.drop_in, world.restarts) == (110, "", 1)


def test_a_file_that_is_swapped_without_a_restart_is_only_put_back(world):
    world.assign(150)
    world.drop_in = ""
    world.run_until("Promoted", 20)
    assert ("maxPods: 150" in world.drop_in, world.restarts) == (True, 1)


def test_a_full_disk_holds_a_change_but_not_an_undo(world):
    world.promote(150)
    world.disk_full = True
    world.assign(kubelet.CRASHES_LATE)
    assert (world.status.state, world.status.error.reason) == ("Held", "NodeUnwritable")
    world.disk_full = False
    world.run_until("Trial", 5)
    world.disk_full = True
    world.run_until("RolledBack", 7)
    assert (world.phase, world.max_pods) == ("running", 150)


def test_a_restart_token_from_before_the_store_is_not_acted_on():
    world = World()
    world.saved = None
    world.start_agent()
    world.assign(None, restart="old")
    assert world.agent.state.restart_token == "old"
    assert (world.status.state, world.restarts) == ("Promoted", 0)


def test_a_node_that_keeps_dropping_out_is_not_promoted(world):
    world.assign(kubelet.FLAPS, soak="10m")
    world.run_until("Inconclusive", 200)
    assert world.max_pods == 110


def test_a_bug_in_a_review_holds_a_change_but_never_an_undo(world):
    world.assign(kubelet.CRASHES_LATE)
    world.read_facts = None
    world.assign(150)
    assert (world.status.state, world.status.error.reason) == ("Held", "AgentError")
    world.run(7)
    assert (world.phase, world.drop_in) == ("running", "")


def test_a_failure_after_someone_elses_edit_is_not_blamed_on_the_change(world):
    world.assign(kubelet.CRASHES_LATE)
    world.local = b"maxPods: 110"
    world.run_until("Inconclusive", 7)


def test_nothing_is_refused_while_the_runtime_is_down(world):
    world.runtime_up = False
    world.assign(kubelet.INVALID)
    assert (world.status.state, world.status.error.reason) == ("Held", "RuntimeDown")


@pytest.mark.parametrize(
    ("marked", "credentials", "max_pods"),
    [(False, "first", 150), (True, "new", 150), (False, "", 110)],
)
def test_only_a_lost_marker_and_lost_credentials_together_are_a_reset(
    world, marked, credentials, max_pods
):
    world.promote(150)
    world.operator_stops()
    world.config, world.marked, world.kubeconfig_digest = None, marked, credentials
    world.run(1)
    world.operator_restarts()
    world.run(5)
    assert (world.max_pods, world.restarts, world.status.state) == (max_pods, 1, "Promoted")


def test_a_lost_pod_is_noticed_in_its_replacement(world):
    world.pods["daemon-1"] = ""
    world.assign(150)
    del world.pods["daemon-1"]
    world.pods |= {"daemon-2": "OutOfcpu", "stranger": "OutOfcpu"}
    world.run_until("RolledBack", 5)
    assert world.status.error.pods == ("default/daemon-2",)


@pytest.mark.parametrize(
    ("reserved", "message", "state"),
    [
        ("memory", "The node was low on resource: memory.", "RolledBack"),
        ("cpu", "The node was low on resource: memory.", "Inconclusive"),
        ("ephemeral-storage", 'Usage of EmptyDir volume "a" exceeds the limit "1Mi".', "Promoted"),
    ],
)
def test_an_eviction_is_blamed_only_for_what_the_change_made_scarcer(
    world, reserved, message, state
):
    world.assign({"kubeReserved": {reserved: "1"}})
    world.pods["web"] = f"Evicted: {message}"
    world.run_until(state, 15)


def test_a_pod_that_a_reboot_fails_condemns_nothing(world):
    world.assign(150)
    world.reboot()
    world.pods["web"] = "UnexpectedAdmissionError"
    world.run_until("Promoted", 40)


def test_each_symptom_gets_its_own_timeout(world):
    world.assign(kubelet.UNREADIES_POD)
    world.run(60)
    world.loaded["maxPods"] = kubelet.HANGS
    world.run(1)
    world.loaded["maxPods"] = 150
    world.run_until("Promoted", 15)


def test_a_kubelet_that_is_killed_at_every_start_is_not_waited_for_for_ever(world):
    world.assign(150)
    while world.status.state == "Trial":
        world.kill_kubelet()
        world.run(2)
        world.operator_restarts()
        world.loaded["maxPods"] = kubelet.HANGS
        world.run(2)
        assert world.now < 1300
    world.operator_restarts()
    world.run_until("Inconclusive", 5)


def held_undo(world):
    world.promote(2)
    world.assign(kubelet.UNREADIES_POD)
    world.pods["worker"] = ""
    world.run_until("RollingBack", 130)


def test_a_waiting_undo_goes_ahead_once_the_node_is_being_lost(world):
    held_undo(world)
    world.loaded["maxPods"] = kubelet.LOSES_LEASE
    world.run_until("RolledBack", 40)


def test_a_waiting_undo_is_called_off_when_its_cause_passes(world):
    held_undo(world)
    world.loaded["maxPods"] = 150
    world.run_until("Promoted", 15)


def test_the_operator_can_call_a_waiting_undo_off(world):
    held_undo(world)
    world.assign(kubelet.UNREADIES_POD, acknowledge=("pods-not-ready",))
    world.run_until("Promoted", 15)


def test_a_working_kubelet_is_not_restarted_into_a_configuration_that_cannot_start(world):
    world.assign(kubelet.UNREADIES_POD)
    world.local = b"oomScoreAdj: 9999"
    world.run(300)
    assert (world.status.state, world.restarts) == ("RollingBack", 1)
    assert world.status.error.reason == "LocalConfigInvalid"


def test_a_freeze_does_not_keep_a_change_that_took_the_api_server_down(world):
    world.assign(kubelet.LOSES_STATIC_POD)
    world.assign(kubelet.LOSES_STATIC_POD, frozen=True)
    world.api_up = False
    world.run_until("Inconclusive", 15)


def test_a_kubelet_that_hangs_is_not_called_healthy(world):
    world.loaded["maxPods"] = kubelet.HANGS
    world.run(1)
    assert find_condition(world.status.conditions, "KubeletHealthy").reason == "Unresponsive"


def test_a_parked_node_says_that_it_could_go_and_waits(world):
    world.assign(150, parked=True)
    world.run(60)
    assert (world.status.state, world.status.error.reason, world.restarts) == (
        "Held",
        "AwaitingTurn",
        0,
    )


def test_an_error_in_the_check_of_a_new_binary_leaves_no_trial_unwatched(world):
    world.assign(kubelet.CRASHES_LATE)
    world.binary_digest, world.ask_binary = "upgraded", None
    world.run_until("RolledBack", 7)
    assert (world.phase, world.drop_in) == ("running", "")


def test_an_empty_rule_overrides_no_check(world):
    world.assign(150, acknowledge=("",))
    assert world.agent.state.trial.acknowledged == ()
    world.assign(kubelet.CRASHES, acknowledge=("",))
    world.run_until("RolledBack", 2)


@pytest.mark.parametrize(
    ("value", "state"), [(150, "Promoted"), (kubelet.CRASHES, "RolledBack"), (1, "RolledBack")]
)
def test_a_value_that_was_promoted_unused_gets_a_trial_at_its_first_use(world, value, state):
    world.flags = ("--max-pods=50",)
    world.operator_restarts()
    world.run(1)
    world.assign(value, acknowledge=("value-masked",))
    assert (world.status.state, world.restarts) == ("Promoted", 0)
    assert [each.rule for each in world.status.unapplied] == ["value-masked"]
    world.flags = ()
    world.operator_restarts()
    world.run(1)
    assert world.status.state != "Promoted"
    world.run_until(state, 15)
    assert (world.phase, world.max_pods) == ("running", 150 if value == 150 else 110)


@pytest.mark.parametrize(
    ("seconds", "acknowledge", "state"),
    [(80, (), "Promoted"), (600, (), "RolledBack"), (600, ("lease-too-long",), "Promoted")],
)
def test_no_soak_is_so_short_that_an_overlong_lease_passes(world, seconds, acknowledge, state):
    world.assign({"nodeLeaseDurationSeconds": seconds}, soak="0s", acknowledge=acknowledge)
    world.run_until(state, 5)


def test_a_slow_start_is_not_blamed_if_last_known_good_is_slow_too(world):
    world.assign(kubelet.HANGS)
    world.run_until("RollingBack", 35)
    world.loaded["maxPods"] = kubelet.HANGS
    world.run(20)
    del world.loaded["maxPods"]
    world.run_until("Inconclusive", 2)


def test_a_start_that_is_under_way_is_not_blamed_on_the_change_that_follows(world):
    world.restart = lambda set_aside: world._enter("starting")
    world.assign(kubelet.CRASHES)
    fatal = world.drop_in
    world.assign(150)
    assert (world.status.error.reason, world.drop_in) == ("KubeletStarting", fatal)
    del world.restart
    world.operator_restarts()
    world.run_until("Promoted", 20)
    assert world.max_pods == 150


def test_a_failed_change_goes_through_each_phase_in_turn(world):
    world.promote(2)
    phases = [type(world.agent.state.phase)]
    world.assign(kubelet.UNREADIES_POD)
    world.pods["worker"] = ""
    for second in range(200):
        if second == 150:
            del world.pods["worker"]
        world.run(0.5)
        world.now += 0.5
        phases.append(type(world.agent.state.phase))
    assert [phase for phase, _ in itertools.groupby(phases)] == [
        *(Idle, Soaking, UndoWaiting, VerifyingUndo, Idle)
    ]


def test_a_step_changes_nothing_and_saves_before_it_touches_the_kubelet(world):
    world.paused = True
    world.assign(150)
    world.paused, writes = False, world.writes
    inputs = (world.agent.state, world.agent.memory, world._observe(), world._view(), world.config)
    taken = step(*inputs)
    assert (taken, world.writes) == (step(*inputs), writes)
    assert (taken.begins_change, taken.requeue_after) == (True, 0.3)
    assert taken.actions == [
        *(Action.UPDATE_FALLBACK, Action.SAVE_STATE, Action.WRITE_DROP_IN),
        *(Action.RESTART_KUBELET, Action.SAVE_STATE),
    ]


def test_the_checks_before_a_restart_object_in_their_order(world):
    asked, ask = [], world.ask_binary
    world.ask_binary = lambda inputs: asked.append(inputs) or ask(inputs)
    values = {"maxPods": kubelet.REFUSED_BY_THE_BINARY, "oomScoreAdj": 9999, "readOnlyPort": 1}
    world.local = b"syncFrequency: 2m"

    def reason():
        world.assign(dict(values))
        return world.status.error.reason

    assert reason() == "PolicyForbids"
    del values["readOnlyPort"]
    assert reason() == "PendingEdits"
    world.operator_restarts()
    world.run(1)
    assert reason() == "InvalidConfiguration"
    assert asked == []
    del values["oomScoreAdj"]
    assert reason() == "KubeletRefuses"
    assert (world.status.error.field, world.restarts) == ("maxPods", 0)


def test_a_value_that_a_new_binary_refuses_is_left_out_and_said_so(world):
    world.promote({"maxPods": 150, "podsPerCore": 50})
    world.binary_digest = "upgraded"
    world.ask_binary = lambda inputs: "no maxPods" if "maxPods: " in inputs.drop_in else None
    world.run(1)
    assert ("maxPods: " in world.drop_in, "podsPerCore: " in world.drop_in) == (False, True)
    assert [(each.field, each.rule) for each in world.status.unapplied] == [
        ("maxPods", "value-left-out")
    ]


def test_a_node_without_room_for_a_probe_is_overridden_by_the_rule_that_the_manual_gives():
    assert NO_ROOM_FOR_PROBE.rule == REASONS[NO_ROOM_FOR_PROBE.reason].rule
