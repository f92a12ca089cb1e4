"""The audit's items from the CIS benchmark."""

import pytest

from kubedial.audit import cis
from kubedial.engine.change.policy import Policy, policy_warnings
from kubedial.engine.release import Release
from tests.audit.fleets import SOUND, Survey, configz, node
from tests.docs.manual import ROOT

STRONG = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
WEAK = ["TLS_RSA_WITH_AES_256_GCM_SHA384", "TLS_RSA_WITH_AES_128_GCM_SHA256"]
TLS12 = {"tlsMinVersion": "VersionTLS12"}
FAILING = {
    "4.2.1": {"authentication": SOUND["authentication"] | {"anonymous": {"enabled": True}}},
    "4.2.2": {"authorization": {"mode": "AlwaysAllow"}},
    "4.2.3": {"authentication": {}},
    "4.2.4": {"readOnlyPort": 10255},
    "4.2.5": {"streamingConnectionIdleTimeout": "0s"},
    "4.2.6": {"makeIPTablesUtilChains": False},
    "4.2.8": {"eventRecordQPS": 1},
    "4.2.9": {"serverTLSBootstrap": False},
    "4.2.10": {"rotateCertificates": False},
    "4.2.11": {"featureGates": {"RotateKubeletServerCertificate": False}},
    "4.2.12": TLS12 | {"tlsCipherSuites": [STRONG, *WEAK]},
    "4.2.13": {"podPidsLimit": -1},
    "4.2.14": {"seccompDefault": False},
    "4.2.6 before v1.7": {"protectKernelDefaults": False},
}


def audit(values, labels=None, **options):
    # The values are put in last, as a flag's would be. In a file, a zero can mean the default.
    reply = configz(**values) | {k: v for k, v in values.items() if not isinstance(v, dict)}
    return Survey(**options).answering(node("n1", labels=labels), reply).audit()


@pytest.mark.parametrize("item", cis.ITEMS, ids=lambda item: item.rule)
def test_each_item_is_found_alone_and_documented(item):
    found = audit(FAILING[item.number])
    assert [(each.rule, each.cis) for each in found.findings] == [(item.rule, item.number)]
    assert found.fails(strict=True) == (item.severity != "note")
    row = f"| `{item.rule}` | {item.severity} | {item.number} |"
    assert row in (ROOT / "docs/audit.md").read_text()


@pytest.mark.parametrize(
    "values",
    [
        TLS12 | {"tlsCipherSuites": [STRONG]},
        {"tlsCipherSuites": WEAK},  # TLS 1.3 does not use the list.
        {"eventRecordQPS": 0},  # That is no limit.
        {"serverTLSBootstrap": False, "tlsCertFile": "/a.crt", "tlsPrivateKeyFile": "/a.key"},
        {"enableServer": False, "authentication": {}, "tlsMinVersion": ""},
    ],
)
def test_the_nearest_safe_neighbour_passes(values):
    assert audit(values).findings == ()


def test_windows_is_not_asked_for_what_only_linux_has():
    values = FAILING["4.2.13"] | FAILING["4.2.14"] | FAILING["4.2.4"]
    found = audit(values, {"kubernetes.io/os": "windows"})
    assert [each.cis for each in found.findings] == ["4.2.4"]


def test_the_weak_suites_are_named_by_the_audit_and_by_the_policy():
    (found,) = audit(FAILING["4.2.12"]).findings
    values = {("tlsCipherSuites",): [STRONG, *WEAK]}
    (refusal,) = policy_warnings(Policy(), values, Release(1, 34))
    for message in (found.message, refusal.message):
        assert ", ".join(WEAK) in message
        assert STRONG not in message


@pytest.mark.parametrize(
    ("values", "may_keep"),
    [
        *((FAILING[number], False) for number in ("4.2.1", "4.2.2", "4.2.4", "4.2.13", "4.2.14")),
        ({"allowedUnsafeSysctls": ["net.*"]}, False),
        ({"logging": {"verbosity": 9}}, False),
        ({"evictionHard": {"memory.available": "100Mi"}}, False),
        ({"kubeReserved": {"cpu": "100m"}}, False),
        ({"maxPods": 77}, True),
        ({"enableProfilingHandler": False}, True),
        ({"logging": {"verbosity": 2}}, True),
    ],
)
def test_an_unsafe_value_is_never_one_to_keep(values, may_keep):
    differing = [f for f in audit(values, kubeadm={}).findings if f.rule == "kubeadm-differs"]
    assert {"To keep it" in each.fix for each in differing} == {may_keep}
