"""Checks on metrics, with a real Prometheus that scrapes an application on real nodes.

The application reads its kubelet's read-only port. Closing that port harms nothing else: the node
stays healthy and the pod Ready, so only the application's own metric shows it.
"""

import json

import pytest

from kubedial.api.core import PODS
from sandbox import IMAGE, Sandbox, product, prometheus, wait_for
from sandbox.prometheus import Prometheus
from tests.controller.harness import Installation, manifest
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

NODES = ["n1", "n2"]
SERVER = f"--prometheus-url={prometheus.URL}"
HARMFUL = {"readOnlyPort": 0}
CHECK = {"name": "reads", "query": 'app_read_ok{node=~"$nodes"}', "min": 1}
CHECK |= {"delay": "3s", "failAfter": "3s"}
RULE = {"alert": "AppCannotRead", "expr": "app_read_ok == 0"}
ALERT = {"name": "alerts", "alerts": [RULE["alert"]], "delay": "3s", "failAfter": "3s"}
# A restart of the kubelet closes the port for a moment, which the application rides out.
APP = r"""
mkdir /tmp/www; cd /tmp/www; httpd -p 8080; misses=0
while :; do
  nc -w 1 $HOST 10255 </dev/null >/dev/null && misses=0 || misses=$((misses + 1))
  nc -w 1 $HOST 10250 </dev/null >/dev/null || misses=0
  echo "app_read_ok{node=\"$NODE\"} $((misses < 4))" > new; mv new metrics; sleep 1
done
"""


def run_app(fleet, node):
    environment = {"HOST": fleet.cluster.node(node).address, "NODE": node}
    container = {"name": "app", "image": IMAGE, "command": ["sh", "-c", APP]}
    container["env"] = [{"name": name, "value": value} for name, value in environment.items()]
    spec = {"nodeName": node, "containers": [container]}
    fleet.client.create(PODS.within("default"), {"metadata": {"name": f"app-{node}"}, "spec": spec})
    ask = ("get", "pod", f"app-{node}", "-o=jsonpath={.status.podIP}")
    return wait_for(lambda: fleet.cluster.kubectl(*ask), "the pod's address") + ":8080"


@shared_fixture
def shared():
    with Sandbox("test-checks") as cluster:
        nodes = cluster.add_nodes(*NODES)
        fleet = Installation(cluster, SERVER)
        for node in nodes:
            path = "/var/lib/kubelet/config.yaml"
            node.write(path, f"{node.read(path)}readOnlyPort: 10255\n")
            node.run("systemctl", "restart", "kubelet")
            product.install_agent(cluster, node)
        rules = cluster.directory / "rules.yaml"
        rules.write_text(json.dumps({"groups": [{"name": "app", "rules": [RULE]}]}))
        targets = [run_app(fleet, name) for name in NODES]
        fleet.prometheus = Prometheus(cluster).start({"app": targets}, [rules])
        fleet.await_agents(*NODES)
        yield fleet


@pytest.fixture
def fleet(shared):
    product.delete_profiles(shared.cluster)
    server = Prometheus(shared.cluster)
    healthy = "sum(min_over_time(app_read_ok[3s])) == 2 unless on() ALERTS"
    wait_for(lambda: server.query(healthy), "a healthy application", 60)
    return shared


def profile(config, soak, *checks):
    return manifest("app", config=config, nodeNames=NODES, rollout={"soak": soak, "checks": checks})


def values(fleet, field):
    return [fleet.cluster.configz(name).get(field) for name in NODES]


def result(fleet):
    return fleet.profile("app").status.checks.results[0]


def test_a_change_that_harms_only_the_application_is_stopped_at_the_canary_and_undone(fleet):
    runs = {name: product.read_kubelet_run(fleet.cluster.node(name)) for name in NODES}
    containers = product.list_containers(fleet.cluster)
    given = json.dumps(profile(HARMFUL, "0s", CHECK | {"delay": "20s"}))
    done = fleet.kubedial("apply", "--yes", "-f-", SERVER, stdin=given)
    print(done.stdout, done.stderr)
    assert "check reads passes on n1, n2" in done.stdout
    status = fleet.profile("app").status
    (canary,) = status.failure.cause.nodes
    assert (done.returncode, status.completed) == (1, ())
    assert values(fleet, "readOnlyPort") == [10255, 10255]
    restarted = [n for n in NODES if product.read_kubelet_run(fleet.cluster.node(n)) != runs[n]]
    assert (restarted, product.list_containers(fleet.cluster)) == ([canary], containers)
    events = fleet.cluster.kubectl("get", "events", "--field-selector=reason=Failed")
    for text in (done.stdout, events, fleet.kubedial("doctor").stdout):
        print(text)
        assert f"failed on {canary}: check reads kept failing for 3s" in text
        assert f'node="{canary}"}} is 0, and the min is 1' in text


@pytest.mark.extended
def test_killing_prometheus_in_mid_soak_neither_promotes_nor_undoes(fleet):
    fleet.kubectl_apply(profile({"maxPods": 120}, "15s", CHECK, ALERT))
    wait_for(lambda: any(fleet.config(n).status.state == "Trial" for n in NODES), "the trial")
    fleet.prometheus.kill()
    assert "Connection refused" in fleet.await_state("app", "CheckUnknown").message
    wait_for(lambda: fleet.profile("app").status.nodes.updated == 1, "the soak to end")
    print(fleet.kubedial("doctor").stdout)
    assert fleet.kubedial("rollout", "status", "app", "--timeout=10s").returncode == 1
    assert (sorted(values(fleet, "maxPods")), result(fleet).reason) == ([110, 120], "NoAnswer")
    fleet.prometheus = Prometheus(fleet.cluster).restart()
    fleet.await_state("app", "Promoted")
    print(fleet.kubedial("rollout", "status", "app").stdout)
    assert values(fleet, "maxPods") == [120, 120]


@pytest.mark.extended
def test_a_controller_that_is_killed_while_an_alert_fires_loses_nothing(fleet):
    fleet.kubectl_apply(profile(HARMFUL, "1h", ALERT | {"failAfter": "40s"}))
    assert "AppCannotRead" in fleet.await_state("app", "CheckFailing").message
    before = fleet.profile("app").status.checks
    fleet.controller.kill()
    fleet.controller = product.restart_controller(fleet.cluster, options=fleet.options)
    fleet.await_state("app", "Failed")
    after = fleet.profile("app").status.checks
    print(before, after)
    assert (after.results[0].since, after.started_at) == (
        before.results[0].since,
        before.started_at,
    )
    assert values(fleet, "readOnlyPort") == [10255, 10255]


@pytest.mark.extended
def test_mistakes_show_before_the_rollout_and_a_check_can_be_overridden(fleet):
    for wrong in ({"min": 2, "max": 1.5}, {"min": None}, {"alerts": ["A"]}, {"delay": "soon"}):
        given = json.dumps(profile(HARMFUL, "0s", CHECK | wrong))
        assert fleet.cluster.run("kubectl", "apply", "-f-", input=given, check=False).returncode
        assert fleet.kubedial("validate", "-", stdin=given).returncode == 1

    typo = CHECK | {"query": 'app_read_ok{nod=~"$nodes"}', "max": 1.5}
    broken = CHECK | {"name": "broken", "query": "sum("}
    given = json.dumps(profile({"maxPods": 120}, "0s", typo, broken, ALERT | {"alerts": ["Typo"]}))
    planned = fleet.kubedial("plan", "-f-", SERVER, stdin=given)
    print(planned.stdout)
    assert planned.returncode == 1
    for words in ("returns no data", "parse error", "alert Typo, for which Prometheus has no rule"):
        assert words in planned.stdout
    assert "pass --prometheus-url" in fleet.kubedial("plan", "-f-", stdin=given).stdout

    fleet.controller.terminate()
    fleet.controller = product.restart_controller(fleet.cluster)
    given = json.dumps(profile({"maxPods": 120}, "0s", typo))
    applied = fleet.kubedial("apply", "--yes", "-f-", stdin=given)
    print(applied.stdout)
    assert (applied.returncode, result(fleet).reason) == (1, "NoServer")
    with fleet.controller_stopped():
        assert values(fleet, "maxPods") == [110, 110]
    fleet.await_state("app", "CheckUnknown")
    refused = fleet.kubedial("rollout", "approve", "app")
    print(refused.stderr)
    assert refused.returncode == 1
    fleet.cluster.run(*refused.stderr.rpartition(": ")[2].split())
    fleet.await_state("app", "Promoted")


@pytest.mark.extended
def test_the_api_server_accepts_a_deployment_with_credentials(fleet):
    secrets = [f"--prometheus-{each}-secret=access/{each}" for each in ("token", "ca", "headers")]
    manifests = fleet.kubedial("manifests", f"--image={IMAGE}", SERVER, *secrets).stdout
    dry_run = ("kubectl", "apply", "--dry-run=server", "--warnings-as-errors", "-f-")
    assert "deployment.apps" in fleet.cluster.run(*dry_run, input=manifests).stdout
