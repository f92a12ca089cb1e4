"""The shipped alerts, from real faults, in a Prometheus that scrapes only the controller."""

import pytest

from bundling.project import CHECKOUT
from sandbox import Sandbox, product, wait_for
from sandbox.prometheus import Prometheus

pytestmark = [pytest.mark.real, pytest.mark.extended, pytest.mark.timeout(1800)]

CONFIG_FILE = "/var/lib/kubelet/config.yaml"


def apply(cluster, name, config):
    text = product.profile(name, config, nodeSelector=None, nodeNames=[name])
    cluster.run("kubedial", "apply", "--yes", "--timeout=90s", "-f-", input=text, check=False)


def test_each_alert_fires_or_if_that_takes_hours_is_pending():
    with Sandbox("alerts-test") as cluster:
        edited, broken = cluster.add_nodes("edited", "broken")
        controller, prometheus = product.install(cluster), Prometheus(cluster)
        cluster.kubectl("annotate", "namespace", "kubedial-system", "kubedial.io/max-unavailable=2")
        prometheus.start({"kubedial": ["127.0.0.1:10262"]}, [CHECKOUT / "deploy/alerts.yaml"])

        def await_alert(name, state, labels=""):
            query = f'ALERTS{{alertname="{name}",alertstate="{state}",{labels}}}'
            wait_for(lambda: prometheus.query(query), query, 700)

        apply(cluster, "edited", {"maxPods": 150})
        assert prometheus.query('ALERTS{alertname=~"Kubelet.*"}') == []
        edited.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--max-pods=99\n")
        edited.run("systemctl", "restart", "kubelet")
        await_alert("KubeletValuesNotApplied", "pending", 'node="edited"')
        edited.write(CONFIG_FILE, f"{edited.read(CONFIG_FILE)}oomScoreAdj: 5000\n")
        apply(cluster, "edited", {"maxPods": 160})
        await_alert("KubeletConfigDrifted", "pending", 'node="edited"')
        await_alert("KubeletProfileLeavesNodesBehind", "pending", 'profile="edited"')

        # The change takes away what the kubelet needs, so going back does not help.
        product.add_start_hook(broken, "maxPods: 123", f"echo '[' > {CONFIG_FILE}")
        apply(cluster, "broken", {"maxPods": 123})
        await_alert("KubeletConfigRolledBack", "firing", 'node="broken"')
        await_alert("KubeletWouldNotStart", "firing", 'node="edited"')
        await_alert("KubeletDownOnLastKnownGood", "firing", 'node="broken"')
        await_alert("KubeletProfileStalled", "firing", 'profile="broken"')

        controller.terminate()
        await_alert("KubedialControllerMissing", "firing")
