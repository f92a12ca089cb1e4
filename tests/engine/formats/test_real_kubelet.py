"""Gives a real kubelet the files and flags that each platform would make of a user's file."""

import json

import pytest

from kubedial.engine import File, Layers
from kubedial.engine.layers import DropInFolder
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.loading.overlay import Example, read_base
from sandbox import binaries
from tests.engine.formats.platform_files import RELEASE, check_text, discover_text
from tests.engine.formats.test_aks_gke_and_openshift import kubelet_config
from tests.engine.formats.test_eksctl_and_karpenter import group, node_class
from tests.engine.formats.test_nodeadm import node_config
from tools import oracle

pytestmark = [pytest.mark.real, pytest.mark.extended]

TOML = "[settings.kubernetes]\n"
SCRIPT = "#!/bin/sh\n/etc/eks/bootstrap.sh c --kubelet-extra-args "
CLEARED = "kubeReservedCgroup: '', systemReservedCgroup: ''"

# In each pair, the kubelet accepts the first file and refuses the second.
PAIRS = [
    (
        node_config,
        f"config: {{reservedSystemCPUs: '0', {CLEARED}}}",
        "config: {reservedSystemCPUs: '0'}",
    ),
    (node_config, "flags: [--node-labels=a.b/c=d]", "flags: [--node-labels=k8s.io/c=d]"),
    (node_config, "config: {shutdownGracePeriod: 40s}", "config: {shutdownGracePeriod: 20s}"),
    (SCRIPT.__add__, "--max-pods=50", "--max-pods=-1"),
    (group, "taints: {a: 'b:NoSchedule'}", "taints: {a: 'b:Never'}"),
    (lambda each: node_class("al2023", each), "{podsPerCore: 2}", "{podsPerCore: -2}"),
    (TOML.__add__, 'reserved-cpus = "0"', "image-gc-high-threshold-percent = 70"),
    (str, '{"cpuCfsQuotaPeriod": "200ms"}', '{"cpuCfsQuotaPeriod": "2s"}'),
    (
        "kubeletConfig: {%s}".__mod__,
        "imageGcHighThresholdPercent: 84",
        "imageGcHighThresholdPercent: 70",
    ),
    (kubelet_config, "{maxParallelImagePulls: 3}", "{maxParallelImagePulls: 0}"),
]


def lay(lower, path, value):
    if len(path) > 1:
        lay(lower.setdefault(path[0], {}), path[1:], value)
    elif isinstance(value, dict):
        lower[path[0]] = lower.get(path[0], {}) | value
    else:
        lower[path[0]] = value


def build_layers(text):
    """Return plain files and flags, without the engine's own merging."""
    [found] = discover_text(text)
    overlay, own = found.file.overlay, found.file.document.root.plain()
    rows = [(path, value) for path, value, _ in read_base(overlay.platform, RELEASE)]
    rows += [(p, v.value if isinstance(v, Example) else v) for p, v in overlay.base_values.items()]
    is_drop_in = overlay.platform.merge == "drop-in"
    rows += [] if is_drop_in else [((name,), value) for name, value in own.items()]
    base = dict(HEADER)
    for path, value in rows:
        if not path[0].startswith("--"):  # The base's flags name files that only a node has.
            lay(base, path, value)
    drop_in = File("/conf.d/a.conf", json.dumps(HEADER | own).encode())
    return Layers(
        config=File("/config.json", json.dumps(base).encode()),
        drop_ins=DropInFolder("/conf.d", (drop_in,)) if is_drop_in else None,
        flags=tuple(word for word, _, _ in overlay.flags),
    )


@pytest.mark.parametrize(("build", "good", "bad"), PAIRS)
def test_the_kubelet_agrees_with_the_verdict(build, good, bad):
    for text, is_good in ((build(good), True), (build(bad), False)):
        verdict = oracle.ask(binaries(str(RELEASE)) / "kubelet", build_layers(text))
        errors = [each for each in check_text(text) if each.severity == "error"]

        assert verdict.accepted == is_good, verdict.error
        assert bool(errors) != is_good, errors
