"""Reading what systemd, the journal and gRPC servers say, and writing what systemd reads."""

import re
import subprocess

import pytest

from kubedial.agent.node.grpc import Message, encode_field
from kubedial.agent.node.units import fallback, templates
from kubedial.agent.node.units.crash_log import find_crash_message
from kubedial.agent.node.units.kubelet_service import get_phase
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
    assert find_crash_message(output, ["Bearer abc"]) == words


def unit(**properties):
    return Unit("\n".join(f"{name}={value}" for name, value in properties.items()))


@pytest.mark.parametrize(
    ("active", "sub", "result", "job", "phase"),
    [
        ("active", "running", "success", "", "running"),
        ("active", "running", "success", "7", "starting"),
        ("activating", "start-pre", "success", "7", "starting"),
        ("activating", "auto-restart", "exit-code", "", "crashed"),
        ("activating", "auto-restart", "signal", "", "killed"),
        ("activating", "auto-restart", "success", "", "killed"),
        ("inactive", "dead", "exit-code", "", "stopped"),
    ],
)
def test_a_crash_is_told_from_a_kill_and_a_stop(active, sub, result, job, phase):
    shown = unit(ActiveState=active, SubState=sub, Result=result, Restart="always", Job=job)
    assert get_phase(shown) == phase


# The numbers give the order in which the unit last left "inactive", left "active", and lost its
# process. 0 is for never.
FAILED_UNITS = {
    "start limit": ("always", "exit-code", 3, 2, 1, "crashed"),
    "start limit, named so": ("always", "start-limit-hit", 1, 2, 3, "crashed"),
    "start limit, RestartMode=direct": ("always", "exit-code", 1, 3, 2, "crashed"),
    "start limit, never ready": ("always", "exit-code", 2, 0, 1, "crashed"),
    "start limit in ExecStartPre": ("always", "exit-code", 1, 0, 0, "crashed"),
    "start limit by kills": ("always", "signal", 3, 2, 1, "killed"),
    "crash, not restarted": ("no", "exit-code", 1, 3, 2, "crashed"),
    "crash before ready, not restarted": ("no", "exit-code", 1, 0, 2, "crashed"),
    "unclean stop": ("always", "exit-code", 1, 2, 3, "stopped"),
    "unclean stop, not restarted": ("no", "exit-code", 1, 2, 3, "stopped"),
    "stop that timed out": ("always", "timeout", 1, 2, 3, "stopped"),
    "stop in ExecStartPre": ("always", "signal", 1, 0, 0, "stopped"),
    "stop before ready": ("always", "exit-code", 1, 0, 2, "stopped"),
}


@pytest.mark.parametrize("case", FAILED_UNITS)
def test_the_agent_and_the_fallback_agree_on_why_a_unit_has_failed(case):
    restart, result, left_inactive, left_active, exited, phase = FAILED_UNITS[case]
    properties = {
        "ActiveState": "failed",
        "Restart": restart,
        "Result": result,
        "InactiveExitTimestampMonotonic": left_inactive,
        "ActiveExitTimestampMonotonic": left_active,
        "ExecMainExitTimestampMonotonic": exited,
    }
    assert get_phase(unit(**properties)) == phase
    script = fallback.build_script("kubelet.service", ["true"])
    function = re.search(r"(?ms)^failed_by_itself\(\).*?^}", script)[0]
    environment = {name: str(value) for name, value in properties.items()}
    done = subprocess.run(["/bin/sh", "-c", f"{function}; failed_by_itself"], env=environment)
    assert done.returncode == (phase == "stopped")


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


def test_a_path_stays_one_word_in_a_unit():
    text = templates.render_agent_unit(
        '/opt/50% "off"\n[x]/python', ["--a=$b c"], ["/usr/a b", "/etc/c"]
    )
    assert 'ExecStart="/opt/50%% \\x22off\\x22\\x0a[x]/python" -P -m kubedial agent run ' in text
    assert ' "--a=$$b c"\n' in text
    assert re.findall("ReadWritePaths=.*", text) == ['ReadWritePaths="-/usr/a b"']


def test_a_protocol_buffer_is_read_by_field_number():
    message = Message(b"\x08\x96\x01\x12\x02hi\x1a\x06\x0a\x01k\x12\x01v\x25abcd")
    assert (message.integer(1), message.text(2), message.mapping(3)) == (150, "hi", {"k": "v"})
    assert (message.integer(9), message.text(9), message.message(9).integer(1)) == (0, "", 0)
    with pytest.raises(OSError, match="not a protocol buffer"):
        Message(b"\x08\x96")


def test_a_request_is_encoded_by_field_number():
    assert encode_field(1, encode_field(2, encode_field(1, 1))) == b"\x0a\x04\x12\x02\x08\x01"
