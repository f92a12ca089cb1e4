"""The engine beside real kubelets. `python -m tools.agree` does this with thousands of cases."""

import json
from collections.abc import Iterator

import pytest

from kubedial.engine import File, Layers, Release, load
from kubedial.engine.layers import DropInFolder
from kubedial.engine.loading.flags_files import read_flags
from kubedial.engine.schema import CHECKED_RELEASES
from sandbox import Node, Sandbox
from tools import agree

pytestmark = pytest.mark.real

CONFIG = "/var/lib/kubelet/config.yaml"
FOLDER = "/etc/kubernetes/conf.d"
DROP_IN = """\
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: 0
resolvConf: ""
syncFrequency: 90s
evictionHard: {nodefs.available: 1%, imagefs.available: null}
staticPodURLHeader: {A: [b]}
logging: {flushFrequency: 2000000000, verbosity: 1}
reservedMemory: [{limits: {memory: 1024Mi}}]
shutdownGracePeriodByPodPriority: [{shutdownGracePeriodSeconds: 1}]
registerWithTaints: [{key: a, effect: PreferNoSchedule}]
reservedSystemCPUs: "0"
"""
ENVIRONMENT = rf"""
KUBELET_CONFIG_DROPIN_DIR_ALPHA=1
KUBELET_EXTRA_ARGS="--config-dir={FOLDER} --v 2 \
  --manifest-url-header='C:d e' --manifest-url-header=C:f --cluster_dns=10.0.0.1,10.0.0.2"
"""


@pytest.mark.parametrize("release", CHECKED_RELEASES, ids=str)
def test_generated_cases_load_alike(release: Release) -> None:
    cases = list(agree.generate(release, seed=1, count=10, exhaustive=False))
    results = [agree.compare(layers, release) for layers in cases]

    assert [(d, agree.describe(c)) for c, (_, d) in zip(cases, results, strict=True) if d] == []
    assert {verdict.accepted for verdict, _ in results} == {True, False}


@pytest.fixture(scope="module")
def cluster() -> Iterator[tuple[Sandbox, Node]]:
    with Sandbox("load-configz") as sandbox:
        yield sandbox, sandbox.add_node("n1")


@pytest.mark.parametrize("release", CHECKED_RELEASES[::-1], ids=str)
def test_values_are_what_configz_shows(cluster: tuple[Sandbox, Node], release: Release) -> None:
    sandbox, node = cluster
    reserved = [{"kubeReserved": {"cpu": "1", "pid": "5"}}, {"systemReserved": {}}]
    drop_in = DROP_IN + json.dumps(reserved[release.minor % 2])[1:-1]
    node.write(f"{FOLDER}/a.conf", drop_in)
    node.write("/etc/default/kubelet", ENVIRONMENT)
    node.swap_kubelet(str(release))
    node.run("systemctl", "restart", "kubelet")

    def read(path: str) -> File:
        return File(path, node.read(path).encode())

    files = [read("/var/lib/kubelet/kubeadm-flags.env"), read("/etc/default/kubelet")]
    words = read_flags(files).words
    drop_ins = DropInFolder(FOLDER, (read(f"{FOLDER}/a.conf"),))
    layers = Layers(config=read(CONFIG), drop_ins=drop_ins, flags=tuple(w.text for w in words))

    # As text, so that the order of keys and the types of numbers count too.
    ours, theirs = load(layers, release).values, sandbox.configz("n1")
    assert json.dumps(ours, indent=1) == json.dumps(theirs, indent=1)
