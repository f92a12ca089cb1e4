"""The generator, judged by the command that systemd itself reads from the same files."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from kubedial.agent.node.units import wrapper
from kubedial.engine.layers import File
from kubedial.engine.loading.commands import WRAPPER_NAME
from kubedial.engine.loading.flags_files import read_flags
from kubedial.sources.units import Unit
from tests.agent.test_wrapper import DAMAGE, SHELLS

UNIT = "lib/kubelet.service"
LIB, ETC, RUN = (f"{place}/kubelet.service.d" for place in ("lib", "etc", "run"))
PLACES = ("etc", "run", "generator", "lib")
MASKED = Path(os.devnull)


def service(*lines):
    return "\n".join(("[Service]", *lines, ""))


def replacing(command):
    return service("ExecStart=", f"ExecStart={command}")


PLAIN = service("ExecStart=/bin/true --plain")

WRAPPED = {
    "quotes and variables": {
        UNIT: service(r"""ExecStart=/bin/true "$A" --b="${B} c" '%n' \x41 $$""")
    },
    "a reset": {UNIT: PLAIN, f"{LIB}/10.conf": replacing("/bin/echo $A")},
    "a reset in one file, and the command in the next": {
        UNIT: PLAIN,
        f"{ETC}/1.conf": service("ExecStart="),
        f"{LIB}/2.conf": service("ExecStart=/bin/echo"),
    },
    "a fragment in /etc": {UNIT: PLAIN, "etc/kubelet.service": service("ExecStart=/bin/echo")},
    "a linked fragment": {"opt/kubelet.service": PLAIN, UNIT: Path("../opt/kubelet.service")},
    "the same name in two places": {
        UNIT: PLAIN,
        f"{LIB}/10.conf": replacing("/bin/echo lib"),
        f"{RUN}/10.conf": replacing("/bin/echo run"),
    },
    "names in byte order": {
        UNIT: PLAIN,
        f"{LIB}/a.conf": replacing("/bin/echo a"),
        f"{ETC}/B.conf": replacing("/bin/echo B"),
        f"{ETC}/9 *.conf": replacing("/bin/echo 9"),
    },
    "a later drop-in": {UNIT: PLAIN, f"{LIB}/zzzz-image.conf": replacing("/bin/echo late")},
    "a name past z": {UNIT: PLAIN, f"{LIB}/~é.conf": replacing("/bin/echo late")},
    "a masked drop-in": {UNIT: PLAIN, f"{LIB}/1.conf": replacing("/x"), f"{ETC}/1.conf": MASKED},
    "files that are no drop-ins": {
        UNIT: PLAIN,
        f"{ETC}/.1.conf": replacing("/x"),
        f"{ETC}/1.conf.bak": replacing("/x"),
        "etc/other.service.d/1.conf": replacing("/x"),
    },
    "a drop-in for every service": {UNIT: PLAIN, "lib/service.d/1.conf": service("Nice=1")},
    "continued lines": {
        UNIT: service(
            "ExecStart=/bin/true \\", "  # no \\", "; no", "  --a='b \\", "c' \\", "", "X=1"
        )
    },
    "a continued last line": {UNIT: "[Service]\nExecStart=/bin/true \\\n  --a \\"},
    "an escaped backslash": {UNIT: service("ExecStart=/bin/true a\\\\", "Nice=1")},
    "a command inside another line": {UNIT: PLAIN + "Environment=A=1 \\\nExecStart=/x\n"},
    "comments": {UNIT: service("#ExecStart=/x \\", "#  --x", " ExecStart = /bin/true # word ")},
    "other sections and keys": {UNIT: f"{PLAIN}ExecStartPre=/bin/echo\n[X-A]\nExecStart=/x\n"},
    "a drop-in without a section": {UNIT: PLAIN, f"{ETC}/1.conf": "ExecStart=\nExecStart=/x\n"},
    "Windows": {UNIT: "\ufeff[Service]\r\nExecStart=/bin/true \\\r\n  --a\r\n"},
    "prefixes": {UNIT: service("ExecStart=-:+/bin/true $A")},
    "its own name": {UNIT: service("ExecStart=@-/bin/true /bin/true --a")},
    "a quoted program": {UNIT: service('ExecStart="/bin/true" --a')},
    "a bare name": {UNIT: service("ExecStart=true --a")},
}

LEFT_ALONE = {
    "no file": {},
    "masked": {UNIT: PLAIN, "etc/kubelet.service": MASKED},
    "cannot be read": {UNIT: PLAIN, f"{ETC}/1.conf": Path("/not/mounted")},
    "0 ExecStart= lines": {UNIT: PLAIN + "ExecStart=\n"},
    "2 ExecStart= lines": {UNIT: PLAIN, f"{ETC}/1.conf": PLAIN},
    "renames the process": {UNIT: service("ExecStart=@/bin/hyperkube kubelet")},
    "RootDirectory=": {UNIT: PLAIN + "RootDirectory=/jail\n"},
    "includes another file": {UNIT: f".include /other\n{PLAIN}"},
    "service.d/1.conf sets ExecStart=": {UNIT: PLAIN, "etc/service.d/1.conf": replacing("/x")},
    "k8s.service.d/1.conf sets ExecStart=": {
        "lib/k8s.service": PLAIN,
        UNIT: Path("k8s.service"),
        "etc/k8s.service.d/1.conf": replacing("/x"),
    },
    "ends in a backslash": {UNIT: PLAIN + "# old \\\nExecStart=\nExecStart=/x\n"},
    "a space after a backslash": {UNIT: service("ExecStart=/bin/true \\ ", "--a")},
    "stray carriage return": {UNIT: PLAIN + "Nice=1\rExecStart=\n"},
    "special characters": {UNIT: service("ExecStart=/$BIN/kubelet")},
    "does not start with a path": {UNIT: service("ExecStart=|kubelet")},
}


def lay_out(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            (root / name).symlink_to(content)
        else:
            (root / name).write_bytes(content.encode())
    return [str(root / place) for place in PLACES]


def generate(root, paths, shell=("sh",)):
    text = wrapper.build_generator("kubelet.service", paths).decode()
    subprocess.run([*shell, "-c", text, "name", root / "generator"], check=True)
    return {each.name: each.read_bytes() for each in root.glob("generator/*/*")}


def ask_systemd(paths):
    """Return the unit's commands as systemd reads them. Nothing is started."""
    settings = {"SYSTEMD_UNIT_PATH": ":".join(paths), "SYSTEMD_LOG_LEVEL": "debug"}
    argv = ["systemd-analyze", "verify", "--man=no", "kubelet.service"]
    dump = subprocess.run(argv, env=os.environ | settings, capture_output=True, text=True).stdout
    return re.findall(r"Command Line: (.*)", dump.partition("-> ExecStart:")[2].partition("->")[0])


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("case", WRAPPED)
def test_systemd_runs_the_units_own_command_behind_the_wrapper(tmp_path, case):
    paths = lay_out(tmp_path, WRAPPED[case])
    (own,) = ask_systemd(paths)
    written = generate(tmp_path, paths)
    (wrapped,) = ask_systemd(paths)
    shell, _, command = wrapped.partition(f" {WRAPPER_NAME} ")
    assert (shell.startswith("/bin/sh -c "), command) == (True, own)
    for name in filter(shutil.which, SHELLS):
        shutil.rmtree(tmp_path / "generator")
        assert generate(tmp_path, paths, SHELLS[name]) == written
    predicted = wrapper.run_generator("kubelet.service", paths)
    assert {predicted.name: predicted.content} == written


@pytest.mark.parametrize("reason", LEFT_ALONE)
def test_in_doubt_nothing_is_written(tmp_path, reason):
    paths = lay_out(tmp_path, LEFT_ALONE[reason])
    assert generate(tmp_path, paths) == {}
    assert reason in wrapper.run_generator("kubelet.service", paths).refusal


def predict(root, files):
    return wrapper.run_generator("kubelet.service", lay_out(root, files)).content.decode()


def test_prefixes_and_the_name_in_the_journal_are_kept(tmp_path):
    text = predict(tmp_path, {UNIT: service("ExecStart=-@!/opt/kubelet-1.34 kubelet-1.34 --a")})
    assert "\nExecStart=-!/bin/sh -c " in text
    assert text.endswith(" /opt/kubelet-1.34 --a\nSyslogIdentifier=kubelet-1.34\n")
    assert "Syslog" not in predict(tmp_path, {f"{ETC}/1.conf": service("SyslogIdentifier=k")})


def test_the_first_releases_copy_of_the_command_is_overridden(tmp_path):
    files = {UNIT: PLAIN, f"{ETC}/zz-kubedial.conf": replacing("/old $KUBEDIAL_ARGS")}
    found = wrapper.run_generator("kubelet.service", lay_out(tmp_path, files))
    assert b" /bin/true --plain\n" in found.content
    assert found.name > "zz-kubedial.conf"


@pytest.mark.parametrize("damage", [*DAMAGE.values(), lambda file: file.chmod(0o644)])
def test_a_generator_that_would_fail_at_the_next_boot_is_noticed(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(wrapper, "GENERATOR", tmp_path / "kubedial")
    wrapper.GENERATOR.write_bytes(wrapper.build_generator("kubelet.service"))
    wrapper.GENERATOR.chmod(0o755)
    assert wrapper.is_generator_intact()
    damage(wrapper.GENERATOR)
    assert not wrapper.is_generator_intact()


@pytest.mark.parametrize(("more", "warnings"), [("", 1), (" --config-dir /own", 0)])
def test_flags_are_read_from_systemctl_cat_of_a_wrapped_unit(tmp_path, more, warnings):
    own = service("Environment=ARGS=--v=2", f"ExecStart=-/bin/kubelet $ARGS{more}")
    shown = File("unit", (own + predict(tmp_path, {UNIT: own})).encode())
    read = read_flags([shown])
    assert [word.text for word in read.words] == ["--v=2", *more.split()]
    assert ["adds --config-dir" in each.message for each in read.findings] == [True] * warnings


def test_the_units_own_command_is_read_from_behind_the_wrapper():
    argv = f"/bin/sh -c {wrapper.build_launch_command()} {WRAPPER_NAME} /bin/kubelet $A"
    unit = Unit(f"ExecStart={{ path=/bin/sh ; argv[]={argv} ; ignore_errors=no }}")
    assert (unit.is_wrapped, unit.written_command()) == (True, ("/bin/kubelet", ("$A",)))
