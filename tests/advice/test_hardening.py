"""What `recommend --harden` advises for made-up fleets."""

from click.testing import CliRunner

from kubedial.advice.hardening import NAME, harden
from kubedial.audit import cis
from kubedial.cli import main
from kubedial.engine.change.policy import Policy, policy_objection
from tests.advice.clusters import RELEASE, Cluster

KUBEADM = {
    "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
    "rotateCertificates": True,
}
OPEN = (
    *("--anonymous-auth=true", "--authorization-mode=AlwaysAllow", "--read-only-port=10255"),
    *("--streaming-connection-idle-timeout=0", "--make-iptables-util-chains=false"),
    *("--event-qps=1", "--rotate-certificates=false", "--bootstrap-kubeconfig=/b"),
    "--tls-cipher-suites=TLS_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
)
NEEDS_PREPARATION = {cis.SELF_SIGNED.number, cis.KERNEL_REWRITTEN.number}


def specs(cluster):
    profiles = harden(cluster.survey()).profiles
    return {each.proposal.name: each.build_manifest()["spec"] for each in profiles}


def left_out(cluster):
    return {each.number for each in harden(cluster.survey()).left_out}


def test_one_profile_fixes_all_that_needs_no_preparation_and_the_default_policy_allows_it():
    gates = {"RotateKubeletServerCertificate": False}
    cluster = Cluster().add("n1", "n2", flags=OPEN, featureGates=gates, **KUBEADM)
    (advised,) = harden(cluster.survey()).profiles
    assert {each.rule for each in advised.items} == {
        each.rule for each in cis.ITEMS if each.value is not None
    }
    assert advised.warnings == []
    assert not policy_objection(
        Policy(), advised.proposal.values, cluster.kubelets[0].layers, RELEASE
    )

    spec = specs(cluster)[NAME]
    assert (spec["nodeSelector"], spec["rollout"]) == ({}, {"requireApproval": True})
    assert "read-only-port" in spec["flags"]["remove"]
    cluster.apply(NAME, spec)
    failures = cis.find_failures(cluster.kubelets[0].load(), is_linux=True)
    assert {each.item.number for each in failures} == left_out(cluster) == NEEDS_PREPARATION


def test_asking_again_gives_the_same_profile():
    cluster = Cluster().add("n1", flags=OPEN, **KUBEADM)
    first = specs(cluster)
    assert specs(cluster.apply(NAME, first[NAME])) == first


def test_a_profile_that_the_operator_has_extended_is_not_replaced():
    cluster = Cluster().add("n1", **KUBEADM)
    spec = specs(cluster)[NAME]
    spec["config"]["serverTLSBootstrap"] = True
    assert specs(cluster.apply(NAME, spec)) == {}
    assert left_out(cluster) == {cis.KERNEL_REWRITTEN.number}


def test_a_node_keeps_its_own_tighter_value():
    cluster = Cluster().add("n1", "n2", **KUBEADM).add("tight", podPidsLimit=100, **KUBEADM)
    limits = {
        tuple(spec["nodeNames"]): spec["config"].get("podPidsLimit")
        for spec in specs(cluster).values()
    }
    assert limits == {("n1", "n2"): 8192, ("tight",): None}


def test_nothing_is_advised_that_would_cut_the_node_off():
    cluster = Cluster().add("n1", flags=OPEN[:2])
    assert not {"authentication", "authorization", "rotateCertificates"} & {
        *specs(cluster)[NAME]["config"]
    }
    assert left_out(cluster) == {"4.2.1", "4.2.2", "4.2.3", "4.2.10", *NEEDS_PREPARATION}


def test_it_outranks_only_a_profile_that_sets_an_unsafe_value():
    cluster = Cluster().add("n1", **KUBEADM)
    cluster.apply("dense", {"nodeSelector": {}, "priority": 90, "config": {"maxPods": 9}})
    cluster.apply("old", {"nodeSelector": {}, "priority": 50, "config": {"readOnlyPort": 10255}})
    (advised,) = harden(cluster.survey()).profiles
    assert advised.proposal.priority == 51
    assert advised.warnings == ["it overrides readOnlyPort of profile old"]


def test_the_command_says_what_may_break_and_prints_a_valid_profile(monkeypatch, tmp_path):
    survey = Cluster().add("n1", flags=OPEN, **KUBEADM).survey()
    monkeypatch.setattr("kubedial.cli.options.connect", lambda: None)
    monkeypatch.setattr("kubedial.cli.commands.recommend.take_survey", lambda *_: survey)
    result = CliRunner().invoke(main, ["recommend", "--harden"], catch_exceptions=False)
    assert result.exit_code == 0
    assert "readOnlyPort (CIS 4.2.4): it may break monitoring agents" in result.stderr
    assert "Left to you, CIS 4.2.9: on n1" in result.stderr
    (file := tmp_path / "advice.yaml").write_text(result.stdout)
    checked = CliRunner().invoke(main, ["validate", "--strict", str(file)])
    assert checked.exit_code == 0, checked.output
