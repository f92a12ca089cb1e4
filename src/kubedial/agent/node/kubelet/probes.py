"""Checks a running kubelet's health, on the addresses that its configuration gives it."""

import functools
import http.client
import socket
import ssl

from kubedial.agent.decide.observation import Probes
from kubedial.agent.node.kubelet.pod_resources import count_devices
from kubedial.engine.effective import Effective
from kubedial.engine.loading.flags import FLAG_DEFAULTS

_TIMEOUT = 2

# Opening this is the last thing that the container manager does as it starts: after the checks of
# capacity, checkpoints and sysctls, which the health port does not wait for. --root-dir does not
# move it.
_DEVICE_PLUGIN_SOCKET = "/var/lib/kubelet/device-plugins/kubelet.sock"


def get_root_dir(config: Effective) -> str:
    return config.flags.get("root-dir", FLAG_DEFAULTS["root-dir"])


def get_secure_address(config: Effective) -> tuple[str, int]:
    return _to_reachable(config.get("address", default="")), config.get("port")


def probe(config: Effective) -> Probes:
    if problem := _check_healthz(config):
        return Probes(health_problem=problem, finished_starting=False)
    if not _is_listening(_DEVICE_PLUGIN_SOCKET):
        return Probes(finished_starting=False)
    failure = _try_handshake(config)
    without_certificate = getattr(failure, "reason", "") == "TLSV1_ALERT_INTERNAL_ERROR"
    return Probes(
        secure_port_problem=f"port {config.get('port')}: {_describe(failure)}" if failure else "",
        awaits_certificate=without_certificate and config.get("serverTLSBootstrap", default=False),
        devices=count_devices(get_root_dir(config)),
    )


def _to_reachable(address: str) -> str:
    return {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)


def _describe(error: Exception) -> str:
    return getattr(error, "reason", None) or getattr(error, "strerror", None) or str(error)


def _check_healthz(config: Effective) -> str:
    port = config.get("healthzPort", default=0)
    if not port:
        return ""
    host = _to_reachable(config.get("healthzBindAddress", default=""))
    connection = http.client.HTTPConnection(host, port, timeout=_TIMEOUT)
    try:
        connection.request("GET", "/healthz")
        status = connection.getresponse().status
    except (OSError, ValueError, OverflowError, http.client.HTTPException) as error:
        return f"{host} port {port}: {_describe(error)}"
    finally:
        connection.close()
    return "" if status == 200 else f"{host} port {port} answers /healthz with {status}"


def _is_listening(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(_TIMEOUT)
        return client.connect_ex(path) == 0


@functools.cache
def _make_tls_context() -> ssl.SSLContext:
    """Return a context that verifies nothing, because only the handshake is tested."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_NONE
    tls.set_ciphers("DEFAULT")
    return tls


def _try_handshake(config: Effective) -> Exception | None:
    """Return why a TLS handshake with the secure port fails, or None if it works or is off."""
    if not config.get("enableServer"):
        return None
    try:
        with socket.create_connection(get_secure_address(config), _TIMEOUT) as plain:
            _make_tls_context().wrap_socket(plain).close()
    except (OSError, ValueError, OverflowError) as error:
        return error
    return None
