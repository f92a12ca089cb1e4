import pytest

from kubedial.engine.documents import DocumentError
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading.config_file import DEFAULT_CONFIG
from kubedial.engine.loading.flags_files import read_flags
from kubedial.engine.release import Release
from kubedial.engine.validation import validate

SYSTEMCTL_CAT = """\
# /usr/lib/systemd/system/kubelet.service
[Unit]
Description=kubelet --not-a-flag

[Service]
ExecStart=/usr/bin/kubelet

# /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf
[Service]
Environment="KUBECONFIG_ARGS=--kubeconfig=/k.conf \\
  --cert-dir=/pki" LEVEL=2
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBECONFIG_ARGS \\
  # --max-pods=1 \\
  --v=${LEVEL} $KUBELET_EXTRA_ARGS
"""
PS_AUX = """\
USER   PID %CPU %MEM    VSZ   RSS TTY   STAT START   TIME COMMAND
root   701  4.0  3.1 123456 23456 ?     Ssl  Mar02  91:07 kube-apiserver --kubelet-client-key=/k
root   733  0.1  0.1  23456  3456 ?     Ssl  Mar02   0:07 /registrar --dir /var/lib/kubelet --v=5
root   790  1.0  1.1 123456 23456 ?     Ssl  Mar02  11:07 /opt/bin/kubelet --v 2 --max-pods=9
me    4410  0.0  0.0   6432   720 pts/0 S+   10:15   0:00 grep --color=auto kubelet
"""


def read(*texts):
    return read_flags([File(f"f{number}", text.encode()) for number, text in enumerate(texts)])


def flags(*texts):
    return [word.text for word in read(*texts).words]


def warnings(*texts):
    return [(each.rule, str(each.origin), each.message) for each in read(*texts).findings]


def unit(command):
    return f"[Service]\nExecStart={command}\n"


def test_environment_files_are_split_as_systemd_does_and_ordered_as_kubeadm_does():
    extra = "# note\r\nKUBELET_EXTRA_ARGS=--old\r\nHOME=/\rKUBELET_EXTRA_ARGS=--a=1 --b='x y'\r\n"
    kubeadm = 'KUBELET_KUBEADM_ARGS="--c \\\n  --d=\\"p<q r\\""'
    assert read(extra, kubeadm).words == [
        ("--c", "f1", 1),
        ("--d=p<q r", "f1", 2),
        ("--a=1", "f0", 4),
        ("--b=x y", "f0", 4),
    ]


def test_comments_may_hold_anything():
    text = "###\n# it's \"kubelet --v=9\n; ExecStart=x\n\n#A_ARGS=--v=8\nA_ARGS=--v=1\n# end"
    assert read(text) == ([("--v=1", "f0", 6)], (), False)
    assert flags("# pods\n--max-pods=9  # why\n--node-labels='a=#b' \\\n  --v=1\n") == [
        "--max-pods=9",
        "--node-labels=a=#b",
        "--v=1",
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('A_ARGS="--a', "both quotes"),
        ("export A_ARGS=--a", "export"),
        ("maxPods: 7", "neither NAME=value"),
        ('A_ARGS="--a=1" # why', "comment"),
        ("{% if big %}", "placeholder"),
    ],
)
def test_a_malformed_line_is_refused_with_its_cause(line, cause):
    with pytest.raises(DocumentError, match="f0:2: ") as raised:
        read(f"--fine\n{line}\n")
    assert cause in raised.value.message + raised.value.fix


def test_each_flag_of_a_unit_has_the_line_where_it_is_written():
    assert read(SYSTEMCTL_CAT, "\nKUBELET_EXTRA_ARGS=--max-pods=9") == (
        [
            ("--kubeconfig=/k.conf", "f0", 10),
            ("--cert-dir=/pki", "f0", 11),
            ("--v=2", "f0", 16),
            ("--max-pods=9", "f1", 2),
        ],
        (),
        True,
    )


def test_a_variable_that_no_file_sets_is_named_with_the_units_own_files():
    (finding,) = read(SYSTEMCTL_CAT).findings
    assert (finding.rule, str(finding.origin)) == ("flags-incomplete", "f0:16")
    assert "$KUBELET_EXTRA_ARGS" in finding.message
    assert "/etc/default/kubelet" in finding.fix


@pytest.mark.parametrize(
    ("text", "part"),
    [
        (unit("/bin/kubelet --node-ip=${IP} --v=1"), "$IP"),
        (unit("/bin/kubelet --node-ip $IP --v=1"), "$IP"),
        (unit("/bin/kubelet --hostname-override=%H --v=1"), "%H"),
        ('[Service]\nEnvironment="A_ARGS=--hostname-override=%H --v=1"', "%H"),
        (unit("/bin/sh -c 'exec kubelet --node-ip=$$(hostname -i) --v=1 >> /log'"), "$(...)"),
        ("#!/bin/sh\nset -e\nexec /bin/kubelet \\\n  --node-ip=$IP \\\n  --v=1\n", "$IP"),
        ("--root-dir=${DATA}/kubelet\n--v=1\n", "$DATA"),
    ],
)
def test_a_flag_with_an_unknown_part_is_left_out_and_not_guessed(text, part):
    ((rule, _, message),) = warnings(text)
    assert (rule, flags(text)) == ("flags-incomplete", ["--v=1"])
    assert part in message


@pytest.mark.parametrize(
    "text",
    [
        unit("-/bin/kubelet --v=1"),
        unit("@/bin/kubelet node-agent --v=1"),
        unit("/usr/lib/coreos/kubelet-wrapper --v=1"),
        unit("/bin/docker run --name kubelet --rm -v /var/lib/kubelet image /kubelet --v=1"),
        "[Service]\nEnvironment='KUBELET_EXTRA_ARGS=--v=1'\n".replace("\n", "\r\n"),
        "root  790  1  1 Mar02 ?  00:11:07 /usr/bin/kubelet --v=1",
        "$ ps -ef | grep kubelet\nroot  790  1  1 Mar02 ?  00:11:07 kubelet --v=1\n",
        "   CGroup: /system.slice/kubelet.service\n       └─790 /usr/bin/kubelet --v=1\n",
        "/usr/bin/kubelet --v=1",
        "/usr/bin/kubelet\0--v=1\0",
    ],
)
def test_the_kubelet_is_found_in_any_command(text):
    assert (flags(text), warnings(text)) == (["--v=1"], [])


def test_only_the_kubelets_line_of_ps_is_read():
    assert read(PS_AUX).words == [("--v", "f0", 4), ("2", "f0", 4), ("--max-pods=9", "f0", 4)]


def test_ps_shows_no_quotes_so_a_space_stays_in_its_value():
    assert flags("7 kubelet --node-labels=a=b, c=d --v=1") == ["--node-labels=a=b, c=d", "--v=1"]


def test_percent_signs_are_specifiers_only_in_a_unit():
    thresholds = "--eviction-hard=nodefs.available<5%,imagefs.available<9%"
    assert flags(unit(f"/bin/kubelet {thresholds}%")) == [thresholds]
    assert flags(unit("/bin/kubelet $A"), "A=--root-dir=/%H%%") == ["--root-dir=/%H%%"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PS_AUX.replace("/opt/bin/kubelet", "/bin/other"), "none of these processes"),
        (PS_AUX + "root 9 0:01 kubelet --v=3\n", "f0:6: this is a second kubelet"),
        (unit("/bin/containerd --root /var/lib/kubelet"), "does not start a kubelet"),
        (unit("/bin/kubelet") + unit("/bin/kubelet --v=1"), "f0:4: systemd refuses a second"),
    ],
)
def test_a_file_without_one_kubelet_is_refused(text, cause):
    with pytest.raises(DocumentError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("texts", "place", "cause"),
    [
        ([unit("/bin/kubelet --v=1\n  --max-pods=9")], "f0:3", "continues no other"),
        (["[Service]\nEnvironment=A_ARGS=--v=1 --max-pods=9"], "f0:2", "outside the variable"),
        (["Environment=A_ARGS=--v=1", "B_ARGS="], "f0:1", "outside the section"),
        ([unit("/bin/kubelet $A"), "A=\nB=--v=1"], "f1:2", "lacks $B"),
        (["[Service]\nEnvironment=A_ARGS=--v=1", "A_ARGS="], "f0:2", "environment file"),
    ],
)
def test_a_flag_that_systemd_would_not_pass_on_is_named(texts, place, cause):
    ((rule, origin, message),) = warnings(*texts)
    assert (rule, origin) == ("flag-ignored", place)
    assert cause in message


def test_a_file_without_flags_does_not_pass_in_silence():
    assert [rule for rule, _, _ in warnings("# nothing\nHOME=/\n")] == ["flags-incomplete"]
    assert warnings("KUBELET_EXTRA_ARGS=\n") == []


@pytest.mark.parametrize(
    ("arguments", "errors"),
    [
        ("--cpu-manager-policy=static", ["cpu-reservation-missing"]),
        ("--cpu-manager-policy=static $MORE", []),
        ("--cpu-manager-policy=static --kube-reserved=cpu=${CPU}", []),
        ("--cpu-manager-policy=static --node-ip=${IP}", ["cpu-reservation-missing"]),
        ("--exit-on-lock-contention --lock-file=${LOCK}", []),
        ("--max-pods=-1 $MORE", ["value-out-of-range"]),
    ],
)
def test_an_unknown_part_excuses_only_the_errors_that_it_could_solve(arguments, errors):
    found = read(unit(f"/bin/kubelet {arguments}"))
    words = tuple(word.text for word in found.words)
    layers = Layers(config=DEFAULT_CONFIG, flags=words, flag_findings=found.findings)
    findings = validate(layers, Release.parse("1.34"))
    assert [each.rule for each in findings if each.severity == "error"] == errors
