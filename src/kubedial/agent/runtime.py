"""The container runtime's own word, through the CRI. The numbers are fields of runtime.v1."""

import contextlib
import json
import time
from pathlib import Path
from typing import NamedTuple

from kubedial.agent.grpc import Channel, Message, UnimplementedError
from kubedial.agent.observation import Runtime

_SERVICE = "/runtime.v1.RuntimeService"
_VERBOSE = b"\x08\x01"
_ONLY_RUNNING = b"\x0a\x04\x12\x02\x08\x01"
_SANDBOX_READY = 0


class CgroupDriver(NamedTuple):
    name: str | None
    reported: bool | None
    """Whether the runtime tells the kubelet, which may then follow it."""


def socket_of(endpoint: str) -> str:
    return endpoint.removeprefix("unix://")


def observe_runtime(endpoint: str) -> Runtime:
    path = socket_of(endpoint)
    try:
        with Channel(path) as channel:
            conditions = channel.call(f"{_SERVICE}/Status").message(1).messages(1)
            sandboxes = channel.call(f"{_SERVICE}/ListPodSandbox").messages(1)
            containers = channel.call(f"{_SERVICE}/ListContainers", _ONLY_RUNNING).messages(1)
        # A runtime makes its socket anew each time that it starts.
        age = time.time() - Path(path).stat().st_mtime
    except OSError as error:
        return Runtime(problem=f"{path}: {error.strerror or error}")
    problems = {
        each.text(1): each.text(4) or "not ready" for each in conditions if not each.integer(2)
    }
    in_use = {container.text(2) for container in containers}
    running = [s for s in sandboxes if s.integer(3) == _SANDBOX_READY and s.text(1) in in_use]
    return Runtime(
        problem=problems.get("RuntimeReady", ""),
        network_problem=problems.get("NetworkReady", ""),
        up_since=time.monotonic() - max(age, 0),
        pods=frozenset(map(_name, running)),
        static_pods=frozenset(_name(each) for each in running if _is_static(each)),
    )


def _name(sandbox: Message) -> str:
    metadata = sandbox.message(2)
    return f"{metadata.text(3)}/{metadata.text(1)}"


def _is_static(sandbox: Message) -> bool:
    return sandbox.mapping(6).get("kubernetes.io/config.source", "api") != "api"


def cgroup_driver(endpoint: str) -> CgroupDriver:
    with contextlib.suppress(OSError), Channel(socket_of(endpoint)) as channel:
        try:
            linux = channel.call(f"{_SERVICE}/RuntimeConfig").message(1)
        except UnimplementedError:
            info = channel.call(f"{_SERVICE}/Status", _VERBOSE).mapping(2)
            return CgroupDriver(_containerd_driver(info.get("config", "")), False)
        return CgroupDriver("cgroupfs" if linux.integer(1) else "systemd", True)
    return CgroupDriver(None, None)


def _containerd_driver(config: str) -> str | None:
    """Before 2.0, containerd gives its driver away only in the dump of its configuration."""
    try:
        settings = json.loads(config)
        containerd = settings["containerd"]
        runtime = containerd["runtimes"][containerd["defaultRuntimeName"]]
        systemd = settings.get("systemdCgroup") or (runtime["options"] or {}).get("SystemdCgroup")
    except (ValueError, KeyError, TypeError):
        return None
    return "systemd" if systemd else "cgroupfs"


def image_folder(endpoint: str) -> str | None:
    """A folder on the file system that holds images."""
    with contextlib.suppress(OSError), Channel(socket_of(endpoint)) as channel:
        reply = channel.call("/runtime.v1.ImageService/ImageFsInfo")
        return next((each.message(2).text(1) for each in reply.messages(1)), None)
    return None
