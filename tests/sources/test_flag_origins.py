"""Each flag is traced to the line of the owner's file that gives it."""

import msgspec
import pytest

from kubedial.agent.decide.state import digest_other_layers
from kubedial.api.report import ReportedLayers
from kubedial.engine import Layers
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.sources import flag_origins
from kubedial.sources.units import Unit

FILES = {
    "kubelet.service": """\
[Service]
EnvironmentFile=-/etc/default/kubelet
Environment="FIRST=--v=1" "SECOND=--lost=1"
ExecStart=/bin/kubelet --max-pods=1
""",
    "10-image.conf": """\
[Service]
Environment="CONFIG=--config=/c \\
  --kubeconfig /k" WHOLE=--root-dir=/r
ExecStart=
ExecStart=/bin/kubelet $FIRST $CONFIG \\
  # --max-pods=2
  --max-pods=2 --node-labels="a=%N b" \\
  "$SECOND" --node-ip=${IP} ${WHOLE} \\
  --v=1
""",
    "zz-kubedial.conf": "[Service]\nExecStart=\nExecStart=/bin/kubelet --max-pods=2\n",
    "first.env": 'IP=10.0.0.1\nSECOND="--cluster-domain=a"\n',
    "second.env": """\
SECOND="--cluster-domain=a"
export IGNORED=1
SECOND="--cluster-domain=a \\
  --port=1
  --pods_per_core 3"
""",
    ".kubedial-flag": 'CONFIG="--config=/c --kubeconfig /k --config-dir=/d"\n',
}
WHERE = [
    ("--v=1", "kubelet.service:3"),
    ("--config=/c", "10-image.conf:2"),
    ("--kubeconfig", "10-image.conf:3"),
    ("/k", "10-image.conf:3"),
    ("--config-dir=/d", ":0"),
    ("--max-pods=2", "10-image.conf:7"),
    ("--node-labels=a=kubelet b", "10-image.conf:7"),
    ("--cluster-domain=a", "second.env:3"),
    ("--port=1", "second.env:4"),
    ("--pods_per_core", "second.env:5"),
    ("3", "second.env:5"),
    ("--node-ip=10.0.0.1", "10-image.conf:8"),
    ("--root-dir=/r", "10-image.conf:3"),
    ("--v=1", "10-image.conf:9"),
]


@pytest.fixture
def locate(tmp_path):
    def run(files, flags):
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode())
        units = [str(tmp_path / name) for name in files if name.endswith((".service", ".conf"))]
        others = (tmp_path / name for name in files if str(tmp_path / name) not in units)
        shown = ["Id=kubelet.service", f"DropInPaths={' '.join(units)}"]
        shown += (f"EnvironmentFiles={path} (ignore_errors=yes)" for path in others)
        inputs = KubeletInputs(program="k", version="v1.34.0", layers=Layers(flags=tuple(flags)))
        return flag_origins.with_flag_lines(inputs, Unit("\n".join(shown)))

    return run


def places(inputs):
    return [f"{file.rpartition('/')[2]}:{line}" for file, line in inputs.layers.flag_lines]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_each_flag_is_found_in_the_assignment_that_wins(locate, newline):
    # In an environment file, systemd does not join a line that ends in a backslash and CRLF.
    files = {n: t if n.endswith(".env") else t.replace("\n", newline) for n, t in FILES.items()}
    flags = [flag for flag, _ in WHERE]
    assert list(zip(flags, places(locate(files, flags)), strict=True)) == WHERE


@pytest.mark.parametrize(
    "command",
    ["/bin/sh -c 'exec kubelet $ARGS \\\n --v=2'", "/usr/bin/env -- kubelet $ARGS \\\n --v=2"],
)
def test_flags_are_found_behind_another_program(locate, command):
    files = {"k.service": f"[Service]\nExecStart={command}\n", "env": "\nARGS=--port=1"}
    assert places(locate(files, ["--port=1", "--v=2", "--added"])) == ["env:2", "k.service:3", ":0"]


def test_a_line_that_now_gives_another_value_is_not_named(locate):
    unit = {"k.service": "[Service]\nExecStart=/kubelet --port=2\n"}
    assert places(locate(unit, ["--port=1"])) == [":0"]


def test_a_new_comment_moves_the_lines_and_is_no_edit(locate):
    flags = [flag for flag, _ in WHERE]
    before = locate(FILES, flags)
    after = locate(FILES | {"second.env": f"# A note.\n{FILES['second.env']}"}, flags)
    assert places(after)[7:9] == ["second.env:4", "second.env:5"]
    assert not before.differs_from(after)
    assert digest_other_layers(before) == digest_other_layers(after)
    assert before.differs_from(locate(FILES, flags[1:]))


def test_files_that_have_not_changed_are_not_read_again(locate, tmp_path, monkeypatch):
    inputs = locate({"k.service": "[Service]\nExecStart=/kubelet --port=1\n"}, ["--port=1"])
    monkeypatch.delattr(flag_origins, "read_file")
    unit = Unit(f"Id=kubelet.service\nDropInPaths={tmp_path}/k.service")
    assert flag_origins.with_flag_lines(inputs, unit) == inputs


def test_a_report_carries_the_lines_and_one_without_them_opens(locate):
    layers = locate(FILES, [flag for flag, _ in WHERE]).layers
    sent = msgspec.json.encode(ReportedLayers.of(layers))
    assert msgspec.json.decode(sent, type=ReportedLayers).layers() == layers
    old = msgspec.json.decode(b'{"flags": ["--v=2"]}', type=ReportedLayers)
    assert old.layers() == Layers(flags=("--v=2",))
