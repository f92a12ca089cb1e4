"""Reading what systemd, the journal and gRPC servers say, and writing what systemd reads."""

import re

import pytest

from kubedial.agent import unitfiles
from kubedial.agent.grpc import Message
from kubedial.agent.lastwords import last_words
from kubedial.agent.systemd import phase_of
from kubedial.engine.envfiles import assignments
from kubedial.sources.units import Unit

HEAD = "0102 03:04:05.678901     123 file.go:72]"


@pytest.mark.parametrize(
    ("output", "words"),
    [
        (
            f'I{HEAD} "starting"\nE{HEAD} "command failed" err="bad \\"x\\""\nUsage:\n  kubelet',
            'bad "x"',
        ),
        (
            f'E{HEAD} "harmless"\nE{HEAD} "Failed to start" err="no room"\nI{HEAD} "bye"',
            '"Failed to start" err="no room"',
        ),
        (
            f'E{HEAD} "harmless"\npanic: no such gate\n\ngoroutine 1:\nmain.go:1',
            "panic: no such gate",
        ),
        (
            f'E{HEAD} "command failed" err="invalid: maxPods, path: &TypeMeta{{secret}}"',
            "invalid: maxPods",
        ),
        (
            '{"msg":"hello"}\n{"msg":"command failed","err":"no socket"}\n{"msg":"bye"}',
            "command failed: no socket",
        ),
        ("a wrapper says no\nFlag --max-pods has been deprecated", "a wrapper says no"),
        (f'E{HEAD} "command failed" err="header Bearer abc is wrong"', "header REDACTED is wrong"),
        ("123\n", "123"),
        ("", ""),
    ],
)
def test_the_line_that_explains_a_crash_is_found(output, words):
    assert last_words(output, ["Bearer abc"]) == words


def unit(**properties):
    return Unit("\n".join(f"{name}={value}" for name, value in properties.items()))


@pytest.mark.parametrize(
    ("active", "sub", "result", "restart", "job", "phase"),
    [
        ("active", "running", "success", "always", "", "running"),
        ("active", "running", "success", "always", "7", "starting"),
        ("activating", "start-pre", "success", "always", "7", "starting"),
        ("activating", "auto-restart", "exit-code", "always", "", "crashed"),
        ("activating", "auto-restart", "signal", "always", "", "killed"),
        ("activating", "auto-restart", "success", "always", "", "killed"),
        ("inactive", "dead", "exit-code", "always", "", "stopped"),
        ("failed", "failed", "timeout", "always", "", "stopped"),
        ("failed", "failed", "start-limit-hit", "always", "", "crashed"),
        ("failed", "failed", "exit-code", "no", "", "crashed"),
    ],
)
def test_a_crash_is_told_from_a_kill_and_a_stop(active, sub, result, restart, job, phase):
    shown = unit(ActiveState=active, SubState=sub, Result=result, Restart=restart, Job=job)
    assert phase_of(shown) == phase


def test_the_next_command_line_is_expanded_as_systemd_would(tmp_path):
    (tmp_path / "env").write_bytes(
        b"# a note\r\nexport X=1\r\nB=\"--b='1 2' --c\"\r\nIP=10.0.0.1\r\n"
    )
    shown = unit(
        ExecStart="{ path=/bin/kubelet ; argv[]=kubelet $A $B $NONE --ip=${IP} --x=a b"
        " ; ignore_errors=no }",
        Environment='"A=--a --aa" B=--lost',
        EnvironmentFiles=f"{tmp_path}/env (ignore_errors=yes)",
    )
    words = ("--a", "--aa", "--b=1 2", "--c", "--ip=10.0.0.1", "--x=a b")
    assert shown.command(running=("--x=a b",)) == ("/bin/kubelet", words)


def test_a_plain_unit_keeps_its_last_command_whole():
    first = "[Service]\nExecStart=/old\n"
    second = '[Service]\nExecStart=\nExecStart=/bin/kubelet \\\n# no\n  --a="b c" \\\n  $MORE\n'
    line = unitfiles.extending_command([first, second]).splitlines()[-1]
    assert " ".join(line.split()) == (
        'ExecStart=/bin/kubelet --a="b c" $MORE --config-dir=/etc/kubernetes/kubelet.conf.d'
    )


def test_a_path_stays_one_word_in_a_unit():
    text = unitfiles.agent_unit('/opt/50% "off"\n[x]/python', ["--a=$b c"], ["/usr/a b", "/etc/c"])
    assert 'ExecStart="/opt/50%% \\x22off\\x22\\x0a[x]/python" -P -m kubedial agent run ' in text
    assert ' "--a=$$b c"\n' in text
    assert re.findall("ReadWritePaths=.*", text) == ['ReadWritePaths="-/usr/a b"']


def test_the_flag_file_keeps_what_the_variable_held():
    value = r"""--config="/a b/$c" --x=\d`e"""
    text = unitfiles.flag_file("ARGS", value)
    assert dict(assignments(text)) == {"ARGS": f"{value} {unitfiles.FLAG}"}


def test_a_protocol_buffer_is_read_by_field_number():
    message = Message(b"\x08\x96\x01\x12\x02hi\x1a\x06\x0a\x01k\x12\x01v\x25abcd")
    assert (message.integer(1), message.text(2), message.mapping(3)) == (150, "hi", {"k": "v"})
    assert (message.integer(9), message.text(9), message.message(9).integer(1)) == (0, "", 0)
    with pytest.raises(OSError, match="not a protocol buffer"):
        Message(b"\x08\x96")


def test_an_environment_that_systemctl_will_not_print_is_read_from_the_files(tmp_path):
    (tmp_path / "unit").write_text('Environment=OLD=1\nEnvironment=\nEnvironment="A=--a --b" B=2\n')
    shown = unit(Environment="[unprintable] B=2", FragmentPath=tmp_path / "unit")
    assert shown.own_environment == {"A": "--a --b", "B": "2"}
