"""What the commands on files print of a profile's flags, and of where each flag is written."""

import json
from pathlib import Path

import pytest
import yaml

from tests.cli.test_file_commands import rows, run

PROFILE = """\
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata: {name: dense}
spec:
  nodeSelector: {}
  config: {maxPods: 200}
"""
FLAGS = """\
  flags:
    remove: [--max_pods, storage-driver-password]
    set: {housekeeping-interval: 15s, storage-driver-db: 'a "b" $c %d'}
"""
NODE = "--flags-file flags.env"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plain.yaml").write_text(PROFILE)
    Path("flags.yaml").write_text(PROFILE + FLAGS)
    Path("flags.env").write_text(
        'KUBELET_KUBEADM_ARGS="--pod-infra-container-image=p --storage-driver-password=s3cr3t"\n'
        'KUBELET_EXTRA_ARGS="--max-pods 58 --housekeeping-interval=1s"\n'
    )


def test_explain_gives_the_place_of_each_flag_and_the_profile_that_edits_it():
    table = rows(run(f"explain flags.yaml {NODE}"))
    assert ["maxPods", "200", "flags.yaml:6"] in table
    assert ["--housekeeping-interval", "15s", "profile dense"] in table
    assert ["--pod-infra-container-image", "p", "flags.env:1"] in table
    assert ["--max-pods", "58", "flags.env:2", "by profile dense"] in table
    assert ["--housekeeping-interval", "1s", "flags.env:2", "by profile dense"] in table


def test_explain_of_a_field_lists_only_the_flag_of_that_field():
    found = json.loads(run(f"explain maxPods flags.yaml {NODE} -o json").stdout)["commandLine"]
    assert [(each["flag"], each["origin"]["line"]) for each in found] == [("--max-pods", 2)]


def test_diff_shows_a_removal_even_if_no_value_changes():
    table = rows(run(f"diff plain.yaml flags.yaml {NODE}"))
    assert ["--max-pods", "58 -> (removed)", "from dense; written in flags.env:2"] in table
    Path("removal.yaml").write_text(PROFILE + "  flags: {remove: [max-pods]}\n")
    assert "No value changes" in run("diff plain.yaml removal.yaml --exit-code", code=1).stdout


@pytest.mark.parametrize("command", ["render", "export"])
def test_a_form_without_flags_names_them_quoted_for_a_shell(command):
    note = run(f"{command} flags.yaml").stderr
    assert "--max-pods" in note
    assert """a "b" $c %d'""" in note


def test_the_advice_of_validate_and_import_is_the_removal_to_add():
    advice = "`flags: {remove: [max-pods]}`"
    assert advice in run(f"validate plain.yaml {NODE}").stdout
    assert advice in run("import --node-names a -- --max-pods=5 --provider-id=x").stderr


def test_the_profile_of_upgrade_check_lets_the_new_release_start():
    printed = run(f"upgrade-check --to 1.35 {NODE} -o profiles", code=1).stdout
    assert yaml.safe_load(printed)["spec"]["flags"] == {"remove": ["pod-infra-container-image"]}
    run(f"validate --kubelet-version 1.35 - {NODE}", printed)
