"""How the commands behave in a shell. The audit's own options are here too."""

import fcntl
import http.server
import json
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios
import threading
from pathlib import Path

import click
import msgspec
import pytest
import yaml
from click.testing import CliRunner

from kubedial import cli
from kubedial.cli import main, normalize_args
from kubedial.cli.commands.completion import for_kubectl
from kubedial.kube import configz as fetching
from kubedial.kube.client import Client
from sandbox import wait_for
from tests.audit.fleets import Survey, configz, node

KUBEDIAL = str(Path(sys.executable).with_name("kubedial"))
STYLE = re.compile(r"\x1b\[[0-9;]*m")


def every_command(command=main, path=()):
    yield pytest.param(path, id=" ".join(path) or "kubedial")
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from every_command(command.get_command(context, name), (*path, name))


def run(*args, exits=0, **env):
    result = CliRunner(env=env).invoke(main, [str(each) for each in args], catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result


@pytest.fixture
def server(tmp_path):
    """Three nodes. Whatever has `hold` in its path is answered only once `released` is set."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append(self)
            if served.hold in self.path:
                served.released.wait()
            status, body = 404, {"code": 404}
            if self.path.endswith("/configz"):
                status, body = 200, {"kubeletconfig": configz()}
            elif "/nodes?" in self.path or "/kubeletprofiles?" in self.path:
                items = served.nodes if "/nodes?" in self.path else []
                status, body = 200, {"metadata": {}, "items": items}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(msgspec.json.encode(body))

        def log_message(self, *_):
            pass

    def kubeconfig(user=None, **cluster):
        cluster = {"server": served.url} | cluster
        document = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user or {}}],
            "contexts": [{"name": "there", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "there",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(document))
        return f"--kubeconfig={tmp_path}/kubeconfig"

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.asked, served.hold, served.released = [], "nothing", threading.Event()
        served.nodes, served.handle_error = (
            [node(name) for name in ("a", "ab", "b")],
            lambda *_: None,
        )
        served.url, served.kubeconfig = f"http://127.0.0.1:{served.server_port}", kubeconfig
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.released.set()
        served.shutdown()


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    """A saved audit of 5,000 nodes, with more of everything than a screen holds."""
    survey = Survey(kubeadm={}, target="1.35", skipped=["one thing", "another"])
    survey.add("a-long-name-" * 9, 4900, cidrs=("10.0.0.0/26",))
    wide_open = {"authentication": {"anonymous": {"enabled": True}}, "readOnlyPort": 1}
    wide_open |= {"authorization": {"mode": "AlwaysAllow"}, "evictionHard": {}, "kubeReserved": {}}
    for number in range(50):
        survey.add(f"n{number}", clusterDomain=f"\x1b[2J\n漢字{number}" * 20, **wide_open)
        survey.down(f"down{number}", f"cause\x1b]0;{number}\n" * 30)
    path = tmp_path_factory.mktemp("audit") / "audit.json"
    path.write_bytes(msgspec.json.encode(survey.audit()))
    return path


def on_a_terminal(*args, columns=80, **env):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    env = {"TERM": "xterm", "LANG": "C.UTF-8", **env}
    with subprocess.Popen([KUBEDIAL, *args], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        try:
            while True:
                shown += os.read(ours, 2**16)
        except OSError:  # Linux's way of saying that the other end has closed.
            os.close(ours)
    return shown.decode()


@pytest.mark.parametrize("path", list(every_command()))
def test_each_help_has_an_example_of_its_command(path):
    examples = run(*path, "--help").stdout.partition("Example")[2]
    assert " ".join(["kubedial", *path]) in examples


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("status -o=json -l=a=b", "status -o json -l a=b"),
        ("status --watch=false", "status"),
        ("rollout status p --wait=false", "rollout status p --no-wait"),
        ("rollout status p --watch=true", "rollout status p --watch"),
        ("render -o=json -- --config=a -o=b", "render -o json -- --config=a -o=b"),
    ],
)
def test_options_may_be_written_as_for_kubectl(typed, meant):
    name, *words = typed.split()
    assert [
        name,
        *normalize_args(main.get_command(click.Context(main), name), words),
    ] == meant.split()


def test_the_cluster_may_be_named_before_the_command(server):
    assert json.loads(run(server.kubeconfig(), "--context=there", "audit", "-o=json").stdout)[
        "nodes"
    ]
    assert (
        "no context 'x'"
        in run(server.kubeconfig(), "--context=x", "rollout", "status", "p", exits=2).stderr
    )


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("explain maxP", ["maxParallelImagePulls", "maxPods"]),
        ("explain evictionHard.m", ["evictionHard.memory.available"]),
        ("explain --kubelet-version 1.30 failC", ["failC"]),
        ("explain featureGates.NodeSw", ["featureGates.NodeSwap"]),
        ("audit --kubelet-version 1.2", ["1.29"]),
        ("audit -o h", ["html"]),
        ("status KUBECONFIG a", ["a", "ab"]),
        ("KUBECONFIG doctor --node b", ["b"]),
        ("rollout freeze KUBECONFIG --context t", ["there"]),
        ("status --kubeconfig=/nowhere a", []),
    ],
)
def test_a_shell_completes(server, line, offered):
    words = ["kubedial", *line.replace("KUBECONFIG", server.kubeconfig()).split()]
    env = {"COMP_WORDS": " ".join(words), "COMP_CWORD": str(len(words) - 1)}
    done = CliRunner(env=env | {"_KUBEDIAL_COMPLETE": "bash_complete"}).invoke(
        main, prog_name="kubedial"
    )
    assert [each.partition(",")[2] for each in done.output.split()] == offered


def test_kubectl_is_told_when_to_offer_files(monkeypatch, capsys):
    for words in (["explain", "maxPo"], ["plan", "-f", ""]):
        monkeypatch.setattr(sys, "argv", ["kubectl_complete-dial", *words])
        for_kubectl()
    assert capsys.readouterr().out.split() == ["maxPods", ":4", ":0"]


def test_the_environments_proxy_is_used_and_its_password_never_shown(server):
    elsewhere = server.kubeconfig(server="http://me:hunter2@cluster.invalid")
    proxy = server.url.replace("//", "//me:hunter2@")
    assert (
        "hunter2" not in run("audit", elsewhere, HTTP_PROXY=proxy, NO_PROXY="", no_proxy="").output
    )
    assert server.asked[0].path.startswith("http://cluster.invalid/")
    assert server.asked[0].headers["Proxy-Authorization"] == "Basic bWU6aHVudGVyMg=="
    for bad in (
        "http://me:hunter2@127.0.0.1:1",
        "ftp://me:hunter2@127.0.0.1:1",
        "socks5://me:hunter2@127.0.0.1:1",
    ):
        said = run("audit", server.kubeconfig(**{"proxy-url": bad}), exits=2).stderr
        assert "through the proxy" in said
        assert "hunter2" not in said


def test_an_oidc_token_from_the_kubeconfig_is_sent(server):
    run(
        "audit", server.kubeconfig({"auth-provider": {"name": "oidc", "config": {"id-token": "t"}}})
    )
    assert server.asked[0].headers["Authorization"] == "Bearer t"
    assert (
        "id-token"
        in run("audit", server.kubeconfig({"auth-provider": {"name": "gcp"}}), exits=2).stderr
    )


@pytest.mark.parametrize("line", ["audit --as=me", "--as me status", "--as=you doctor --as=me"])
def test_every_request_is_made_as_the_user_and_groups_that_are_named(server, line):
    groups = ("--as-group=a", "--as-group=b")
    CliRunner().invoke(main, [*line.split(), *groups, server.kubeconfig({"as": "other"})])
    sent = [each.headers for each in server.asked]
    assert {(h["Impersonate-User"], *h.get_all("Impersonate-Group")) for h in sent} == {
        ("me", "a", "b")
    }


def test_an_impersonation_that_cannot_work_sends_nothing(server):
    assert "Give --as" in run("audit", server.kubeconfig(), "--as-group=a", exits=2).stderr
    assert "control" in run("audit", server.kubeconfig(), "--as=a\nb", exits=2).stderr
    assert server.asked == []


def test_no_command_connects_in_a_way_that_would_ignore_as():
    sources = Path(cli.__file__).parent.rglob("*.py")
    direct = [path.name for path in sources if "Client.connect(" in path.read_text()]
    assert direct == [], "use kubedial.cli.options.connect"


@pytest.mark.parametrize("columns", [50, 80])
def test_a_table_is_folded_to_the_terminal_and_loses_no_word(columns):
    words = ("explain", "evictionHard", "--", "--eviction-hard=memory.available<1Gi")
    shown = STYLE.sub("", on_a_terminal(*words, columns=columns))
    assert max(map(len, shown.splitlines())) <= columns
    assert "".join(shown.split()) == "".join(run(*words).output.split())


@pytest.mark.parametrize(
    ("command", "hold"), [("audit", "/configz"), ("status", "/nodekubeletconfigs")]
)
def test_ctrl_c_does_not_wait_for_the_server(server, command, hold):
    server.hold = hold
    # A test run in the background would hand down an ignored SIGINT.
    argv = ["env", "--default-signal=INT", KUBEDIAL, command, server.kubeconfig()]
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as process:
        wait_for(lambda: any(hold in each.path for each in server.asked), "the request")
        process.send_signal(signal.SIGINT)
        assert (process.wait(timeout=20), process.stderr.read()) == (130, b"")


def test_a_closed_pipe_is_silent_and_a_full_disk_is_not(untidy):
    argv = [KUBEDIAL, "audit", f"--from={untidy}", "-o=wide"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.stderr.startswith("error: cannot write: No space")


@pytest.mark.parametrize(("columns", "env"), [(80, {}), (40, {"NO_COLOR": "1"})])
def test_the_summary_of_5000_nodes_fits_one_screen(untidy, columns, env):
    shown = on_a_terminal("audit", f"--from={untidy}", columns=columns, **env)
    assert bool(STYLE.search(shown)) != bool(env)
    lines = STYLE.sub("", shown).splitlines()
    assert len(lines) < 24
    assert max(len(line) + len(re.findall("[漢字]", line)) for line in lines) <= columns
    assert "\x1b" not in "".join(lines)
    assert lines[-1].startswith("50 nodes unread, 50 odd nodes")


def test_progress_shows_only_on_a_terminal(server):
    assert "3/3" in STYLE.sub("", on_a_terminal("audit", server.kubeconfig()))
    assert run("audit", server.kubeconfig()).stderr == ""


def test_an_audit_is_saved_as_it_is_printed(server, tmp_path):
    saved = tmp_path / "audit.json"
    printed = run("audit", server.kubeconfig(), "-o", "yaml", "--save", saved).stdout
    assert yaml.safe_load(printed) == json.loads(saved.read_text())
    assert run("audit", "--from", saved, "-o", "json").stdout == saved.read_text()
    assert (
        "0 nodes changed, 3 did not" in run("audit", server.kubeconfig(), "--compare", saved).stdout
    )
    assert "cannot save" in run("audit", "--from", saved, "--save", tmp_path, exits=1).stderr
    assert "cannot read" in run("audit", "--from", tmp_path / "none", exits=1).stderr
    assert "does not know kubelet 1.99" in run("audit", "--kubelet-version=1.99", exits=2).stderr


def test_a_node_that_never_answers_is_given_up(server):
    server.hold = "/configz"
    client = Client.connect(server.kubeconfig().partition("=")[2])
    assert fetching.read_configz(client, node("a"), 0.1) == (
        "Unreachable",
        "it did not answer in time",
    )


def test_as_many_nodes_are_asked_at_once_as_allowed(monkeypatch):
    together = threading.Barrier(3, timeout=60)
    monkeypatch.setattr(
        fetching, "read_configz", lambda *_: (together.wait(), threading.get_ident())
    )
    nodes = [node(f"n{number}") for number in range(30)]
    answers = list(fetching.read_each_configz(None, nodes, fetching.Limits(concurrency=3)))
    assert (len(answers), len({thread for _, (_, thread) in answers})) == (30, 3)


def test_requests_are_spaced_and_a_lull_earns_no_burst(monkeypatch):
    clock = iter([100.0, 100.0, 100.0, 200.0, 200.0])
    monkeypatch.setattr(fetching, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    pace = fetching._RateLimiter(per_second=4)
    assert [pace.delay() for _ in range(5)] == [0, 0.25, 0.5, 0, 0.25]
