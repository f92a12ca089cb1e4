"""Which of the things that happen to pods in a trial stop it, and which do not."""

import random

import pytest

from kubedial.engine.change.policy import Policy
from tests.agent.busy_node import DAY, BusyNode

CHANGE = {"maxPods": 150}


@pytest.fixture
def node():
    return BusyNode()


def begin(node, config=CHANGE, soak="2m"):
    node.assign(config, soak=soak)
    node.run(5)


def verdict(node):
    while node.status.state in ("Trial", "RollingBack"):
        assert node.now < 3000, node.status
        node.run(1)
    error = node.status.error
    return (node.status.state, error.reason) if error else node.status.state


def test_restarts_between_two_looks_are_all_counted(node):
    pod = node.add_service("api")
    begin(node)
    pod.exit().exit().exit()
    assert verdict(node) == ("Inconclusive", "PodsFailing")
    assert "3 times; exit code 1): default/api-0" in node.status.error.message


def test_a_healthy_look_forgets_no_restart(node):
    pod = node.add_service("api")
    begin(node)
    pod.exit()
    node.run(60)
    pod.exit()
    assert verdict(node) == ("Inconclusive", "PodsFailing")


def test_a_pod_that_is_ready_only_now_and_then_runs_out_of_time(node):
    pod = node.add_service("api")
    begin(node, soak="10m")
    for _ in range(3):
        pod.ready = False
        node.run(50)
        pod.ready = True
        node.run(5)
    assert verdict(node) == ("Inconclusive", "PodsNotReady")


def test_a_restart_at_the_end_of_the_soak_is_waited_out(node):
    pod = node.add_service("api")
    begin(node, soak="10s")
    pod.exit()
    node.run(20)
    pod.exit()
    assert verdict(node) == ("Inconclusive", "PodsFailing")


def test_one_restart_each_in_several_workloads_is_a_pattern(node):
    pods = [node.add_service(name) for name in "abcde"]
    begin(node)
    for pod in pods[:3]:
        pod.exit()
    assert verdict(node) == ("Inconclusive", "PodsFailing")


@pytest.mark.parametrize(
    ("config", "expected"),
    [({"kubeReserved": {"memory": "1Gi"}}, ("Inconclusive", "PodsFailing")), (CHANGE, "Promoted")],
)
def test_one_oom_kill_is_enough_only_if_the_change_took_memory(node, config, expected):
    pod = node.add_service("api")
    begin(node, config)
    pod.exit(137, "OOMKilled")
    assert verdict(node) == expected


@pytest.mark.parametrize(
    ("at_limit", "expected"),
    [
        ({"once"}, ("RolledBack", "PidLimitReached")),
        (None, ("Inconclusive", "PodsFailing")),
        (set(), "Promoted"),
    ],
    ids=["at the limit", "the kernel does not tell", "below the limit"],
)
def test_a_pod_that_fails_under_a_lowered_pid_limit_and_is_deleted(node, at_limit, expected):
    begin(node, {"podPidsLimit": 50})
    node.add_pod("once", policy="Never").exit(2).delete()
    node.at_pid_limit = at_limit
    assert verdict(node) == expected


@pytest.mark.parametrize(
    ("owner", "expected"),
    [("ReplicaSet/api", ("Inconclusive", "PodsNotReady")), ("ReplicaSet/new", "Promoted")],
)
def test_a_new_pod_that_cannot_start_counts_if_its_workload_ran_here(node, owner, expected):
    node.add_service("api")
    begin(node, soak="10s")
    node.add_pod("later", owner, stuck_in="ContainerCreating")
    assert verdict(node) == expected


@pytest.mark.parametrize(
    ("exit_codes", "expected"),
    [
        ((1, 1, 1), ("Inconclusive", "PodsFailing")),
        ((1, 1), "Promoted"),
        ((1, 1, 1, 0), "Promoted"),
    ],
)
def test_a_cron_job_counts_if_it_used_to_succeed_and_now_always_fails(node, exit_codes, expected):
    node.add_job("report").exit(0)
    begin(node)
    for code in exit_codes:
        node.add_job("report").exit(code)
        node.run(10)
    assert verdict(node) == expected


def test_a_workload_that_restarts_far_more_than_it_used_to_counts(node):
    pod = node.add_service("api", restarts=23).exit(ago=3000)
    begin(node)
    for _ in range(3):
        pod.exit()
        node.run(10)
    assert verdict(node) == ("Inconclusive", "PodsFailing")


def test_pods_that_fail_after_a_reboot_are_given_time(node):
    pods = [node.add_service(name) for name in "abc"]
    begin(node)
    node.reboot()
    for pod in pods * 2:
        pod.exit(255, "Unknown")
        node.run(5)
    assert verdict(node) == "Promoted"


@pytest.mark.parametrize("end", [{"code": 255, "reason": "Unknown"}, {"ago": 20}])
def test_failures_from_before_the_change_that_are_reported_late_do_not_count(node, end):
    pods = [node.add_service(name) for name in "abc"]
    begin(node)
    for pod in pods:
        pod.exit(**end)
    assert verdict(node) == "Promoted"


def live_through_a_busy_soak(seed, harm=lambda node, steady: None):
    """Ten minutes on a node where something is always failing for reasons of its own."""
    rng, node = random.Random(seed), BusyNode()
    steady = [node.add_service(f"steady{number}") for number in range(4)]
    looping = node.add_service("looping", restarts=200).exit(ago=rng.uniform(0, 300), back_off=300)
    # It restarts about every 20 minutes, so it may well look fine when the trial begins.
    leaky = node.add_service("leaky", restarts=DAY // 1200)
    leaky.exit(137, "OOMKilled", ago=(leaked := rng.uniform(0, 1200)))
    node.add_pod("typo", "ReplicaSet/typo", age=DAY, stuck_in="ImagePullBackOff")
    jobs = [node.add_job("flaky").exit(rng.random() < 0.3)]
    node.assign(CHANGE, soak="10m")
    for second in range(0, 900, 10):
        if node.status.state != "Trial":
            break
        if node.now >= looping.down_until:
            looping.exit(back_off=300)
        if (second + leaked) % 1200 < 10:
            leaky.exit(137, "OOMKilled")
        if second % 60 == 0:
            jobs.append(node.add_job("flaky").exit(rng.random() < 0.3))
            jobs.pop(0).delete()
        if rng.random() < 0.1:
            node.add_pod(f"ci-{second}", policy="Never").exit(rng.choice((0, 1, 137))).delete()
        if second == 300:
            harm(node, steady)
        node.now += 9.5
        node.run(0.5)
    return verdict(node)


def test_a_busy_node_does_not_stop_a_harmless_change():
    assert {live_through_a_busy_soak(seed) for seed in range(40)} == {"Promoted"}


def test_a_busy_node_does_not_hide_harm():
    for seed in range(10):
        found = live_through_a_busy_soak(seed, lambda node, steady: steady[0].exit().exit())
        assert found == ("Inconclusive", "PodsFailing")


def test_a_retry_does_not_take_the_harm_of_the_first_try_for_normal(node):
    pod = node.add_service("api")
    for retry in ("", "1"):
        node.assign(CHANGE, soak="2m", retry=retry)
        node.run(5)
        pod.exit().exit()
        assert verdict(node) == ("Inconclusive", "PodsFailing")
        node.run(60)


def test_readiness_is_watched_although_the_last_restart_has_just_renewed_it(node):
    pod = node.add_service("api")
    node.promote(140)
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": node._date(node.now)}
    pod.more_status = {"conditions": [ready]}
    node.run(30)
    begin(node, soak="5m")
    pod.more_status, pod.ready = {}, False
    assert verdict(node) == ("Inconclusive", "PodsNotReady")


def test_a_sidecar_that_is_killed_when_its_job_has_succeeded_is_no_failure(node):
    pod = node.add_pod("backup-x", "Job/backup", "OnFailure", age=30)
    begin(node)
    pod.phase, pod.last_end = "Succeeded", {"exitCode": 0}
    killed = {"exitCode": 143, "finishedAt": node._date(node.now)}
    pod.more_status = {"initContainerStatuses": [{"state": {"terminated": killed}}]}
    assert verdict(node) == "Promoted"


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0, ("Inconclusive", "PodsFailing")), (70, "Promoted")]
)
def test_a_running_job_that_is_killed_counts_only_just_after_the_restart(node, seconds, expected):
    pod = node.add_pod("build", policy="Never", age=30)
    begin(node)
    node.run(seconds)
    pod.exit(143)
    assert verdict(node) == expected


def test_a_pod_that_is_stuck_after_its_init_container_counts(node):
    node.add_service("api")
    begin(node, soak="5m")
    done = {"containerID": "id", "state": {"terminated": {"exitCode": 0}}}
    pod = node.add_pod("api-1", "ReplicaSet/api", stuck_in="CreateContainerError")
    pod.more_status = {"initContainerStatuses": [done]}
    assert verdict(node) == ("Inconclusive", "PodsNotReady")


def test_new_pods_may_restart_once_if_their_siblings_did(node):
    node.add_service("api").exit(ago=DAY - 5)
    begin(node)
    for number in (1, 2):
        node.add_pod(f"api-{number}", "ReplicaSet/api").exit()
    assert verdict(node) == "Promoted"


def test_a_pod_that_goes_on_failing_after_a_reboot_is_waited_out(node):
    pod = node.add_service("api")
    begin(node, soak="1m")
    node.reboot()
    node.run(2)
    while node.status.state == "Trial":
        pod.exit()
        node.run(10)
    assert verdict(node) == ("Inconclusive", "PodsFailing")


def test_a_corrected_change_is_not_blamed_for_what_the_last_one_evicted(node):
    begin(node, {"kubeReserved": {"memory": "3Gi"}})
    pod = node.add_pod("big", phase="Failed", reason="Evicted")
    pod.more_status = {"message": "The node was low on resource: memory."}
    pod.delete()
    node.run(0.5)
    assert node.status.state == "RollingBack"
    begin(node, {"kubeReserved": {"memory": "100Mi"}})
    assert verdict(node) == "Promoted"


@pytest.mark.parametrize(
    ("crashes", "expected"), [(1, "Promoted"), (0, ("Inconclusive", "PodsFailing"))]
)
def test_a_reboot_does_not_hide_that_a_pod_was_crashing_before(node, crashes, expected):
    pod = node.add_pod("api-0", "ReplicaSet/api", age=90, restarts=crashes)
    pod.exit(255, "Unknown", ago=5)
    begin(node)
    pod.exit().exit()
    assert verdict(node) == expected


@pytest.mark.parametrize(
    ("restarts", "expected"), [(4, "Promoted"), (1, ("Inconclusive", "PodsFailing"))]
)
def test_a_young_pod_with_no_last_state_is_judged_by_its_restarts(node, restarts, expected):
    pod = node.add_pod("api-0", "ReplicaSet/api", age=120, restarts=restarts)
    begin(node)
    pod.exit().exit()
    assert verdict(node) == expected


def test_a_new_pod_that_is_rejected_for_its_sysctls_undoes_a_change_to_them(node):
    node.policy = Policy(allow=("allowedUnsafeSysctls",))
    begin(node, {"allowedUnsafeSysctls": ["net.core.somaxconn"]})
    node.add_pod("tuned", phase="Failed", reason="SysctlForbidden")
    assert verdict(node)[1] == "PodsFailing"
