"""Observe the cluster: watches in, a Fleet out."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

from kubedial.api import rbac
from kubedial.api.core import CONFIG_MAPS, CRDS, NAMESPACES, NODES, ConfigMap, Node
from kubedial.api.grants import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES
from kubedial.api.history import REVISIONS
from kubedial.api.meta import NAMESPACE, Object, Resource
from kubedial.api.nodeconfig import NODE_CONFIGS, is_frozen
from kubedial.api.profile import CAP_ANNOTATION, PROFILES
from kubedial.api.report import NODE_REPORTS
from kubedial.controller.cache import Cache
from kubedial.fleet.configmaps import refers_to
from kubedial.fleet.members import Fleet, Member, member_of
from kubedial.kube.client import Client
from kubedial.kube.errors import DeniedError

# Reports are large, and the controller only needs to know that they exist.
_REPORT_NAMES = Resource(
    NODE_REPORTS.api_version, NODE_REPORTS.kind, NODE_REPORTS.plural, Object, NAMESPACE
)


class Observer:
    """Watches from `start` to `stop`, and calls `wake` whenever a decision might change."""

    def __init__(
        self, client: Client, wake: Callable[[], None], more_sources: Iterable[str]
    ) -> None:
        ours = rbac.MANAGED_SELECTOR
        self.profiles = Cache(client, PROFILES, wake)
        self.nodes = Cache(client, NODES, wake, _more_than_a_heartbeat)
        self.configs = Cache(client, NODE_CONFIGS, wake)
        self.reports = Cache(client, _REPORT_NAMES, wake, _replaced)
        self.roles = Cache(client, rbac.ROLES, wake, labelSelector=ours)
        self.bindings = Cache(client, rbac.ROLE_BINDINGS, wake, labelSelector=ours)
        self.revisions = Cache(client, REVISIONS, wake, labelSelector=ours)
        self.configz_roles = Cache(client, CLUSTER_ROLES, wake, labelSelector=ours)
        self.configz_bindings = Cache(client, CLUSTER_ROLE_BINDINGS, wake, labelSelector=ours)
        self._namespace = Cache(client, NAMESPACES, wake, fieldSelector=_named(NAMESPACE))
        self._crd = Cache(client, CRDS, wake, fieldSelector=_named(rbac.PROFILE_CRD))
        self._caches: list[Cache[Any]] = [
            *(self.profiles, self.nodes, self.configs, self.reports, self.roles, self.bindings),
            *(self.revisions, self._namespace, self._crd),
        ]
        self._sources = {
            namespace: Cache(client, CONFIG_MAPS.within(namespace), wake, self._is_a_source)
            for namespace in (*rbac.SOURCE_NAMESPACES, *more_sources)
        }
        self._members: dict[str, Member] = {}
        self._deleting: set[str] = set()
        self._watching_since: datetime | None = None
        self.unchecked: set[str] = set()
        """The nodes whose own objects may be missing. Whoever checks one removes it."""

    def start(self) -> None:
        for cache in self._all_caches():
            cache.mirror.start()

    def stop(self) -> None:
        for cache in self._all_caches():
            cache.mirror.stop()

    @property
    def alive(self) -> bool:
        return all(cache.mirror.alive for cache in self._all_caches())

    def _all_caches(self) -> list[Cache[Any]]:
        return [*self._caches, *self._sources.values(), self.configz_roles, self.configz_bindings]

    def _is_a_source(self, _: ConfigMap, new: ConfigMap) -> bool:
        refs = (profile.spec.config_map for profile in self.profiles.mirror.snapshot().values())
        return any(ref and refers_to(ref, new.metadata.name) for ref in refs)

    def fleet(self, now: datetime, pods_to_evict: Mapping[str, tuple[str, ...]]) -> Fleet | None:
        """None while any watch may be stale: no decision is better than one on old facts."""
        if not (self.profiles.current and self._namespace.current and self._crd.current):
            self._watching_since = None
            return None
        self._refresh_profiles()
        homes = (self._namespace.objects.get(NAMESPACE), self._crd.objects.get(rbac.PROFILE_CRD))
        if any(each is None or each.metadata.deletion_timestamp for each in homes):
            return Fleet(
                now=now, members={}, profiles=self.profiles.objects, history={}, dismantled=True
            )
        # A namespace that is closed to us is the business of the profiles that name it.
        sources = {
            namespace: cache
            for namespace, cache in self._sources.items()
            if not isinstance(cache.mirror.error, DeniedError)
        }
        if not all(cache.current for cache in (*self._caches, *sources.values())):
            self._watching_since = None
            return None
        self._watching_since = self._watching_since or now
        self._refresh_members()
        self.revisions.refresh()
        for cache in sources.values():
            cache.refresh()
        for grants in (self.configz_roles, self.configz_bindings):
            if grants.current:
                grants.refresh()
        revisions = (stored.data for stored in self.revisions.objects.values())
        settings = self._namespace.objects[NAMESPACE].metadata.annotations
        return Fleet(
            now=now,
            members=self._members,
            profiles=self.profiles.objects,
            history={each.key: each for each in revisions},
            config_maps={namespace: cache.objects for namespace, cache in sources.items()},
            frozen=is_frozen(settings),
            cap=settings.get(CAP_ANNOTATION, ""),
            watching_since=self._watching_since,
            pods_to_evict=pods_to_evict,
        )

    def _refresh_profiles(self) -> None:
        self.profiles.refresh()
        profiles = self.profiles.objects.values()
        deleting = {each.metadata.uid for each in profiles if each.metadata.deletion_timestamp}
        if deleting - self._deleting:
            # Deleting the CRD deletes every profile, and its own watch may be the slower one.
            self._crd.doubt(rbac.PROFILE_CRD)
        self._deleting = deleting
        self._namespace.refresh()
        self._crd.refresh()

    def _refresh_members(self) -> None:
        for cache in (self.nodes, self.configs):
            for name in cache.refresh():
                self.unchecked.add(name)
                if node := self.nodes.objects.get(name):
                    self._members[name] = member_of(node, self.configs.objects.get(name))
                else:
                    self._members.pop(name, None)
        self.unchecked |= self.reports.refresh()
        for access in (self.roles, self.bindings):
            self.unchecked |= {
                each.removeprefix(rbac.NODE_ROLE_PREFIX) for each in access.refresh()
            }


def _named(name: str) -> str:
    return f"metadata.name={name}"


def _replaced(old: Object, new: Object) -> bool:
    return old.metadata.uid != new.metadata.uid


def _more_than_a_heartbeat(old: Node, new: Node) -> bool:
    def essence(node: Node) -> tuple[object, ...]:
        meta, health = node.metadata, (node.ready, node.given_up)
        return meta.uid, meta.labels, meta.annotations, node.spec, health, node.status.node_info

    return essence(old) != essence(new)
