"""Which unit runs the kubelet, and what the settings of k3s, RKE2 and k0s say of its next start."""

import pytest

from kubedial.engine.release import Release
from kubedial.sources.distributions import read_settings
from kubedial.sources.kubelet import ask_version
from kubedial.sources.launcher_unit import choose_unit, get_kind
from kubedial.sources.units import Unit

NOW = 1000
ENABLED = {"UnitFileState": "enabled"}
ACTIVE = {"ActiveState": "active"}
CRASHING = {"ActiveState": "activating", **ENABLED}


def unit(name, command, **properties):
    program = command.split()[0]
    shown = {
        "Id": f"{name}.service",
        "LoadState": "loaded",
        "ActiveState": "inactive",
        "ExecStart": f"{{ path={program} ; argv[]={command} ; ignore_errors=no }}",
    }
    return Unit("\n".join(f"{key}={value}" for key, value in (shown | properties).items()))


@pytest.mark.parametrize(
    ("kubelet", "others", "chosen"),
    [
        (ACTIVE, [unit("k3s", "/bin/k3s server", **ENABLED)], "kubelet"),
        (CRASHING, [unit("k3s", "/bin/k3s server", **ACTIVE)], "k3s"),
        (CRASHING, [unit("k3s", "/bin/k3s server", **CRASHING)], "k3s"),
        (ENABLED, [unit("k3s", "/bin/k3s server")], "kubelet"),
        ({}, [unit("k3s-edge", "/bin/k3s agent", **ACTIVE)], "k3s-edge"),
        (ENABLED, [unit("k3s-backup", "/bin/k3s etcd-snapshot save", **ACTIVE)], "kubelet"),
        (ENABLED, [unit("k0scontroller", "/bin/k0s controller", **ACTIVE)], "kubelet"),
        ({}, [unit("k0scontroller", "/bin/k0s controller --single=true")], "k0scontroller"),
        ({}, [unit("k0scontroller", "/bin/k0s controller --enable-worker=false")], "kubelet"),
        (
            {"LoadState": "not-found"},
            [unit("rke2-server", "/bin/rke2 server"), unit("rke2-agent", "/bin/rke2", **ENABLED)],
            "rke2-agent",
        ),
    ],
)
def test_a_unit_that_is_only_left_over_is_not_chosen(kubelet, others, chosen):
    assert choose_unit(unit("kubelet", "/bin/kubelet", **kubelet), others, NOW).short_name == chosen


def test_a_left_over_kubelet_that_is_active_for_a_moment_is_not_chosen():
    just_now = {"StateChangeTimestampMonotonic": (NOW - 1) * 10**6}
    kubelet = unit("kubelet", "/bin/kubelet", **ACTIVE, **ENABLED, **just_now)
    chosen = choose_unit(kubelet, [unit("k3s-agent", "/bin/k3s agent", **ENABLED)], NOW)
    assert get_kind(chosen.name) == "k3s"


def test_rke2s_files_are_merged_as_it_merges_them(tmp_path):
    main, parts = tmp_path / "config.yaml", tmp_path / "config.yaml.d"
    main.write_text("data-dir: /old\nkubelet-arg: [max-pods=1]\n")
    parts.mkdir()
    (parts / "10.yaml").write_text("data-dir: /data/\nkubelet-arg: --v=2\n")
    (parts / "20.yml").write_text("kubelet-arg+: [log-file=/k.log, config=/own.yaml, rotate]\n")
    (parts / "30.yaml.bak").write_text("data-dir: /ignored\n")
    (parts / "40.yaml").write_text("{")
    settings = read_settings(unit("rke2-server", f"/bin/rke2 server --config {main}"))
    assert (settings.program, settings.log_file) == ("/data/bin/kubelet", "/k.log")
    assert settings.own_flags["config-dir"] == "/data/agent/etc/kubelet.conf.d"
    assert settings.extra_flags == {"v": "2", "rotate": "true"}
    places = {"--v=2": (f"{parts}/10.yaml", 2), "--rotate=true": (f"{parts}/20.yml", 1)}
    assert settings.locate_extra_flags() == places
    assert {"/bin/rke2", str(main), "/own.yaml"} < set(settings.files)
    assert settings.is_server


@pytest.mark.parametrize(
    ("in_file", "option", "expected"),
    [("", "", "/variable"), ("/file", "", "/file"), ("/file", " -d /option", "/option")],
)
def test_k3s_takes_an_option_before_a_file_before_a_variable(tmp_path, in_file, option, expected):
    (file := tmp_path / "config.yaml").write_text(in_file and f"data-dir: {in_file}")
    variables = f"K3S_CONFIG_FILE={file} K3S_DATA_DIR=/variable"
    settings = read_settings(unit("k3s-agent", f"/bin/k3s agent{option}", Environment=variables))
    assert (settings.data_directory, settings.is_server) == (expected, False)


def test_k0s_takes_its_extra_flags_as_one_word(tmp_path):
    file = tmp_path / "k0sworker.service"
    command = "/bin/k0s worker --data-dir=/k --kubelet-extra-args=--max-pods=9 --v=2"
    file.write_text("[Service]\nExecStart=" + command.replace("9 --v", r"9\x20--v"))
    settings = read_settings(unit("k0sworker", command, FragmentPath=file))
    assert (settings.program, settings.own_flags["root-dir"]) == ("/k/bin/kubelet", "/k/kubelet")
    assert settings.extra_flags == {"max-pods": "9", "v": "2"}
    assert settings.locate_extra_flags() == dict.fromkeys(("--max-pods=9", "--v=2"), (str(file), 2))


@pytest.mark.parametrize(
    ("name", "argument", "output"),
    [
        ("k3s", "--version", "k3s version v1.32.4+k3s1 (6b330558)\ngo version go1.23.6"),
        ("rke2", "--version", "rke2 version v1.32.4+rke2r1 (4e465c0f)"),
        ("k0s", "version", "v1.32.4+k0s.0"),
    ],
)
def test_a_distribution_tells_its_kubelets_release(tmp_path, name, argument, output):
    program = tmp_path / name
    program.write_text(f'#!/bin/sh\n[ "$1" = {argument} ] && echo "{output}"\n')
    program.chmod(0o755)
    assert Release.parse(ask_version(str(program))) == Release(1, 32)
