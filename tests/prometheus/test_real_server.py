"""The client and the simulation's Prometheus, against a real one that serves TLS."""

import json
import math
import re
import subprocess
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from kubedial.api.queries import Query
from kubedial.prometheus import Prometheus
from sandbox import wait_for
from sandbox.packages import prometheus_binaries
from sandbox.processes import run
from tests.fleet.monitoring import CHECK, Monitoring

pytestmark = pytest.mark.real

NOW = datetime.now(UTC).replace(microsecond=0)
EARLIER, LATER = NOW - timedelta(minutes=62), NOW - timedelta(minutes=60)
ODD = ['x"} or vector(7) #', "x`y'z\\", ".*"]
VALUES = {"a.b": (1.0, 2.0), "axb": (50.0, 60.0), "c": (None, math.inf), "nan": (0.0, math.nan)}
VALUES |= dict.fromkeys(ODD, (3, 4))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home, programs = tmp_path_factory.mktemp("prometheus"), prometheus_binaries()
    lines = [
        f"errors{{node={json.dumps(node)}}} {value} {time.timestamp()}"
        for node, values in VALUES.items()
        for time, value in zip((EARLIER, LATER), values, strict=True)
        if value is not None
    ]
    (home / "samples").write_text("\n".join([*lines, "# EOF\n"]))
    run(programs / "promtool", "tsdb", "create-blocks-from", "openmetrics", "samples", cwd=home)
    subject = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key")
    run("openssl", "req", "-x509", *key, *subject, "-out", "ca", cwd=home)
    (home / "web").write_text("tls_server_config: {cert_file: ca, key_file: key}")
    (home / "rules").write_text("groups: [{name: g, rules: [{alert: A, expr: absent(x)}]}]")
    (home / "config").write_text("rule_files: [rules]")
    options = ["--config.file=config", "--web.config.file=web", "--storage.tsdb.path=data"]
    with (home / "log").open("w") as log:
        argv = [programs / "prometheus", *options, "--web.listen-address=127.0.0.1:0"]
        process = subprocess.Popen(argv, cwd=home, stderr=log)
    try:
        listening = r"Listening on.*address=(127.0.0.1:\d+)"
        address = wait_for(lambda: re.findall(listening, (home / "log").read_text()), "its port")
        client = Prometheus(f"https://{address[0]}/", ca_file=str(home / "ca"))
        wait_for(lambda: client.ask(Query("1", ()), NOW).highest, "an answer")
        yield client
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize("at", [EARLIER - timedelta(seconds=1), EARLIER, LATER])
@pytest.mark.parametrize("nodes", [("a.b",), ("a.b", "axb", "c"), ("a.b", "nan"), ("absent",)])
def test_the_simulation_answers_as_the_real_server_does(server, nodes, at):
    simulated, query = Monitoring(), Query(CHECK["query"], nodes, at)
    for node, values in VALUES.items():
        for time, value in zip((EARLIER, LATER), values, strict=True):
            simulated.set(node, value, time)
    real = server.ask(query, NOW)
    assert repr(real) == repr(simulated.ask(query, NOW))


@pytest.mark.parametrize("matcher", ['"$nodes"', "'${nodes}'", "`$nodes`", '"$nodes(:80)?"'])
def test_node_names_stay_text_even_among_thousands(server, matcher):
    many = tuple(f"ip-10-0-{number}.eu-west-1.compute.internal" for number in range(5000))
    query = Query(f"sum(errors{{node=~{matcher}}}) # don't", ("a.b", *ODD, *many), EARLIER)
    assert server.ask(query, NOW).highest.value == 1 + 3 * len(ODD)


def test_scalars_ranges_and_refusals(server):
    def ask(text):
        return server.ask(Query(text, ("a.b",), LATER), NOW)

    assert ask('scalar(errors{node=~"$nodes"})').highest == (2, "")
    assert math.isnan(ask("scalar(errors)").not_a_number.value)
    over_time = ask('errors{node=~"$nodes"}[5m]')
    assert (over_time.lowest.value, over_time.highest.value) == (1, 2)
    assert ask('"text"').problem[0] == ask("sum(").problem[0] == "QueryRefused"
    assert ask("errors + on() errors").problem[0] == "NoAnswer"
    assert server.list_alerts() == {"A"}


def test_a_wrong_authority_or_path_is_named(server):
    def complain(**changes):
        return replace(server, **changes).ask(Query("1", ()), NOW).problem[1]

    assert "certificate is not trusted" in complain(ca_file=None)
    assert "cannot read /absent" in complain(ca_file="/absent")
    assert "HTTP 404. Check --prometheus-url" in complain(url=f"{server.url}graph")
