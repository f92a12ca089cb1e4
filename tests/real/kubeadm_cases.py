"""Patches whose outcome is easy to get wrong. The real kubeadm says what each comes to."""

import json

from tests.real.kubeadm_oracle import Case

NAME = "kubeletconfiguration"
BASE = """\
maxPods: 90
clusterDNS: [10.1.1.1, 10.1.1.2]
evictionHard: {memory.available: 1Gi, pid.available: 9%}
"""


def strategic(text):
    return Case({f"{NAME}.yaml": text}, BASE)


def merge(text):
    return Case({f"{NAME}+merge.yaml": text}, BASE)


def operation(op, path, **more):
    return Case({f"{NAME}+json.json": json.dumps([{"op": op, "path": path, **more}])}, BASE)


CASES = {
    "defaults-from-the-cluster": Case(
        {},
        "rotateCertificates: false\nhealthzPort: 0\nenforceNodeAllocatable: []\nunknown: 1\n",
        "certificatesDir: /pki/\n"
        "networking: {dnsDomain: a.b, serviceSubnet: 'fd00::/108,10.2.0.0/16'}",
    ),
    "order-and-names": Case(
        {
            f"{NAME}.yaml": "maxPods: 2\npodsPerCore: 2",
            f"{NAME}+merge.json": '{"maxPods": 1, "podsPerCore": 1, "port": 1}',
            f"{NAME}10.yaml": "maxPods: 3\neventBurst: 3",
            f"{NAME}9+mergeX.old.yaml": "eventBurst: 4",
            f"{NAME}99.yml": "maxPods: 5",
            f"{NAME}999.yaml": "",
            f"a/{NAME}z.yaml": "port: 6\nregistryBurst: 6",
            "kubelet.yaml": "maxPods: 7",
            "etcd.yaml": "maxPods: 8",
        }
    ),
    "wrong-type-in-the-base": Case({f"{NAME}.yaml": "kubeReserved: ~"}, "kubeReserved: {cpu: 1}"),
    "unknown-type": Case({f"{NAME}+marge.yaml": "maxPods: 1"}),
    "broken-patch-for-another-target": Case({"etcd.yaml": "a: [", f"{NAME}.yaml": "maxPods: 1"}),
    "documents": strategic(
        "---\nmaxPods: 1\n--- # next\n# nothing\n---\n\n---\nport: 2\nport: 3\n"
    ),
    "text-after-separator": strategic("--- {maxPods: 1}\n"),
    "indented": strategic("  maxPods: 1\n  port: 2\n"),
    "windows": strategic(b"\xef\xbb\xbfmaxPods: 1\r\n---\r\nport: 2\r\n"),
    "utf-16": strategic("maxPods: 1\r\n---\r\nport: 2\r\n".encode("utf-16")),
    "strategic": strategic("clusterDNS: [a]\nevictionHard: {pid.available: null, b: c}\nx: {y: ~}"),
    "strategic-replace": strategic("evictionHard: {$patch: replace, a: b}"),
    "strategic-replace-nothing": strategic("kubeReserved: {$patch: replace, cpu: '1'}"),
    "strategic-delete": strategic("evictionHard: {$patch: delete}"),
    "strategic-bad-directive": strategic("evictionHard: {$patch: merge}"),
    "strategic-retain": strategic("evictionHard: {$retainKeys: [pid.available]}"),
    "strategic-delete-item": strategic("$deleteFromPrimitiveList/clusterDNS: [10.1.1.1]"),
    "strategic-into-unknown": strategic("x: {a: 1}\n---\nx: {b: 2}"),
    "strategic-given-a-list": strategic("- {op: add, path: /maxPods, value: 1}"),
    "socket": strategic("containerRuntimeEndpoint: unix:///mine"),
    "merge": merge("maxPods: null\nevictionHard: {pid.available: null}\nrotateCertificates: no"),
    "merge-only-a-comment": merge("# Copyright\n---\nmaxPods: 1\n"),
    "merge-wrong-type": merge("maxPods: many\nkind: Other"),
    "json-append": operation("add", "/clusterDNS/-", value="b"),
    "json-append-to-nothing": operation("add", "/tlsCipherSuites/-", value="b"),
    "json-remove-a-default": operation("remove", "/podPidsLimit"),
    "json-remove-a-zero": operation("remove", "/syncFrequency"),
    "json-replace-nothing": operation("replace", "/podPidsLimit", value=5),
    "json-no-value": operation("add", "/port"),
    "json-test": operation("test", "/clusterDNS", value=["10.1.1.1", "10.1.1.2"]),
    "json-test-fails": operation("test", "/rotateCertificates", value=1),
    "json-test-nothing": operation("test", "/port", value=None),
    "json-move": operation("move", "/evictionSoft", **{"from": "/evictionHard"}),
    "json-no-slash": operation("add", "maxPods", value=1),
    "json-given-a-map": Case({f"{NAME}+json.yaml": "maxPods: 1"}),
}
