"""Typed requests to the API server."""

import logging
import time
import urllib.parse
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from kubedial.api.meta import Object, ObjectT, Resource
from kubedial.kube import errors
from kubedial.kube.kubeconfig import load_kubeconfig
from kubedial.kube.transport import ApiStatus, Transport

log = logging.getLogger(__name__)

ModelT = TypeVar("ModelT")

_PAGE_SIZE = 500
_TRIES = 10
_WAIT_PER_CUT = 0.2  # Seconds, multiplied by the number of tries so far.


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Listing(NamedTuple, Generic[ObjectT]):
    items: list[ObjectT]
    version: str
    unreadable: list[Object]
    """The metadata of objects that do not fit their model. They must not make the list fail."""


class WatchEvent(NamedTuple):
    type: str
    """ADDED, MODIFIED, DELETED or BOOKMARK."""
    object: Object
    """An instance of the resource's model; a bare Object if it is a bookmark or unreadable."""


class Client:
    """Safe to share between threads. Methods raise only ClusterError and its subclasses."""

    def __init__(self, transport: Transport, timeout: float = 30, tries: int = _TRIES) -> None:
        self._transport = transport
        self._timeout, self._tries = timeout, tries
        self.on_reply: Callable[[str, str, float], None] = lambda *_: None
        """Called after each request except watches, with its method, result and seconds taken."""

    @classmethod
    def connect(
        cls, kubeconfig: str | None = None, context: str | None = None, timeout: float = 30
    ) -> "Client":
        return cls(Transport(load_kubeconfig(kubeconfig, context)), timeout)

    def limited(self, timeout: float, tries: int = _TRIES) -> "Client":
        """Return a client that shares these connections, with another timeout and retry limit."""
        client = Client(self._transport, timeout, tries)
        client.on_reply = self.on_reply
        return client

    @property
    def server(self) -> str:
        return self._transport.server

    def now(self) -> datetime:
        """Return the time by the API server's clock, without sending a request."""
        return self._transport.clock.now()

    def clock_ahead(self) -> timedelta:
        """Return how far the API server's clock is ahead of this machine's."""
        return self._transport.clock.ahead()

    def get(self, resource: Resource[ObjectT], name: str) -> ObjectT:
        return self._decode_object(self.request("GET", build_path(resource, name)), resource)

    def find(self, resource: Resource[ObjectT], name: str) -> ObjectT | None:
        try:
            return self.get(resource, name)
        except errors.NotFoundError:
            return None

    def list(self, resource: Resource[ObjectT], **query: str) -> Listing[ObjectT]:
        """List every object, page by page. `query` takes fieldSelector, labelSelector and so on."""
        try:
            return self._list(resource, query | {"limit": str(_PAGE_SIZE)})
        except errors.ExpiredError:
            # etcd compacted the version between two pages. A list without pages cannot expire.
            return self._list(resource, query)

    def _list(self, resource: Resource[ObjectT], query: dict[str, str]) -> Listing[ObjectT]:
        items, unreadable = [], []
        while True:
            reply = self.request("GET", build_path(resource, **query))
            page = self.decode(reply, _Page)
            for raw in page.items or ():
                item = self._decode_leniently(raw, resource)
                if isinstance(item, resource.model):
                    items.append(item)
                else:
                    unreadable.append(item)
            if not page.metadata.next_page:
                return Listing(items, page.metadata.resource_version, unreadable)
            query = query | {"continue": page.metadata.next_page}
            query.pop("resourceVersion", None)

    def watch(
        self,
        resource: Resource[Any],
        version: str,
        seconds: int,
        silence_limit: float,
        **query: str,
    ) -> Iterator[WatchEvent]:
        """Yield the changes after `version` for about `seconds`. Use an Informer for longer."""
        query |= {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        path = build_path(resource, **query, timeoutSeconds=str(seconds))
        for line in self._transport.lines(path, silence_limit):
            event = self.decode(line, _Event)
            if event.type == "ERROR":
                raise self._transport.error_for(self.decode(event.object, ApiStatus), path)
            if event.type == "BOOKMARK":
                yield WatchEvent(event.type, self.decode(event.object, Object))
            else:
                yield WatchEvent(event.type, self._decode_leniently(event.object, resource))

    def create(self, resource: Resource[ObjectT], body: object) -> ObjectT:
        reply = self.request("POST", build_path(resource), _with_header(resource, body))
        return self._decode_object(reply, resource)

    def apply(self, resource: Resource[ObjectT], name: str, body: object, **query: str) -> ObjectT:
        """Apply on the server side, taking over any field that another manager owns."""
        path = build_path(resource, name, **{"fieldManager": "kubedial", "force": "true"} | query)
        body = _with_header(resource, body)
        reply = self.request("PATCH", path, body, "application/apply-patch+yaml")
        return self._decode_object(reply, resource)

    def patch(
        self, resource: Resource[ObjectT], name: str, patch: object, subresource: str = ""
    ) -> ObjectT:
        """Send a JSON patch if `patch` is a list, and otherwise a merge patch."""
        kind = "json" if isinstance(patch, list) else "merge"
        path = build_path(resource, name, subresource)
        reply = self.request("PATCH", path, patch, f"application/{kind}-patch+json")
        return self._decode_object(reply, resource)

    def replace_status(self, resource: Resource[ObjectT], of: Object, status: object) -> ObjectT:
        """Replace the whole status, unless the object has been recreated since it was read."""
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": of.metadata.uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        return self.patch(resource, of.metadata.name, patch, "status")

    def delete(self, resource: Resource[Any], name: str) -> None:
        self.request("DELETE", build_path(resource, name))

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        tries: int | None = None,
        timeout: float | None = None,
    ) -> bytes:
        """Send a request, and retry it after a temporary failure if that is safe.

        `timeout` limits each try. No try starts later than that after the first failure.
        """
        headers = {} if body is None else {"Content-Type": content_type}
        content = None if body is None else msgspec.json.encode(body)
        timeout, tries = timeout or self._timeout, tries or self._tries
        tried, deadline = 0, None
        while True:
            try:
                return self._fetch(method, path, content, headers, timeout)
            except errors.ClusterError as error:
                now = time.monotonic()
                tried, deadline = tried + 1, deadline or now + timeout
                wait = _wait_before_retry(method, error, tried)
                if not wait or tried >= tries or now + wait > deadline:
                    raise
            time.sleep(wait)

    def _fetch(
        self, method: str, path: str, content: bytes | None, headers: dict[str, str], timeout: float
    ) -> bytes:
        began, result = time.monotonic(), "OK"
        try:
            return self._transport.fetch(method, path, content, headers, timeout)
        except errors.ClusterError as error:
            result = type(error).__name__.removesuffix("Error")
            raise
        finally:
            self.on_reply(method, result, time.monotonic() - began)

    def decode(self, data: bytes | msgspec.Raw, model: type[ModelT]) -> ModelT:
        try:
            return msgspec.json.decode(data, type=model)
        except msgspec.DecodeError as error:
            raise errors.ClusterError(
                f"cannot read the reply of {self.server}: {error}",
                "Check that it is a Kubernetes API server, with this version of kubedial's CRDs.",
            ) from None

    def _decode_object(self, data: bytes | msgspec.Raw, resource: Resource[ObjectT]) -> ObjectT:
        """Decode an object. A status that a node wrote is dropped if it is malformed."""
        try:
            return self.decode(data, resource.model)
        except errors.ClusterError:
            if not resource.status_by_node:
                raise
        parts = self.decode(data, dict[str, msgspec.Raw])
        parts.pop("status", None)
        return self.decode(msgspec.json.encode(parts), resource.model)

    def _decode_leniently(self, data: msgspec.Raw, resource: Resource[Any]) -> Object:
        try:
            item: Object = self._decode_object(data, resource)
        except errors.ClusterError as error:
            item = self.decode(data, Object)
            log.warning("cannot read %s %s: %s", resource.kind, item.metadata.name, error.message)
        return item


def _wait_before_retry(method: str, error: errors.ClusterError, tried: int) -> float:
    """Return the seconds to wait before sending the request again, or 0 for no retry."""
    match error:
        case errors.ThrottledError() | errors.UnreachableError(code=503):
            return error.retry_after  # The server rejected it without acting on it.
        case errors.UnreachableError() if method == "GET":  # A write may have been applied.
            return _WAIT_PER_CUT * tried if error.cut else error.retry_after
    return 0


def build_path(
    resource: Resource[Any], name: str = "", subresource: str = "", /, **query: str
) -> str:
    root = "apis" if "/" in resource.api_version else "api"
    scope = ("namespaces", resource.namespace) if resource.namespace else ()
    names = [urllib.parse.quote(each, safe="") for each in (*scope, resource.plural, name)]
    path = "/".join(filter(None, (root, resource.api_version, *names, subresource)))
    return f"/{path}?{urllib.parse.urlencode(query)}" if query else f"/{path}"


def _with_header(resource: Resource[Any], body: object) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(body)
    return {"apiVersion": resource.api_version, "kind": resource.kind} | fields
