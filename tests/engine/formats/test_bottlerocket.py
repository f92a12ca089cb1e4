import base64
import json

import pytest

from tests.engine.formats.platform_files import check_text, list_faults, load_text

TABLE = "[settings.kubernetes]\n"


@pytest.mark.parametrize(
    "text",
    [
        f"{TABLE}max-pods = 57",
        f'# A comment\r\n{TABLE}"max-pods" = 57\r\n',
        "settings.kubernetes.max-pods = 57",
        "[settings]\nkubernetes = { max-pods = 57 }",
        base64.b64encode(f"{TABLE}max-pods = 57".encode()).decode(),
        json.dumps({"settings": {"kubernetes": {"max-pods": 57}}}),
    ],
)
def test_each_form_gives_the_value(text):
    assert load_text(text).get("maxPods") == 57
    assert check_text(text) == []


def test_values_are_converted():
    effective = load_text(
        f'{TABLE}cluster-dns-ip = "10.0.0.2"\nimage-gc-high-threshold-percent = "90"\n'
        'node-taints = { gpu = ["yes:NoSchedule"] }\nnode-labels = { "a.b/c" = "d" }'
    )
    assert effective.get("clusterDNS") == ["10.0.0.2"]
    assert effective.get("imageGCHighThresholdPercent") == 90
    assert effective.get("registerWithTaints")[0]["effect"] == "NoSchedule"
    assert effective.flags["node-labels"] == "a.b/c=d"


@pytest.mark.parametrize(
    ("lines", "fault", "words"),
    [
        ("\nmax-pods = -1", ("error", "value-out-of-range", 3), "max-pods"),
        ("maxPods = 1", ("error", "platform-refuses", 2), "Did you mean max-pods"),
        ("max-pods = 1\nmax-pods = 2", ("error", "file-syntax", 3), "invalid TOML"),
        ('eviction-hard.memory.available = "5%"', ("error", "platform-refuses", 2), "quotes"),
        ('node-labels."k8s.io/a" = "b"', ("error", "node-label-invalid", 2), "k8s.io/a"),
        ('memory-manager-policy = "Static"', ("warning", "platform-ignores", 2), "enabled"),
        ("[settings]\nmax-pods = 9", ("warning", "platform-ignores", 3), "outside"),
        ('cluster-name = "a"', ("warning", "settings-absent", 1), "nothing was checked"),
    ],
)
def test_a_fault_is_found_at_its_line_in_the_platforms_words(lines, fault, words):
    [finding] = check_text(TABLE + lines)

    assert list_faults(TABLE + lines) == [fault]
    assert words in f"{finding.message} {finding.fix}"


def test_the_static_cpu_manager_has_the_reservation_of_the_base():
    assert check_text(f'{TABLE}cpu-manager-policy = "static"') == []
    assert check_text(f'{TABLE}cpu-manager-policy = "static"\nreserved-cpus = "0"') == []
