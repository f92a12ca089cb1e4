"""A plan as requests to the API server. Each applies only to the version that the plan saw."""

import functools
from collections.abc import Iterator
from typing import Any

from kubedial.api.core import NODES
from kubedial.api.history import REVISIONS, StoredRevision
from kubedial.api.meta import Condition, Object, find_condition
from kubedial.api.nodeconfig import NODE_CONFIGS, NodeConfigSpec, NodeKubeletConfig
from kubedial.api.profile import FINALIZER, PROFILES, KubeletProfile, ProfileStatus
from kubedial.controller.observer import Observer
from kubedial.controller.provisioning import deletion
from kubedial.controller.writer import Write
from kubedial.fleet import history
from kubedial.fleet.members import Fleet
from kubedial.fleet.planner import Plan
from kubedial.kube.client import Client
from kubedial.kube.events import Event, Recorder, Subject

ASSIGN = "assign to"


def node_writes(client: Client, observer: Observer, plan: Plan) -> Iterator[Write]:
    for name, spec in plan.specs.items():
        config = observer.configs.objects[name]
        send = functools.partial(client.patch, NODE_CONFIGS, name, _set(config, "/spec", spec))
        yield Write(observer.configs, name, ASSIGN, send, _news(config, spec))
    for name, patch in plan.node_patches.items():
        send_patch = functools.partial(client.patch, NODES, name, patch)
        yield Write(observer.nodes, name, "patch Node", send_patch, _node_news(name, patch))


def _set(seen: Object, path: str, value: object) -> list[dict[str, object]]:
    # Unlike a failed `test`, an outdated version is answered with Conflict.
    version = seen.metadata.resource_version
    return [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": path, "value": value},
    ]


def _news(config: NodeKubeletConfig, spec: NodeConfigSpec) -> str:
    new, old = spec.assignment, config.spec.assignment
    if new is None or (old and (new.ref, new.retry) == (old.ref, old.retry)):
        return ""
    step = spec.steps[-1] if spec.steps and not spec.steps[-1].outcome else None
    why = f"{step.role} step of {step.profile}" if step else "a change was taken back"
    return f"assigned {new.ref.name} to {config.metadata.name} ({why})"


def _node_news(name: str, patch: dict[str, Any]) -> str:
    if "unschedulable" in patch["spec"]:
        return f"{'cordoned' if patch['spec']['unschedulable'] else 'uncordoned'} {name}"
    return f"removed the start-up taint from {name}" if "taints" in patch["spec"] else ""


def history_writes(client: Client, observer: Observer, plan: Plan, fleet: Fleet) -> Iterator[Write]:
    cache = observer.revisions
    histories = history.by_profile(cache.objects.values())
    for revision in plan.revisions:
        earlier = histories.get(revision.profile)
        stored = StoredRevision.of(revision, earlier[-1].revision + 1 if earlier else 1)
        create = functools.partial(client.create, REVISIONS, stored)
        yield Write(cache, stored.metadata.name, "store revision", create)
    for stored, number in history.renumbered(histories, fleet):
        name = stored.metadata.name
        renumber = functools.partial(client.patch, REVISIONS, name, {"revision": number})
        yield Write(cache, name, "renumber revision", renumber)
    for each in history.expired(histories, fleet):
        yield deletion(client, cache, each.metadata.name)


def finalizer_writes(client: Client, observer: Observer, plan: Plan) -> Iterator[Write]:
    for name, wanted in plan.finalizers.items():
        profile = observer.profiles.objects[name]
        others = [each for each in profile.metadata.finalizers if each != FINALIZER]
        patch = _set(profile, "/metadata/finalizers", [*others, FINALIZER] if wanted else others)
        if wanted:
            add = functools.partial(client.patch, PROFILES, name, patch)
            yield Write(observer.profiles, name, "add the finalizer to", add)
        else:
            release = functools.partial(_release, client, name, patch)
            yield Write(observer.profiles, name, "release", release, f"let go of profile {name}")


def _release(client: Client, name: str, patch: object) -> None:
    """The reply is not remembered: it may be the last trace of an object that is now gone."""
    client.patch(PROFILES, name, patch)


def status_write(
    client: Client, observer: Observer, events: Recorder, name: str, status: ProfileStatus
) -> Write:
    profile = observer.profiles.objects[name]
    ready = turning_point(profile.status, status)

    def send() -> KubeletProfile:
        written = client.patch(PROFILES, name, _set(profile, "/status", status), "status")
        if ready:
            subject = Subject(PROFILES.api_version, PROFILES.kind, name, written.metadata.uid)
            events.record(subject, _event(status, ready))
        return written

    news = f"{name}@{status.revision}: {ready.reason}: {ready.message}" if ready else ""
    return Write(observer.profiles, name, "update the status of", send, news)


def turning_point(old: ProfileStatus, new: ProfileStatus) -> Condition | None:
    """The new Ready condition, if its reason or its revision has changed."""
    before, after = (find_condition(each.conditions, "Ready") for each in (old, new))
    same = before and after and (before.reason, old.revision) == (after.reason, new.revision)
    return None if same else after


def _event(status: ProfileStatus, ready: Condition) -> Event:
    stalled = find_condition(status.conditions, "Stalled") is not None
    return Event(ready.reason, f"Revision {status.revision or 'unknown'}: {ready.message}", stalled)
