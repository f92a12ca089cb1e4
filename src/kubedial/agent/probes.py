"""Ask a running kubelet how it is, wherever its configuration makes it listen."""

import collections
import functools
import http.client
import socket
import ssl

from kubedial.agent.grpc import Channel
from kubedial.agent.observation import Probes
from kubedial.engine.effective import Effective
from kubedial.engine.flags import FLAG_DEFAULTS

_TIMEOUT = 2

# Opening this is the last thing that the container manager does as it starts: after the checks of
# capacity, checkpoints and sysctls, which the health port does not wait for. --root-dir does not
# move it.
_DEVICE_PLUGIN_SOCKET = "/var/lib/kubelet/device-plugins/kubelet.sock"


def root_folder(config: Effective) -> str:
    return config.flags.get("root-dir", FLAG_DEFAULTS["root-dir"])


def secure_address(config: Effective) -> tuple[str, int]:
    return _reachable(config.get("address", default="")), config.get("port")


def probe(config: Effective) -> Probes:
    if problem := _health_problem(config):
        return Probes(health_problem=problem, finished_starting=False)
    if not _accepts_connections(_DEVICE_PLUGIN_SOCKET):
        return Probes(finished_starting=False)
    failure = _handshake(config)
    without_certificate = getattr(failure, "reason", "") == "TLSV1_ALERT_INTERNAL_ERROR"
    return Probes(
        secure_port_problem=f"port {config.get('port')}: {_reason(failure)}" if failure else "",
        awaits_certificate=without_certificate and config.get("serverTLSBootstrap", default=False),
        devices=_devices(config),
    )


def _reachable(address: str) -> str:
    return {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)


def _reason(error: Exception) -> str:
    return getattr(error, "reason", None) or getattr(error, "strerror", None) or str(error)


def _health_problem(config: Effective) -> str:
    port = config.get("healthzPort", default=0)
    if not port:
        return ""
    host = _reachable(config.get("healthzBindAddress", default=""))
    connection = http.client.HTTPConnection(host, port, timeout=_TIMEOUT)
    try:
        connection.request("GET", "/healthz")
        status = connection.getresponse().status
    except (OSError, ValueError, OverflowError, http.client.HTTPException) as error:
        return f"{host} port {port}: {_reason(error)}"
    finally:
        connection.close()
    return "" if status == 200 else f"{host} port {port} answers /healthz with {status}"


def _accepts_connections(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(_TIMEOUT)
        return client.connect_ex(path) == 0


@functools.cache
def _any_server() -> ssl.SSLContext:
    """Nothing is sent or believed. The question is only whether a handshake completes."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_NONE
    tls.set_ciphers("DEFAULT")
    return tls


def _handshake(config: Effective) -> Exception | None:
    if not config.get("enableServer"):
        return None
    address = secure_address(config)
    try:
        with socket.create_connection(address, _TIMEOUT) as plain, _any_server().wrap_socket(plain):
            return None
    except (OSError, ValueError, OverflowError) as error:
        return error


def _devices(config: Effective) -> dict[str, int]:
    """The healthy devices of each resource. After a restart there are none until plugins return."""
    counts: collections.Counter[str] = collections.Counter()
    try:
        with Channel(f"{root_folder(config)}/pod-resources/kubelet.sock") as channel:
            reply = channel.call("/v1.PodResourcesLister/GetAllocatableResources")
    except OSError:
        return {}
    for devices in reply.messages(1):
        counts[devices.text(1)] += len(devices.texts(2))
    return dict(counts)
