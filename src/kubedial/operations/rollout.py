"""Steers rollouts and reads their history. Steering only ever writes annotations."""

import json
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kubedial.api.core import NAMESPACES, NODES
from kubedial.api.history import REVISIONS
from kubedial.api.install.rbac import MANAGED_SELECTOR
from kubedial.api.meta import NAMESPACE
from kubedial.api.nodeconfig import FREEZE_ANNOTATION, NODE_CONFIGS
from kubedial.api.profile import PROFILES, KubeletProfile
from kubedial.engine.change.dropin import Values
from kubedial.engine.change.flag_changes import build_flags_spec
from kubedial.engine.loading.flag_edits import is_flag
from kubedial.engine.redaction import redact
from kubedial.errors import KubedialError
from kubedial.fleet.model.history import group_by_profile
from kubedial.fleet.model.revisions import build_revision
from kubedial.fleet.rollout.targets import read_request
from kubedial.fleet.views.profile_state import ProfileState
from kubedial.kube.client import Client
from kubedial.operations.snapshot import list_nodes, read_node


def annotate(
    client: Client, profile: KubeletProfile, annotations: Mapping[str, str | None]
) -> KubeletProfile:
    patch = {"metadata": {"uid": profile.metadata.uid, "annotations": annotations}}
    return client.patch(PROFILES, profile.metadata.name, patch)


def find_revision(profile: KubeletProfile) -> str:
    """Return the current revision. For a ConfigMap, which we may not read, the status has it."""
    return profile.status.revision if profile.spec.config_map else build_revision(profile).revision


def build_unique_request(profile: KubeletProfile) -> str:
    """Return an annotation value that differs from every earlier one for the same revision."""
    return f"{find_revision(profile)}/{uuid.uuid4().hex[:8]}"


def has_request(profile: KubeletProfile, annotation: str) -> bool:
    return bool(read_request(profile, annotation, find_revision(profile)))


def require_not_deleting(profile: KubeletProfile) -> None:
    if profile.metadata.deletion_timestamp:
        fix = "To leave its remaining nodes as they are, set its spec.deletionPolicy to Retain."
        raise KubedialError(f"profile {profile.metadata.name} is being deleted", fix)


def read_revisions(client: Client, profile: KubeletProfile) -> Iterator[dict[str, Any]]:
    """Yield the profile's stored revisions, as `rollout history -o json` prints them."""
    name = profile.metadata.name
    stored = client.list(REVISIONS, labelSelector=MANAGED_SELECTOR).items
    active = filter(None, (config.status.active for config in client.list(NODE_CONFIGS).items))
    nodes = Counter(ref.key for each in active for ref in each.revisions)
    states = {each.revision: "Completed" for each in profile.status.completed}
    states[find_revision(profile)] = ProfileState(name, profile).reason
    for each in group_by_profile(stored).get(name, []):
        content = json.loads(each.data.content)
        edits: Values = {(key,): content.pop(key) for key in list(content) if is_flag((key,))}
        yield {
            "number": each.revision,
            "revision": each.data.revision,
            "created": each.metadata.creation_timestamp,
            "state": states.get(each.data.revision, "NotCompleted"),
            "nodes": nodes[each.data.key],
            "priority": each.data.priority,
            "autoReserve": list(each.data.auto_reserve),
            "config": redact(content),
            "flags": {"remove": [], "set": {}} | build_flags_spec(edits),
        }


def set_frozen(client: Client, names: Sequence[str], selector: str, frozen: bool) -> list[str]:
    """Freeze or thaw the chosen nodes and return their names. With no choice, it is the fleet."""
    client.list(PROFILES)  # This raises if kubedial is not installed.
    nodes = list_nodes(client, NODES, selector) if selector else []
    nodes += (read_node(client, name) for name in names)
    patch = {"metadata": {"annotations": {FREEZE_ANNOTATION: "true" if frozen else None}}}
    for node in nodes:
        client.patch(NODES, node.metadata.name, patch)
    if not (names or selector):
        client.patch(NAMESPACES, NAMESPACE, patch)
    return [node.metadata.name for node in nodes]
