"""Asks the real kubeadm, inside a node, what file it writes for a base and a folder of patches."""

import json
import random
import shutil
from typing import NamedTuple

from kubedial.engine.discovery import discover
from kubedial.engine.documents import read_plain
from kubedial.engine.kubeadm import PATCH_SUFFIXES
from kubedial.engine.kubeadm.writing import write_config
from kubedial.engine.layers import File
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.release import Release
from kubedial.engine.schema import schema_for
from kubedial.sources.files import read_drop_ins, read_file
from sandbox.disk import program_on_node

INIT = """\
apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.0.0.1}
nodeRegistration: {criSocket: /run/other.sock}
patches: {directory: /tmp/cases/%s/patches}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: v%s.0
%s
---
"""

_RUN = """
cd /tmp/cases
ls | xargs -P 2 -I {} env KUBEADM_INIT_DRYRUN_DIR=/tmp/cases/{}/out sh -c '
  "$0" init phase kubelet-start --dry-run --config {}/bundle.yaml >{}/log 2>&1
  true' "$0"
"""


class Case(NamedTuple):
    patches: dict[str, str | bytes]
    base: str = ""
    cluster: str = ""


def disagreements(node, cases, release="1.34"):
    """By case, both answers where they differ; and how many of the cases kubeadm refused."""
    top = node.disk.root / "tmp/cases"
    shutil.rmtree(top, ignore_errors=True)
    header = "".join(f"{key}: {value}\n" for key, value in HEADER.items())
    for name, case in cases.items():
        for folder in ("patches", "out"):
            (top / name / folder).mkdir(parents=True)
        bundle = INIT % (name, release, case.cluster) + header + case.base
        (top / name / "bundle.yaml").write_text(bundle)
        for path, content in case.patches.items():
            file = top / name / "patches" / path
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
    node.run("sh", "-c", _RUN, program_on_node(release, "kubeadm"), timeout=500)
    answers = {name: (_theirs(top / name), _ours(top / name, release)) for name in cases}
    differing = {
        name: (cases[name], _only(theirs, ours), _only(ours, theirs))
        for name, (theirs, ours) in answers.items()
        if json.dumps(theirs, sort_keys=True) != json.dumps(ours, sort_keys=True)
    }
    return differing, sum(theirs is None for theirs, _ in answers.values())


def _only(one, other):
    return {k: v for k, v in one.items() if other.get(k, ...) != v} if one and other else bool(one)


def _theirs(folder):
    written = next(folder.glob("out/**/config.yaml"), None)
    return written and read_plain(File("config.yaml", written.read_bytes()))[0]


def _ours(folder, release):
    base = discover(read_file(str(folder / "bundle.yaml")))[0].file
    patches = read_drop_ins(str(folder / "patches"), PATCH_SUFFIXES)
    written = write_config(base, patches, None, schema_for(Release.parse(release)))
    # Any other error is the kubelet's, which kubeadm leaves it to find.
    stops = any(
        each.rule.startswith(("patch-failed", "file-")) or each.origin.source == base.path
        for each in written.findings
        if each.severity == "error"
    )
    return None if stops else written.root.plain()


_VALUES = {
    "maxPods": [0, 50, 250],
    "rotateCertificates": [True, False],
    "healthzPort": [0, 10249],
    "syncFrequency": ["0s", "90s"],
    "cgroupDriver": ["", "cgroupfs"],
    "resolvConf": ["", "/etc/other.conf"],
    "containerRuntimeEndpoint": ["unix:///run/mine.sock"],
    "clusterDNS": [[], ["10.0.0.1", "10.0.0.2"]],
    "enforceNodeAllocatable": [[], ["pods"]],
    "evictionHard": [{}, {"memory.available": "1Gi"}, {"nodefs.available": "5%", "a/b": "1"}],
    "featureGates": [{"A": True}, {"A": False, "B": True}],
    "logging": [{"verbosity": 3}, {"options": {"json": {"infoBufferSize": "1024Ki"}}}],
    "authentication": [{"anonymous": {"enabled": True}}, {"webhook": {"cacheTTL": "60s"}}],
    "registerWithTaints": [[{"key": "a", "effect": "NoSchedule"}, {"key": "b", "effect": ""}]],
    "staticPodURLHeader": [{"A": ["x"]}, {"A": ["y"], "B": []}],
    "tracing": [{}, {"endpoint": "localhost:1"}],
}
_PATHS = [
    *(f"/{name}" for name in _VALUES),
    *(f"/clusterDNS/{index}" for index in ("0", "1", "-", "-1", "-2", "00")),
    "/logging/verbosity",
    "/logging/options/json",
    "/memorySwap/swapBehavior",
    "/authentication/webhook",
    "/evictionHard/a~1b",
    "/registerWithTaints/0/key",
]


def generated(seed, count):
    chance = random.Random(seed)
    return {f"seed-{seed}-{number}": _case(chance) for number in range(count)}


def _case(chance):
    patches = {}
    for _ in range(chance.randint(1, 3)):
        kind = chance.choice(["", "+strategic", "+merge", "+json"])
        suffix, extension = chance.choice(["", "0", "10", "9", "-a"]), chance.choice(PATCH_SUFFIXES)
        documents = (
            _operations(chance) if kind == "+json" else _mutated(chance, _fields(chance, 3))
            for _ in range(chance.randint(1, 2))
        )
        name = f"kubeletconfiguration{suffix}{kind}{extension}"
        patches[name] = "\n---\n".join(map(json.dumps, documents))
    base = _fields(chance, 9)
    return Case(patches, "".join(f"{name}: {json.dumps(base[name])}\n" for name in base))


def _fields(chance, count):
    return {name: chance.choice(_VALUES[name]) for name in chance.sample(list(_VALUES), count)}


def _mutated(chance, value, depth=0):
    if depth and chance.random() < 0.15:
        return None
    if isinstance(value, list):
        return [_mutated(chance, item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    members = {key: _mutated(chance, member, depth + 1) for key, member in value.items()}
    directives = [{"$patch": "replace"}, {"$patch": "delete"}, {"$retainKeys": list(value)}]
    return members | chance.choice(directives) if depth and chance.random() < 0.25 else members


def _operations(chance):
    def operation():
        kind = chance.choice(["add", "add", "add", "replace", "replace", "remove", "copy", "move"])
        path = chance.choice(_PATHS)
        value = chance.choice([*_VALUES.get(path[1:], ["text", 7]), None])
        return {"op": kind, "path": path, "from": chance.choice(_PATHS), "value": value}

    return [operation() for _ in range(chance.randint(1, 2))]
