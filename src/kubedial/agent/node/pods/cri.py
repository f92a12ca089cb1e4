"""Asks the container runtime about its health, pods and settings, through the CRI."""

import contextlib
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

from kubedial.agent.decide.observation import Runtime
from kubedial.agent.node.grpc import Channel, Message, UnimplementedError, encode_field
from kubedial.engine.effective import Effective

_RUNTIME = "/runtime.v1.RuntimeService"
_IMAGES = "/runtime.v1.ImageService"

# Field numbers and enum values from k8s.io/cri-api/pkg/apis/runtime/v1/api.proto.
_REPLY_ITEMS = _REPLY_STATUS = _REPLY_LINUX_CONFIG = 1
_REPLY_INFO = 2
_STATUS_CONDITIONS = 1
_CONDITION_TYPE, _CONDITION_IS_MET, _CONDITION_MESSAGE = 1, 2, 4
_ID = 1  # Of a sandbox or a container, and in a request for its status.
_SANDBOX_METADATA, _SANDBOX_STATE, _SANDBOX_ANNOTATIONS = 2, 3, 6
_METADATA_NAME, _METADATA_NAMESPACE = 1, 3
_CONTAINER_SANDBOX_ID, _CONTAINER_LABELS = 2, 8
_IMAGE_TAGS, _IMAGE_IS_PINNED = 2, 8
_USAGE_FILE_SYSTEM, _FILE_SYSTEM_MOUNT_POINT = 2, 1
_USAGE_BYTES, _NUMBER_VALUE = 3, 1
_LINUX_CGROUP_DRIVER = 1
_LIST_FILTER, _FILTER_STATE, _STATE_VALUE = 1, 2, 1
_RUNTIME_STATUS_VERBOSE, _ITEM_STATUS_VERBOSE = 1, 2
_SANDBOX_READY, _CONTAINER_RUNNING, _DRIVER_SYSTEMD = 0, 1, 0

_ONLY_RUNNING = encode_field(
    _LIST_FILTER, encode_field(_FILTER_STATE, encode_field(_STATE_VALUE, _CONTAINER_RUNNING))
)


class CgroupDriver(NamedTuple):
    name: str | None
    reported: bool | None
    """Whether the runtime tells the kubelet, which may then use the same."""


class ImageStore(NamedTuple):
    mount_point: str
    """A directory on the file system that holds images, or "" if it cannot be told."""
    used_bytes: int


def get_endpoint(config: Effective) -> str:
    return str(config.get("containerRuntimeEndpoint", default=""))


def observe_runtime(endpoint: str) -> Runtime:
    path = endpoint.removeprefix("unix://")
    try:
        with Channel(path) as channel:
            status = channel.call(f"{_RUNTIME}/Status").message(_REPLY_STATUS)
            sandboxes = _list(channel, f"{_RUNTIME}/ListPodSandbox")
            containers = _list(channel, f"{_RUNTIME}/ListContainers", _ONLY_RUNNING)
        # A runtime makes its socket anew each time that it starts.
        age = time.time() - Path(path).stat().st_mtime
    except OSError as error:
        return Runtime(problem=f"{path}: {error.strerror or error}")
    problems = {
        each.text(_CONDITION_TYPE): each.text(_CONDITION_MESSAGE) or "not ready"
        for each in status.messages(_STATUS_CONDITIONS)
        if not each.integer(_CONDITION_IS_MET)
    }
    in_use = {container.text(_CONTAINER_SANDBOX_ID) for container in containers}
    ready = (each for each in sandboxes if each.integer(_SANDBOX_STATE) == _SANDBOX_READY)
    running = [each for each in ready if each.text(_ID) in in_use]
    return Runtime(
        problem=problems.get("RuntimeReady", ""),
        network_problem=problems.get("NetworkReady", ""),
        up_since=time.monotonic() - max(age, 0),
        pods=frozenset(map(_get_pod_name, running)),
        static_pods=frozenset(_get_pod_name(each) for each in running if _is_static(each)),
    )


def _get_pod_name(sandbox: Message) -> str:
    metadata = sandbox.message(_SANDBOX_METADATA)
    return f"{metadata.text(_METADATA_NAMESPACE)}/{metadata.text(_METADATA_NAME)}"


def _is_static(sandbox: Message) -> bool:
    return sandbox.mapping(_SANDBOX_ANNOTATIONS).get("kubernetes.io/config.source", "api") != "api"


def ask_cgroup_driver(endpoint: str) -> CgroupDriver:
    with contextlib.suppress(OSError), _connect(endpoint) as channel:
        try:
            linux = channel.call(f"{_RUNTIME}/RuntimeConfig").message(_REPLY_LINUX_CONFIG)
        except UnimplementedError:
            return CgroupDriver(_find_containerd_driver(_ask_config(channel)), reported=False)
        is_systemd = linux.integer(_LINUX_CGROUP_DRIVER) == _DRIVER_SYSTEMD
        return CgroupDriver("systemd" if is_systemd else "cgroupfs", reported=True)
    return CgroupDriver(None, None)


def _find_containerd_driver(config: dict[str, Any]) -> str | None:
    """Return the driver from containerd's configuration. Before 2.0, nothing else gives it."""
    try:
        containerd = config["containerd"]
        runtime = containerd["runtimes"][containerd["defaultRuntimeName"]]
        systemd = config.get("systemdCgroup") or (runtime["options"] or {}).get("SystemdCgroup")
    except (KeyError, TypeError):
        return None
    return "systemd" if systemd else "cgroupfs"


def find_sandbox_image(endpoint: str) -> str:
    """Return the image that the runtime starts each pod with, or "" if it cannot be told."""
    with contextlib.suppress(OSError), _connect(endpoint) as channel:
        if image := _ask_config(channel).get("sandboxImage"):
            return str(image)
        # containerd 2.0 does not give it, but uses it for each pod and pins it.
        for sandbox in _list(channel, f"{_RUNTIME}/ListPodSandbox"):
            if image := _ask_details(channel, "PodSandboxStatus", sandbox).get("image"):
                return str(image)
        pinned = (e for e in _list(channel, f"{_IMAGES}/ListImages") if e.integer(_IMAGE_IS_PINNED))
        names = [name for each in pinned for name in each.texts(_IMAGE_TAGS)[:1]]
        return max(names, key=lambda name: "pause" in name, default="")
    return ""


def ask_image_store(endpoint: str) -> ImageStore:
    with contextlib.suppress(OSError), _connect(endpoint) as channel:
        for usage in _list(channel, f"{_IMAGES}/ImageFsInfo"):
            mount_point = usage.message(_USAGE_FILE_SYSTEM).text(_FILE_SYSTEM_MOUNT_POINT)
            return ImageStore(mount_point, usage.message(_USAGE_BYTES).integer(_NUMBER_VALUE))
    return ImageStore("", 0)


def find_pod_process(endpoint: str, uid: str) -> int:
    """Return the ID of a process in one of the pod's containers. Raises OSError."""
    with _connect(endpoint) as channel:
        for container in _list(channel, f"{_RUNTIME}/ListContainers", _ONLY_RUNNING):
            if container.mapping(_CONTAINER_LABELS).get("io.kubernetes.pod.uid") == uid:
                pid = _ask_details(channel, "ContainerStatus", container).get("pid")
                if isinstance(pid, int):
                    return pid
    raise OSError("the container runtime names no process of the pod")


def map_containers_to_pods(endpoint: str) -> dict[str, str]:
    """Return the NAMESPACE/NAME of each container's pod, by container ID."""
    pods = {}
    with contextlib.suppress(OSError), _connect(endpoint) as channel:
        for container in _list(channel, f"{_RUNTIME}/ListContainers"):
            labels = container.mapping(_CONTAINER_LABELS)
            parts = (labels.get(f"io.kubernetes.pod.{key}", "") for key in ("namespace", "name"))
            pods[container.text(_ID)] = "/".join(parts)
    return pods


def _connect(endpoint: str) -> Channel:
    return Channel(endpoint.removeprefix("unix://"))


def _list(channel: Channel, method: str, request: bytes = b"") -> list[Message]:
    return channel.call(method, request).messages(_REPLY_ITEMS)


def _ask_config(channel: Channel) -> dict[str, Any]:
    request = encode_field(_RUNTIME_STATUS_VERBOSE, True)
    return _decode_info(channel.call(f"{_RUNTIME}/Status", request), "config")


def _ask_details(channel: Channel, method: str, item: Message) -> dict[str, Any]:
    request = encode_field(_ID, item.text(_ID).encode()) + encode_field(_ITEM_STATUS_VERBOSE, True)
    return _decode_info(channel.call(f"{_RUNTIME}/{method}", request), "info")


def _decode_info(reply: Message, key: str) -> dict[str, Any]:
    """Return the JSON object that a verbose status has under this key. The CRI promises none."""
    with contextlib.suppress(ValueError, TypeError):
        return {**json.loads(reply.mapping(_REPLY_INFO).get(key, ""))}
    return {}
