"""`import` and `upgrade-check` put flags into profiles, and no node runs anything else for it."""

import itertools
import json
import random

import pytest

from kubedial.api.nodeconfig import FLAGS_FEATURE, NodeConfigStatus, NodeKubeletConfig
from kubedial.api.report import NodeKubeletReport, Report, ReportedLayers
from kubedial.audit.settings import Settings
from kubedial.audit.upgrades import check_against_release
from kubedial.convert import flag_moves, import_nodes, upgrade
from kubedial.convert.import_profiles import Proposal
from kubedial.convert.kubeadm_rewrite import KUBEADM_CONFIG_MAP, predict_rewrite
from kubedial.engine import DropInFolder, Layers, Release, diff
from kubedial.engine.change.gate import NodeView, ProposedChange, check_restart
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.change.policy import Policy
from kubedial.engine.kubeadm.writing import KUBEADM_FILE
from kubedial.fleet.model.reported_config import AgentReports, NodeKubelet
from tests.fleet.test_importing import applied, file, node

SECURE = {
    "authentication": {"x509": {"clientCAFile": "/pki/ca.crt"}},
    "clusterDNS": ["10.96.0.10"],
    "evictionHard": {"memory.available": "100Mi", "nodefs.available": "10%"},
    "kubeReserved": {"cpu": "70m", "ephemeral-storage": "1Gi"},
    "featureGates": {"RotateKubeletServerCertificate": True},
    "maxPods": 58,
}
KINDS = {
    "aks": (
        None,
        """--address=0.0.0.0 --anonymous-auth=false --authentication-token-webhook=true
        --authorization-mode=Webhook --cgroups-per-qos=true --client-ca-file=/certs/ca.crt
        --cloud-provider=external --cluster-dns=10.0.0.10 --cluster-domain=cluster.local
        --enforce-node-allocatable=pods --event-qps=0 --image-gc-high-threshold=85 --v=2
        --eviction-hard=memory.available<750Mi,nodefs.available<10%,nodefs.inodesFree<5%
        --feature-gates=RotateKubeletServerCertificate=true --kube-reserved=cpu=100m,memory=1638Mi
        --max-pods=30 --node-status-update-frequency=10s --pod-manifest-path=/manifests
        --read-only-port=0 --rotate-certificates=true --tls-cert-file=/certs/server.crt
        --tls-private-key-file=/certs/server.key --kubeconfig /kubeconfig --node-ip={ip}""",
    ),
    "gke": (
        SECURE,
        """--v=2 --cloud-provider=external --cert-dir=/pki/ --kubeconfig=/kubeconfig --max-pods=110
        --volume-plugin-dir=/flexvolume --node-status-max-images=25 --registry-qps=10
        --registry-burst=20 --container-runtime-endpoint=unix:///run/containerd/containerd.sock
        --runtime-cgroups=/system.slice/containerd.service --node-labels=pool={pool}""",
    ),
    "eks": (
        SECURE,
        """--hostname-override={name} --node-ip={ip} --cloud-provider=external
        --kubeconfig=/kubeconfig --provider-id=aws:///a/{name} --cluster-dns={ip}
        --register-with-taints=pool={pool}:NoSchedule""",
    ),
    "kubeadm": (
        SECURE | {"staticPodPath": "/manifests", "nodeStatusUpdateFrequency": "0s"},
        """--bootstrap-kubeconfig=/bootstrap --kubeconfig=/kubeconfig --node-ip={ip}
        --pod-infra-container-image=pause:3.10""",
    ),
}
EXTRAS = [
    "--max-pods 110",
    "--max_pods=250",
    "--eviction-hard=pid.available<5%",
    "--eviction-hard=",
    "--eviction-soft=memory.available<1Gi --eviction-soft-grace-period=memory.available=1m",
    "--kube-reserved=memory=1Gi",
    "--kube-reserved=cpu=1 --kube-reserved=pid=100",
    "--feature-gates=QOSReserved=true --feature-gates=RotateKubeletServerCertificate=false",
    "--node-status-update-frequency=20s",
    "--serialize-image-pulls=false",
    "--sync-frequency=0s",
    "--enforce-node-allocatable=",
    "--seccomp-default",
    "--fail-swap-on=false",
    "--reserved-cpus=0",
    "--log-flush-frequency=1s -v=4 --vmodule=a=3",
    "--read-only-port=10255",
    "--housekeeping-interval=15s",
    "--manifest-url=https://me:hunter2@pods/ --manifest-url-header=Token:hunter2",
]


def kubelet(name, flags, config=SECURE, minor=34, drop_ins=(), **labels):
    layers = Layers(
        config=config and file(KUBEADM_FILE, config),
        drop_ins=DropInFolder("/d", tuple(drop_ins)),
        flags=tuple(flags.split()),
        flag_lines=tuple(("/etc/default/kubelet", 3) for _ in flags.split()),
    )
    return NodeKubelet(node(name, **labels), Release(1, minor), layers)


def import_all(kubelets, **options):
    return import_nodes.import_cluster("p", [k.node for k in kubelets], kubelets, {}, **options)


def specs(proposals):
    return {each.name: each.build_manifest()["spec"] for each in proposals}


def review(before, after):
    """Return the verdict of the checks that the agent and `plan` make."""
    old, new = before.compose(), after.compose()
    inputs = KubeletInputs(program="", version=f"v{before.release}.0", layers=old.layers)
    view = NodeView(next_start=inputs, policy=before.policy, read_facts=lambda _: before.facts)
    change = ProposedChange(active=old.values, wanted=new.values, accepted=[old.values])
    return check_restart(view, change)


def build_fleet(seed):
    chance = random.Random(seed)
    config, flags = list(KINDS.values())[seed % len(KINDS)]
    shared, *pools = (" ".join(chance.sample(EXTRAS, 2)) for _ in range(3))
    minor = chance.choice([30, 31, 32, 34])
    return [
        kubelet(
            f"n{n}",
            " ".join(
                (
                    flags.format(name=f"n{n}", ip=f"10.0.0.{n + 1}", pool=n % 2),
                    shared,
                    pools[n % 2],
                    chance.choice(["", *EXTRAS]),
                )
            ),
            config,
            minor,
            pool=str(n % 2),
        )
        for n in range(3)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_an_import_changes_nothing_whichever_of_its_profiles_a_node_gets_first(seed):
    kubelets = build_fleet(seed)
    proposals, notes, unread = import_all(kubelets)
    assert not unread
    assert "hunter2" not in json.dumps([specs(proposals), notes])
    for each in kubelets:
        active = applied(each, proposals).active
        for size in range(1, len(active) + 1):
            for some in itertools.combinations(active, size):
                after = each._replace(active=some)
                assert diff(each.load(), after.load()) == ()
                assert (review(each, after).outcome, after.compose().unapplied) == ("unchanged", ())
        # Every flag has either left the command line, or is named with a reason.
        left = each._replace(active=active).load().flag_origins
        assert len(left) < len(each.load().flag_origins)
        named = {word for note in notes for word in note.replace(",", " ").split()}
        assert {f"--{name}" for name in left} <= named


@pytest.mark.parametrize("seed", range(9, 11))
def test_importing_one_node_changes_nothing_and_importing_it_again_loses_nothing(seed):
    subject = build_fleet(seed)[0]
    proposals = import_nodes.import_node("p", subject, None).proposals
    after = applied(subject, proposals)
    assert review(subject, after).outcome == "unchanged"
    (first,), (second,) = proposals, import_nodes.import_node("p", after, None).proposals
    assert first.values.items() <= second.values.items()
    assert review(after, applied(subject, [second])).outcome == "unchanged"


def test_a_removal_is_in_the_same_profile_as_the_value_that_replaces_it():
    sizes = {"a": 50, "b": 50, "c": 70}
    kubelets = [kubelet(n, f"--v=2 --max-pods={size}", {"port": 1}) for n, size in sizes.items()]
    found = specs(import_all(kubelets).proposals)
    assert {name: (spec["config"], spec["flags"]) for name, spec in found.items()} == {
        "p": ({"logging": {"verbosity": 2}, "port": 1}, {"remove": ["v"]}),
        "p-nodes-a": ({"maxPods": 50}, {"remove": ["max-pods"]}),
        "p-node-c": ({"maxPods": 70}, {"remove": ["max-pods"]}),
    }
    assert "flags" not in specs(import_all(kubelets, keep_flags=True).proposals)["p"]


def test_a_map_unsets_what_its_flag_discarded_and_gates_are_only_added():
    subject = kubelet("a", "--kube-reserved=memory=1Gi --feature-gates=QOSReserved=true")
    moves, _ = flag_moves.FlagMover(subject).move(["kube-reserved", "feature-gates"])
    assert list(moves.values()) == [
        {"kubeReserved": {"cpu": None, "ephemeral-storage": None, "memory": "1Gi"}},
        {"featureGates": {"QOSReserved": True}},
    ]


def test_a_moved_flag_has_the_same_effect_after_kubeadm_has_rewritten_the_file():
    own = {"cgroupDriver": "systemd"}
    config_map = file(KUBEADM_CONFIG_MAP, own | {"systemReserved": {"cpu": "1"}})
    subject = kubelet("a", "--system-reserved=memory=1Gi", own)
    after = applied(subject, import_nodes.import_node("p", subject, config_map).proposals)
    assert predict_rewrite(after, config_map).load().get("systemReserved") == {"memory": "1Gi"}


def test_a_second_import_keeps_what_runs_although_the_owner_has_edited_the_flag():
    first = kubelet("a", "--max-pods=110")
    active = applied(first, import_all([first]).proposals).active
    for flags in ("--max-pods=20", ""):
        edited = kubelet("a", flags)._replace(active=active)
        assert applied(edited, import_all([edited]).proposals).load().get("maxPods") == 110


MASKED = Proposal("masked", {"nodeSelector": {}}, {("maxPods",): 200})
STAYING = [
    (kubelet("a", "--node-ip=10.0.0.1"), flag_moves.FIXED),
    (kubelet("a", "--housekeeping-interval=1s"), flag_moves.NO_FIELD),
    (kubelet("a", "--tls-cert-file=/a"), flag_moves.OWN_VALUE),
    (kubelet("a", "--cluster-dns=10.0.0.1 --node-ip=10.0.0.1"), flag_moves.OWN_VALUE),
    (kubelet("a", "--container-runtime-endpoint=unix:///run/a.sock"), flag_moves.FOLLOWS_RUNTIME),
    (kubelet("a", "--cgroup-driver=systemd"), flag_moves.FOLLOWS_RUNTIME),
    (kubelet("a", "--register-with-taints=k=v:NoSchedule"), flag_moves.AT_REGISTRATION),
    (kubelet("a", "--manifest-url=http://x/?token=REDACTED"), flag_moves.SECRET),
    (kubelet("a", "--pod-manifest-path=/pods"), flag_moves.POLICY),
    (kubelet("a", "--max-pods=9")._replace(policy=Policy(deny=("maxPods",))), flag_moves.POLICY),
    (kubelet("a", "--max-pods=0"), flag_moves.NO_SAME_EFFECT),
    (kubelet("a", "--sync-frequency=0s", minor=30), flag_moves.INVALID),
    (applied(kubelet("a", "--max-pods=9"), [MASKED]), flag_moves.HIDES_A_VALUE),
    (
        kubelet("a", "--max-pods=9", drop_ins=[file("/d/95-site.conf", {"maxPods": 8})]),
        flag_moves.HIDES_A_VALUE,
    ),
    (kubelet("a", "--max-pods=9")._replace(flags_unavailable="k0s starts it"), "k0s starts it"),
]


@pytest.mark.parametrize(("subject", "why"), STAYING)
def test_a_flag_that_stays_is_named_with_the_reason(subject, why):
    proposals, notes, _ = import_all([subject])
    assert f"left {subject.layers.flags[0].partition('=')[0]} on a: {why}" in notes
    assert not any("flags" in spec for spec in specs(proposals).values())


@pytest.mark.parametrize("features", [(), (FLAGS_FEATURE,)])
def test_no_flag_is_moved_on_a_node_whose_agent_would_hold_the_profile(features):
    subject = kubelet("a", "--max-pods=9")
    report = Report(kubelet_version="v1.34.0", layers=ReportedLayers.of(subject.layers))
    metadata, status = subject.node.metadata, NodeConfigStatus(state="Promoted", features=features)
    reports = AgentReports(
        [NodeKubeletReport(metadata=metadata, status=report)],
        [NodeKubeletConfig(metadata=metadata, status=status)],
    )
    (spec,) = specs(import_all([reports.find_kubelet(subject.node)]).proposals).values()
    assert ("flags" in spec) == bool(features)


OLD = "--pod-infra-container-image=pause:3.10"
GATES = "--feature-gates=SizeMemoryBackedVolumes=true,QOSReserved=true"


def check(kubelets):
    return upgrade.check_nodes(kubelets, {}, Release(1, 35), None, [], [k.node for k in kubelets])


def breaks(result):
    found = (each for each in result.issues if each.outcome == "Breaks")
    return [(result.issues[each], each.place, each.fix) for each in found]


def test_the_proposed_profiles_let_the_next_release_start_and_change_nothing_else():
    kubelets = [kubelet("a", f"{OLD} --v=2"), kubelet("b", f"{OLD} {GATES}")]
    result = check(kubelets)
    assert breaks(result)[0] == (
        ["a", "b"],
        "/etc/default/kubelet:3",
        "Remove --pod-infra-container-image. The proposed profile does that.",
    )
    shared, own = specs(result.profiles).values()
    assert (shared["nodeSelector"], shared["flags"]) == ({}, {"remove": [OLD[2:].split("=")[0]]})
    assert (own["nodeNames"], own["config"]) == (["b"], {"featureGates": {"QOSReserved": True}})
    cured = [applied(each, result.profiles) for each in kubelets]
    for before, after in zip(kubelets, cured, strict=True):
        assert [each.field for each in diff(before.load(), after.load())] == [(OLD.split("=")[0],)]
        assert review(before, after).outcome == "go"
    assert (breaks(check(cured)), check(cured).profiles) == ([], [])


def test_a_later_proposal_does_not_replace_an_earlier_one():
    one, other = (check([kubelet("a", flags)]).profiles[0].name for flags in (OLD, GATES))
    assert one != other


def test_no_profile_selects_a_node_that_cannot_take_it():
    kubelets = [kubelet("a", OLD), kubelet("b", OLD)._replace(flags_unavailable="k0s starts it")]
    result = check(kubelets)
    assert [spec["nodeNames"] for spec in specs(result.profiles).values()] == [["a"]]
    assert breaks(result)[1][::2] == (["b"], "Remove --pod-infra-container-image.")


def test_a_refused_flag_that_a_profile_sets_is_traced_to_that_profile():
    sets = Proposal("mine", {"nodeSelector": {}}, {("--pod-infra-container-image",): "x"})
    result = check([applied(kubelet("a", OLD), [sets])])
    assert ([place for _, place, _ in breaks(result)], result.profiles) == (["profile mine"], [])


def test_audit_judges_the_flags_that_the_kubelet_gets():
    def refusals(subject):
        composed = subject.compose()
        settings = Settings({}, {})
        found = check_against_release(
            composed.effective, settings, composed.layers, Release(1, 35), ()
        )
        return [each.fix for each in found if each.rule == "release-refuses"]

    subject = kubelet("a", OLD)
    (fix,) = refusals(subject)
    assert "/etc/default/kubelet:3" in fix
    assert refusals(applied(subject, check([subject]).profiles)) == []
