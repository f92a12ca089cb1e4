import base64
import json
import os
import subprocess
import sys

import pytest

from kubedial.kube.credentials import Credentials
from kubedial.kube.errors import KubeconfigError
from kubedial.kube.kubeconfig import load_kubeconfig, proxy_from_environment


def write(path, name="a", user=None, current=True):
    config = {
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"}}],
        "users": [{"name": name, "user": user or {}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(config | {"current-context": name if current else ""}))
    return str(path)


def test_a_list_of_files_is_merged_and_the_first_word_wins(tmp_path, monkeypatch):
    files = [
        str(tmp_path / "absent"),
        write(tmp_path / "1", "a", {"token": "first"}, current=False),
        write(tmp_path / "sub/2", "b", {"tokenFile": "token"}),
        write(tmp_path / "3", "a", {"token": "second"}),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    assert load_kubeconfig().user.token_file == str(tmp_path / "sub/token")
    assert load_kubeconfig(context="a").user.token == "first"
    assert "first" not in repr(load_kubeconfig(context="a"))
    with pytest.raises(KubeconfigError, match="has no context 'c'"):
        load_kubeconfig(context="c")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no kubeconfig at"),
        ("", "selects no context"),
        ("token: [hunter2\nb: 1", "is not YAML"),
        ("- hunter2", "should list named clusters"),
        ("clusters: hunter2", "should list named clusters"),
        ("current-context: a\ncontexts: [{name: a, context: {cluster: b}}]", "has no cluster 'b'"),
        (
            "current-context: a\ncontexts: [{name: a, context: {cluster: b}}]\n"
            "clusters: [{name: b}]",
            "server",
        ),
    ],
)
def test_a_bad_kubeconfig_is_explained_without_quoting_it(tmp_path, text, message):
    path = tmp_path / "config"
    if text is not None:
        path.write_text(text)
    with pytest.raises(KubeconfigError, match=message) as caught:
        load_kubeconfig(str(path))
    assert str(path) in caught.value.message
    assert caught.value.fix
    assert "hunter2" not in caught.value.message


def test_a_token_file_is_read_again_when_it_is_replaced(tmp_path):
    credentials = Credentials(load_kubeconfig(write(tmp_path / "c", user={"tokenFile": "token"})))
    for token in ("one", "two"):
        (tmp_path / "next").write_text(f"{token}\n")
        (tmp_path / "next").replace(tmp_path / "token")
        assert credentials.current().token == token
        assert credentials.current() is credentials.current()


@pytest.mark.parametrize("inline", [(), ("key",), ("certificate", "key")], ids=str)
def test_a_client_certificate_loads_from_files_or_inline_only_with_its_own_key(tmp_path, inline):
    for name in ("own", "other"):
        command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a"
        files = f"-keyout {name}.key -out {name}.certificate"
        subprocess.run(f"{command} {files}".split(), cwd=tmp_path, check=True, capture_output=True)

    def load(**names):
        user = {}
        for part, name in names.items():
            if part in inline:
                content = (tmp_path / f"{name}.{part}").read_bytes()
                user[f"client-{part}-data"] = base64.b64encode(content).decode()
            else:
                user[f"client-{part}"] = f"{name}.{part}"
        return Credentials(load_kubeconfig(write(tmp_path / "c", user=user))).current()

    assert load(certificate="own", key="own").token == ""
    with pytest.raises(KubeconfigError, match="not a readable PEM pair"):
        load(certificate="own", key="other")


def plugin(tmp_path, script):
    command = {"command": sys.executable, "args": ["-c", script], "env": None}
    user = {"exec": command | {"apiVersion": "client.authentication.k8s.io/v1"}}
    return Credentials(load_kubeconfig(write(tmp_path / "c", user=user)))


@pytest.mark.parametrize(("expires", "kept"), [("2001", False), ("2999", True)])
def test_a_plugins_token_is_kept_until_it_expires(tmp_path, expires, kept):
    script = f"""import json, os
assert json.loads(os.environ["KUBERNETES_EXEC_INFO"])["kind"] == "ExecCredential"
status = {{"token": os.urandom(8).hex(), "expirationTimestamp": "{expires}-01-01T00:00:00Z"}}
print(json.dumps({{"status": status}}))"""
    credentials = plugin(tmp_path, script)
    assert (credentials.current().token == credentials.current().token) == kept


@pytest.mark.parametrize(
    ("script", "message"), [("exit(3)", "status 3"), ("print(1)", "did not print")]
)
def test_a_failing_plugin_is_named(tmp_path, script, message):
    with pytest.raises(KubeconfigError, match=message):
        plugin(tmp_path, script).current()


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.example.invalid", "", True),
        ("https://api.example.invalid", "example.invalid", False),
        ("https://api.example.invalid", "ample.invalid", True),
        ("https://example.invalid", ".example.invalid", True),
        ("https://api.invalid:6443", "a, api.invalid:6443", False),
        ("https://192.0.2.7", "192.0.2.0/24", False),
        ("https://127.0.0.1", "", False),
        ("https://api.invalid", "*", False),
    ],
)
def test_the_environment_chooses_the_proxy(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)
    assert proxy_from_environment(server) == "http://proxy.invalid:3128" * proxied
