"""The optional DaemonSet that installs and upgrades the agent on each node's host."""

from collections.abc import Sequence
from typing import Any

from kubedial.api.closed_platforms import CLOSED_PLATFORMS
from kubedial.api.core import RESTRICTED_CONTAINER, restrict_to_user
from kubedial.api.nodeconfig import AGENT_LABEL

INSTALLER = "kubedial-installer"

POD_UID = "POD_UID"

# The idle container sees the host's processes, so it runs as a user that none of them has.
_IDLE_USER = 64917
_IDLE = "import signal; signal.pause()"


def installer_spec(image: str, options: Sequence[str], labels: dict[str, str]) -> dict[str, Any]:
    """Return the DaemonSet's spec. Its privileged init container installs and starts the agent."""
    install = {
        "name": "install",
        "image": image,
        "command": ["kubedial", "agent", "install", "--from-pod"],
        "args": ["--no-restart", *(each.replace("$", "$$") for each in options)],
        "env": [{"name": POD_UID, "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}],
        "resources": {"requests": {"memory": "16Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": {"privileged": True, "runAsUser": 0, "readOnlyRootFilesystem": True},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    idle = {
        "name": "idle",
        "image": image,
        "command": ["python3", "-I", "-S", "-c", _IDLE],
        "resources": {"requests": {"memory": "16Mi"}, "limits": {"memory": "32Mi"}},
        "securityContext": restrict_to_user(_IDLE_USER) | RESTRICTED_CONTAINER,
    }
    # Where no label gives such a platform away, the init container finds it and does nothing.
    closed = (_exclude(each.label, each.label_value) for each in CLOSED_PLATFORMS if each.label)
    wanted = {"matchExpressions": [_exclude(AGENT_LABEL, "false"), *closed]}
    # It has no priority class, so that it never takes another pod's place on a full node.
    pod = {
        "automountServiceAccountToken": False,
        "hostPID": True,
        "hostNetwork": True,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [wanted]}
            }
        },
        "tolerations": [{"operator": "Exists"}],
        "initContainers": [install],
        "containers": [idle],
    }
    return {
        "selector": {"matchLabels": labels},
        "updateStrategy": {"rollingUpdate": {"maxUnavailable": "10%"}},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }


def list_policy_options(allow: Sequence[str], deny: Sequence[str]) -> list[str]:
    """Return the options with which `agent install` writes this policy."""
    return [*(f"--allow={each}" for each in allow), *(f"--deny={each}" for each in deny)]


def _exclude(label: str, value: str) -> dict[str, Any]:
    """Return a requirement that a node lacks the label, or else only this value of it."""
    if value:
        return {"key": label, "operator": "NotIn", "values": [value]}
    return {"key": label, "operator": "DoesNotExist"}
