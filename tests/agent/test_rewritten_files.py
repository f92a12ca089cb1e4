"""A provisioner that writes the same flags and files again, in another order, changes nothing."""

import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubedial.agent.decide.drift import describe_layer_edits, describe_pending_restart
from kubedial.agent.decide.migration import list_text_digests
from kubedial.agent.decide.state import digest_other_layers
from kubedial.agent.node.kubelet import provisioning
from kubedial.agent.node.kubelet.local_config import digest_local_config
from kubedial.agent.reporting.node_report import build_report
from kubedial.engine.change.dropin import DEFAULT_DIRECTORY
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.engine.change.pending_edits import object_to_pending_edits
from kubedial.engine.change.policy import Policy
from kubedial.engine.facts import HostFacts
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.loading.normal_form import with_normal_flags
from kubedial.sources.files import read_layers
from tests.agent import world as kubelet
from tests.agent.test_sign_in import make_kubelet
from tests.agent.world import World

HEADER = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
CONFIG = HEADER | {"maxPods": 58, "kubeReserved": {"cpu": "70m", "memory": "1Gi"}}
FIRST_BOOT = (
    "--node-labels=a=1,b=2 --v 2 --enable-server --system-reserved=cpu=1,memory=1Gi "
    "--eviction-hard=memory.available<1Gi,nodefs.available<5% --max-pods=1 --max-pods=2 "
    "--feature-gates=MemoryQoS=true,InPlacePodVerticalScaling=true"
)
SECOND_BOOT = (
    "--feature-gates=InPlacePodVerticalScaling=true,MemoryQoS=true --max-pods=1 "
    "--eviction-hard=nodefs.available<5%,memory.available<1Gi --enable-server=true "
    "--system_reserved memory=1Gi,cpu=1 -v=2 --max-pods=2 --node-labels=b=2,a=1"
)


def inputs(flags="", config=CONFIG, **style):
    file = File("/config.json", json.dumps(config, **style).encode())
    layers = Layers(config=file, drop_ins=DropInFolder("/d"), flags=tuple(flags.split()))
    return KubeletInputs(program="/kubelet", version="v1.34.3", layers=layers)


def report(on_disk):
    host = mock.Mock(on_disk=on_disk, recent_facts=HostFacts, policy=Policy(), flags_unavailable="")
    return build_report(host).layers


def test_another_order_is_no_other_node_and_no_edit():
    before, after = inputs(FIRST_BOOT), inputs(SECOND_BOOT, indent=4, sort_keys=True)
    running = KubeletProcess(id="1", inputs=before)
    assert digest_other_layers(before) == digest_other_layers(after)
    assert digest_local_config(before) == digest_local_config(after)
    assert [*describe_layer_edits(running, after), *describe_pending_restart(before, after)] == []
    assert object_to_pending_edits(running, after, {}, "") is None
    assert report(before) == report(inputs(SECOND_BOOT)) != report(inputs("--v=3"))


def test_the_port_that_k0s_picks_at_each_start_makes_no_other_node():
    urls = (f"http://{host}/manifests" for host in ("127.0.0.1:40001", "127.0.0.1:40002", "web:80"))
    first, second, other = (inputs(config=CONFIG | {"staticPodURL": url}) for url in urls)
    for digest in (digest_other_layers, digest_local_config):
        assert digest(first) == digest(second) != digest(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (inputs("--max-pods=1 --max-pods=2"), inputs("--max-pods=2 --max-pods=1")),
        (inputs("--node-labels=a=1,a=2"), inputs("--node-labels=a=2,a=1")),
        (inputs("--cluster-dns=10.0.0.1,10.0.0.2"), inputs("--cluster-dns=10.0.0.2,10.0.0.1")),
        (inputs("--enable-load-reader --v=2 -v=3"), inputs("--v=2 --enable-load-reader -v=3")),
        (inputs("--v=2 -- --max-pods=1"), inputs("--max-pods=1 -- --v=2")),
        (inputs("--max-pods=1"), inputs("--max-pods=1", CONFIG | {"maxPods": 59})),
        (inputs(), inputs("", CONFIG | {"maxPods": "58"})),
        (inputs("", "not a configuration"), inputs("", "nor this")),
    ],
)
def test_what_the_kubelet_could_tell_apart_has_another_digest(one, other):
    assert digest_other_layers(one) != digest_other_layers(other)


@settings(max_examples=50, deadline=None)
@given(st.lists(st.sampled_from([*f"{FIRST_BOOT} {SECOND_BOOT}".split(), "--enable-load-reader"])))
def test_the_normal_form_of_any_command_line_loads_as_it_does(words):
    written = inputs(" ".join(words))
    layers = with_normal_flags(written.layers)
    normal = KubeletInputs(program="/kubelet", version=written.version, layers=layers).config
    assert (normal.values, normal.flags) == (written.config.values, written.config.flags)


def test_each_flag_keeps_its_line():
    layers = Layers(flags=("--v", "2", "--port=1"), flag_lines=(("a", 1), ("a", 1), ("b", 2)))
    normal = with_normal_flags(layers)
    assert (normal.flags, normal.flag_lines) == (("--port=1", "--v=2"), (("b", 2), ("a", 1)))


def reboot_with_another_order(world):
    world.flags = world.flags[::-1]
    world.reboot(runtime_takes=0)


@pytest.mark.parametrize("first_release_ran_until", ["never", "the trial", "the verdict"])
def test_a_failure_stays_remembered_over_an_upgrade_and_a_boot(first_release_ran_until):
    world = World()
    world.flags = ("--v=2", "--node-labels=a=1")
    world.operator_restarts()
    digest = kubelet._digest_other_layers
    if first_release_ran_until != "never":
        digest = lambda inputs: min(list_text_digests(inputs))  # noqa: E731
    with mock.patch.object(kubelet, "_digest_other_layers", digest):
        world.assign(kubelet.CRASHES_LATE, soak="1m")
        if first_release_ran_until != "the trial":
            world.run_until("RolledBack", 20)
    world.start_agent()
    world.turn()
    world.run_until("RolledBack", 20)
    reboot_with_another_order(world)
    world.run(5)
    assert (world.status.state, world.restarts) == ("RolledBack", 2)

    world.flags = ("--v=3",)
    world.operator_restarts()
    world.run_until("Trial", 5)


def test_the_first_releases_digest_is_found_wherever_it_passed_our_flag():
    ours = f"--config-dir={DEFAULT_DIRECTORY}"
    earlier = inputs(f"--kubeconfig=/k --config /c {ours} --v=2")
    now = inputs(f"--kubeconfig=/k --config /c --v=2 {ours}")
    assert list_text_digests(earlier) == list_text_digests(now)


def test_a_crash_before_the_files_were_written_is_not_the_changes_fault():
    world = World()
    world.assign(150, soak="1m")
    world.run(5)
    world.files_written_at = world.now + 33
    world.reboot(runtime_takes=0)
    world.runtime_since = 0
    world.now += 3  # The daemon takes no step while a file is missing.
    world.run_until("Promoted", 120)
    assert world.restarts == 1


def test_a_file_counts_as_unchanged_while_it_has_the_values_that_it_had(tmp_path, monkeypatch):
    monkeypatch.setattr(provisioning, "_RECORD", tmp_path / "record.json")
    path = tmp_path / "config.json"

    def write(config, **style):
        path.write_text(json.dumps(config, **style))
        layers = read_layers([f"--config={path}"])
        return KubeletInputs(program="/kubelet", version="v1.34.3", layers=layers)

    provisioning.record_files(write(CONFIG))
    started = path.stat().st_ctime_ns / 1e9
    while path.stat().st_ctime_ns / 1e9 == started:  # A file's times are coarser than the clock.
        path.touch()
    provisioning.record_files(same := write(CONFIG, indent=2))
    assert provisioning.list_unchanged_files(same, started) == [str(path)]
    edited = write(HEADER)
    assert provisioning.list_unchanged_files(edited, started) == []
    provisioning.record_files(edited)
    assert provisioning.list_unchanged_files(edited, started) == []


@pytest.mark.parametrize("bootstraps", [False, True])
def test_only_a_kubelet_that_bootstraps_has_joined_whenever_its_kubeconfig_is_new(
    tmp_path, bootstraps
):
    def write(token, **cluster):
        flags = ["--bootstrap-kubeconfig=b"] * bootstraps
        return provisioning.digest_kubeconfig(make_kubelet(tmp_path, token, *flags, **cluster))

    first = write({"token": "a"})
    assert (write({"token": "renewed"}) != first) == bootstraps
    assert write({"token": "a"}, server="https://another.invalid") not in (first, "")


def test_what_a_provisioner_has_yet_to_write_is_named(tmp_path):
    def find(*flags):
        layers = read_layers(flags, str(tmp_path))
        on_disk = KubeletInputs(program="/kubelet", version="v1.34.3", layers=layers)
        return provisioning.describe_missing_file(on_disk)

    assert find() == "the flag --kubeconfig"
    assert find("--kubeconfig=kubeconfig") == f"{tmp_path}/kubeconfig"
    assert find("--kubeconfig=kubeconfig", "--bootstrap-kubeconfig=b") == ""
    make_kubelet(tmp_path, {})
    assert find("--kubeconfig=kubeconfig", "--config=c") == f"{tmp_path}/c"
    assert find("--kubeconfig=kubeconfig") == ""
