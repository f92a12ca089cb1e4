"""A message names the cause of a mistake, and not only its effect."""

import pytest

from kubedial.engine.discovery import discover
from kubedial.engine.documents.text import PLACEHOLDER_FIX
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading.config_file import DEFAULT_CONFIG
from kubedial.engine.release import Release
from kubedial.engine.validation import validate

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
JSON = '{\n"apiVersion": "kubelet.config.k8s.io/v1beta1",\n"kind": "KubeletConfiguration"\n}\n'
PLACEHOLDERS = ("${VALUE}", "$(VALUE)", "$VALUE", "{{ .value }}", "<VALUE>", "__VALUE__")


def check(config=DEFAULT_CONFIG, flags=()):
    found = validate(Layers(config=config, flags=tuple(flags)), Release.parse("1.34"))
    return [each for each in found if each.rule != "flag-deprecated"]


def check_text(text):
    return check(File("c.yaml", text.encode()))


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("--image-maximum-gc-age=1h", "set the field imageMaximumGCAge."),
        ("--maxParallelImagePulls=2", "set the field maxParallelImagePulls."),
        ("--swap-behavior=NoSwap", "set the field memorySwap.swapBehavior."),
        ("--memory-swap.swap-behavior=NoSwap", "set the field memorySwap.swapBehavior."),
        ("--shutdown-grace-period-critical-pod=1s", "shutdownGracePeriodCriticalPods"),
        ("--default-pod-sysctls=a=b", "defaultPodSysctls, which kubelet 1.34 does not have"),
        ("--maxPods=9", "Write --max-pods."),
        ("--server-tls-bootstrap=true", "Write --rotate-server-certificates, or set the field"),
        ("--pod-pids-limit=9", "Write --pod-max-pids"),
        ("----max-pods=9", "Write --max-pods."),
        ("--max-pods 9", "Join the flag and its value"),
        ("--max-pod=9", "Did you mean --max-pods?"),
        ("--MemoryQoS=true", "--feature-gates=MemoryQoS=true"),
        ("--container-runtime=remote", "Remove it."),
        ("-max-pods=9", "Write --max-pods, with two dashes."),
        ("shutdownGracePeriod=9s", "set the field shutdownGracePeriod."),
        ("\N{EN DASH}max-pods=9", "typographic"),
        ('"--max-pods=9"', "Remove the quotes"),
    ],
)
def test_a_word_that_is_no_flag_gets_the_right_name(flag, advice):
    (finding,) = check(flags=[flag])
    assert finding.severity == "error"
    assert advice in finding.fix


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("max-pods", "The field is maxPods."),
        ("--max-pods", "The field is maxPods."),
        ("rotateServerCertificates", "Use serverTLSBootstrap instead"),
        ("nodeIP", "Use the flag --node-ip"),
        ("node-labels", "Use the flag --node-labels"),
        ("imageCredentialProviderConfig", "Use the flag --image-credential-provider-config"),
        ("MemoryQoS", "Put MemoryQoS under featureGates."),
        ("// maxPods", "Remove the comment"),
    ],
)
def test_a_key_that_is_no_field_gets_the_right_name(key, advice):
    (finding,) = check_text(f"{HEADER}{key}: 1\n")
    assert advice in finding.fix


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
@pytest.mark.parametrize(
    "line",
    [
        "maxPods: X",
        "syncFrequency: X",
        "clusterDomain: X",
        "cgroupDriver: X",
        "containerRuntimeEndpoint: X",
        "providerID: aws:///X",
        "clusterDNS:\n- X",
        "kubeReserved:\n  memory: X",
        "kubeReserved:\n  X: 1Gi",
        "featureGates:\n  X: true",
        "featureGates: X",
        "X: 1",
        "X",
    ],
)
def test_a_placeholder_in_a_file_is_named_wherever_it_stands(line, placeholder):
    found = check_text(HEADER + line.replace("X", placeholder) + "\n")
    assert {each.fix for each in found} == {PLACEHOLDER_FIX}


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
@pytest.mark.parametrize(
    "flag",
    ["--max-pods=X", "--node-ip=X", "--node-labels=a=X", "--kube-reserved=cpu=X", "--X=1", "X"],
)
def test_a_placeholder_in_the_flags_is_named_wherever_it_stands(flag, placeholder):
    found = check(flags=flag.replace("X", placeholder).split())
    assert {each.fix for each in found} == {PLACEHOLDER_FIX}


def test_a_placeholder_that_stops_the_kubelet_is_reported_once():
    assert [each.rule for each in check_text(HEADER + "kubeReserved: {cpu: $CPU}")] == [
        "quantity-invalid"
    ]


def test_real_values_are_no_placeholders():
    flags = ["--eviction-soft=", "--eviction-hard=memory.available<1Gi,nodefs.available<5%"]
    found = check(flags=[*flags, "--manifest-url=http://h/%C3%A9%AB%CD?a=b"])
    assert PLACEHOLDER_FIX not in {each.fix for each in found}


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("// pool\n" + JSON, 1),
        ("\n/*\n * pool\n */\n" + JSON, 2),
        (JSON.replace('"kind"', '// why\n"kind"'), 3),
        (JSON.replace('beta1",', 'beta1", /* why */'), 2),
        (JSON + "// end\n", 5),
    ],
)
def test_a_comment_in_json_is_named_at_its_line(text, line):
    file = File("c.json", text.encode())
    for (finding,) in (check(file), check(discover(file)[0].file)):
        assert (finding.severity, finding.origin.line) == ("error", line)
        assert "comment" in finding.message
