"""Drift names the layer that was edited, which need not be the one that then wins."""

import pytest
from msgspec.structs import replace

from kubedial.agent.decide.drift import describe_layer_edits, describe_pending_restart
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.engine.change.pending_edits import find_edit
from tests.engine.test_review import layers

OURS = {("maxPods",): 60}
FLAG = layers(flags=["--max-pods=50"])
COMMAND_LINE = "the kubelet's command line"


@pytest.mark.parametrize(
    ("before", "after", "ours", "edit", "file"),
    [
        (FLAG, layers(), OURS, "--max-pods removed", COMMAND_LINE),
        (FLAG, layers(), {}, "--max-pods removed", COMMAND_LINE),
        (layers(), FLAG, OURS, "--max-pods", COMMAND_LINE),
        (FLAG, layers(later="maxPods: 5"), OURS, "/d/99-later.conf:3", "/d/99-later.conf"),
        (
            layers(later="maxPods: 5"),
            layers(),
            OURS,
            "removed from /d/99-later.conf",
            "/d/99-later.conf",
        ),
        (layers("maxPods: 5"), layers("maxPods: 6"), {}, "/config.yaml:3", "/config.yaml"),
        (
            layers("maxPods: 5", flags=["--max-pods=50"]),
            layers("\nmaxPods: 5"),
            {},
            "--max-pods removed",
            COMMAND_LINE,
        ),
    ],
)
def test_the_edited_layer_is_named(before, after, ours, edit, file):
    running, on_disk = (
        KubeletInputs(program="kubelet", version="v1.34.0", layers=each).with_values(ours)
        for each in (before, after)
    )
    found = find_edit(("maxPods",), running.loaded_with(ours), on_disk.loaded_with(ours))
    assert str(found) == edit
    assert [each.file for each in describe_pending_restart(running, on_disk)] == [file]


def test_a_removed_flag_is_named_for_each_entry_of_the_map_that_it_replaced():
    ours = {("kubeReserved", "cpu"): "1"}
    running, on_disk = (
        KubeletInputs(program="kubelet", version="v1.34.0", layers=each).with_values(ours)
        for each in (layers(flags=["--kube-reserved=pid=9"]), layers())
    )
    assert [each.file for each in describe_pending_restart(running, on_disk)] == [COMMAND_LINE] * 2


@pytest.mark.parametrize("flag", ["--max-pods=50", "--housekeeping-interval=1s"])
def test_a_new_flag_is_named_with_its_file_and_line(flag):
    edited = replace(layers(flags=[flag]), flag_lines=(("", 0), ("/etc/default/kubelet", 3)))
    running, on_disk = (
        KubeletInputs(program="kubelet", version="v1.34.0", layers=each)
        for each in (layers(), edited)
    )
    (edit,) = describe_layer_edits(KubeletProcess(id="1", inputs=running), on_disk)
    (pending,) = describe_pending_restart(running, on_disk)
    assert (edit.file, pending.file) == ("/etc/default/kubelet",) * 2
    assert "/etc/default/kubelet:3" in pending.message


@pytest.mark.parametrize("ours", [None, "5s"])
def test_an_edit_to_a_flag_that_a_profile_edits_too_is_placed_in_the_owners_file(ours):
    flag, lines = "--housekeeping-interval", (("", 0), ("/etc/default/kubelet", 3))
    running, on_disk = (
        KubeletInputs(
            program="kubelet",
            version="v1.34.0",
            layers=replace(layers(flags=[f"{flag}={value}"]), flag_lines=lines),
        ).with_values({(flag,): ours})
        for value in ("1s", "2s")
    )
    (edit,) = describe_layer_edits(KubeletProcess(id="1", inputs=running), on_disk)
    assert edit.file == "/etc/default/kubelet"
    assert list(describe_pending_restart(running, on_disk)) == []
