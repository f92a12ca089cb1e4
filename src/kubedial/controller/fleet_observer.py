"""Watches the cluster, and builds the Fleet that the planner reads."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

from kubedial.api.core import CONFIG_MAPS, CRDS, NAMESPACES, NODES, ConfigMap, Node
from kubedial.api.history import REVISIONS
from kubedial.api.install import rbac
from kubedial.api.install.rbac import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES
from kubedial.api.meta import NAMESPACE, Object, Resource
from kubedial.api.nodeconfig import NODE_CONFIGS, is_frozen
from kubedial.api.profile import CAP_ANNOTATION, PROFILES
from kubedial.api.report import NODE_REPORTS
from kubedial.controller.cache import Cache
from kubedial.fleet.model.configmaps import refers_to
from kubedial.fleet.model.evictions import DrainCheck
from kubedial.fleet.model.nodes import Fleet, FleetNode, build_fleet_node
from kubedial.kube.client import Client
from kubedial.kube.errors import DeniedError

# Reports are large, and the controller only needs to know that they exist.
_REPORT_NAMES = Resource(
    NODE_REPORTS.api_version, NODE_REPORTS.kind, NODE_REPORTS.plural, Object, NAMESPACE
)


class FleetObserver:
    """Watches from `start` to `stop`, and calls `wake` whenever the plan might change."""

    def __init__(
        self, client: Client, wake: Callable[[], None], more_sources: Iterable[str]
    ) -> None:
        ours, by_name = rbac.MANAGED_SELECTOR, "metadata.name="
        self.profiles = Cache(client, PROFILES, wake)
        self.nodes = Cache(client, NODES, wake, _is_more_than_a_heartbeat)
        self.configs = Cache(client, NODE_CONFIGS, wake)
        self.reports = Cache(client, _REPORT_NAMES, wake, _is_replaced)
        self.roles = Cache(client, rbac.ROLES, wake, labelSelector=ours)
        self.bindings = Cache(client, rbac.ROLE_BINDINGS, wake, labelSelector=ours)
        self.revisions = Cache(client, REVISIONS, wake, labelSelector=ours)
        self.configz_roles = Cache(client, CLUSTER_ROLES, wake, labelSelector=ours)
        self.configz_bindings = Cache(client, CLUSTER_ROLE_BINDINGS, wake, labelSelector=ours)
        self._namespace = Cache(client, NAMESPACES, wake, fieldSelector=by_name + NAMESPACE)
        self._crd = Cache(client, CRDS, wake, fieldSelector=by_name + rbac.PROFILE_CRD)
        self._required: list[Cache[Any]] = [
            *(self.profiles, self.nodes, self.configs, self.reports, self.roles, self.bindings),
            *(self.revisions, self._namespace, self._crd),
        ]
        self._sources = {
            namespace: Cache(client, CONFIG_MAPS.within(namespace), wake, self._is_a_source)
            for namespace in (*rbac.SOURCE_NAMESPACES, *more_sources)
        }
        grants = (self.configz_roles, self.configz_bindings)
        self._all: list[Cache[Any]] = [*self._required, *self._sources.values(), *grants]
        self._nodes: dict[str, FleetNode] = {}
        self._deleting: set[str] = set()
        self._watching_since: datetime | None = None
        self.unchecked: set[str] = set()
        """The nodes whose own objects may be missing. `provisioning` checks and removes them."""

    def start(self) -> None:
        for cache in self._all:
            cache.informer.start()

    def stop(self) -> None:
        for cache in self._all:
            cache.informer.stop()

    @property
    def alive(self) -> bool:
        return all(cache.informer.alive for cache in self._all)

    def _is_a_source(self, _: ConfigMap, new: ConfigMap) -> bool:
        refs = (profile.spec.config_map for profile in self.profiles.informer.snapshot().values())
        return any(ref and refers_to(ref, new.metadata.name) for ref in refs)

    def observe(self, now: datetime, drain_checks: Mapping[str, DrainCheck]) -> Fleet | None:
        """Return the fleet, or None while any watch may be stale. No plan is made on old facts."""
        if not (self.profiles.current and self._namespace.current and self._crd.current):
            self._watching_since = None
            return None
        self._refresh_profiles()
        namespace = self._namespace.objects.get(NAMESPACE)
        crd = self._crd.objects.get(rbac.PROFILE_CRD)
        if not (namespace and crd) or any(o.metadata.deletion_timestamp for o in (namespace, crd)):
            profiles = self.profiles.objects
            return Fleet(now=now, nodes={}, profiles=profiles, history={}, being_uninstalled=True)
        # A namespace that may not be read stops only the profiles that refer to it.
        sources = {
            name: cache
            for name, cache in self._sources.items()
            if not isinstance(cache.informer.error, DeniedError)
        }
        if not all(cache.current for cache in (*self._required, *sources.values())):
            self._watching_since = None
            return None
        self._watching_since = self._watching_since or now
        self._refresh_nodes()
        self.revisions.refresh()
        for cache in sources.values():
            cache.refresh()
        for grants in (self.configz_roles, self.configz_bindings):
            if grants.current:
                grants.refresh()
        revisions = (stored.data for stored in self.revisions.objects.values())
        settings = namespace.metadata.annotations
        return Fleet(
            now=now,
            nodes=self._nodes,
            profiles=self.profiles.objects,
            history={each.key: each for each in revisions},
            config_maps={name: cache.objects for name, cache in sources.items()},
            frozen=is_frozen(settings),
            cap=settings.get(CAP_ANNOTATION, ""),
            watching_since=self._watching_since,
            drain_checks=drain_checks,
        )

    def _refresh_profiles(self) -> None:
        self.profiles.refresh()
        profiles = self.profiles.objects.values()
        deleting = {each.metadata.uid for each in profiles if each.metadata.deletion_timestamp}
        if deleting - self._deleting:
            # Deleting the CRD deletes every profile, and its own watch may be the slower one.
            self._crd.mark_stale(rbac.PROFILE_CRD)
        self._deleting = deleting
        self._namespace.refresh()
        self._crd.refresh()

    def _refresh_nodes(self) -> None:
        for cache in (self.nodes, self.configs):
            for name in cache.refresh():
                self.unchecked.add(name)
                if node := self.nodes.objects.get(name):
                    self._nodes[name] = build_fleet_node(node, self.configs.objects.get(name))
                else:
                    self._nodes.pop(name, None)
        self.unchecked |= self.reports.refresh()
        for access in (self.roles, self.bindings):
            self.unchecked |= {n.removeprefix(rbac.NODE_ROLE_PREFIX) for n in access.refresh()}


def _is_replaced(old: Object, new: Object) -> bool:
    return old.metadata.uid != new.metadata.uid


def _is_more_than_a_heartbeat(old: Node, new: Node) -> bool:
    def summarize(node: Node) -> tuple[object, ...]:
        meta, health = node.metadata, (node.ready, node.unreachable)
        return meta.uid, meta.labels, meta.annotations, node.spec, health, node.status.node_info

    return summarize(old) != summarize(new)
