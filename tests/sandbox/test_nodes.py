"""What a test can do to a node, and what a node cannot do to the host."""

import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import pytest

import kubedial
from sandbox import IMAGE, Node, Sandbox, SandboxError, wait_for
from sandbox.packages import ip_command
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

BOOT_ID = "/proc/sys/kernel/random/boot_id"

WATCHED_UNIT = """\
[Service]
Type=notify
NotifyAccess=all
WatchdogSec=1h
ExecStart=/bin/sh -c 'echo watchdog $$WATCHDOG_USEC; systemd-notify --ready; exec sleep infinity'
[Install]
WantedBy=multi-user.target
"""


@shared_fixture
def cluster() -> Iterator[Sandbox]:
    with Sandbox(f"sbx-nodes-{os.getpid()}") as cluster:
        cluster.add_nodes("new", "old", releases={"old": "1.33"}, labels={"pool": "a"})
        cluster.run_pods(per_node=1)
        yield cluster


@pytest.fixture
def node(cluster: Sandbox) -> Node:
    return cluster.node("new")


def field(cluster: Sandbox, resource: str, path: str) -> str:
    return cluster.kubectl("get", resource, f"--output=jsonpath={{{path}}}", check=False)


def reaches_api_server(cluster: Sandbox, node: Node) -> bool:
    knock = ("busybox", "nc", "-w1", *cluster.endpoint.split(":"), "-e", "true")
    return node.run(*knock, check=False).returncode == 0


@pytest.mark.fresh_cluster
def test_nodes_of_two_releases_join_with_their_labels(cluster: Sandbox) -> None:
    nodes = json.loads(cluster.kubectl("get", "nodes", "--selector=pool=a", "--output=json"))
    versions = [each["status"]["nodeInfo"]["kubeletVersion"] for each in nodes["items"]]
    assert versions == ["v1.34.3", "v1.33.4"]
    assert cluster.configz("old")["maxPods"] == 110
    assert cluster.node("old").address in field(cluster, "node/old", ".status.addresses")


def test_a_static_pod_has_logs_exec_and_a_probe(cluster: Sandbox, node: Node) -> None:
    container = {
        "name": "main",
        "image": IMAGE,
        "command": ["sh", "-c", "echo hello; touch /tmp/ready; exec sleep 1000"],
        "readinessProbe": {"exec": {"command": ["cat", "/tmp/ready"]}, "periodSeconds": 1},
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static"}}
    manifest = json.dumps({**pod, "spec": {"containers": [container]}})
    node.write("/etc/kubernetes/manifests/static.yaml", manifest)

    ready = ".status.containerStatuses[0].ready"
    wait_for(lambda: field(cluster, "pod/static-new", ready) == "true", "the probe to pass")
    assert cluster.kubectl("logs", "static-new") == "hello\n"
    assert cluster.kubectl("exec", "static-new", "--", "ls", "/tmp") == "ready\n"


def test_a_node_has_only_a_kubelets_rights(node: Node, cluster: Sandbox) -> None:
    credentials = node.read("/var/lib/kubelet/pki/kubelet-client-current.pem")
    pem = cluster.directory / "new.pem"
    pem.write_text(credentials)
    as_node = (
        *("kubectl", "--kubeconfig=/dev/null", f"--server=https://{cluster.endpoint}"),
        f"--certificate-authority={cluster.directory}/pki/ca.crt",
        *(f"--client-certificate={pem}", f"--client-key={pem}"),
    )
    relabel = ("--type=merge", '--patch={"metadata": {"labels": {"a": "b"}}}')
    cluster.run(*as_node, "patch", "node", "new", *relabel)
    assert (
        "Forbidden" in cluster.run(*as_node, "patch", "node", "old", *relabel, check=False).stderr
    )


def test_a_node_runs_this_checkouts_kubedial_and_cannot_change_it(node: Node) -> None:
    script = node.read(node.run("sh", "-c", "command -v kubedial").stdout.strip())
    interpreter = script.splitlines()[0].removeprefix("#!")
    found = node.run(interpreter, "-c", "import kubedial; print(kubedial.__file__)").stdout
    assert found.strip() == kubedial.__file__
    assert node.run("test", "-w", kubedial.__file__, check=False).returncode == 1


def test_a_node_cannot_reach_the_hosts_settings_devices_or_units(node: Node) -> None:
    for setting in ("/proc/sys/vm/swappiness", "/sys/kernel/mm/transparent_hugepage/enabled"):
        opened = node.run("sh", "-c", f": >> {setting}", check=False)
        assert "Read-only file system" in opened.stderr
    assert node.read("/proc/sys/kernel/panic") == "10\n"
    assert node.run("stat", "-f", "-c%T", "/proc/sys/kernel/panic").stdout == "tmpfs\n"
    assert node.run("find", "/dev", "-type", "b").stdout == ""
    assert "sysctl" not in node.run("systemctl", "list-unit-files").stdout
    assert node.run("hostname").stdout == "new\n" != f"{socket.gethostname()}\n"


def test_a_nodes_writes_to_usr_are_its_own(cluster: Sandbox, node: Node) -> None:
    path = "/usr/share/sandbox test/a file"
    node.write(path, "mine")
    assert node.read(path) == "mine"
    assert not Path(path).exists()
    with pytest.raises(SandboxError, match=r"(?s)on node old, `cat .*No such file"):
        cluster.node("old").read(path)


def test_the_networks_only_links_lead_to_its_nodes(cluster: Sandbox) -> None:
    links = json.loads(cluster.run(*ip_command(), "-json", "link", "show", "up").stdout)
    assert {link["ifname"] for link in links} == {"lo", "br0", "node2", "node3"}


def test_a_command_that_overruns_is_ended(node: Node) -> None:
    with pytest.raises(SandboxError, match=r"`sleep 4321` did not end within 0\.2 s"):
        node.run("sleep", "4321", timeout=0.2)
    # The number alone may be part of a process ID or a container's.
    wait_for(lambda: "sleep 4321" not in node.run("busybox", "ps").stdout, "it to go", timeout=60)


def test_containers_outlive_a_stopped_runtime(cluster: Sandbox) -> None:
    node = cluster.node("old")  # The other's containers may be coming back from a power cut.

    def containers() -> list[str]:
        return sorted(node.run("busybox", "pidof", "sleep").stdout.split())

    before = containers()
    node.stop_runtime()
    assert node.run("systemctl", "is-active", "containerd", check=False).stdout == "inactive\n"
    node.start_runtime()
    assert "RUNNING" in node.run("ctr", "--namespace=k8s.io", "tasks", "list").stdout
    assert containers() == before


def test_a_daemon_gets_the_kubeconfig_and_its_name_can_be_used_again(cluster: Sandbox) -> None:
    watch = cluster.spawn("watch", "kubectl", "get", "nodes", "--watch")
    wait_for(lambda: "old" in watch.log.read_text(), "the daemon's output")
    assert Path(f"/proc/{watch.pid}/comm").read_text() == "kubectl\n"
    with pytest.raises(SandboxError, match="watch already runs"):
        cluster.spawn("watch", "true")
    watch.terminate()
    assert not watch.running

    again = cluster.spawn("watch", "printenv", "KUBECONFIG", env={"KUBECONFIG": "another"})
    wait_for(lambda: "another" in again.log.read_text(), "the second daemon's output")


def test_a_power_cut_keeps_the_disk_and_nothing_else(cluster: Sandbox, node: Node) -> None:
    node.write("/etc/systemd/system/watched.service", WATCHED_UNIT)
    node.run("systemctl", "enable", "--now", "watched")
    node.write("/run/volatile", "")
    first_boot = node.read(BOOT_ID)
    restarts = ".status.containerStatuses[0].restartCount"
    before = field(cluster, "pod/web-new-0", restarts)

    node.cut_power()
    with pytest.raises(SandboxError, match="node new has no power"):
        node.run("true")
    node.power_on()

    assert node.read(BOOT_ID) not in (first_boot, Path(BOOT_ID).read_text())
    assert node.run("test", "-e", "/run/volatile", check=False).returncode == 1
    wait_for(
        lambda: node.run("journalctl", "--unit=watched").stdout.count("watchdog 3600000000") == 2,
        "the journal to show the enabled unit in both boots",
    )
    wait_for(lambda: field(cluster, "pod/web-new-0", restarts) > before, "the pod to restart")
    assert field(cluster, "pod/web-old-0", restarts) == "0"


def test_a_swapped_kubelet_reports_its_release(cluster: Sandbox) -> None:
    cluster.node("old").swap_kubelet("1.34")
    version = ".status.nodeInfo.kubeletVersion"
    wait_for(lambda: field(cluster, "node/old", version) == "v1.34.3", "the new release")


def test_a_cut_link_lasts_over_a_reboot_and_spares_other_nodes(
    cluster: Sandbox, node: Node
) -> None:
    node.cut_link()
    assert not reaches_api_server(cluster, node)
    node.cut_power()
    node.power_on()
    assert not reaches_api_server(cluster, node)
    assert reaches_api_server(cluster, cluster.node("old"))
    node.restore_link()
    wait_for(lambda: reaches_api_server(cluster, node), "the link to carry traffic")


def test_the_api_server_stops_and_comes_back_with_its_data(cluster: Sandbox, node: Node) -> None:
    cluster.stop_api_server()
    assert not reaches_api_server(cluster, node)
    cluster.start_api_server()
    assert cluster.kubectl("get", "nodes", "--output=name").split() == ["node/new", "node/old"]


def test_bad_requests_for_nodes_change_nothing(cluster: Sandbox) -> None:
    with pytest.raises(SandboxError, match="already has a node new"):
        cluster.add_node("new")
    with pytest.raises(SandboxError, match="cannot be used as a name"):
        cluster.add_node("../up")
    with pytest.raises(SandboxError, match=r"Choose from 1\.21, 1\.29"):
        cluster.add_node("ancient", release="1.2")
    assert [node.name for node in cluster.nodes] == ["new", "old"]


@pytest.mark.spoils_cluster
def test_a_machine_can_be_prepared_and_then_joined_from_a_file(cluster: Sandbox) -> None:
    node = cluster.boot_node("late")
    assert field(cluster, "node/late", ".metadata.name") == ""
    join = cluster.join_configuration(kubeletExtraArgs=[{"name": "max-pods", "value": "42"}])
    node.write("/root/join.yaml", json.dumps(join))
    node.join("--config=/root/join.yaml")
    assert cluster.configz("late")["maxPods"] == 42
