import base64
import gzip
import json
import textwrap

import pytest

from kubedial.engine import File, Release
from kubedial.engine.discovery import discover
from kubedial.engine.schema import RELEASES
from tests.engine.formats.platform_files import check_text, list_faults, load_text

HEADER = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n"


def node_config(kubelet):
    """Return a NodeConfig in which the text starts on line 5."""
    return f"{HEADER}spec:\n  kubelet:\n{textwrap.indent(kubelet, '    ')}\n"


def mime(*bodies, media_type="application/node.eks.aws"):
    """Return user data in which the first body starts on line 7."""
    parts = "".join(f"--X\nContent-Type: {media_type}\n\n{body}\n" for body in bodies)
    return f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="X"\n\n{parts}--X--\n'


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_a_value_that_needs_the_base_passes(release):
    assert check_text(node_config("config: {cpuManagerPolicy: static}"), release) == []


def test_values_are_a_drop_in_over_the_base_of_the_release():
    text = node_config("config:\n  evictionHard: {memory.available: 1Gi}")
    effective = load_text(text)

    assert effective.get("evictionHard", "nodefs.available") == "10%"
    assert str(effective.origin("evictionHard", "nodefs.available")) == "default (of nodeadm)"
    assert str(effective.origin("evictionHard", "memory.available")) == "f:6"
    assert effective.get("shutdownGracePeriod") == "2m30s"
    assert load_text(text, Release(1, 33)).get("shutdownGracePeriod") == "0s"
    assert check_text(text) == []


def test_a_conflict_with_the_base_names_the_base_and_the_way_out():
    pinned = "config:\n  reservedSystemCPUs: '2'"
    errors = [f for f in check_text(node_config(pinned)) if f.severity == "error"]

    assert {f.origin.line for f in errors} == {6}
    assert "nodeadm sets" in errors[0].message
    assert 'set it to ""' in errors[0].fix
    cleared = f"{pinned}\n  kubeReservedCgroup: ''\n  systemReservedCgroup: ''"
    assert check_text(node_config(cleared)) == []


def test_an_error_that_depends_on_the_instance_type_only_warns():
    config = "memoryManagerPolicy: Static, reservedMemory: [{numaNode: 0, limits: {memory: 3Gi}}]"
    faults = list_faults(node_config(f"config: {{{config}}}"))
    assert faults == [("warning", "reserved-memory-mismatch", 5)]


@pytest.mark.parametrize(
    ("kubelet", "fault"),
    [
        ("flags:\n- --v=2\n- --node-labels=k8s.io/role=a", ("error", "node-label-invalid", 7)),
        ("flags: [--v=2 --no-such=1]", ("error", "flag-unknown", 5)),
        ("flags: [--feature-gates=GracefulNodeShutdown=false]", ("error", "gate-required", 5)),
        ("flags: --v=2", ("error", "wrong-type", 5)),
        ("flags: [{--v: 2}]", ("error", "wrong-type", 5)),
        ("config: 7", ("error", "wrong-type", 5)),
        ("config:\n  maxPods: many", ("error", "wrong-type", 6)),
        ("config:\n  maxPods: 1\n  maxPods: 2", ("warning", "duplicate-key", 7)),
        ("maxPods: 7", ("warning", "platform-key-unknown", 5)),
        ("{}", ("warning", "settings-absent", 1)),
    ],
)
def test_a_fault_is_found_at_its_line(kubelet, fault):
    assert fault in list_faults(node_config(kubelet))


def test_later_node_configs_win_and_flags_add_up():
    template = "config: {maxPods: %d, systemReserved: {%s: '9'}}\nflags: [--node-labels=%s]"
    first, second = (
        node_config(template % (1, "cpu", "a=1")),
        node_config(template % (2, "pid", "b=2")),
    )
    effective = load_text(mime(first, second))
    assert effective.get("maxPods") == 2
    assert effective.get("systemReserved") == {"cpu": "9", "pid": "9"}
    assert effective.flags["node-labels"] == "a=1,b=2"


def test_a_later_document_hides_no_fault_of_the_first():
    text = f"{node_config('config: {maxPods: -1}')}---\n{node_config('config: {maxPods: 20}')}"
    assert list_faults(text) == [
        ("error", "value-out-of-range", 5),
        ("warning", "platform-ignores", 7),
    ]


@pytest.mark.parametrize(("old", "new"), [("v1alpha1", "v1"), ("NodeConfig", "nodeconfig")])
def test_a_wrong_header_is_refused(old, new):
    text = node_config("config: {maxPods: 7}").replace(old, new)
    assert list_faults(text) == [("error", "platform-refuses", 1)]


def test_a_last_boundary_needs_no_closing_dashes():
    assert check_text(mime(node_config("config: {maxPods: 7}")).replace("--X--", "--X")) == []


def test_a_file_in_gzip_is_unpacked():
    packed = gzip.compress(mime(node_config("config: {maxPods: -1}")).encode())
    [found] = discover(File("user-data.gz", packed))
    assert found.file.document.root.get("maxPods") == -1


def test_a_node_config_that_a_script_writes_is_read():
    written = node_config("config: {maxPods: $PODS}\nflags: [--no-such]")
    script = f"#!/bin/bash\ncat <<EOF > /etc/eks/nodeadm.d/a.yaml\n{written}EOF\n"

    assert list_faults(script) == [("error", "flag-unknown", 8)]
    in_part = mime(script, media_type="text/x-shellscript")
    assert list_faults(in_part) == [("error", "flag-unknown", 14)]


@pytest.mark.parametrize(
    ("call", "line"),
    [
        ("{} c --kubelet-extra-args '--v=2 --no-such'", 2),
        ('{} c \\\n  --kubelet-extra-args="--node-ip=$(a "b") \\\n --no-such"', 4),
        ('ARGS="--no-such=1"\n{} c --kubelet-extra-args "--v=2 ${{ARGS}}"', 2),
        ("export KUBELET_EXTRA_ARGS='--no-such'\n{} c", 2),
    ],
)
def test_the_flags_for_bootstrap_sh_are_judged(call, line):
    script = f"#!/bin/bash\n{call.format('/etc/eks/bootstrap.sh')}\n"
    assert list_faults(script) == [("error", "flag-unknown", line)]


def test_a_variable_that_depends_on_the_flow_is_not_guessed():
    call = '/etc/eks/bootstrap.sh c --kubelet-extra-args "$A"'
    faults = list_faults(f"#!/bin/sh\nA=--no-such\nA=--v=2\n{call}\n")
    assert [rule for _, rule, _ in faults] == ["settings-absent"]


def test_another_script_is_not_called_invalid_yaml():
    [finding] = check_text("#!/bin/sh\na: b: c\n")
    assert "is a script" in finding.message


def test_user_data_is_found_in_a_stack_and_in_a_launch_template():
    text = mime(node_config("config:\n  clusterDomain: ${Domain}\n  maxPods: -1"))
    stack = f"Resources:\n  UserData:\n    Fn::Base64: !Sub |\n{textwrap.indent(text, ' ' * 6)}"
    packed = base64.b64encode(text.encode()).decode()
    template = json.dumps({"LaunchTemplateData": {"UserData": packed}})

    assert list_faults(stack) == [("error", "value-out-of-range", 16)]
    assert list_faults(template) == [("error", "value-out-of-range", 1)]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_part_keeps_the_lines_of_the_file(newline):
    text = mime(node_config("config: {maxPods: -1}")).replace("\n", newline)
    assert list_faults(text) == [("error", "value-out-of-range", 11)]


def test_base64_and_gzip_are_unpacked_whole_and_in_parts():
    bare = node_config("config: {maxPods: 7}")
    packed = base64.encodebytes(gzip.compress(bare.encode())).decode()
    for text in (packed, mime(packed), base64.b64encode(mime(bare).encode()).decode()):
        assert load_text(text).get("maxPods") == 7


@pytest.mark.parametrize(
    ("text", "rule", "words"),
    [
        (mime(HEADER).replace("--X--", ""), "file-syntax", "--X--"),
        (mime(HEADER).replace('"X"', '"Y"'), "file-syntax", "boundary"),
        ("\n" + mime(HEADER), "file-syntax", "first lines"),
        (textwrap.indent(mime(HEADER), "  "), "file-syntax", "indentation"),
        (mime(HEADER, media_type="text/yaml"), "platform-ignores", "application/node.eks.aws"),
        (mime(f"{HEADER}---\n{HEADER}"), "platform-ignores", "first document"),
        (mime("kind: Pod"), "platform-refuses", "NodeConfig"),
        (mime("#!/bin/sh\ntrue", media_type="text/x-shellscript"), "settings-absent", "nothing"),
    ],
)
def test_user_data_that_nodeadm_would_not_read_is_named(text, rule, words):
    [finding] = check_text(text)

    assert finding.rule == rule
    assert words in f"{finding.message} {finding.fix}"
