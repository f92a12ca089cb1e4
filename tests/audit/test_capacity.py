"""What the audit makes of the hosts' use."""

import msgspec

from kubedial.audit.results import Split, parse_audit
from kubedial.kube.summary import Summary
from tests.audit.fleets import GIB, Survey

MIB = 2**20


def overuse(survey):
    return {
        f.nodes: f.message for f in survey.audit().findings if f.rule == "host-over-reservation"
    }


def test_hosts_that_use_more_than_is_reserved_are_named_together():
    survey = Survey().add("n", 4).using("n-0", 1100).using("n-1", 1500).using("n-2", 1000)
    assert overuse(survey) == {
        ("n-0", "n-1"): "the host uses up to 1500Mi of memory outside pods, and 1024Mi is reserved"
    }


def test_cpu_counts_only_from_an_agents_history():
    survey = Survey().add("n", 2).using("n-0", 9, 300).using("n-1", 9, 300, source="kubelet")
    assert list(overuse(survey)) == [("n-0",)]


def test_a_pool_is_split_node_by_node_and_survives_saving():
    survey = Survey().add("n", 3, labels={"pool": "a"}).add("other")
    audit = survey.using("n-0", 2148, requested="4Gi").using("n-1", 100).audit()
    assert [(p.label, len(p.nodes), p.unmeasured) for p in audit.pools] == [
        *(("pool=a", 3, 1), (None, 1, 1))
    ]
    assert audit.pools[0].resources["memory"] == Split(
        capacity=48 * GIB,
        reserved=3 * 1124 * MIB,
        host=2248 * MIB,
        host_beyond_reserved=GIB,
        requested=4 * GIB,
        free=43 * GIB - 3 * 1124 * MIB,
    )
    assert parse_audit("saved", msgspec.json.encode(audit)).pools == audit.pools


def test_a_summary_gives_the_nodes_use_less_that_of_pods_and_images():
    def cgroup(memory, cpu):
        return {"memory": {"workingSetBytes": memory}, "cpu": {"usageNanoCores": cpu * 10**6}}

    node = cgroup(900, 500) | {"systemContainers": [{"name": "pods"} | cgroup(600, 380)]}
    node["fs"] = {"capacityBytes": 1000, "availableBytes": 400}
    node["runtime"] = {"imageFs": {"capacityBytes": 1000, "usedBytes": 250}}
    pods = [{"ephemeral-storage": {"usedBytes": 50}}]
    use = msgspec.convert({"node": node, "pods": pods}, Summary).compute_host_use()
    assert (use.memory_bytes.high, use.millicores.high, use.disk_bytes.high) == (300, 120, 300)
    assert msgspec.convert({"node": cgroup(9, 9)}, Summary).compute_host_use().memory_bytes is None
