"""`recommend` takes a stock kubeadm node, and one that flags have opened, to a clean audit."""

import json

import pytest
import yaml

from sandbox import Sandbox, product
from tests.controller.harness import Installation
from tests.docs import manual

pytestmark = [pytest.mark.real, pytest.mark.extended]

OPEN = (
    "--anonymous-auth=true --authorization-mode=AlwaysAllow --read-only-port=10255 "
    "--streaming-connection-idle-timeout=0 --make-iptables-util-chains=false --event-qps=1 "
    "--rotate-certificates=false --tls-cipher-suites=TLS_RSA_WITH_AES_128_GCM_SHA256,"
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
)


def audit(cluster):
    return json.loads(cluster.run("kubedial", "audit", "-ojson", check=False).stdout)["findings"]


def roll_out_advice(cluster, *options):
    advice = cluster.run("kubedial", "recommend", *options)
    print(advice.stdout, advice.stderr)
    profiles = list(yaml.safe_load_all(advice.stdout))
    quick = [each | {"spec": each["spec"] | {"rollout": {"soak": "0s"}}} for each in profiles]
    text = yaml.safe_dump_all(quick)
    print(cluster.run("kubedial", "apply", "--yes", "-f-", input=text, timeout=400).stdout)
    return profiles


def test_the_advised_profiles_roll_out_and_leave_no_warning():
    with Sandbox("hardening-test") as cluster:
        cluster.add_nodes("stock", "open")
        cluster.node("open").write("/etc/default/kubelet", f'KUBELET_EXTRA_ARGS="{OPEN}"\n')
        cluster.node("open").run("systemctl", "restart", "kubelet")
        fleet = Installation(cluster)
        for node in cluster.nodes:
            product.install_agent(cluster, node)
        cluster.run_pods(1)
        fleet.await_agents("stock", "open")
        containers = product.list_containers(cluster)
        failed = {each["cis"] for each in audit(cluster) if "cis" in each}
        assert failed >= {f"4.2.{item}" for item in (1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14)}

        profiles = roll_out_advice(cluster, "--harden")
        roll_out_advice(cluster)

        (stock,) = (each["spec"] for each in profiles if each["spec"]["nodeNames"] == ["stock"])
        example = yaml.safe_load((manual.ROOT / "examples/tasks/hardened.yaml").read_text())
        assert stock["config"] == example["spec"]["config"]
        assert product.list_containers(cluster) == containers
        # The nodes share this machine's disk, so each counts all that is on it as its host's.
        left = [each for each in audit(cluster) if "ephemeral-storage" not in each["field"]]
        assert {each["rule"] for each in left} == {
            "serving-certificate-self-signed",
            "kernel-settings-rewritten",
        }
        print(cluster.run("kubedial", "audit", check=False).stdout)
