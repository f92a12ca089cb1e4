"""Has systemd run `dns_lookup` for a probe pod, on a thread of its own, until DNS answers."""

import contextlib
import ipaddress
import logging
import re
import sys
import threading
from collections.abc import Callable

import msgspec

from kubedial.agent.decide.probe_findings import Answer, DnsResult
from kubedial.agent.node.units.systemd import run_unit
from kubedial.agent.reporting.session import Session
from kubedial.agent.storage.store import RUNTIME_DIRECTORY
from kubedial.api.meta import Model, Object, Resource
from kubedial.engine.effective import Effective
from kubedial.kube.errors import ClusterError

log = logging.getLogger(__name__)

_RETRY_AFTER = 2
_TIMEOUT = 30


class _Subset(Model, frozen=True, kw_only=True):
    addresses: tuple[dict[str, object], ...] = ()


class _Endpoints(Object, frozen=True, kw_only=True):
    subsets: tuple[_Subset, ...] = ()


_ENDPOINTS = Resource("v1", "Endpoints", "endpoints", _Endpoints, "kube-system")


class DnsCheck:
    """Repeats the lookup until the pod gets the answer that last-known-good gets, or `stop`."""

    def __init__(
        self,
        pod_pid: Callable[[], int],
        last_known_good: Effective,
        session: Session,
        on_result: Callable[[], None],
    ) -> None:
        """`pod_pid` returns a process ID of the probe pod, or raises OSError."""
        self._pod_pid, self._session, self._on_result = pod_pid, session, on_result
        self._known_good = _get_dns_settings(last_known_good)
        self._stopping = threading.Event()
        self.result: DnsResult | None = None
        threading.Thread(target=self._run, name="dns", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        expected = Answer.NONE
        while not self._stopping.is_set():
            result = self._look_up()
            # One lost packet must not make a cluster look as if it had no DNS.
            expected = max(expected, result.expected)
            if not (expected or result.answer) and self._has_ready_dns_pods():
                expected = Answer.NO_SUCH_NAME
            self.result = msgspec.structs.replace(result, expected=expected)
            self._on_result()
            if not result.problem and result.answer >= expected:
                if not result.answer:
                    log.warning("the cluster has no DNS that answers, so DNS was not tested")
                return
            self._stopping.wait(_RETRY_AFTER)

    def _look_up(self) -> DnsResult:
        result_file = RUNTIME_DIRECTORY / f"dns-{threading.get_ident()}.json"
        try:
            command = [sys.executable, "-P", "-m", "kubedial.agent.node.pods.dns_lookup"]
            command += [str(self._pod_pid()), str(result_file), *self._known_good]
            options = ("--property=Type=oneshot", f"--property=TimeoutStartSec={_TIMEOUT}")
            run_unit("kubedial DNS probe", command, *options, timeout=2 * _TIMEOUT)
            return msgspec.json.decode(result_file.read_bytes(), type=DnsResult)
        except (OSError, msgspec.DecodeError) as error:
            return DnsResult(problem=str(error))
        finally:
            result_file.unlink(missing_ok=True)

    def _has_ready_dns_pods(self) -> bool:
        with contextlib.suppress(ClusterError):
            subsets = self._session.client.get(_ENDPOINTS, "kube-dns").subsets
            return any(each.addresses for each in subsets)
        return False


def _get_dns_settings(config: Effective) -> list[str]:
    """Return the cluster's domain and name servers, without any text that systemd would expand."""
    domain = config.get("clusterDomain", default="")
    servers = []
    for each in config.get("clusterDNS", default=()):
        with contextlib.suppress(ValueError):  # The kubelet skips these too.
            servers.append(str(ipaddress.ip_address(each.partition("%")[0])))
    return [domain if re.fullmatch(r"[\w.-]+", domain) else "cluster.local", *servers]
