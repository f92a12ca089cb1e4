"""Drift, Events and metrics on a real node, with a real Prometheus scraping both daemons."""

import json
import re
from pathlib import Path

import pytest
import yaml

from kubedial.api.meta import find_condition
from sandbox import Sandbox, product, wait_for
from sandbox.packages import prometheus_binaries
from sandbox.processes import run
from sandbox.prometheus import Prometheus
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

ALERTS = Path(__file__).parents[2] / "deploy/alerts.yaml"
CONFIG_FILE = "/var/lib/kubelet/config.yaml"


@shared_fixture
def cluster():
    with Sandbox("test-monitoring") as cluster:
        node = cluster.add_node("n1")
        product.install_crds(cluster)
        product.start_controller(cluster)
        product.install_agent(cluster, node, "--metrics-address=:10261", "--log-format=json")
        Prometheus(cluster).start(
            {"kubedial": [f"{node.address}:10261", "127.0.0.1:10262"]}, [ALERTS]
        )
        yield cluster


@pytest.fixture
def promoted(cluster):
    if not product.has_profile(cluster, "dense"):
        assert apply(cluster, 150) == 0


def scraped(cluster, query):
    return wait_for(lambda: Prometheus(cluster).query(query), query)


def apply(cluster, max_pods):
    text = product.profile("dense", {"maxPods": max_pods})
    return cluster.run("kubedial", "apply", "--yes", "-f-", input=text, check=False).returncode


def drift_becomes(cluster, *wanted):
    client = product.connect(cluster)

    def found():
        status = product.node_status(client, "n1")
        return {(d.kind, d.field, d.file) for d in status.drift} == set(wanted) and status

    status = wait_for(found, f"the drift to be {wanted}")
    assert find_condition(status.conditions, "Drifted").status == str(bool(wanted))
    return status


@pytest.mark.fresh_cluster
def test_gauges_and_events_follow_a_rollout_and_a_rollback(cluster):
    check_the_gauges_through_a_rollout_and_a_rollback(cluster)
    check_that_each_step_was_one_event(cluster)
    check_that_each_panel_of_the_dashboard_has_data(cluster)


def check_the_gauges_through_a_rollout_and_a_rollback(cluster):
    scraped(cluster, 'kubedial_node_config_active{node_config_source="local"} == 1')
    scraped(cluster, "kubedial_node_drop_ins_in_use == 0")
    assert apply(cluster, 150) == 0
    (good,) = scraped(cluster, 'kubedial_node_config_last_known_good{profile="dense"}')
    for query in (
        "kubedial_node_drop_ins_in_use == 1",
        "kubedial_node_config_error == 0",
        "kubedial_node_apply_duration_seconds_count == 1",
        'kubedial_profile_progress_ratio{profile="dense"} == 1',
        'kubedial_profile_nodes{profile="dense",state="updated"} == 1',
        'kubedial_node_revision{node="n1",profile="dense"} == 1',
        'count(kubedial_profile_nodes{profile="dense"}) == 6',
        'kubedial_controller_api_request_duration_seconds_count{method="PATCH",result="OK"} > 0',
        "kubedial_controller_reconcile_duration_seconds_count > 0",
    ):
        scraped(cluster, query)

    product.add_start_hook(cluster.node("n1"), "maxPods: 123", "exit 1")
    assert apply(cluster, 123) == 1
    revision = good["metric"]["revision"]
    for query in (
        f'kubedial_node_config_assigned{{revision!="{revision}",profile="dense"}}',
        f'kubedial_node_config_active{{revision="{revision}"}}',
        "kubedial_node_config_error == 1",
        'kubedial_node_rollbacks_total{verdict="RolledBack"} == 1',
        "kubedial_node_kubelet_restarts_total == 3",
        'kubedial_nodes{state="RolledBack"} == 1',
        'ALERTS{alertname="KubeletConfigRolledBack",alertstate="firing",node="n1"}',
        'ALERTS{alertname="KubeletProfileStalled",profile="dense"}',
    ):
        scraped(cluster, query)
    assert apply(cluster, 150) == 0


def check_that_each_panel_of_the_dashboard_has_data(cluster):
    node = cluster.node("n1")
    original = node.read(CONFIG_FILE)
    node.write(CONFIG_FILE, f"{original}registryBurst: 11\n")
    for panel in json.loads(ALERTS.with_name("dashboard.json").read_text())["panels"]:
        (target,) = panel["targets"]
        # Without its fallback, a query with a wrong name would have no data.
        query = target["expr"].replace("$profile", ".*").removesuffix(" or vector(0)")
        (series, *_) = scraped(cluster, query)
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= series["metric"].keys()
    node.write(CONFIG_FILE, original)
    drift_becomes(cluster)


def check_that_each_step_was_one_event(cluster):
    def reasons(kind):
        selector = f"--field-selector=involvedObject.kind={kind}"
        events = json.loads(cluster.kubectl("get", "events", selector, "-o", "json"))["items"]
        return sorted(
            e["reason"] for e in events if e["source"]["component"].startswith("kubedial")
        )

    prefixed = ("Applied", "Applied", "Promoted", "RolledBack")
    assert reasons("Node") == [f"KubeletConfig{each}" for each in prefixed]
    assert {"Canary", "Promoted", "Failed"} <= set(reasons("KubeletProfile"))
    assert "KubeletConfigRolledBack" in cluster.kubectl("describe", "node", "n1")


@pytest.mark.usefixtures("promoted")
def test_both_daemons_are_healthy_and_their_metrics_well_formed(cluster):
    get = "import sys, urllib3; sys.stdout.buffer.write(urllib3.request('GET', sys.argv[1]).data)"
    for address in (f"{cluster.node('n1').address}:10261", "127.0.0.1:10262"):
        health, ready, metrics = (
            cluster.run(product.PYTHON, "-c", get, f"http://{address}/{path}").stdout
            for path in ("healthz", "readyz", "metrics")
        )
        assert (health, ready) == ("ok\n", "ok\n")
        run(prometheus_binaries() / "promtool", "check", "metrics", input=metrics)
        documented = (ALERTS.parents[1] / "docs/metrics.md").read_text()
        names = [
            line.split()[2] for line in metrics.splitlines() if line.startswith("# TYPE kubedial")
        ]
        assert [name for name in names if f"`{name}`" not in documented] == []


@pytest.mark.usefixtures("promoted")
def test_the_agent_logs_where_the_configuration_was_read(cluster):
    journal = cluster.node("n1").run(
        "journalctl", "-o", "cat", "_SYSTEMD_UNIT=kubedial-agent.service"
    )
    reads = [e for e in map(json.loads, journal.stdout.splitlines()) if "dropIns" in e]
    assert (reads[-1]["config"], reads[-1]["dropIns"]) == (CONFIG_FILE, product.DROP_IN)


@pytest.mark.usefixtures("promoted")
def test_someone_elses_edit_is_reported_and_left_alone(cluster):
    node = cluster.node("n1")
    original, kubelet = node.read(CONFIG_FILE), product.read_kubelet_run(node)

    node.write(CONFIG_FILE, f"{original}maxPods: 90\n")
    drift_becomes(cluster, ("LayerEdited", "maxPods", CONFIG_FILE))

    node.write(CONFIG_FILE, f"{original}oomScoreAdj: 5000\n")
    kinds = ("WouldNotStart", "RestartPending", "LayerEdited")
    status = drift_becomes(cluster, *((kind, "oomScoreAdj", CONFIG_FILE) for kind in kinds))
    assert (status.state, status.drift[0].kind) == ("Promoted", "WouldNotStart")
    scraped(cluster, 'ALERTS{alertname="KubeletWouldNotStart",node="n1"}')
    assert node.read(CONFIG_FILE).endswith("5000\n")

    node.write(CONFIG_FILE, f"{original}maxPods: [\n")
    drift_becomes(cluster, ("WouldNotStart", "", CONFIG_FILE))

    node.write(CONFIG_FILE, original)
    drift_becomes(cluster)
    assert product.read_kubelet_run(node) == kubelet


@pytest.mark.usefixtures("promoted")
def test_a_flag_that_awaits_a_restart_clears_with_it(cluster):
    node, place = cluster.node("n1"), "/etc/default/kubelet"
    node.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--registry-burst=33\n")
    edited = ("LayerEdited", "--registry-burst", place)
    status = drift_becomes(cluster, edited, ("RestartPending", "registryBurst", place))
    assert status.drift[0].message.endswith(f"changes registryBurst from 10 to 33 ({place}:1)")
    node.run("systemctl", "restart", "kubelet")
    drift_becomes(cluster)


@pytest.mark.usefixtures("promoted")
@pytest.mark.spoils_cluster
def test_an_edit_to_our_file_is_put_back_or_only_reported(cluster):
    node = cluster.node("n1")
    ours, edited = node.read(product.DROP_IN), ("DropInEdited", "maxPods", product.DROP_IN)
    node.write(product.DROP_IN, ours.replace("maxPods: 150", "maxPods: 99"))
    drift_becomes(cluster, edited)
    assert node.read(product.DROP_IN) == ours
    drift_becomes(cluster)

    node.run("kubedial", "agent", "install", "--on-drift=report")
    node.write(product.DROP_IN, ours.replace("maxPods: 150", "maxPods: 99"))
    drift_becomes(cluster, edited, ("RestartPending", "maxPods", product.DROP_IN))
    assert node.read(product.DROP_IN) != ours
    assert apply(cluster, 160) == 0
    drift_becomes(cluster)


CASES = {
    "KubeletWouldNotStart": ('kubedial_reported_drift{kind="WouldNotStart"}', "1", 2),
    "KubeletDownOnLastKnownGood": ('kubedial_reported_state{state="NodeFault"}', "1", 2),
    "KubeletConfigRolledBack": ("kubedial_reported_rollback_timestamp_seconds", "1200", 0),
    "KubeletConfigDrifted": ('kubedial_reported_drift{kind="RestartPending"}', "2", 60),
    "KubeletValuesNotApplied": ("kubedial_reported_unapplied_values", "1", 60),
    "KubeletProfileStalled": ('kubedial_profile_condition{profile="p",type="Stalled"}', "1", 5),
    "KubeletProfileLeavesNodesBehind": (
        'kubedial_profile_nodes{profile="p",state="held"}',
        "3",
        360,
    ),
    "KubedialControllerMissing": ("kubedial_controller_leader", "0", 10),
}


def test_each_alert_fires_when_its_cause_has_lasted_and_not_before(tmp_path):
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    assert [rule["alert"] for rule in group["rules"]] == list(CASES)
    tests = []
    for alert, (name, bad, minutes) in CASES.items():
        firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
        good = "-1000" if "timestamp" in name else int(bad == "0")
        values = f"{good}+0x19 {bad}+0x400"
        checks = [
            {"expr": firing, "eval_time": f"{minute}m", "exp_samples": samples}
            for minute, samples in ((19 + minutes, []), (20 + minutes, [{"value": 1}]))
        ]
        inputs = [{"series": name, "values": values}]
        tests.append({"interval": "1m", "input_series": inputs, "promql_expr_test": checks})
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    run(prometheus_binaries() / "promtool", "test", "rules", tmp_path / "test.json")
