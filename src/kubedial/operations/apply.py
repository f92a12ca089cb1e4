"""Creates or replaces the profiles that a plan has shown."""

import json
from collections.abc import Sequence

import msgspec

from kubedial.api.profile import PROFILES, KubeletProfile
from kubedial.convert.profile_documents import ProfileDocument
from kubedial.fleet.model.nodes import Fleet
from kubedial.kube.client import Client, build_path
from kubedial.kube.errors import ConflictError

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def apply_profiles(
    client: Client, documents: Sequence[ProfileDocument], planned_on: Fleet
) -> list[KubeletProfile]:
    if len(documents) > 1:  # If the server refuses a later one, no earlier one must be applied.
        for each in documents:
            _apply(client, each, planned_on, dryRun="All")
    return [_apply(client, each, planned_on) for each in documents]


def _apply(client: Client, new: ProfileDocument, planned_on: Fleet, **query: str) -> KubeletProfile:
    """Replace the whole spec, because a merge would keep values that the plan showed as removed."""
    before, now = planned_on.profiles.get(new.name), client.find(PROFILES, new.name)
    if (now and now.spec) != (before and before.spec):
        problem = f"profile {new.name} was changed after the plan was made"
        raise ConflictError(problem, "Apply it again, to see the new plan.")
    # kubectl works out what to remove from this record, so it has to describe our apply too.
    annotations = new.profile.metadata.annotations | {_LAST_APPLIED: json.dumps(new.manifest)}
    if now is None:
        body = new.manifest | {"metadata": new.manifest["metadata"] | {"annotations": annotations}}
        reply = client.request("POST", build_path(PROFILES, **query), body)
    else:
        changes = {
            "/spec": new.manifest["spec"],
            "/metadata/labels": now.metadata.labels | new.profile.metadata.labels,
            "/metadata/annotations": now.metadata.annotations | annotations,
        }
        patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        path = build_path(PROFILES, new.name, **query)
        reply = client.request("PATCH", path, patch, "application/json-patch+json")
    return msgspec.json.decode(reply, type=KubeletProfile)
