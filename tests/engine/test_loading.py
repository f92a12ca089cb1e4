"""Load order and provenance. The values are those that real kubelets gave."""

from typing import Any

import pytest

from kubedial.engine import (
    DropInFolder,
    Effective,
    File,
    Layers,
    LoadError,
    Release,
    load,
    load_best_effort,
    parse_path,
)
from kubedial.engine.loading.flags import flag_value
from kubedial.engine.rules import read_catalogue

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
JSON_HEADER = '{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", '


def file(path: str, text: str) -> File:
    """A header goes before the text, so that starts on line 3, unless it starts with `^`."""
    return File(path, (text[1:] if text.startswith("^") else HEADER + text).encode())


def loaded(config: str | None, *drop_ins: str, flags: str = "", minor: int = 34) -> Effective:
    files = tuple(file(f"/d/{number}.conf", text) for number, text in enumerate(drop_ins, 1))
    layers = Layers(
        config=None if config is None else file("/k/config.yaml", config),
        drop_ins=DropInFolder("/d", files) if files else None,
        flags=tuple(flags.split()),
    )
    return load_best_effort(layers, Release(1, minor))


def history(effective: Effective, field: str) -> list[tuple[Any, str]]:
    return [(s.value, str(s.origin)) for s in effective.history[parse_path(field)]]


TAINT = "registerWithTaints: [{key: a, value: b, effect: NoSchedule}]"


@pytest.mark.parametrize(
    ("config", "drop_in", "field", "up_to_1_31", "from_1_32"),
    [
        ("maxPods: 50", "maxPods: 0", "maxPods", None, 110),
        ("maxPods: 50", "maxPods: null", "maxPods", 50, 110),
        ("maxPods: 50", "MaxPods: 7", "maxPods", 7, 50),
        ("maxPods: 50", "maxpods: 7", "maxPods", 7, 7),
        ("maxPods: 50", "MAXPODS: 7", "maxPods", 50, 50),
        ("", "ReadOnlyPort: 7", "readOnlyPort", 7, 7),
        ("", "resolvConf: x", "resolvConf", "/etc/resolv.conf", "x"),
        ("", "resolverConfig: x", "resolvConf", "x", "/etc/resolv.conf"),
        ("", "evictionHard: null", "evictionHard.memory.available", "100Mi", None),
        ("", "evictionHard: {pid.available: 1%}", "evictionHard.nodefs.available", "10%", "10%"),
        ("enforceNodeAllocatable: []", "", "enforceNodeAllocatable", None, ["pods"]),
        ("", "enforceNodeAllocatable: []", "enforceNodeAllocatable", None, None),
        ("", "maxParallelImagePulls: 5", "serializeImagePulls", True, True),
        ("clusterDNS: [a, b]", "clusterDNS: [c]", "clusterDNS", ["c"], ["c"]),
        (
            TAINT,
            "registerWithTaints: [{key: c}]",
            "registerWithTaints",
            [{"key": "c", "value": "b", "effect": "NoSchedule"}],
            [{"key": "c", "effect": ""}],
        ),
        (None, "maxPods: 1", "readOnlyPort", 10255, 10255),
    ],
)
def test_each_release_merges_in_its_own_way(
    config: str | None, drop_in: str, field: str, up_to_1_31: Any, from_1_32: Any
) -> None:
    results = [loaded(config, drop_in, minor=minor).get(*parse_path(field)) for minor in (31, 32)]
    assert results == [up_to_1_31, from_1_32]


@pytest.mark.parametrize(
    ("config", "flags", "field", "value"),
    [
        ("imageMinimumGCAge: 0s", "", "imageMinimumGCAge", "2m0s"),
        ("healthzPort: 0", "", "healthzPort", 0),
        ("maxPods: 5.0", "", "maxPods", 5),
        ("podPidsLimit: -7", "", "podPidsLimit", -1),
        ("maxParallelImagePulls: 2", "", "serializeImagePulls", False),
        ("nodeStatusUpdateFrequency: 7s", "", "nodeStatusReportFrequency", "7s"),
        ("staticPodPath: ../pods/", "", "staticPodPath", "/pods"),
        ("", "--pod-manifest-path=pods", "staticPodPath", "pods"),
        ("", "--cert-dir /c/", "tlsCertFile", "/c/kubelet.crt"),
        ("serverTLSBootstrap: true", "", "tlsCertFile", None),
        ("evictionHard: {}", "", "evictionHard", None),
        (
            "evictionHard: {}\nmergeDefaultEvictionSettings: on",
            "",
            "evictionHard.nodefs.available",
            "10%",
        ),
        ("reservedSystemCPUs: 0-2\nsystemReserved: {}", "", "systemReserved", {"cpu": "3"}),
        (
            "reservedMemory: [{limits: {memory: 5n}}]",
            "",
            "reservedMemory",
            [{"numaNode": 0, "limits": {"memory": "1m"}}],
        ),
        ("maxPods: 5", "--max_pods=010 --max-pods 0x10", "maxPods", 16),
        ("maxPods: 5", "--max-pods=0", "maxPods", None),
        (
            "clusterDNS: [a]",
            '--cluster-dns=b --cluster-dns="c,d",e',
            "clusterDNS",
            ["b", "c,d", "e"],
        ),
        (
            TAINT,
            "--register-with-taints=c:NoExecute --register-with-taints=",
            "registerWithTaints",
            None,
        ),
        ("", "--cpu-manager-policy-options=a=b,c=d", "cpuManagerPolicyOptions", {"a": "b,c=d"}),
        ("", "-v4", "logging.verbosity", 4),
        ("", "--enable-load-reader --max-pods=3", "maxPods", 110),
        (
            "logging: {options: {json: {splitStream: true}}}",
            "",
            "logging.options.json.splitStream",
            None,
        ),
        (
            f'^{JSON_HEADER}"qosReserved": {{"a": ""}}, "qosReserved": {{"b": ""}}}}',
            "",
            "qosReserved",
            {"a": "", "b": ""},
        ),
        ("qosReserved: {a: x}\nqosReserved: {b: x}", "", "qosReserved", {"b": "x"}),
    ],
)
def test_values(config: str, flags: str, field: str, value: Any) -> None:
    assert loaded(config, flags=flags).get(*parse_path(field)) == value


def test_history_has_every_layer_lowest_first() -> None:
    effective = loaded("maxPods: 1", "\nmaxPods: 2", "maxPods: 3", flags="--max-pods=4")

    assert history(effective, "maxPods") == [
        (110, "default"),
        (1, "/k/config.yaml:3"),
        (2, "/d/1.conf:4"),
        (3, "/d/2.conf:3"),
        (4, "--max-pods"),
    ]


@pytest.mark.parametrize("minor", [30, 34])
def test_a_flag_that_replaces_a_map_has_the_last_word_on_every_key(minor: int) -> None:
    effective = loaded(
        "", "kubeReserved: {cpu: a, pid: b}", flags="--kube-reserved=pid=c", minor=minor
    )

    assert effective.get("kubeReserved") == {"pid": "c"}
    assert history(effective, "kubeReserved.cpu") == [
        ("a", "/d/1.conf:3"),
        (None, "--kube-reserved"),
    ]
    assert history(effective, "kubeReserved.pid") == [
        ("b", "/d/1.conf:3"),
        ("c", "--kube-reserved"),
    ]


def test_the_value_that_outlives_a_later_layer_comes_last() -> None:
    assert history(loaded("maxPods: 5", "MaxPods: 7"), "maxPods")[-1] == (5, "/k/config.yaml:3")
    assert history(loaded("", "maxPods: 0"), "maxPods")[-2:] == [
        (0, "/d/1.conf:3"),
        (110, "default"),
    ]


def test_drop_ins_are_taken_in_the_order_of_the_walk() -> None:
    names = [".z.conf", "10-a/z.conf", "10-a.conf", "10.conf", "9.conf", "Z.conf", "a.conf"]
    files = tuple(file(f"/d/{name}", "maxPods: 1") for name in [*sorted(names)[::-1], "b.CONF"])
    effective = load(Layers(drop_ins=DropInFolder("/d", files)), Release(1, 34))

    assert [origin[3:-2] for _, origin in history(effective, "maxPods")[1:]] == names
    assert [finding.rule for finding in effective.findings] == ["drop-in-skipped"]


def test_gates_accumulate_and_groups_yield_to_names() -> None:
    effective = loaded(
        "featureGates: {MemoryQoS: true, KubeletInUserNamespace: false}",
        "featureGates: {AllAlpha: true}",
        flags="--feature-gates=MemoryQoS=false",
    )
    names = ("MemoryQoS", "KubeletInUserNamespace", "CustomCPUCFSQuotaPeriod")

    assert [effective.gates[name] for name in names] == [False, False, True]
    assert len(effective.get("featureGates")) == 3


def test_flags_without_a_field_are_kept_in_one_spelling() -> None:
    flags = "--node-labels=b=1 --root_dir /r --node-labels=a=2 --seccomp-default --max-pods=1"

    assert loaded(None, flags=flags).flags == {
        "node-labels": "a=2,b=1",
        "root-dir": "/r",
        "seccomp-default": "true",
    }
    assert flag_value(flags.split(), "root-dir") == "/r"
    assert flag_value(["--node-ip", "--config=x"], "config") is None


@pytest.mark.parametrize(
    ("config", "drop_ins", "flags", "minor", "rule", "origin", "words"),
    [
        ("maxPods: '5'", (), "", 34, "wrong-type", "/k/config.yaml:3", "without quotes"),
        ("kubeReserved:\n  cpu: 2", (), "", 34, "wrong-type", "/k/config.yaml:4", "Put quotes"),
        ("maxPods: 2147483648", (), "", 34, "wrong-type", "/k/config.yaml:3", "out of range"),
        ("syncFrequency: 1d", (), "", 34, "wrong-type", "/k/config.yaml:3", "unknown unit 'd'"),
        ("syncFrequency:", (), "", 34, "wrong-type", "/k/config.yaml:3", "remove the line"),
        ("maxPods: ${PODS}", (), "", 34, "wrong-type", "/k/config.yaml:3", "placeholder"),
        (f'^{JSON_HEADER}"maxPods": 5.0}}', (), "", 34, "wrong-type", "/k/config.yaml:1", "whole"),
        ("", ("maxPods: a", "maxPods: 1"), "", 34, "wrong-type-masked", "/d/1.conf:3", "later"),
        ("port: 1\nport: 2", (), "", 34, "duplicate-key", "/k/config.yaml:4", "line 3"),
        ("", ("port: 1\nport: 2",), "", 34, "duplicate-key-in-drop-in", "/d/1.conf:4", "line 3"),
        ("maxPod: 1", (), "", 34, "field-unknown", "/k/config.yaml:3", "mean maxPods?"),
        ("max-pods: 1", (), "", 34, "field-unknown", "/k/config.yaml:3", "field is maxPods"),
        ("swapBehavior: a", (), "", 34, "field-unknown", "/k/config.yaml:3", "memorySwap.swap"),
        ("MaxPods: 1", (), "", 34, "field-wrong-case", "/k/config.yaml:3", "Write maxPods"),
        ("podLogsDir: /a", (), "", 29, "field-not-in-release", "/k/config.yaml:3", "in 1.30"),
        ("", ("resolvConf: /a",), "", 30, "field-ignored", "/d/1.conf:3", "resolverConfig"),
        ("port: 1", ("port: null",), "", 30, "field-ignored", "/d/1.conf:3", "cannot unset"),
        ("clusterDomain: <name>", (), "", 34, "template-placeholder", "/k/config.yaml:3", "Fill"),
        ("---\nport: 1", (), "", 34, "document-ignored", "/k/config.yaml:4", "first"),
        ("", ("^# soon",), "", 34, "file-empty", "/d/1.conf", "delete it"),
        ("^port: 1", (), "", 34, "header-invalid", "/k/config.yaml:1", "no apiVersion and no kind"),
        (
            "^kind: ConfigMap\ndata: {}",
            (),
            "",
            34,
            "header-invalid",
            "/k/config.yaml:1",
            "ConfigMap",
        ),
        ("", ("^kind: A",), "", 31, "header-lenient", "/d/1.conf:1", "from 1.32"),
        ("", (), "--max-pod=1", 34, "flag-unknown", "--max-pod", "mean --max-pods?"),
        ("", (), "--cloud-config=a", 34, "flag-unknown", "--cloud-config", "last in 1.33"),
        ("", (), "--eviction-hard=a=1", 34, "flag-malformed", "--eviction-hard", "no `<`"),
        ("", (), "--max-pods", 34, "flag-malformed", "--max-pods", "needs a value"),
        ("", (), "--fail-swap-on false", 34, "flag-malformed", "command line", "swap-on=false"),
        (
            "featureGates: {Old: true}",
            ("featureGates: null",),
            "",
            34,
            "gate-fatal-early",
            "/k/config.yaml:3",
            "Old",
        ),
        ("", (), "", 99, "release-unknown", "None", "1.99"),
    ],
)
def test_findings(
    config: str,
    drop_ins: tuple[str, ...],
    flags: str,
    minor: int,
    rule: str,
    origin: str,
    words: str,
) -> None:
    [finding] = loaded(config, *drop_ins, flags=flags, minor=minor).findings

    assert (finding.rule, str(finding.origin)) == (rule, origin)
    assert finding.severity == read_catalogue()[rule].severity
    assert words in f"{finding.message} {finding.fix}"


def test_every_error_is_reported_and_the_rest_still_loads() -> None:
    layers = Layers(
        config=file("/c", "maxPods: a\nport: 1\nclusterDNS: a"),
        drop_ins=DropInFolder("/d", (File("/d/a.conf", unreadable="gone"),)),
        flags=("--nope",),
    )
    with pytest.raises(LoadError) as raised:
        load(layers, Release(1, 34))

    found = [finding.rule for finding in raised.value.findings]
    assert found == ["wrong-type", "wrong-type", "file-unreadable", "flag-unknown"]
    assert load_best_effort(layers, Release(1, 34)).get("port") == 1


def test_a_release_that_we_do_not_know_may_have_new_flags_but_not_removed_ones() -> None:
    _, new, removed = loaded("", flags="--new=1 --cloud-config=a", minor=99).findings
    assert (new.severity, removed.severity) == ("warning", "error")


def test_changing_a_result_leaves_the_next_one_alone() -> None:
    loaded("").values["enforceNodeAllocatable"].append("none")
    assert loaded("").get("enforceNodeAllocatable") == ["pods"]


@pytest.mark.parametrize(
    ("release", "drop_in", "headers"),
    [
        ("1.30", "maxPods: 9", {"A": None}),
        ("1.34", "maxPods: 9", {"A": None}),
        ("1.30", "staticPodURLHeader: {A: null}", {"A": None}),
        ("1.34", "staticPodURLHeader: {A: null}", None),
    ],
)
def test_a_null_entry_of_the_base_outlives_the_merge(release, drop_in, headers):
    layers = Layers(
        config=File("/k/config.yaml", f"{HEADER}staticPodURLHeader: {{A: null}}".encode()),
        drop_ins=DropInFolder("/k/d", (File("/k/d/a.conf", (HEADER + drop_in).encode()),)),
    )
    assert (
        load_best_effort(layers, Release.parse(release)).values.get("staticPodURLHeader") == headers
    )
