"""The agent signs in as the kubelet does: with its plugin, its variables and its certificate."""

import base64
import contextlib
import http.server
import json
import os
import ssl
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from kubedial.agent.node.kubelet.sign_in import (
    EnvironmentTracker,
    SignIn,
    locate_serving_certificate,
    why_next_start_cannot_sign_in,
)
from kubedial.agent.reporting.session import Session
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.layers import Layers
from kubedial.kube.certificates import read_expiry
from kubedial.kube.configz import read_own_configz
from kubedial.kube.errors import ClusterError, KubeconfigError
from kubedial.sources.units import Unit

EXEC_API = "client.authentication.k8s.io/v1"


def openssl(*args, text=None):
    done = subprocess.run(["openssl", *args], input=text, check=True, capture_output=True)
    return done.stdout


def make_pem(name, days=1):
    """Return a key and a certificate that signs itself, as in kubelet-client-current.pem."""
    key = openssl("genpkey", "-algorithm", "ed25519")
    subject = ("-subj", f"/CN={name}", "-key", "/dev/stdin", "-days", str(days))
    return key + openssl("x509", "-new", *subject, text=key)


def embed(pem):
    data = base64.b64encode(pem).decode()
    return {"client-certificate-data": data, "client-key-data": data}


def make_kubelet(directory, user, *flags, **cluster):
    cluster = {"server": "https://api.invalid"} | {
        k.replace("_", "-"): v for k, v in cluster.items()
    }
    kubeconfig = {
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": user}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    }
    (directory / "kubeconfig").write_text(json.dumps(kubeconfig))
    flags = ("--kubeconfig=kubeconfig", "--cert-dir", ".", *flags)
    layers = Layers(flags=flags, working_directory=str(directory))
    return KubeletInputs(program="/kubelet", version="v1.34.3", layers=layers)


def make_host(kubelet, **environment):
    return SimpleNamespace(sign_in=SignIn.of(kubelet, environment))


class Handler(http.server.BaseHTTPRequestHandler):
    """Answers as the API server and as a kubelet. A user's name is its token or its CN."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        peer = self.connection.getpeercert()
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        user = token or (peer["subject"][0][0][1] if peer else "")
        reply = {"status": {"userInfo": {"username": user}}, "kubeletconfig": {"user": user}}
        self.send_response(200 if user else 401)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve(directory, *trusted):
    """Yield the cluster's part of a kubeconfig, for a server that takes these certificates."""
    (directory / "serving.pem").write_bytes(make_pem("server"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(directory / "serving.pem")
    tls.verify_mode = ssl.CERT_OPTIONAL
    for pem in trusted:
        tls.load_verify_locations(cadata=pem.decode())
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield {
                "server": f"https://127.0.0.1:{server.server_port}",
                "certificate_authority": "serving.pem",
                "tls_server_name": "server",
            }
        finally:
            server.shutdown()


def write_plugin(directory):
    """Write a plugin that only PATH finds. It notes what it was given, in its working directory."""
    (directory / "bin").mkdir()
    (directory / "bin/plugin").write_text(f"""#!{sys.executable} -IS
import json, os
json.dump(dict(os.environ), open("given.json", "w"))
print(json.dumps({{"status": {{"token": os.environ["USER_NAME"]}}}}))""")
    (directory / "bin/plugin").chmod(0o755)
    return {"apiVersion": EXEC_API, "command": "plugin", "interactiveMode": "Never"}


def test_a_plugin_gets_the_kubelets_variables_and_what_client_go_tells_it(tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_OWN", "1")
    plugin = write_plugin(tmp_path) | {"provideClusterInfo": True}
    plugin["env"] = [{"name": "PATH", "value": "/for/the/plugin"}]
    extensions = [
        {"name": "other", "extension": {"a": 1}},
        {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "nodes"}},
    ]
    with serve(tmp_path) as cluster:
        kubelet = make_kubelet(tmp_path, {"exec": plugin}, **cluster, extensions=extensions)
        host = make_host(kubelet, PATH=f"{tmp_path}/bin", USER_NAME="system:node:n7", HOME="/h")
        assert Session(host).node_name == "n7"
    given = json.loads((tmp_path / "given.json").read_text())
    assert (given["HOME"], given["PATH"], given.get("OUR_OWN")) == ("/h", "/for/the/plugin", None)
    authority = base64.b64encode((tmp_path / "serving.pem").read_bytes()).decode()
    assert json.loads(given["KUBERNETES_EXEC_INFO"])["spec"]["cluster"] == {
        "server": cluster["server"],
        "tls-server-name": "server",
        "certificate-authority-data": authority,
        "config": {"audience": "nodes"},
    }
    assert host.sign_in.uses_plugin()
    assert "n7" not in repr(host.sign_in) + repr(host.sign_in.load())


def test_a_plugin_that_the_kubelet_would_not_find_is_named(tmp_path):
    kubelet = make_kubelet(tmp_path, {"exec": write_plugin(tmp_path)})
    with pytest.raises(KubeconfigError, match="plugin plugin cannot be run"):
        Session(make_host(kubelet, PATH=str(tmp_path)))


def test_the_kubelets_variables_choose_the_proxy_and_not_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    with serve(tmp_path) as cluster:  # It is no proxy, so the request ends there.
        proxy = cluster["server"].replace("https://", "http://me:hunter2@")
        kubelet = make_kubelet(tmp_path, {"token": "t"}, insecure_skip_tls_verify=True)
        with pytest.raises(ClusterError, match=r"through the proxy http://127\.0\.0\.1") as caught:
            Session(make_host(kubelet, https_proxy=proxy))
    assert "hunter2" not in caught.value.message


@pytest.mark.parametrize("has_plugin", [False, True])
def test_other_variables_end_a_session_only_if_a_plugin_reads_them(tmp_path, has_plugin):
    user = {"exec": write_plugin(tmp_path)} if has_plugin else {"token": "system:node:n1"}
    variables = {"PATH": f"{tmp_path}/bin", "USER_NAME": "system:node:n1"}
    with serve(tmp_path) as cluster:
        kubelet = make_kubelet(tmp_path, user, **cluster)
        session = Session(host := make_host(kubelet, **variables))
    assert session.is_current()
    host.sign_in = SignIn.of(kubelet, variables | {"AWS_PROFILE": "other"})
    assert session.is_current() != has_plugin


@pytest.mark.parametrize(
    ("user", "flags", "name"),
    [
        ("system:node:n1", (), "n1"),
        ("system:node:shared", ("--hostname-override", " N2.example "), "n2.example"),
        ("system:node:n1", ("--hostname-override=",), "n1"),
        ("kubelet", ("--hostname-override=n2", "--cloud-provider=external"), "n2"),
        ("system:node:n1", ("--hostname-override=n2", "--cloud-provider=gce"), "n1"),
        ("kubelet", (), os.uname().nodename.lower()),
    ],
)
def test_the_node_has_the_name_that_the_kubelet_gives_it(tmp_path, user, flags, name):
    assert SignIn.of(make_kubelet(tmp_path, {}, *flags), {}).find_node_name(user) == name


@pytest.mark.parametrize(
    ("rotates", "days_left", "name"),
    [("true", 1, "new"), ("true", -1, "old"), ("true", None, "old"), ("false", 1, "old")],
)
def test_a_rotated_certificate_is_used_while_the_kubelet_uses_it(
    tmp_path, rotates, days_left, name
):
    old, new = make_pem("system:node:old"), make_pem("system:node:new", days_left or 1)
    if days_left:
        (tmp_path / "kubelet-client-current.pem").write_bytes(new)
    with serve(tmp_path, old, new) as cluster:
        kubelet = make_kubelet(tmp_path, embed(old), f"--rotate-certificates={rotates}", **cluster)
        assert Session(make_host(kubelet)).node_name == name


def test_a_session_follows_each_rotation(tmp_path):
    pems = {name: make_pem(name) for name in ("embedded", "first", "second")}
    with serve(tmp_path, *pems.values()) as cluster:
        kubelet = make_kubelet(
            tmp_path, embed(pems["embedded"]), "--rotate-certificates", **cluster
        )
        client = Session(make_host(kubelet)).client
        for name in ("first", "second"):
            (tmp_path / name).write_bytes(pems[name])
            (tmp_path / "next").symlink_to(name)
            (tmp_path / "next").replace(tmp_path / "kubelet-client-current.pem")
            assert json.loads(client.request("GET", "/"))["kubeletconfig"] == {"user": name}


@pytest.mark.parametrize(
    ("days_left", "bootstrap", "starts"),
    [(-1, "missing", False), (1, "missing", True), (-1, "kubeconfig", True), (-1, "", True)],
)
def test_an_expired_certificate_stops_the_next_start_of_a_kubelet_that_bootstraps(
    tmp_path, days_left, bootstrap, starts
):
    user = embed(make_pem("a", days_left))
    kubelet = make_kubelet(tmp_path, user, f"--bootstrap-kubeconfig={bootstrap}")
    problem = why_next_start_cannot_sign_in(kubelet)
    assert problem is None if starts else "kubelet-client-current.pem" in problem


@pytest.mark.parametrize("days", [-1, 1, 40_000])  # From 2050, a year has four digits.
def test_a_certificates_expiry_is_read(days):
    expected = datetime.now(UTC) + timedelta(days=days)
    assert abs(read_expiry(make_pem("a", days)) - expected) < timedelta(hours=1)


@pytest.mark.parametrize("body", ["", "MA==", "MAA=", "MAIwAA==", "MIT/////"])
def test_a_damaged_certificate_is_a_value_error(body):
    with pytest.raises(ValueError):  # noqa: PT011
        read_expiry(f"-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----".encode())


def test_a_token_goes_only_to_a_port_that_shows_the_kubelets_certificate(tmp_path):
    (tmp_path / "kubelet.crt").write_bytes(make_pem("the kubelet"))
    with serve(tmp_path) as cluster:

        def read(*flags):
            kubelet = make_kubelet(tmp_path, {"token": "secret"}, *flags, **cluster)
            port = int(cluster["server"].rpartition(":")[2])
            serving = locate_serving_certificate(kubelet)
            return read_own_configz(SignIn.of(kubelet, {}).load(), "127.0.0.1", port, serving)

        assert read("--tls-cert-file=serving.pem") == {"user": "secret"}
        with pytest.raises(OSError, match="401"):
            read()


def test_the_variables_are_the_last_processs_or_else_the_units():
    tracker, unit = EnvironmentTracker(), Unit("Environment=FROM=unit")
    assert tracker.read(0, unit)["FROM"] == "unit"
    variables = {"FROM": "pro=cess", "NOTIFY_SOCKET": "/run/x", "WATCHDOG_USEC": "1"}
    with subprocess.Popen(["/bin/cat"], env=variables, stdin=-1, stdout=-1) as process:
        process.stdin.write(b"\n")
        process.stdin.flush()
        process.stdout.readline()
        assert tracker.read(process.pid, unit) == {"FROM": "pro=cess"}
    assert tracker.read(0, unit) == {"FROM": "pro=cess"}
