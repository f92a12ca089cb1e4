"""The errors that requests to an API server can raise."""

from kubedial.errors import KubedialError


class ClusterError(KubedialError):
    """The cluster cannot be used. Trying again later may help."""

    exit_code = 2
    retry_after: float = 0
    """The seconds that the server asked us to wait before a retry, or 0 if it did not ask."""


class KubeconfigError(ClusterError):
    """There is no usable kubeconfig, or its credentials cannot be loaded."""


class UnreachableError(ClusterError):
    """No answer came, or the server said that it cannot answer now."""

    timed_out = False
    """The server took the request, and did not answer in time."""
    cut = False
    """The connection ended before the answer was complete."""
    code = 0
    """The HTTP status of the answer, or 0 if none came."""


class RelayedError(ClusterError):
    """The server passed the request on to a node, and this is the node's answer."""

    def __init__(self, code: int) -> None:
        super().__init__(f"the node answered {code}")
        self.code = code


class DeniedError(ClusterError):
    """The server does not accept these credentials, or they lack the permission."""


class NotInstalledError(ClusterError):
    """The server does not serve this kind at all."""


class ExpiredError(ClusterError):
    """A watch or a paged list began at a version that the server has forgotten, or not reached."""


class ThrottledError(ClusterError):
    """The server is overloaded, or a disruption budget forbids an eviction."""


class RequestError(ClusterError):
    """The server refused this request, and would refuse it again."""

    exit_code = 1


class NotFoundError(RequestError):
    """There is no such object."""


class ConflictError(RequestError):
    """The object exists already, or has changed since it was read."""
