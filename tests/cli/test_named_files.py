"""The other files that a kubelet reads. `tools.confirm` has real kubelets judge more of them."""

import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from kubedial.cli import main
from kubedial.engine.change.compose import compose_values
from kubedial.engine.change.pod_risk.occupancy import Occupancy
from kubedial.engine.change.review import review
from kubedial.engine.facts import HostFacts
from kubedial.engine.layers import DropInFolder, Layers
from kubedial.engine.loading.config_file import DEFAULT_CONFIG
from kubedial.engine.rules.file_contents import NamedFiles
from kubedial.engine.schema import DEFAULT_RELEASE
from kubedial.sources.named_files import FileInspector

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
PROVIDERS = """\
apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
  - name: helper
    apiVersion: credentialprovider.kubelet.k8s.io/v1
    matchImages: ["*.example.com"]
    defaultCacheDuration: 10m
    env: [{name: KEY, value: hunter2}]
"""
WITH_PROVIDERS = (
    "--config config.yaml -- "
    "--image-credential-provider-config=p.yaml --image-credential-provider-bin-dir=bin"
)
CLIENT_CA = ("authentication", "x509", "clientCAFile")


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_provider(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").write_text(HEADER)
    Path("bin").mkdir()
    Path("bin/helper").touch(0o755)


def validate(arguments):
    return CliRunner().invoke(main, ["validate", *arguments.split()], catch_exceptions=False)


def write_pair(name):
    command = "openssl req -x509 -nodes -subj /CN=a -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)


@pytest.mark.parametrize("arguments", [WITH_PROVIDERS, "p.yaml"])
@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("    defaultCacheDuration: 10m\n", "", 4, "has no defaultCacheDuration"),
        ("10m", "1d", 7, "must be a duration"),
        ("credentialprovider.kubelet", "kubelet.config", 5, "that of its requests"),
        ("env:", "envs:", 8, "envs is not a field"),
        ("value: hunter2", "hunter2", 8, "this key is not a field"),
        ("value: hunter2", "value: [hunter2]", 8, "value must be a string"),
        ("value: hunter2", "value: *hunter2", 8, "neither YAML nor JSON"),
    ],
)
def test_a_providers_fault_is_at_its_line_and_shows_no_secret(arguments, old, new, line, words):
    Path("p.yaml").write_text(PROVIDERS)
    assert validate(f"--strict {arguments}").exit_code == 0
    Path("p.yaml").write_text(PROVIDERS.replace(old, new))
    text, data = validate(arguments), validate(f"-o json {arguments}")
    (finding,) = json.loads(data.stdout)["results"][0]["findings"]
    assert (text.exit_code, finding["file"], finding["line"]) == (1, "p.yaml", line)
    assert words in finding["message"]
    assert "hunter2" not in text.output + data.output


def test_an_unknown_field_stops_only_the_releases_that_decode_strictly():
    Path("p.yaml").write_text(PROVIDERS.replace("env:", "envs:"))
    codes = [validate(f"--kubelet-version {v} {WITH_PROVIDERS}").exit_code for v in (1.31, 1.32)]
    assert codes == [0, 1]


def test_a_key_must_be_the_certificates_own():
    for name in "ab":
        write_pair(name)
    Path("config.yaml").write_text(f"{HEADER}tlsCertFile: a.crt\ntlsPrivateKeyFile: a.key\n")
    assert validate("config.yaml").exit_code == 0
    Path("b.key").replace("a.key")
    result = validate("config.yaml")
    assert (result.exit_code, "a.key is not the key of" in result.stdout) == (1, True)
    assert Path("a.key").read_text().splitlines()[1] not in result.output


def test_a_file_elsewhere_on_this_machine_is_not_taken_for_the_nodes(tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("pki") / "ca.crt"
    elsewhere.write_text("damaged")
    arguments = f"--config config.yaml -- --client-ca-file={elsewhere}"
    assert validate(arguments).exit_code == 0
    assert "[certificate-invalid]" in validate(f"--host --kubelet-version 1.34 {arguments}").stdout


def test_a_change_that_names_a_damaged_file_is_refused_until_the_file_is_repaired():
    path, inspector = str(Path("a.crt").absolute()), FileInspector()
    own = Layers(config=DEFAULT_CONFIG, drop_ins=DropInFolder("/d"))

    def list_objections():
        faults = inspector.find_faults([NamedFiles("client-ca", (path,))], "/")
        facts = HostFacts(file_faults=faults)
        before, after = (
            compose_values(values, own, DEFAULT_RELEASE, facts)
            for values in ({}, {CLIENT_CA: path})
        )
        return [(o.outcome, o.rule) for o in review(before, after, facts, Occupancy()).objections]

    Path(path).write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    assert ("refuse", "certificate-invalid") in list_objections()
    write_pair("a")
    assert ("refuse", "certificate-invalid") not in list_objections()
