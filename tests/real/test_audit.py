"""The audit on real kubelets of two releases, and the ways into a real API server."""

import base64
import contextlib
import json
import os
import select
import signal
import socket
import socketserver
import subprocess
import threading

import pytest
import yaml
from click.testing import CliRunner

from benchmarks import kubelets
from kubedial.cli import main
from kubedial.engine.scalars import parse_quantity
from sandbox import Sandbox, product, wait_for
from tests.docs import manual
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

CONFIG = "/var/lib/kubelet/config.yaml"


@shared_fixture
def cluster():
    with Sandbox("audit-test") as cluster:
        cluster.add_nodes("new", "old", releases={"old": "1.30"})
        cluster.configz("new"), cluster.configz("old")  # Both kubelets answer.
        yield cluster


def kubedial(cluster, *args, kubeconfig=None):
    env = {"KUBECONFIG": str(kubeconfig or cluster.kubeconfig)}
    return CliRunner(env=env).invoke(main, args, catch_exceptions=False)


def audit(cluster, *args, **options):
    return json.loads(kubedial(cluster, "audit", "-o", "json", *args, **options).stdout)


def unread(cluster, **options):
    return {each["reason"]: each["nodes"] for each in audit(cluster, **options)["unread"]}


def edit(node, **values):
    node.write(CONFIG, yaml.safe_dump(yaml.safe_load(node.read(CONFIG)) | values))
    node.run("systemctl", "restart", "kubelet")


def signing_in(cluster, path, user=None, **server):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = (
        user(config["users"][0]["user"]) if user else config["users"][0]["user"]
    )
    config["clusters"][0]["cluster"] |= server
    path.write_text(json.dumps(config))
    return path


@pytest.mark.fresh_cluster
def test_with_nothing_installed_it_finds_one_edited_node_and_its_field(cluster):
    saved = str(cluster.directory / "before.json")
    before = audit(cluster, "--save", saved)
    assert [group["nodes"] for group in before["groups"]] == [["new", "old"]]
    assert "kubeadm-differs" not in {each["rule"] for each in before["findings"]}

    edit(cluster.node("new"), maxPods=77)
    wait_for(lambda: cluster.configz("new")["maxPods"] == 77, "the edit to run")
    # A kubelet that has just started has no summary yet.
    wait_for(lambda: not audit(cluster)["pools"][0]["unmeasured"], "both hosts to be measured")
    found = audit(cluster)
    change = [{"field": "maxPods", "before": 110, "after": 77}]
    assert [(g["nodes"], g["differences"]) for g in found["groups"] if g["odd"]] == [
        (["new"], change)
    ]
    assert [
        (f["field"], f["nodes"]) for f in found["findings"] if f["rule"] == "kubeadm-differs"
    ] == [("maxPods", ["new"])]
    assert audit(cluster, "--compare", saved)["changed"] == [
        {"nodes": ["new"], "differences": change}
    ]
    assert "from A: maxPods 110 -> 77" in cluster.run("kubectl", "dial", "audit").stdout
    (example,) = manual.steps(*manual.blocks("console", pages=[manual.ROOT / "docs/audit.md"]))
    shown = cluster.run("sh", "-c", example.command).stdout
    assert example.shows(shown.replace(found["server"], "https://127.0.0.1:33889")), shown
    assert "Usage: kubectl dial audit" in cluster.kubectl("dial", "audit", "--help")


def test_without_agents_the_kubelets_summaries_give_advice_and_the_pools(cluster):
    def advise():
        result = kubedial(cluster, "recommend", "-l=kubernetes.io/hostname=old")
        return "old uses" in result.stderr and result

    result = wait_for(advise, "the kubelet's first summary")
    assert "only one reading, from the kubelet's summary" in result.stderr
    assert yaml.safe_load(result.stdout)["spec"]["nodeNames"] == ["old"]
    found = audit(cluster, "-l=kubernetes.io/hostname=old")
    assert "host-over-reservation" in {each["rule"] for each in found["findings"]}
    status = json.loads(cluster.kubectl("get", "node", "old", "-o=json"))["status"]
    memory = found["pools"][0]["resources"]["memory"]
    allocatable = parse_quantity(status["allocatable"]["memory"])
    assert memory["capacity"] - memory["reserved"] == allocatable
    assert 10 * 2**20 < memory["host"] < 2**30


@pytest.mark.parametrize(
    "selector", ["kubernetes.io/hostname notin (old)", "!pool,kubernetes.io/os"]
)
def test_a_selector_chooses_what_it_does_for_kubectl(cluster, selector):
    chosen = cluster.kubectl(
        "get", "nodes", "-l", selector, "-o=jsonpath={.items[*].metadata.name}"
    )
    assert [node["name"] for node in audit(cluster, "-l", selector)["nodes"]] == chosen.split()
    assert kubedial(cluster, "audit", "-l", f"{selector} {selector}").exit_code == 2


def test_forbidden_nodes_are_listed_and_a_plugins_token_signs_in(cluster, tmp_path):
    cluster.kubectl("create", "clusterrole", "lister", "--verb=list", "--resource=nodes")
    subjects = ("--serviceaccount=default:default", "--group=listers")
    cluster.kubectl("create", "clusterrolebinding", "lister", "--clusterrole=lister", *subjects)
    token = cluster.kubectl("create", "token", "default").strip()
    as_lister = {"as": "someone", "as-groups": ["others", "listers"]}
    for user in (lambda _: plugin({"token": token}), lambda admin: admin | as_lister):
        path = signing_in(cluster, tmp_path / "config", user)
        assert unread(cluster, kubeconfig=path) == {"Forbidden": ["new", "old"]}
        assert kubedial(cluster, "audit", kubeconfig=path).exit_code == 1


def plugin(status):
    version = "client.authentication.k8s.io/v1"
    reply = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    return {
        "exec": {
            "apiVersion": version,
            "command": "printf",
            "args": ["%s", reply],
            "interactiveMode": "Never",
        }
    }


class Tunnel(socketserver.BaseRequestHandler):
    """A proxy that speaks HTTP's CONNECT and SOCKS 5, and leads only to the sandbox."""

    def handle(self):
        client = self.request
        if client.recv(4096).startswith(b"CONNECT"):
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            client.sendall(b"\x05\x00")
            client.recv(4096)
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
        with socket.create_connection(self.server.target) as server, contextlib.suppress(OSError):
            while data := (source := select.select([client, server], [], [])[0][0]).recv(2**16):
                (server if source is client else client).sendall(data)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_list_of_files_a_plugins_certificate_and_a_proxy_work_as_for_kubectl(
    cluster, tmp_path, scheme
):
    def certificate(admin):
        pem = {
            part: base64.b64decode(admin[f"client-{part}-data"]).decode()
            for part in ("certificate", "key")
        }
        return plugin({"clientCertificateData": pem["certificate"], "clientKeyData": pem["key"]})

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads, proxy.target = (
            True,
            ("127.0.0.1", int(cluster.endpoint.split(":")[1])),
        )
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        way = {
            "proxy-url": f"{scheme}://127.0.0.1:{proxy.server_address[1]}",
            "tls-server-name": "kubernetes",
        }
        first = signing_in(
            cluster, tmp_path / "first", certificate, server="https://only-by-proxy.invalid", **way
        )
        files = os.pathsep.join(map(str, (tmp_path / "missing", first, cluster.kubeconfig)))
        kubectl = subprocess.run(
            ["kubectl", "get", "nodes"],
            env=cluster.env | {"KUBECONFIG": files},
            capture_output=True,
        )
        found = audit(cluster, kubeconfig=files)
        proxy.shutdown()
    assert kubectl.returncode == 0, kubectl.stderr
    assert (found["server"], found["unread"]) == ("https://only-by-proxy.invalid", [])


def test_a_kubelet_that_refuses_hides_or_is_down_is_told_apart(cluster):
    old = cluster.node("old")
    original = old.read(CONFIG)
    for values, reason in (
        ({"authentication": {"anonymous": {"enabled": False}}}, "CertificateRefused"),
        ({"enableDebuggingHandlers": False}, "ConfigzOff"),
    ):
        old.write(CONFIG, original)
        edit(old, **values)
        wait_for(lambda reason=reason: unread(cluster) == {reason: ["old"]}, reason)
    old.run("systemctl", "stop", "kubelet")
    assert unread(cluster) == {"Unreachable": ["old"]}
    old.write(CONFIG, original)
    old.run("systemctl", "start", "kubelet")
    wait_for(lambda: not unread(cluster), "the kubelet to be read again")


def test_the_benchmarks_kubelets_answer_through_the_api_server(cluster):
    kubelets.start(cluster, 20)
    kubelets.register(cluster, range(20))
    groups = audit(cluster, "-l=pool")["groups"]
    assert [(g["label"], len(g["nodes"])) for g in groups] == [
        ("pool=general", 15),
        ("pool=dense", 4),
        (None, 1),
    ]
    cluster.kubectl("delete", "nodes", "-l=pool", "--wait=false")


@pytest.mark.spoils_cluster
def test_doctor_and_watch_follow_an_agent_in_and_its_report_then_stands_in(cluster):
    def causes():
        found = json.loads(kubedial(cluster, "doctor", "--node=new", "-o=json").stdout)
        return [each["cause"] for each in found["diagnoses"]]

    assert "kubedial manifests" in kubedial(cluster, "doctor").stderr
    product.install_crds(cluster)
    product.allow(cluster.node("new"), "staticPodURLHeader")
    cluster.kubectl(
        "apply", "-f-", input=product.profile("p", {"staticPodURLHeader": {"A": ["hunter2"]}})
    )
    assert causes() == ["NoController", "NoAgent"]
    only_new = "-l=kubernetes.io/hostname=new"
    argv = ["env", "--default-signal=INT", "kubedial", "status", "--watch", only_new, "-o=wide"]
    with subprocess.Popen(argv, env=cluster.env, stdout=subprocess.PIPE, text=True) as watch:
        try:
            states = (line.split()[1] for line in watch.stdout if line.startswith("new "))
            assert next(states) == "NoAgent"
            product.start_controller(cluster)
            product.install_agent(cluster, cluster.node("new"))
            assert "Promoted" in states
        finally:
            watch.send_signal(signal.SIGINT)
    assert watch.returncode == 130
    wait_for(lambda: causes() == ["Promoted"], "the profile to be promoted")
    assert kubedial(cluster, "rollout", "freeze", only_new).stdout == "Froze new.\n"

    running = audit(cluster, only_new)
    (configuration,) = running["configurations"].values()
    assert configuration["origins"]["staticPodURLHeader.A"] == {"profile p": 1}
    assert CONFIG in str(configuration["origins"]["clusterDomain"])
    assert "hunter2" in str(cluster.configz("new"))
    assert "hunter2" not in kubedial(cluster, "audit", "-o=html").output

    advice = kubedial(cluster, "recommend", only_new)
    assert "Agents have measured 1 node" in advice.stderr
    planned = cluster.run("kubedial", "plan", "-f-", input=advice.stdout).stdout
    assert "systemReserved.memory" in planned

    cluster.node("new").run("systemctl", "stop", "kubelet")
    down = audit(cluster, only_new)
    assert (down["nodes"][0]["source"], down["unread"][0]["nodes"]) == ("report", ["new"])
    assert down["configurations"] == running["configurations"]
