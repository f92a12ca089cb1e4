"""A real CoreDNS at the address that the sandbox's kubelets give their pods."""

from pathlib import Path

from bundling.cache import cached
from bundling.conda import download_package
from sandbox.cluster import Sandbox
from sandbox.packages import ip_command
from sandbox.processes import Daemon
from sandbox.waiting import wait_for

DNS_ADDRESS = "10.96.0.10"
SECOND_DNS_ADDRESS = "10.96.0.11"
"""The same server, for a change of `clusterDNS` that is right."""

_VERSION = "1.8.4"
_COREFILE = """\
. {{
    bind {addresses}
    template IN A kubernetes.default.svc.cluster.local {{
        match ^kubernetes
        answer "{{{{ .Name }}}} 5 IN A 10.96.0.1"
        fallthrough
    }}
    template ANY ANY . {{
        rcode NXDOMAIN
    }}
}}
"""


def start_dns(cluster: Sandbox) -> Daemon:
    """Serve the API server's name to the cluster's pods, until the result is terminated."""
    addresses = (DNS_ADDRESS, SECOND_DNS_ADDRESS)
    for address in addresses:
        cluster.run(*ip_command(), "address", "replace", f"{address}/32", "dev", "lo")
    corefile = cluster.directory / "Corefile"
    corefile.write_text(_COREFILE.format(addresses=" ".join(addresses)))
    server = cluster.spawn("coredns", _coredns(), "-conf", corefile)

    def listens() -> bool:
        server.require_running()
        return Path(f"/proc/{server.pid}/net/udp").read_text().count(":0035 ") == len(addresses)

    wait_for(listens, "CoreDNS to listen")
    return server


def _coredns() -> Path:
    def fill(directory: Path) -> None:
        with download_package(f"coredns=={_VERSION}", "linux-64") as download:
            (download / "bin/coredns").rename(directory / "coredns")

    return cached(f"coredns/{_VERSION}", fill) / "coredns"
