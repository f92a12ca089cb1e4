"""A hundred changes in a row on a real node. Exits 1 if a pod restarts or anything grows.

Run as root: python -m benchmarks.endurance
"""

import sys
from typing import NamedTuple

from sandbox import Node, Sandbox, product

_CHANGES = 100
_WARM_UP = 20
"""Python's allocator and the agent's caches have filled by then."""

_OUR_DIRECTORIES = ("/var/lib/kubedial", "/run/kubedial", "/etc/kubernetes/kubelet.conf.d")


class Usage(NamedTuple):
    mib: float
    descriptors: int
    threads: int
    processes: int
    files: int
    disk_kib: int


def _usage(node: Node, pid: int) -> Usage:
    """Return the least of a few readings, since the agent may be in the middle of a reconcile."""

    def count(*argv: str) -> int:
        return len(node.run(*argv, check=False).stdout.splitlines())

    def reading() -> Usage:
        sizes = node.run("du", "-sck", *_OUR_DIRECTORIES, check=False).stdout
        return Usage(
            mib=round(product.resident_mib(node, pid), 1),
            descriptors=count("ls", f"/proc/{pid}/fd"),
            threads=count("ls", f"/proc/{pid}/task"),
            processes=count("sh", "-c", "ls -d /proc/[0-9]*"),
            files=count("find", *_OUR_DIRECTORIES),
            disk_kib=int(sizes.split()[-2]),
        )

    return Usage(*map(min, zip(*(reading() for _ in range(3)), strict=True)))


def main() -> None:
    with Sandbox("bench-endurance") as cluster:
        node = cluster.add_node("n1")
        cluster.run_pods()
        containers = product.list_containers(cluster)
        product.install(cluster)
        pid, usages = product.agent_pid(node), []
        for change in range(1, _CHANGES + 1):
            cluster.kubectl("apply", "-f-", input=product.profile("p", {"maxPods": 200 + change}))
            cluster.kubectl("wait", "--for=condition=Ready", "kubeletprofile/p", "--timeout=60s")
            if cluster.configz("n1")["maxPods"] != 200 + change:
                sys.exit(f"change {change} is Ready, but not in /configz")
            if change % _WARM_UP == 0:
                usages.append(_usage(node, pid))
                print(f"after {change:3} changes: {usages[-1]}", flush=True)
        disturbed = product.list_containers(cluster) != containers
    allowance = Usage(mib=1, descriptors=0, threads=0, processes=0, files=0, disk_kib=0)
    readings = zip(Usage._fields, usages[0], usages[-1], allowance, strict=True)
    grown = [name for name, first, last, allowed in readings if last > first + allowed]
    print(
        f"pods restarted: {'some' if disturbed else 'none'}; grown: {', '.join(grown) or 'nothing'}"
    )
    sys.exit(disturbed or bool(grown))


if __name__ == "__main__":
    main()
