"""The probe pod, which shows that a canary can still run a new pod.

A node's credentials cannot create pods. So the agent asks for one in its status, and the controller
creates it, fetches its logs through the API server, and reports back in an annotation.
"""

import contextlib
import hashlib
from typing import Any

import msgspec

from kubedial.api.core import PODS, RESTRICTED_CONTAINER, restrict_to_user
from kubedial.api.meta import GROUP, Message, Model, Object, ObjectMeta, Word

PROBE_NAMESPACE = "kubedial-probes"
"""It is separate because the right to create pods in kubedial's own would be root on every node."""
PROBE_PODS = PODS.within(PROBE_NAMESPACE)
PROBE_REQUESTS = {"cpu": "1m", "memory": "8Mi"}

REPORT_ANNOTATION = f"{GROUP}/probe-report"
"""The controller sets it on a NodeKubeletConfig, to tell the agent about its probe pod."""

_NOBODY = 65535
# After this time the kubelet ends the pod, in case no controller is left to delete it.
_LIFETIME_SECONDS = 900


class ProbeReport(Model, frozen=True, kw_only=True):
    id: Word
    """The ID of the request that this answers."""
    creation_problem: Message = ""
    """Why the pod could not be created."""
    warning: Message = ""
    """The latest warning Event of a pod that has not started."""
    logs_read: bool = False
    logs_problem: Message = ""


def parse_probe_report(config: Object) -> ProbeReport | None:
    """Return the report in a NodeKubeletConfig's annotation, if it has a readable one."""
    with contextlib.suppress(KeyError, msgspec.DecodeError):
        return msgspec.json.decode(config.metadata.annotations[REPORT_ANNOTATION], type=ProbeReport)
    return None


def probe_pod_name(node: str, request_id: str) -> str:
    return "probe-" + hashlib.sha256(f"{node} {request_id}".encode()).hexdigest()[:16]


def probe_pod(metadata: ObjectMeta, node: str, image: str) -> dict[str, Any]:
    """Return a pod that needs no registry, fits the restricted standard, and preempts nothing."""
    container = {
        "name": "probe",
        "image": image,
        "imagePullPolicy": "Never",
        # With limits, the kubelet's CPU quota and memory settings are tested too.
        "resources": {"requests": PROBE_REQUESTS, "limits": {"cpu": "500m", "memory": "128Mi"}},
        "securityContext": RESTRICTED_CONTAINER,
    }
    spec = {
        # Bypass the scheduler, which could preempt. A kubelet preempts only for critical pods.
        "nodeName": node,
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": _LIFETIME_SECONDS,
        "terminationGracePeriodSeconds": 0,
        "enableServiceLinks": False,
        "securityContext": restrict_to_user(_NOBODY),
        "containers": [container],
    }
    # A mesh's sidecar would need a registry and privileges.
    metadata = msgspec.structs.replace(
        metadata,
        labels=metadata.labels | {"sidecar.istio.io/inject": "false"},
        annotations={"linkerd.io/inject": "disabled"},
    )
    return {"metadata": metadata, "spec": spec}
