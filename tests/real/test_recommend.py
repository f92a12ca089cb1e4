"""`recommend` saves a node with its own kernel from a load that made it fail. -s shows figures."""

import json
import re

import pytest
import yaml

from kubedial.api.core import NODES, PODS
from kubedial.api.report import NODE_REPORTS
from kubedial.engine.scalars import parse_quantity
from sandbox import Sandbox, product, vm, wait_for
from sandbox.dns import start_dns
from tests.real.bench import Bench

pytestmark = [pytest.mark.real, pytest.mark.extended, pytest.mark.timeout(1800)]

MIB = 2**20
TIMEOUT = 420
DAEMON_MIB = 800
DAEMON = f"""\
[Service]
ExecStart={product.BUNDLE_DIRECTORY}/bin/python3 -c \
"import signal; held = b'x' * ({DAEMON_MIB} << 20); signal.pause()"
[Install]
WantedBy=multi-user.target
"""
FILL = "fallocate -l {}M /ram/0 && echo full"
GROW = "for i in $(seq 100); do fallocate -l 8M /ram/$i; sleep 2; done; echo grown"
LOAD = {
    "steady": ("400Mi", f"{FILL.format(350)}; exec sleep 1d"),
    "leaky": ("100Mi", f"{FILL.format(1000)}; {GROW}; exec sleep 1d"),
}


def run_load(bench):
    """Let the pods grow while the daemon rests, and then start it. Return what that leads to."""
    bench.node.run("systemctl", "stop", "hungry")
    for name, (request, script) in LOAD.items():
        container = {
            "command": ["sh", "-c", script],
            "resources": {"requests": {"memory": request}},
            "volumeMounts": [{"name": "ram", "mountPath": "/ram"}],
        }
        volumes = [{"name": "ram", "emptyDir": {"medium": "Memory"}}]
        bench.pod(name, container, volumes=volumes, restartPolicy="Never")

    def find_eviction():
        status = bench.client.get(PODS.within("default"), "leaky").status
        return status.phase == "Failed" and f"{status.reason}: {status.message}"

    def has_grown():
        return "grown" in bench.cluster.run("kubectl", "logs", "leaky", check=False).stdout

    wait_for(lambda: find_eviction() or has_grown(), "the pod to grow", TIMEOUT)
    eviction, log = find_eviction(), bench.cluster.directory / "daemons/node-n1.log"
    began = len(log.read_text(errors="replace"))
    bench.node.run("systemctl", "start", "--no-block", "hungry")

    def find_failure():
        console = log.read_text(errors="replace")[began:]
        if killed := re.findall(r"ut of memory: Killed process \d+ \((.*?)\)", console):
            return f"the kernel killed {killed}"
        return not bench.client.get(NODES, "n1").ready and "the node is not Ready"

    return eviction or wait_for(lambda: find_failure() or find_eviction(), "an outcome", TIMEOUT)


def read_use(bench):
    return bench.client.get(NODE_REPORTS, "n1").status.host_use


def test_a_load_that_made_the_node_fail_is_evicted_once_the_advice_is_applied(monkeypatch):
    # On 2 GiB, this host would need more than the half of a node at which the advice stops.
    monkeypatch.setattr(vm, "MEMORY", "3G")
    with Sandbox("recommend-test") as cluster:
        node = cluster.add_node("n1", own_kernel=True)
        start_dns(cluster)
        product.install(cluster)
        bench = Bench(cluster, node)
        alone = wait_for(lambda: read_use(bench), "the first reading").memory_bytes.high
        node.write("/etc/systemd/system/hungry.service", DAEMON)
        node.run("systemctl", "enable", "--now", "hungry")
        enough = alone + (DAEMON_MIB - 100) * MIB
        wait_for(lambda: read_use(bench).memory_bytes.high > enough, "the daemon's use", TIMEOUT)
        use = read_use(bench)
        print(f"\nthe host used {alone // MIB}Mi, and with the daemon: {use}")
        assert (use.memory_bytes.high - alone) / MIB == pytest.approx(DAEMON_MIB, abs=100)
        assert all((use.millicores, use.pids, use.disk_bytes))
        assert "host-over-reservation" in cluster.run("kubedial", "audit").stdout

        node.sync()
        failure = run_load(bench)
        print(f"without a reservation: {failure}")
        assert not failure.startswith("Evicted")

        node.cut_power()
        cluster.kubectl("delete", "pod", *LOAD, "--force")
        node.power_on()
        wait_for(lambda: product.agent_pid(node), "the agent", TIMEOUT)
        cluster.configz("n1", TIMEOUT)
        wait_for(lambda: bench.client.get(NODES, "n1").ready, "the node", TIMEOUT)
        saved = json.loads(node.read("/var/lib/kubedial/meta/host-use.json"))
        assert saved["reported"]["minutes"] >= use.minutes, "the history outlasts a power cut"

        advice = cluster.run("kubedial", "recommend")
        print(advice.stdout, advice.stderr, sep="")
        profile = yaml.safe_load(advice.stdout)
        reserved = profile["spec"]["config"]["systemReserved"]["memory"]
        assert parse_quantity(reserved) > use.memory_bytes.high
        profile["spec"]["rollout"] = {"soak": "0s"}
        cluster.run("kubedial", "apply", "--yes", "-f-", input=json.dumps(profile), timeout=TIMEOUT)
        assert bench.configz()["systemReserved"]["memory"] == reserved

        outcome = run_load(bench)
        print(f"with the advice: {outcome}")
        assert outcome.startswith("Evicted: The node was low on resource: memory")
        assert bench.client.get(PODS.within("default"), "steady").ready
        held = ("systemctl", "show", "--value", "--property=MemoryCurrent", "hungry")
        wait_for(
            lambda: int(re.sub(r"\D", "", node.run(*held).stdout) or 0) > DAEMON_MIB * MIB,
            "the daemon's memory",
        )
        assert "oom_kill 0" in node.read("/proc/vmstat").splitlines()
