"""The pods that live on a sweep node, and the new one that it must be able to run."""

from pathlib import Path
from string import Template
from typing import Any

from sandbox import IMAGE

RESIDENTS = (
    "guaranteed",
    "burstable",
    "best-effort",
    "sysctls",
    "pod-level",
    "host-network",
    "static",
)
"""How the name of each begins."""

UNSAFE_SYSCTL = "net.core.somaxconn"
"""One of them sets it, so the node's own configuration has to allow it."""

ALL_WORKS = "all works"

# It goes on printing, because a log that is rotated often shows only its latest lines.
_SELF_TEST = f"""\
step() {{
  what=$1; shift
  "$@" >/tmp/out 2>&1 || problem="${{problem:-cannot $what: $(cat /tmp/out)}}"
}}
step "read a ConfigMap" grep plain /config/word
step "read a Secret" grep hidden /secret/word
step "read its token" test -s /var/run/secrets/kubernetes.io/serviceaccount/token
step "read what its init container wrote" test -e /scratch/init
step "resolve a name" nslookup -type=a kubernetes.default.svc.cluster.local
step "find the cluster's domain" grep -E '^search .* svc.cluster.local' /etc/resolv.conf
step "start 14 processes" sh -ec 'for n in $(seq 14); do sleep 1 & done; wait'
while :; do echo "${{problem:-{ALL_WORKS}}}"; sleep 0.5; done
"""


def residents(node: str) -> str:
    """Return, as YAML, all but the static pod."""
    text = Path(__file__).with_name("pods.yaml").read_text()
    return Template(text).safe_substitute(NODE=node, IMAGE=IMAGE)


def static_pod(node: str) -> dict[str, Any]:
    return _pod("static", node, {"containers": [{"name": "main", "image": IMAGE}]})


def new_pod(name: str, node: str) -> dict[str, Any]:
    """Return a pod that tests its surroundings, and logs ALL_WORKS or its first problem."""
    volumes: dict[str, dict[str, Any]] = {
        "config": {"configMap": {"name": "data"}},
        "secret": {"secret": {"secretName": "data"}},
        "scratch": {"emptyDir": {}},
    }
    container = {
        "image": IMAGE,
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "64Mi"}},
        "volumeMounts": [{"name": each, "mountPath": f"/{each}"} for each in volumes],
    }
    spec = {
        # Through the scheduler, so that a taint or a pressure condition keeps it out.
        "nodeSelector": {"kubernetes.io/hostname": node},
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "initContainers": [container | {"name": "init", "command": ["touch", "/scratch/init"]}],
        "containers": [container | {"name": "main", "command": ["sh", "-c", _SELF_TEST]}],
        "volumes": [{"name": each} | source for each, source in volumes.items()],
    }
    return _pod(name, node, spec)


def _pod(name: str, node: str, spec: dict[str, Any]) -> dict[str, Any]:
    metadata = {"name": name, "namespace": node}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
