"""The comment lines of our drop-in that edit the kubelet's command line."""

import pytest

from kubedial.engine.change.dropin import drop_in_text, with_drop_in
from kubedial.engine.layers import Layers
from kubedial.engine.loader import load
from kubedial.engine.loading.config_file import DEFAULT_CONFIG
from kubedial.engine.loading.flag_edits import edit_flags, read_flag_edits
from kubedial.engine.release import Release


@pytest.mark.parametrize(
    ("given", "edits", "expected"),
    [
        ("--max-pods=5 --v=2 --max_pods 6", {"max-pods": None}, "--v=2"),
        ("--fail-swap-on --v=2", {"fail-swap-on": None}, "--v=2"),
        ("-v 2 -v3 -v=4 --v 5 --vmodule=a=1", {"v": None}, "--vmodule=a=1"),
        ("--lock-file --max-pods --v=2", {"max-pods": None}, "--lock-file --max-pods --v=2"),
        ("--oom-score-adj -999 --v=2", {"oom-score-adj": None}, "--v=2"),
        ("--new --max-pods=5 --newer x", {"max-pods": None, "newer": None}, "--new"),
        ("--node-ip a --v=2", {"node-ip": "b"}, "--v=2 --node-ip=b"),
        ("--v=2 -- --node-ip=a", {"node-ip": "b"}, "--v=2 --node-ip=b -- --node-ip=a"),
        ("--v=2 --", {"node-ip": "b"}, "--v=2 --node-ip=b --"),
        ("--lock-file -- --v=2", {"node-ip": ""}, "--lock-file -- --v=2 --node-ip="),
    ],
)
def test_edits_of_a_command_line(given, edits, expected):
    edited = edit_flags(given.split(), edits)
    assert edited == tuple(expected.split())
    assert edit_flags(edited, edits) == edited


def test_the_lines_follow_the_header_and_read_back():
    text = drop_in_text({("maxPods",): 5, ("--max-pods",): None, ("--lock-file",): "a 'b' $c "})
    assert text.split("\n")[2:4] == ["# flag set --lock-file=a 'b' $c ", "# flag remove max-pods"]
    assert read_flag_edits(text) == {"lock-file": "a 'b' $c ", "max-pods": None}
    assert read_flag_edits(text + "# flag remove v\n") == read_flag_edits(text)


@pytest.mark.parametrize("end", ["\n", "\r", "\x85", "\u2028", "\0"])
def test_a_value_cannot_leave_its_line(end):
    assert drop_in_text({("--lock-file",): f"a{end}maxPods: 1"}) == drop_in_text({})


def test_the_loader_applies_the_edits():
    values = {("maxPods",): 250, ("--max-pods",): None, ("--housekeeping-interval",): "15s"}
    layers = Layers(config=DEFAULT_CONFIG, flags=("--max-pods", "58", "--v=2"))
    effective = load(with_drop_in(layers, drop_in_text(values)), Release(1, 34))
    assert effective.get("maxPods") == 250
    assert effective.flags == {"housekeeping-interval": "15s"}
    assert str(effective.origin("logging", "verbosity")) == "--v"
