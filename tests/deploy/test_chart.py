"""Helm, Kustomize and Flux make the same objects of deploy/ as `kubedial manifests` prints."""

import json

import pytest
import yaml
from click.testing import CliRunner

from bundling.project import CHECKOUT, PROJECT
from kubedial.cli import main
from sandbox.processes import run
from sandbox.releases import tool_binary
from tools import deploy

CHART = CHECKOUT / deploy.CHART
REPOSITORY = "registry.example/kubedial"
IMAGE = f"{REPOSITORY}:{PROJECT['version']}"
AWKWARD = '$(HOME) {{ fail "x" }}\n- "a": #b \\ \N{SNOWMAN}'
downloads = pytest.mark.slow


def by_name(objects):
    found = {}
    for each in filter(None, objects):
        each["metadata"].pop("annotations", None)
        found[each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]] = each
    return found


def printed(*options):
    result = CliRunner().invoke(main, ["manifests", f"--image={IMAGE}", *options])
    assert result.exit_code == 0, result.output
    return by_name(yaml.safe_load_all(result.stdout))


def template(values, *options, helm="helm", check=True):
    text = json.dumps({"image": {"repository": REPOSITORY}} | values)
    return run(tool_binary(helm), "template", CHART, "-f-", *options, input=text, check=check)


def rendered(values, *options, **more):
    return by_name(yaml.safe_load_all(template(values, *options, **more).stdout))


def pods(objects):
    workloads = (each for key, each in objects.items() if key[0] in ("DaemonSet", "Deployment"))
    return {each["kind"]: each["spec"]["template"]["spec"] for each in workloads}


def test_the_generated_files_are_current():
    stale = [n for n, text in deploy.build_files().items() if (CHECKOUT / n).read_text() != text]
    assert stale == [], "run: make deploy"


@downloads
@pytest.mark.parametrize("helm", ["helm", "helm3"])
def test_the_charts_defaults_are_the_manifests_with_agents(helm):
    assert rendered({}, helm=helm) == printed("--agents")
    run(tool_binary(helm), "lint", "--strict", CHART, f"--set=image.repository={REPOSITORY}")


@downloads
def test_without_agents_the_namespace_is_restricted():
    assert rendered({"agents": {"enabled": False}}) == printed()


@downloads
@pytest.mark.parametrize("helm", ["helm", "helm3"])
def test_each_option_of_the_manifests_is_a_value_and_text_stays_text(helm, tmp_path):
    policy, url = {"allow": [AWKWARD, "--lock-file"], "deny": ["maxPods"]}, "https://p.example/$(A)"
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    prometheus = {"url": url, "tokenSecret": "1e3/true", "caSecret": "p/ca.crt"}
    values = {
        "controller": {"sourceNamespaces": ["123", "kube-system"], "prometheus": prometheus},
        "agents": {"options": [f"--{AWKWARD}"], "policy": policy},
    }
    assert rendered(values, helm=helm) == printed(
        *("--source-namespace=123", "--source-namespace=kube-system", f"--prometheus-url={url}"),
        *("--prometheus-token-secret=1e3/true", "--prometheus-ca-secret=p/ca.crt"),
        *("--agents", f"--agent-option=--{AWKWARD}", f"--policy={tmp_path}/policy.json"),
    )


@downloads
def test_the_placement_and_the_image_reach_both_workloads():
    own = {"nodeSelector": {"pool": "a"}, "tolerations": [], "resources": {"limits": {"cpu": "2"}}}
    image = {"repository": REPOSITORY, "tag": "1.10", "pullPolicy": "Always"}
    secrets = [{"name": "login"}]
    found = pods(
        rendered({"image": image, "imagePullSecrets": secrets, "agents": own, "controller": own})
    )
    assert len(found) == 2
    for pod in found.values():
        main_container, *_ = containers = [*pod.get("initContainers", ()), *pod["containers"]]
        assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "a"}
        assert (pod["imagePullSecrets"], pod.get("tolerations")) == (secrets, None)
        assert main_container["resources"]["limits"]["cpu"] == "2"
        assert {(c["image"], c["imagePullPolicy"]) for c in containers} == {
            (f"{REPOSITORY}:1.10", "Always")
        }


@downloads
def test_helms_own_namespace_is_not_in_the_chart():
    missing = printed("--agents").keys() - rendered({}, "--namespace=kubedial-system").keys()
    assert missing == {("Namespace", None, "kubedial-system")}


@downloads
@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": {"repository": ""}}, "--set image.repository="),
        ({"agent": {"enabled": False}}, "agent"),
        ({"agents": {"policy": {"alow": ["maxPods"]}}}, "alow"),
        ({"controller": {"prometheus": {"tokenSecret": "a/b"}}}, "controller.prometheus.url"),
        ({"controller": {"prometheus": {"url": "http://me:secret@p"}}}, "url"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, words):
    done = template(values, check=False)
    assert done.returncode
    assert words in done.stderr


@downloads
def test_the_rules_are_the_shipped_alerts_with_links_and_the_monitor_finds_the_port():
    monitoring = {"podMonitor": True, "prometheusRule": True, "docsUrl": "https://git.example/k/"}
    objects = rendered({"monitoring": monitoring | {"labels": {"release": "p"}}})
    rules, monitor = (
        objects[kind, "kubedial-system", "kubedial"] for kind in ("PrometheusRule", "PodMonitor")
    )
    assert rules["metadata"]["labels"] == monitor["metadata"]["labels"] == {"release": "p"}
    for annotations in (rule["annotations"] for rule in rules["spec"]["groups"][0]["rules"]):
        assert annotations.pop("runbook_url") == f"https://git.example/k/{annotations['runbook']}"
    assert rules["spec"] == yaml.safe_load((CHECKOUT / "deploy/alerts.yaml").read_text())
    pod = objects["Deployment", "kubedial-system", "kubedial-controller"]["spec"]["template"]
    assert monitor["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    (port,) = pod["spec"]["containers"][0]["ports"]
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == port["name"]


@downloads
def test_an_overlay_of_the_kustomize_base_gives_the_manifests(tmp_path):
    (tmp_path / "base").symlink_to(CHECKOUT / deploy.KUSTOMIZE / "base")
    overlay = {"resources": ["base"], "images": [{"name": "kubedial", "newName": REPOSITORY}]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    built = run(tool_binary("kustomize"), "build", tmp_path).stdout
    assert by_name(yaml.safe_load_all(built)) == printed("--agents")
    monitoring = run(tool_binary("kustomize"), "build", CHECKOUT / deploy.KUSTOMIZE / "monitoring")
    kinds = {each["kind"] for each in yaml.safe_load_all(monitoring.stdout)}
    assert kinds == {"PodMonitor", "PrometheusRule"}


@downloads
def test_flux_builds_the_base(tmp_path):
    spec = {
        "images": [{"name": "kubedial", "newName": REPOSITORY}],
        "interval": "1h",
        "prune": True,
    }
    metadata = {"name": "kubedial", "namespace": "flux-system"}
    header = {"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization"}
    (file := tmp_path / "flux.yaml").write_text(
        json.dumps(header | {"metadata": metadata, "spec": spec})
    )
    # Flux edits the directory while it builds.
    run("cp", "-r", CHECKOUT / deploy.KUSTOMIZE / "base", tmp_path)
    command = ("build", "kustomization", "kubedial", "--dry-run", f"--kustomization-file={file}")
    built = run(tool_binary("flux"), *command, f"--path={tmp_path}/base").stdout
    assert pods(by_name(yaml.safe_load_all(built))) == pods(printed("--agents"))
