"""What the distributions' formats give, before a real kubelet and a real kubeadm."""

import json

import pytest

from kubedial.convert.export_platforms import write_platform_file
from kubedial.engine import File, Layers, load
from kubedial.engine.change.difference import normalize_value
from kubedial.engine.formats.table import WRITABLE
from kubedial.engine.loading.config_file import DEFAULT_CONFIG, HEADER
from kubedial.engine.loading.flags_files import read_flags
from sandbox import Sandbox, binaries
from sandbox.disk import program_on_node
from tests.engine.formats.distro_samples import SAMPLES, kubeadm_file
from tests.engine.formats.platform_files import RELEASE, check_text, discover_text, load_text
from tests.engine.formats.test_round_trip import draw_values
from tools import agree, oracle

pytestmark = [pytest.mark.real, pytest.mark.extended]

EXTRA_ARGS = [
    ("v1beta3", "{max-pods: '50', node-labels: 'a=b,c=d'}"),
    ("v1beta3", "{eviction-hard: 'memory.available<1Gi,nodefs.available<5%'}"),
    ("v1beta3", "{node-labels: 'a=b, c=d'}"),
    ("v1beta3", "{max-pods: 50}"),
    ("v1beta3", "{fail-swap-on: false}"),
    ("v1beta3", "[{name: max-pods, value: '50'}]"),
    ("v1beta4", "{max-pods: '50'}"),
    ("v1beta4", "[{name: max-pods, value: '50'}, {name: provider-id}]"),
    ("v1beta4", "[{name: node-labels, value: a=b}, {name: node-labels, value: c=d}]"),
    ("v1beta4", "[{name: max-pods, value: 50}]"),
    ("v1beta4", "[{value: '50'}]"),
]
REST = """\
  criSocket: unix:///run/containerd/containerd.sock
localAPIEndpoint: {advertiseAddress: 10.0.0.1}
---
apiVersion: kubeadm.k8s.io/%s
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
"""


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("max_pods", ["201", "-1"])
def test_the_kubelet_agrees_with_the_verdict_over_the_base(name, max_pods):
    text = SAMPLES[name].replace("MAX_PODS", max_pods)
    effective = load_text(text)
    # These name files of a node, which the kubelet would read or create.
    flags = {k: v for k, v in effective.flags.items() if not k.endswith(("-dir", "kubeconfig"))}
    layers = Layers(
        config=File("/config.json", json.dumps(HEADER | effective.values).encode()),
        flags=tuple(f"--{key}={value}" for key, value in flags.items()),
    )
    verdict = oracle.ask(binaries(str(RELEASE)) / "kubelet", layers)

    assert verdict.accepted == (max_pods == "201"), verdict.error
    assert verdict.accepted == all(each.severity != "error" for each in check_text(text))


@pytest.mark.parametrize("seed", range(6))
def test_the_flags_exported_for_k3s_give_the_kubelet_the_values(seed):
    values = {path: value for path, value in draw_values(seed).items() if path[0][0] != "-"}
    written = write_platform_file(WRITABLE["k3s"], "dense", values, RELEASE)
    flags = tuple(f"--{entry}" for entry in written.content["kubelet-arg+"])
    layers = Layers(config=DEFAULT_CONFIG, flags=flags)
    verdict, difference = agree.compare(layers, RELEASE)

    assert (verdict.accepted, difference) == (True, ""), verdict.error
    for path in values.keys() - written.left_out:
        got = load(layers, RELEASE).get(*path)
        assert normalize_value(path, got) == normalize_value(path, values[path])


def test_kubeadm_writes_the_flags_that_are_read_from_its_file():
    with Sandbox("distros-args") as cluster:
        node = cluster.boot_node("n1", str(RELEASE))
        theirs = {case: ask_kubeadm(node, *case) for case in EXTRA_ARGS}

    assert theirs == {case: read_words(kubeadm_file(*case)) for case in EXTRA_ARGS}


def ask_kubeadm(node, version, args):
    """Return the words that kubeadm adds for kubeletExtraArgs, or None if it refuses the file."""
    node.write("/tmp/kubeadm.yaml", kubeadm_file(version, args) + REST % version)
    script = (
        'mkdir -p /tmp/out && KUBEADM_INIT_DRYRUN_DIR=/tmp/out "$0" init phase kubelet-start'
        " --dry-run --config /tmp/kubeadm.yaml >&2; find /tmp/out -name '*.env' | xargs -r cat"
        "; rm -r /tmp/out"
    )
    written = node.run("sh", "-c", script, program_on_node(str(RELEASE), "kubeadm")).stdout
    if not written:
        return None
    words = read_flags([File("kubeadm-flags.env", written.encode())]).words
    own = ("--pod-infra-container-image", "--container-runtime-endpoint", "--hostname-override")
    return sorted(word.text for word in words if not word.text.startswith(own))


def read_words(text):
    [found] = discover_text(text)
    return found.file.overlay and sorted(text for text, _, _ in found.file.overlay.flags)
