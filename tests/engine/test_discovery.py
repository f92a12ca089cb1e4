import json

import pytest

from kubedial.engine import Effective, File, Layers, Release, load_best_effort
from kubedial.engine.discovery import discover

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
CONFIG = HEADER + "maxPods: 7\n"
INDENTED = "".join(f"    {line}\n" for line in CONFIG.splitlines())


def found_in(text: str) -> list[Effective]:
    found = discover(File("f", text.encode()))
    return [load_best_effort(Layers(config=each.file), Release(1, 34)) for each in found]


@pytest.mark.parametrize(
    ("text", "line", "column"),
    [
        ("maxPods: 7", 1, 1),
        ("kind: KubeletConfiguration\nmaxPods: 7", 2, 1),
        ('{"maxPods": 7,}', 1, 2),
        ('{"kubeletconfig":\n {"maxPods": 7}}', 2, 3),
        (f"kind: InitConfiguration\n---\n{CONFIG}---\n", 5, 1),
        (f"kind: ConfigMap\ndata:\n  other: a\n  key: |\n{INDENTED}", 7, 5),
        (f"kind: ConfigMap\ndata:\n  key: |\n    ---\n{INDENTED}", 7, 5),
        ("kind: ConfigMap\ndata:\n  kubelet: |-\n\n    maxPods: 7", 5, 5),
        (f"kind: List\nitems:\n- data:\n   kubelet: |\n{INDENTED}", 7, 5),
        (json.dumps({"metadata": {"a": CONFIG}, "data": {"kubelet": CONFIG}}, indent=1), 6, 3),
        ("kind: NodeGroups\nspec:\n  kubelet:\n    config: {maxPods: 7}", 4, 14),
        ("kind: KubeletProfile\nspec:\n  config:\n    maxPods: 7", 4, 5),
    ],
)
def test_the_configuration_is_found_with_its_lines(text: str, line: int, column: int) -> None:
    [effective] = found_in(text)
    origin = effective.origin("maxPods")

    assert origin is not None
    assert (effective.get("maxPods"), origin.line, origin.column) == (7, line, column)
    assert effective.findings == ()
    [found] = discover(File("f", text.encode()))
    assert bool(found.refusal) == (found.profile is None)


def test_a_file_that_the_kubelet_takes_is_not_called_refused() -> None:
    found = discover(File("f", f"{CONFIG}---\n{CONFIG}".encode()))
    assert [each.refusal for each in found] == ["", ""]


@pytest.mark.parametrize(
    ("text", "rule", "words"),
    [
        ("# nothing", "file-empty", "empty"),
        ("kind: Pod\n---\nkind: Service", "configuration-not-found", "only Pod, Service"),
        ("kind: KubeletConfigration\nmaxPods: 7", "configuration-not-found", "kind: Kubelet"),
        ('KUBELET_KUBEADM_ARGS="--node-ip=::1"', "configuration-not-found", "--flags-file"),
        ('// a\n{"kubeletconfig":{}}', "configuration-not-found", "Remove the comment"),
        ("[1, 2]", "configuration-not-found", "no kubelet configuration"),
        ("apiVersion: v1\nkind: KubeletConfiguration", "header-invalid", "v1beta1"),
        ("maxPod: 7", "field-unknown", "maxPods"),
        ("data:\n  kubelet: |\n    port: 1\n    port: 2", "duplicate-key", "line 3"),
        ("kind: KubeletProfile\nspec: {config: 7}", "wrong-type", "spec.config"),
    ],
)
def test_otherwise_the_cause_is_named(text: str, rule: str, words: str) -> None:
    [finding] = found_in(text)[0].findings

    assert finding.rule == rule
    assert words in f"{finding.message} {finding.fix}"
