"""Watches the node's pods in a trial, to catch those that fail and go between two snapshots."""

from collections.abc import Callable

from kubedial.agent.reporting.session import Session
from kubedial.api.core import PODS, Pod
from kubedial.api.probe import PROBE_NAMESPACE, probe_pod_name
from kubedial.kube.informer import Informer

_MAX_DELETED = 256


class PodWatch:
    """Watches from its creation until `stop`."""

    def __init__(self, session: Session, on_probe_change: Callable[[], None]) -> None:
        self.session, self._on_probe_change = session, on_probe_change
        self._before_deletion: dict[str, Pod] = {}
        self._deleted: dict[str, Pod] = {}
        self._informer = Informer(
            session.client,
            PODS,
            self._record,
            lambda pod: pod.metadata.uid,
            fieldSelector=f"spec.nodeName={session.node_name}",
            resourceVersion="0",
        )
        self._informer.start()

    def stop(self) -> None:
        self._informer.stop()

    @property
    def deleted(self) -> tuple[Pod, ...]:
        """The pods that are gone or going, as they last were before their deletion began."""
        return tuple(self._deleted.copy().values())

    def find_probe_pod(self, request_id: str) -> Pod | None:
        name = f"{PROBE_NAMESPACE}/{probe_pod_name(self.session.node_name, request_id)}"
        pods = self._informer.snapshot().values()
        return next((pod for pod in pods if pod.full_name == name), None)

    def _record(self, uid: str) -> None:
        pod = self._informer.get(uid)
        if pod and pod.metadata.namespace == PROBE_NAMESPACE:
            self._on_probe_change()
        elif pod and not pod.metadata.deletion_timestamp:
            self._before_deletion[uid] = pod
        elif last := self._before_deletion.pop(uid, None):
            self._deleted[uid] = last
            if len(self._deleted) > _MAX_DELETED:
                del self._deleted[next(iter(self._deleted))]
