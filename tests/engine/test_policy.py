"""The node's policy, and the ways in which a profile might get round it."""

import os

import pytest

from kubedial.api.nodeconfig import ConfigMapSource, Revision, SiblingFile
from kubedial.engine.change.compose import merge_for_node
from kubedial.engine.change.dropin import flatten
from kubedial.engine.change.policy import (
    Policy,
    find_unsafe_remainder,
    parse_policy,
    policy_objection,
)
from kubedial.engine.change.sensitive_fields import find_sensitive_field, load_sensitive_fields
from kubedial.engine.layers import File
from kubedial.engine.loading.gates import GATE_GROUPS
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES, field_releases, find_flag, gate_releases, schema_for
from kubedial.sources.policy import read_policy
from tests.engine.test_review import FACTS, LATEST, layers, revision

CLIENT_CA = "authentication.x509.clientCAFile"
ESSENTIALS = {
    "authentication": {"x509": {"clientCAFile": "/pki/ca.crt"}},
    "staticPodPath": "/manifests",
    "rotateCertificates": True,
    "enableProfilingHandler": False,
}
LOCAL = "".join(f"{key}: {value}\n" for key, value in ESSENTIALS.items())
LEGACY = "authorization: {mode: AlwaysAllow}\nauthentication: {webhook: {enabled: false}}\n"
TOKENS = {"authentication": {"webhook": {"enabled": True}}}
HARDENED = TOKENS | {"authorization": {"mode": "Webhook"}}
DEFAULT = Policy()
MANAGED = [release for release in RELEASES if release >= (1, 30)]


def objection(config, policy=DEFAULT, on=None, release=LATEST, had=(), **more):
    on = on or layers(LOCAL)
    values, _ = merge_for_node([revision(config, **more)], on, release, FACTS)
    return policy_objection(policy, values, on, release, [flatten(each) for each in had])


def refused(*args, **options):
    """The names that the message says to allow."""
    found = objection(*args, **options)
    return list(policy_in(found.message.partition("retry: ")[2]).allow) if found else []


def policy_in(text):
    return parse_policy(File("policy.yaml", text.encode()))


def setting(name, value):
    for key in reversed(name.split(".")):
        value = {key: value}
    return value


def test_guards_name_real_fields_and_cover_every_path_and_secret():
    for path in load_sensitive_fields():
        if path[0].startswith("--"):
            assert find_flag(path[0][2:]).edits == "any", path
            continue
        assert gate_releases(path[1]) if path[0] == "featureGates" else field_releases(path), path
    for field in (field for release in RELEASES for field in schema_for(release).walk()):
        assert find_sensitive_field(field.path) or not (field.is_path or field.secret), field.path
    assert all(find_sensitive_field(("featureGates", group)) for group in GATE_GROUPS)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("staticPodPath", "/tmp"),
        ("staticPodPath", ""),
        ("staticPodPath", "manifests"),
        ("staticPodURL", "http://pods.invalid"),
        ("staticPodURLHeader", {"Host": ["hunter2"]}),
        ("containerRuntimeEndpoint", "unix:///tmp/s"),
        ("imageServiceEndpoint", "unix:///tmp/s"),
        ("volumePluginDir", "/tmp"),
        ("podLogsDir", "/etc"),
        ("resolvConf", "/etc/shadow"),
        ("tlsCertFile", "/tmp/c"),
        ("tlsPrivateKeyFile", "/tmp/k"),
        ("tlsMinVersion", "VersionTLS11"),
        ("tlsCipherSuites", ["TLS_AES_128_GCM_SHA256", "TLS_RSA_WITH_AES_128_GCM_SHA256"]),
        ("rotateCertificates", False),
        (CLIENT_CA, "/tmp/ca"),
        ("authentication.anonymous.enabled", True),
        ("authentication.webhook.enabled", False),
        ("authentication.webhook.cacheTTL", "121s"),
        ("authorization.mode", "AlwaysAllow"),
        ("authorization.webhook.cacheAuthorizedTTL", "1h"),
        ("port", 443),
        ("readOnlyPort", 10255),
        ("healthzBindAddress", "0.0.0.0"),
        ("healthzBindAddress", "not an address"),
        ("enableProfilingHandler", True),
        ("enableSystemLogQuery", True),
        ("allowedUnsafeSysctls", ["kernel.*"]),
        ("logging.verbosity", 8),
        ("logging.vmodule", [{"filePattern": "*", "verbosity": 9}]),
        ("tracing.endpoint", "spans.invalid:4317"),
        ("featureGates.NodeLogQuery", True),
        ("featureGates.RotateKubeletServerCertificate", False),
    ],
)
def test_opening_the_kubelet_is_refused_until_the_message_is_followed(name, value):
    config = setting(name, value)
    found = objection(config)
    assert (found.outcome, found.reason, found.rule) == ("refuse", "PolicyForbids", "")
    assert "hunter2" not in found.message
    assert refused(config) == [name]
    assert objection(config, Policy(allow=(name,))) is None


@pytest.mark.parametrize("release", [MANAGED[0], LATEST], ids=str)
@pytest.mark.parametrize(
    "config",
    [
        {},
        ESSENTIALS,
        {"maxPods": 50, "evictionHard": None, "featureGates": {"QOSReserved": True, "Gone": None}},
        {"tlsCertFile": "/var/lib/kubelet/pki/kubelet.crt", "port": 10250, "staticPodURL": None},
        {"authentication": {"webhook": {"cacheTTL": "120s"}, "anonymous": None}},
        {"authorization": {"webhook": {"cacheAuthorizedTTL": "1m"}}, "readOnlyPort": 0},
        {"serverTLSBootstrap": True, "seccompDefault": True, "enableDebuggingHandlers": False},
        {"tlsMinVersion": "VersionTLS12", "address": "10.0.0.1", "logging": {"verbosity": 4}},
        {"tlsCipherSuites": ["TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"]},
    ],
)
def test_restating_and_tightening_pass(config, release):
    assert refused(config, release=release) == []


@pytest.mark.parametrize("release", MANAGED[:3], ids=str)
@pytest.mark.parametrize(
    "config",
    [
        {"StaticPodPath": "/tmp"},
        {"\N{LATIN SMALL LETTER LONG S}taticPodPath": "/tmp"},
        {"resolverConfig": "/etc/shadow"},
        {"authentication": {"Anonymous": {"enabled": True}}},
        {"authentication.anonymous.enabled": True},
        {"<<": {"staticPodPath": "/tmp"}},
        {"x: 1\nstaticPodPath": "/tmp"},
        {"Authentication": None},
        {"authentication": None},
        {"authentication": {"x509": None}},
        {"staticPodPath": None},
        {"enableProfilingHandler": None},
        {"featureGates": {"AllAlpha": True}},
        {"featureGates": {"AllBeta": True}},
        {"featureGates": {"AllBeta": False}},
        {"featureGates": {"OfALaterRelease": True}},
        {"fieldOfALaterRelease": "/tmp"},
        {"defaultPodSysctls": {"kernel.shm_rmid_forced": "0"}},
        {"imagePullCredentialsVerificationPolicy": "NeverVerify"},
    ],
)
@pytest.mark.slow
def test_no_spelling_null_or_dormant_value_gets_through(config, release):
    names = refused(config, release=release)
    assert names
    assert refused(config, Policy(allow=tuple(names)), release=release) == []


def test_the_last_of_two_equal_keys_is_what_is_judged_and_written():
    on = layers(LOCAL)
    twice = Revision(
        profile="p", revision="r", content='{"staticPodPath":"/manifests","staticPodPath":"/tmp"}'
    )
    values, _ = merge_for_node([twice], on, LATEST, FACTS)
    assert policy_objection(DEFAULT, values, on, LATEST).field == ("staticPodPath",)


def test_replace_is_judged_by_what_it_leaves_out():
    assert refused(ESSENTIALS | {"maxPods": 50}, replace=True) == []
    assert refused({"maxPods": 50}, replace=True) == [
        *(CLIENT_CA, "enableProfilingHandler", "rotateCertificates", "staticPodPath")
    ]


def test_an_edit_to_a_sibling_file_is_a_change_to_the_field_that_names_it():
    def values(content):
        source = ConfigMapSource(
            namespace="n", name="c", uid="u", resource_version="1", kubelet_config_key="k"
        )
        files = (SiblingFile(name="ca", content=content),)
        given = revision(setting(CLIENT_CA, "ca"), config_map=source, files=files)
        return merge_for_node([given], layers(LOCAL), LATEST, FACTS)[0]

    node = (layers(LOCAL), LATEST, [values(b"ours")])
    assert policy_objection(DEFAULT, values(b"ours"), *node) is None
    assert CLIENT_CA in policy_objection(DEFAULT, values(b"theirs"), *node).message


@pytest.mark.parametrize(
    "masked",
    [layers(LOCAL, flags=["--read-only-port=0"]), layers(LOCAL, later="readOnlyPort: 0\n")],
)
def test_a_masked_value_is_judged_as_if_it_were_alive(masked):
    assert refused({"readOnlyPort": 10255}, on=masked) == ["readOnlyPort"]


def test_what_a_flag_says_may_be_restated():
    assert refused({"readOnlyPort": 10255}, on=layers(flags=["--read-only-port=10255"])) == []


def test_a_scalar_cannot_wipe_a_parent_under_a_later_drop_in():
    on = layers(LOCAL, later="authentication: {anonymous: {enabled: false}}\n")
    assert refused({"authentication": 1}, on=on) == [CLIENT_CA]


def test_unsetting_the_gates_is_judged_by_each():
    on = layers("featureGates: {ContainerCheckpoint: false}\n")
    assert refused({"featureGates": None}, on=on) == ["featureGates.ContainerCheckpoint"]


def test_tokens_are_accepted_only_together_with_authorization():
    on = layers(LEGACY)
    assert refused(HARDENED, on=on) == []
    assert refused(TOKENS, on=on, had=[HARDENED]) == ["authorization.mode"]
    kept = flatten(TOKENS | {"maxPods": 50})
    left_out = find_unsafe_remainder(DEFAULT, flatten(HARDENED) | kept, kept, on, LATEST)
    assert [each.field for each in left_out] == list(flatten(TOKENS))


@pytest.mark.parametrize("policy", [DEFAULT, Policy(deny=("*",)), Policy(problem="it is bad")])
def test_a_tightened_policy_lets_a_node_keep_what_it_has_or_give_it_up(policy):
    had = {"readOnlyPort": 10255, "staticPodPath": "/tmp", "oddity": 1}
    for config in (had, {"readOnlyPort": 10255}, {}):
        assert objection(config, policy, had=[had]) is None
    assert objection(had | {"staticPodPath": "/var/tmp"}, policy, had=[had])


@pytest.mark.parametrize(
    ("text", "config", "passes"),
    [
        ("", {"maxPods": 50}, True),
        ("deny: [maxPods]", {"maxPods": 50}, False),
        ("deny: [maxPods]", {"maxPods": 110, "podsPerCore": 5}, True),
        ("deny: [maxPods]\nallow: [maxPods]", {"maxPods": 50}, False),
        ("deny: [evictionHard.memory.available]", {"evictionHard": None}, False),
        ("deny: [seccompDefault]", {"seccompDefault": True}, False),
        ("deny: ['*']\nallow: [maxPods]", {"maxPods": 50}, True),
        ("deny: ['*']\nallow: [maxPods]", {"podsPerCore": 5}, False),
        ("allow: ['*']\ndeny: [staticPodPath]", {"readOnlyPort": 1}, True),
        ("allow: ['*']\ndeny: [staticPodPath]", {"STATICPODPATH": "/tmp"}, False),
        ("allow: [authentication]", {"authentication": None}, True),
        ("allow: [staticPodURL]", {"staticPodURLHeader": {"A": ["b"]}}, False),
    ],
)
def test_the_longest_name_decides(text, config, passes):
    policy = policy_in(text)
    assert not policy.problem
    assert (objection(config, policy, release=Release(1, 31)) is None) == passes


@pytest.mark.parametrize(
    "text",
    [
        *("allow: [", "allow: port", "allow: [1]", "alow: [port]", "- port", "deny: [maxPod]"),
        *("deny: [port]\ndeny: []", "allow: []\n---\ndeny: [port]", "allow: [*]", "\0", "false"),
    ],
)
def test_a_malformed_policy_holds_every_change(text):
    found = objection({"maxPods": 50}, policy_in(text))
    assert (found.outcome, found.reason) == ("hold", "PolicyInvalid")


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs files that root owns")
def test_only_a_file_that_root_alone_can_write_is_believed(tmp_path):
    path = tmp_path / "policy.yaml"
    assert read_policy(path) == read_policy(tmp_path / "absent" / path.name) == DEFAULT
    path.symlink_to("nowhere")
    assert read_policy(path).problem
    path.write_text("allow: [port]")
    assert read_policy(path) == Policy(allow=("port",))
    for each in (path, tmp_path):
        for owner, mode in ((1000, 0o700), (0, 0o770), (0, 0o702)):
            os.chown(each, owner, 0)
            each.chmod(mode)
            assert "users other than root" in read_policy(path).problem
        each.chmod(0o700)
