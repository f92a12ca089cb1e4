"""A program that asks the cluster's DNS as a pod would, from the pod's own network.

Entering that network takes a privilege that the agent does not have, so systemd runs this.
Usage: dns_lookup PID RESULT_FILE DOMAIN [SERVER...], with last-known-good's domain and servers.
"""

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dns.exception
import dns.name
import dns.resolver
import msgspec

from kubedial.agent.decide.probe_findings import Answer, DnsResult

_NAME = "kubernetes.default"
_CLONE_NEWNET = 0x40000000
_SECONDS_PER_TRY = 1
_SECONDS_PER_LOOKUP = 2.5


def compare(pid: int, domain: str, servers: list[str]) -> DnsResult:
    """Return what the pod gets, and what last-known-good's settings get at the same moment."""
    actual = _make_resolver()
    try:
        actual.read_resolv_conf(f"/proc/{pid}/root/etc/resolv.conf")
    except dns.resolver.NoResolverConfiguration:
        actual.nameservers = []
    known_good = _make_resolver()
    known_good.nameservers, known_good.search = servers, [dns.name.from_text(f"svc.{domain}")]
    known_good.ndots = 5  # As in a pod. Otherwise the name goes upstream first, which may be down.
    # Last-known-good's settings are tried from the pod's network, and from the host's.
    with ThreadPoolExecutor(3) as pool:
        lookups = [pool.submit(_look_up, actual, pid)]
        lookups += [pool.submit(_look_up, known_good, network) for network in (pid, os.getppid())]
        answer, *others = (each.result() for each in lookups)
    search = f" (search domain {str(actual.search[0]).rstrip('.')})" if actual.search else ""
    asked = f"{', '.join(map(str, actual.nameservers)) or 'no name server'}{search}"
    return DnsResult(answer=answer, expected=max(others), asked=asked)


def _make_resolver() -> dns.resolver.Resolver:
    resolver = dns.resolver.Resolver(configure=False)
    resolver.timeout = _SECONDS_PER_TRY
    return resolver


def _look_up(resolver: dns.resolver.Resolver, pid: int) -> Answer:
    _enter_network(pid)
    lifetime = _SECONDS_PER_LOOKUP + _SECONDS_PER_TRY * max(len(resolver.nameservers) - 1, 0)
    try:
        # In an IPv6 cluster the name exists, and has no A record.
        resolver.resolve(_NAME, search=True, raise_on_no_answer=False, lifetime=lifetime)
    except dns.resolver.NXDOMAIN:
        return Answer.NO_SUCH_NAME
    except dns.exception.DNSException:
        return Answer.NONE
    return Answer.ADDRESS


def _enter_network(pid: int) -> None:
    """Move this thread into the process's network namespace. os.setns needs Python 3.12."""
    with Path(f"/proc/{pid}/ns/net").open("rb") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    pod_pid, result_file, cluster_domain, *cluster_dns = sys.argv[1:]
    try:
        result = compare(int(pod_pid), cluster_domain, cluster_dns)
    except (OSError, ValueError, dns.exception.DNSException) as error:
        result = DnsResult(problem=str(error))
    Path(result_file).write_bytes(msgspec.json.encode(result))
