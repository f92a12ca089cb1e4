"""What can go wrong in talking to an API server."""

from kubedial.errors import KubedialError


class ClusterError(KubedialError):
    """The cluster cannot be used. Trying again later may help."""

    exit_code = 2
    retry_after: float = 0


class KubeconfigError(ClusterError):
    """There is no usable kubeconfig, or no credentials come of it."""


class UnreachableError(ClusterError):
    """No answer came, or the server said that it cannot answer now."""

    timed_out = False
    """The server took the request, and did not answer in time."""


class RelayedError(ClusterError):
    """The server passed the request on to a node, and this is the node's answer."""

    def __init__(self, code: int) -> None:
        super().__init__(f"the node answered {code}")
        self.code = code


class DeniedError(ClusterError):
    """The server does not know these credentials, or does not allow them this."""


class NotInstalledError(ClusterError):
    """The server does not serve this kind at all."""


class ExpiredError(ClusterError):
    """A watch or a paged list began at a version that the server has forgotten."""


class ThrottledError(ClusterError):
    """The server is overloaded, or a disruption budget forbids an eviction."""


class RequestError(ClusterError):
    """The server refused this request as it stands."""

    exit_code = 1


class NotFoundError(RequestError):
    """There is no such object."""


class ConflictError(RequestError):
    """The object exists already, or has changed since it was read."""
