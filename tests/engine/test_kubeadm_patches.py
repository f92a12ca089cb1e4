"""Where kubeadm's layers put each value, and what is said of them. Real tests check values."""

import json

import pytest

from kubedial.engine import DropInFolder, File, Layers, Release, load_best_effort, validate
from kubedial.engine.file_redaction import excerpt_lines

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
NAME = "p/kubeletconfiguration"
RELEASE = Release(1, 34)


def layers(base="", instance=None, **patches):
    files = (File(f"{NAME}{n}+{t}.yaml", patches[t].encode()) for n, t in enumerate(patches))
    return Layers(
        config=File("base", (HEADER + base).encode()),
        patches=DropInFolder("p", tuple(files)),
        instance_config=instance and File("instance", instance.encode()),
    )


def story(given, *path):
    history = load_best_effort(given, RELEASE).history[path]
    return [(each.value, str(each.origin).removeprefix(NAME)) for each in history]


def findings(given):
    found = validate(given, RELEASE)
    return [(each.rule, str(each.origin).removeprefix(NAME)) for each in found]


def test_each_patch_that_touches_a_value_is_named_with_its_line():
    given = layers(
        "maxPods: 1\n",
        strategic="port: 9\n---\n\n# two\nmaxPods: 2\n",
        merge="port: 8\nmaxPods: null\n",
        json="- {op: test, path: /port, value: 8}\n- {op: copy, from: /port, path: /maxPods}\n",
    )
    assert story(given, "maxPods") == [
        (110, "default"),
        (1, "base:3"),
        (2, "0+strategic.yaml:5"),
        (None, "1+merge.yaml:2"),
        (8, "2+json.yaml:2"),
    ]


def test_an_edit_within_a_list_or_a_replaced_map_is_the_patch_s_word():
    given = layers(
        "kubeReserved: {cpu: '1', memory: 1Gi}\n",
        strategic="\nkubeReserved: {$patch: replace, cpu: '2'}",
        json="- {op: add, path: /clusterDNS/0, value: 10.0.0.1}",
    )
    assert story(given, "kubeReserved", "memory") == [
        ("1Gi", "base:3"),
        (None, "0+strategic.yaml:2"),
    ]
    assert story(given, "clusterDNS") == [
        (["10.96.0.10"], "default (kubeadm)"),
        (["10.0.0.1", "10.96.0.10"], "1+json.yaml:1"),
    ]
    assert story(given, "syncFrequency") == [("1m0s", "default")]


def test_the_instance_config_has_the_last_word_on_the_socket():
    patch = "containerRuntimeEndpoint: unix:///mine"
    given = layers(instance="containerRuntimeEndpoint: unix:///node", merge=patch)
    assert story(given, "containerRuntimeEndpoint")[-1] == ("unix:///node", "instance:1")
    assert findings(layers(merge=patch)) == [("value-ignored", "0+merge.yaml:1")]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (layers("rotateCertificates: false"), ("value-ignored", "base:3")),
        (layers("evictionHard: {}"), ("value-ignored", "base:3")),
        (layers(merge=""), ("patch-skipped", "0+merge.yaml")),
        (layers(marge="a: 1"), ("patch-failed", "0+marge.yaml")),
        (layers(merge="port: 1\n---\nMaxPods: 5"), ("field-wrong-case", "0+merge.yaml:3")),
        (layers(merge="port: 1\n---\nmaxPods: -5"), ("value-out-of-range", "0+merge.yaml:3")),
        (layers(merge="port: 1\n---\n\nmaxPods: 'x"), ("file-syntax", "0+merge.yaml:4")),
        (layers(json="\n- {op: remove, path: /maxPods}"), ("patch-failed", "0+json.yaml:2")),
        (
            layers(strategic="kubeReserved:\n  $patch: replace\n  cpu: '1'"),
            ("patch-skipped", "0+strategic.yaml:2"),
        ),
    ],
)
def test_what_kubeadm_skips_refuses_or_overrules_is_reported_in_place(given, expected):
    assert findings(given) == [expected]


def test_a_patch_that_doubles_the_document_meets_a_limit():
    doubling = [{"op": "copy", "from": "/logging", "path": f"/logging/{n}"} for n in range(60)]
    assert ("file-limit", "0+json.yaml:1") in findings(layers(json=json.dumps(doubling)))


def test_a_secret_in_a_json_patch_is_not_quoted():
    patch = b'- {value: s3cr3t, op: add, path: "/staticPodURLHeader/A/-"}'
    assert "s3cr3t" not in excerpt_lines(File("patch", patch))[0]
