"""Signs in to the API server with the kubelet's credentials, and reads the node's objects."""

from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from kubedial.agent.decide.observation import NodeSnapshot
from kubedial.agent.node.host import Host
from kubedial.agent.node.kubelet.sign_in import SignIn
from kubedial.api.core import LEASES, NODES, PODS, SIGNING_REQUESTS, Node, Pod
from kubedial.api.install.rbac import NODE_USER_PREFIX
from kubedial.api.probe import PROBE_NAMESPACE
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError
from kubedial.kube.kubeconfig import proxy_from_environment
from kubedial.kube.transport import Transport
from kubedial.sources.files import file_stamp

# A trial or an installer is waiting for the answer, and a later one would be too old to use.
_SHORT_TIMEOUT = 10


class _UserInfo(msgspec.Struct):
    username: str = ""


class _ReviewStatus(msgspec.Struct, rename="camel"):
    user_info: _UserInfo


class _SelfReview(msgspec.Struct):
    status: _ReviewStatus


class NoNodeError(ClusterError):
    """The API server answers, and has no Node of this name."""


class Session:
    """A client that has the kubelet's identity. Its methods raise ClusterError."""

    def __init__(self, host: Host) -> None:
        self._host, self._sign_in = host, host.sign_in
        self._stamp = file_stamp(self._sign_in.kubeconfig)
        self.kubeconfig = self._sign_in.load()
        self.client = Client(Transport(self.kubeconfig))
        self._quick_client = self.client.limited(_SHORT_TIMEOUT, tries=3)
        reply = self._quick_client.request(
            "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {}, tries=1
        )
        self._user = self.client.decode(reply, _SelfReview).status.user_info.username
        self.node_name = self._sign_in.find_node_name(self._user)

    def describe_wrong_user(self) -> str:
        """Return a message if the kubelet is not the user whom the controller gives access."""
        if self._user == (expected := NODE_USER_PREFIX + self.node_name):
            return ""
        return (
            f"the kubelet signs in as {self._user}, but only {expected} may read this node's "
            "assignment. Give the kubelet credentials of that user"
        )

    def is_current(self) -> bool:
        """Return False once the kubelet signs in otherwise, as it does when the node is reset."""
        used, latest = self._sign_in, self._host.sign_in
        if file_stamp(latest.kubeconfig) != self._stamp:
            return False
        return used == latest or self._select_relevant(used) == self._select_relevant(latest)

    def _select_relevant(self, sign_in: SignIn) -> object:
        """Leave out the variables that nothing reads, because signing in again takes a server."""
        caller = sign_in.caller
        proxy = proxy_from_environment(self.client.server, caller.environment)
        variables = caller.environment if self.kubeconfig.user.plugin else proxy
        return variables, caller.rotated_certificate, sign_in.hostname_override

    def fetch_node(self) -> Node:
        if node := self._quick_client.find(NODES, self.node_name):
            return node
        raise NoNodeError(
            f"the cluster has no Node {self.node_name}: it was deleted, or is not registered yet",
            "To register it again, restart the kubelet.",
        )

    def fetch_snapshot(self, *, with_csrs: bool = False) -> NodeSnapshot:
        """Return the Node, its pods and its Lease, with all times by this node's clock."""
        client, name = self._quick_client, self.node_name
        taken_at = datetime.now(UTC)
        # Version 0 is served from the API server's cache, as the kubelet's own list is.
        pods = client.list(PODS, fieldSelector=f"spec.nodeName={name}", resourceVersion="0")
        if pods.unreadable:  # Checking only the other pods could pass a harmful change.
            meta = pods.unreadable[0].metadata
            raise ClusterError(f"cannot read pod {meta.namespace}/{meta.name}")
        ahead = client.clock_ahead()
        return NodeSnapshot(
            taken_at=taken_at,
            node=self.fetch_node(),
            pods=tuple(
                _to_node_clock(pod, ahead)
                for pod in pods.items
                if pod.metadata.namespace != PROBE_NAMESPACE
            ),
            lease=client.find(LEASES.within("kube-node-lease"), name),
            pending_certificate_requests=self._list_csrs() if with_csrs else (),
        )

    def _list_csrs(self) -> tuple[str, ...]:
        """Return the names of the node's pending requests for a serving certificate."""
        selector = "spec.signerName=kubernetes.io/kubelet-serving"
        requests = self._quick_client.list(
            SIGNING_REQUESTS, fieldSelector=selector, resourceVersion="0"
        )
        oldest_first = sorted(
            requests.items, key=lambda each: str(each.metadata.creation_timestamp)
        )
        return tuple(
            each.metadata.name
            for each in oldest_first
            if each.spec.username == NODE_USER_PREFIX + self.node_name
            and not each.status.certificate
        )


def _to_node_clock(pod: Pod, server_ahead: timedelta) -> Pod:
    """Convert the pod's creation time, which the API server sets. The kubelet sets the others."""
    if not (server_ahead and (created := pod.metadata.creation_timestamp)):
        return pod
    return replace(pod, metadata=replace(pod.metadata, creation_timestamp=created - server_ahead))
