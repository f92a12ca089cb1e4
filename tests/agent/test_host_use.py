"""The agent's readings of what the host uses, and its history of them."""

import msgspec
import pytest

from kubedial.agent.decide.use_history import UseHistory, add_reading
from kubedial.agent.node import host_meter
from kubedial.agent.node.pods import usage
from kubedial.agent.node.pods.cri import ImageStore
from kubedial.agent.reporting.use_recorder import HISTORY_FILE, UseRecorder
from kubedial.api.host_use import HostUse, Level
from kubedial.api.report import Report
from kubedial.audit.settings import wrap_in_layers
from kubedial.engine.loader import load
from kubedial.engine.release import Release
from kubedial.fleet.model.reported_config import compute_kind

MIB, DAY = 2**20, 1440
CONFIG = load(wrap_in_layers({}), Release(1, 34))
POD = "pod0123abcd-0123-abcd-0123-0123456789ab"


def run(mebibytes, history=None):
    """Yield the history after each reading."""
    history = history or UseHistory()
    for each in mebibytes:
        history = add_reading(history, {"memory_bytes": each * MIB, "millicores": 5})
        yield history


def test_the_high_is_the_busiest_days_percentile_and_spikes_only_set_the_peak():
    quiet, busy = [300] * (DAY - 14) + [2000] * 14, [300] * (DAY - 15) + [900] * 15
    *_, history = run([*quiet, *busy, 3000, *[300] * 400])
    assert history.reported.memory_bytes == Level(high=900 * MIB, peak=3000 * MIB)


def test_the_history_is_bounded_forgets_and_is_seldom_written():
    saves = 0
    for history in run([900] * DAY + [300] * 15 * DAY):
        saves += history.should_be_saved
    assert history.reported.memory_bytes.peak == 300 * MIB
    assert len(msgspec.json.encode(history)) < 8 * 1024
    assert saves <= 16 * 24 + 5


def test_a_steady_host_is_reported_every_six_hours_and_a_sharp_rise_at_once():
    histories = list(run([300] * DAY))
    assert [h.reported.minutes for h in histories if not h.unreported] == [
        *(1, 15, 60, 240, 600, 960, 1320)
    ]
    *_, risen = run([1100], histories[20])
    assert risen.reported.memory_bytes.high == 1100 * MIB


def test_use_does_not_set_a_node_apart_from_its_kind():
    assert compute_kind(Report(host_use=HostUse(minutes=5))) == compute_kind(Report())


class SteadyMeter:
    def read(self, _):
        return {"memory_bytes": 300 * MIB}


def record(store, readings):
    published = []
    recorder = UseRecorder(store, SteadyMeter(), published.append)
    for _ in range(readings):
        recorder.record(CONFIG)
    return [each.minutes for each in published]


def test_a_restart_goes_on_with_the_history_and_reports_nothing_new(tmp_path):
    (tmp_path / "meta").mkdir()
    assert record(tmp_path, 20)[-1] == 15
    after = record(tmp_path, 45)
    assert (set(after[:-1]), after[-1]) == ({15}, 60)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"days":[{"rea',
        b"\0" * 99,
        b'{"\xff":1}',
        b'{"x":' + b"[" * 99999,
        b'{"days":[{"readings":-1}]}',
    ],
    ids=range(6),
)
def test_a_damaged_history_begins_anew_and_nothing_else_is_touched(tmp_path, content):
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/state.json").write_text("state")
    (tmp_path / HISTORY_FILE).write_bytes(content)
    assert record(tmp_path, 1) == [1]
    assert record(tmp_path, 0) == [1]
    assert {each.name for each in tmp_path.rglob("*")} == {"meta", "state.json", "host-use.json"}
    assert (tmp_path / "meta/state.json").read_text() == "state"


def test_a_store_that_is_gone_is_not_made_again(tmp_path):
    assert record(tmp_path / "gone", 1) == [1]
    assert not (tmp_path / "gone").exists()


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Return a function that writes the host's files."""
    monkeypatch.setattr(usage, "_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(host_meter, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(host_meter, "count_tasks", lambda: 500)
    monkeypatch.setattr(host_meter.cri, "ask_image_store", lambda _: ImageStore("", 0))

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))

    meminfo = {"MemTotal": 8000, "MemAvailable": 4000, "Mapped": 200, "Hugetlb": 1000}
    write({"proc/meminfo": "".join(f"{name}:  {mib * 1024} kB\n" for name, mib in meminfo.items())})
    write({"proc/pressure/memory": "some avg10=1.00 avg60=12.40 avg300=3.00 total=9\n"})
    return write


def files_of_version_1(seconds):
    return {
        "cgroup/memory/kubepods/memory.stat": f"total_rss {2000 * MIB}\ntotal_cache {900 * MIB}",
        f"cgroup/memory/kubepods/burstable/{POD}/tasks": "",
        "cgroup/pids/kubepods/pids.current": 120,
        "cgroup/cpuacct/cpuacct.usage": seconds * 10**9,
        "cgroup/cpuacct/kubepods/cpuacct.usage": seconds * 9 * 10**8,
    }


def files_of_version_2(seconds):
    return {
        "cgroup/kubepods.slice/memory.stat": f"anon {2000 * MIB}\nactive_file {900 * MIB}",
        f"cgroup/kubepods.slice/kubepods-{POD.replace('-', '_')}.slice/cgroup.procs": "",
        "cgroup/kubepods.slice/pids.current": 120,
        "cgroup/cpu.stat": f"usage_usec {seconds * 10**6}",
        "cgroup/kubepods.slice/cpu.stat": f"usage_usec {seconds * 9 * 10**5}",
    }


@pytest.mark.parametrize(("version", "files"), [(1, files_of_version_1), (2, files_of_version_2)])
def test_a_reading_is_each_total_less_the_pods_share(host, monkeypatch, version, files):
    meter = host_meter.HostMeter(usage.Cgroups(version))
    assert meter.read(CONFIG) is None, "the kubelet has not made the pods' cgroup yet"
    readings = []
    for now, seconds in ((0, 1000), (60, 1120), (120, 10)):
        monkeypatch.setattr(host_meter.time, "monotonic", lambda now=now: now)
        host(files(seconds))
        readings.append(meter.read(CONFIG))
    steady = {"memory_bytes": 1200 * MIB, "pod_memory_bytes": 2000 * MIB, "pids": 380, "pods": 1}
    steady["memory_pressure"] = 12
    assert readings == [steady, steady | {"millicores": 200}, steady]


def test_the_pods_files_are_added_up_without_mounts_or_links_and_within_a_limit(
    host, tmp_path, monkeypatch
):
    host({f"pods/{name}/data": "x" * MIB for name in ("own", "mounted")} | {"far/data": "x" * MIB})
    host({"proc/self/mountinfo": f"1 2 0:9 / {tmp_path}/pods/mounted rw - nfs far rw"})
    (tmp_path / "pods/link").symlink_to(tmp_path / "far")
    arguments = [tmp_path / "pods", tmp_path / "missing"], tmp_path.stat().st_dev
    assert host_meter._sum_files(*arguments) == pytest.approx(MIB, rel=0.1)
    monkeypatch.setattr(host_meter, "_MOST_POD_FILES", 2)
    assert host_meter._sum_files(*arguments) is None
