"""Turns a plan into writes. Each applies only to the version of the object that the plan saw."""

from collections.abc import Iterator
from typing import Any

from kubedial.api.history import StoredRevision
from kubedial.api.meta import Condition, Object, find_condition
from kubedial.api.nodeconfig import NodeConfigSpec
from kubedial.api.profile import FINALIZER, PROFILES, KubeletProfile, ProfileStatus
from kubedial.controller.fleet_observer import FleetObserver
from kubedial.controller.writer import Write
from kubedial.fleet.model import history
from kubedial.fleet.model.nodes import Fleet
from kubedial.fleet.rollout.planner import Plan
from kubedial.kube.events import Event, InvolvedObject, Recorder

ASSIGN = "assign to"


def build_node_writes(observer: FleetObserver, plan: Plan) -> Iterator[Write]:
    for name, spec in plan.specs.items():
        config = observer.configs.objects[name]
        message = _describe_assignment(name, config.spec, spec)
        yield Write.patch(observer.configs, name, _set(config, "/spec", spec), ASSIGN, message)
    for name, patch in plan.node_patches.items():
        yield Write.patch(observer.nodes, name, patch, "patch Node", _describe_patch(name, patch))


def build_history_writes(observer: FleetObserver, plan: Plan, fleet: Fleet) -> Iterator[Write]:
    cache = observer.revisions
    histories = history.group_by_profile(cache.objects.values())
    for revision in plan.revisions:
        earlier = histories.get(revision.profile)
        stored = StoredRevision.of(revision, earlier[-1].revision + 1 if earlier else 1)
        yield Write.create(cache, stored)
    for stored, number in history.find_renumberings(histories, fleet):
        yield Write.patch(cache, stored.metadata.name, {"revision": number}, "renumber revision")
    for stored in history.find_expired(histories, fleet):
        yield Write.delete(cache, stored.metadata.name)


def build_finalizer_write(observer: FleetObserver, name: str, wanted: bool) -> Write:
    cache, profile = observer.profiles, observer.profiles.objects[name]
    others = [each for each in profile.metadata.finalizers if each != FINALIZER]
    patch = _set(profile, "/metadata/finalizers", [*others, FINALIZER] if wanted else others)
    if wanted:
        return Write.patch(cache, name, patch, "add the finalizer to")

    def send() -> None:
        # The reply is not cached, because it may show an object that is now gone.
        cache.client.patch(PROFILES, name, patch)

    return Write(cache, name, "release", send, f"removed the finalizer from profile {name}")


def build_status_write(
    observer: FleetObserver, events: Recorder, name: str, status: ProfileStatus
) -> Write:
    cache, profile = observer.profiles, observer.profiles.objects[name]
    ready = find_ready_transition(profile.status, status)

    def send() -> KubeletProfile:
        written = cache.client.patch(PROFILES, name, _set(profile, "/status", status), "status")
        if ready:
            about = InvolvedObject(PROFILES.api_version, PROFILES.kind, name, written.metadata.uid)
            message = f"Revision {status.revision or 'unknown'}: {ready.message}"
            stalled = find_condition(status.conditions, "Stalled") is not None
            events.record(about, Event(ready.reason, message, stalled))
        return written

    message = f"{name}@{status.revision}: {ready.reason}: {ready.message}" if ready else ""
    return Write(cache, name, "update the status of", send, message)


def find_ready_transition(old: ProfileStatus, new: ProfileStatus) -> Condition | None:
    """Return the new Ready condition if its reason or the revision has changed."""
    before, after = (find_condition(each.conditions, "Ready") for each in (old, new))
    same = before and after and (before.reason, old.revision) == (after.reason, new.revision)
    return None if same else after


def _set(seen: Object, path: str, value: object) -> list[dict[str, object]]:
    """Return a JSON patch that sets the value, unless the object has changed since it was seen."""
    # The API server answers an outdated version with Conflict, but not a failed `test` operation.
    version = seen.metadata.resource_version
    return [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": path, "value": value},
    ]


def _describe_assignment(node: str, before: NodeConfigSpec, after: NodeConfigSpec) -> str:
    old, new = before.assignment, after.assignment
    if new is None or (old and (new.ref, new.retry) == (old.ref, old.retry)):
        return ""
    step = after.steps[-1] if after.steps and not after.steps[-1].outcome else None
    why = f"{step.role} step of {step.profile}" if step else "a change was taken back"
    return f"assigned {new.ref.name} to {node} ({why})"


def _describe_patch(node: str, patch: dict[str, Any]) -> str:
    if "unschedulable" in patch["spec"]:
        return f"{'cordoned' if patch['spec']['unschedulable'] else 'uncordoned'} {node}"
    return f"removed the start-up taint from {node}" if "taints" in patch["spec"] else ""
