"""Simulated kubelets that serve /configz to a real API server, each on a port of its own."""

import asyncio
import functools
import json
import resource
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import simulated
from kubedial.api.core import NODES
from kubedial.engine.loader import load
from kubedial.engine.release import Release
from sandbox import Sandbox, product, wait_for
from sandbox.network import CONTROL_PLANE_ADDRESS

_FIRST_PORT = 20_000


def node_name(number: int) -> str:
    return f"node-{number:05}"


def pool_name(number: int) -> str:
    return "dense" if number % 5 == 0 else "general"


def is_edited(number: int) -> bool:
    return number % 100 == 7


@functools.cache
def _stock() -> dict[str, Any]:
    layers = simulated.report().layers
    assert layers
    return load(layers.layers(), Release.parse(simulated.VERSION)).values


def configz(number: int) -> dict[str, Any]:
    """Return a /configz. There are two pools, one node in a hundred is edited, and all differ."""
    config = _stock() | {"providerID": f"simulated:///{node_name(number)}"}
    if pool_name(number) == "dense":
        config["maxPods"] = 250
    if is_edited(number):
        config["containerLogMaxFiles"] = number
    return config


def start(cluster: Sandbox, count: int) -> None:
    """Have that many kubelets listen. `register` gives them Nodes."""
    ready = cluster.directory / "kubelets-ready"
    argv = (sys.executable, "-m", __name__, str(count), cluster.directory / "pki", ready)
    daemon = cluster.spawn("kubelets", *argv, env={"PYTHONPATH": str(Path(__file__).parents[1])})

    def listening() -> bool:
        daemon.require_running()
        return ready.exists()

    wait_for(listening, "the simulated kubelets to listen")


def register(cluster: Sandbox, numbers: range) -> None:
    client = product.connect(cluster)

    def create(number: int) -> None:
        node = simulated.node_object(node_name(number), number, pool=pool_name(number))
        node["status"] |= {
            # The API server refuses to pass requests on to loopback.
            "addresses": [{"type": "InternalIP", "address": CONTROL_PLANE_ADDRESS}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": _FIRST_PORT + number}},
        }
        client.create(NODES, node)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, numbers))


async def _answer(number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await reader.readuntil(b"\r\n\r\n")
    body = json.dumps({"kubeletconfig": configz(number)}).encode()
    # Closing makes each run pay for its handshakes, whichever tool came before it.
    head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    writer.write(head.encode() + body)
    writer.close()


async def _serve(count: int, pki: Path, ready: Path) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "apiserver.crt", pki / "apiserver.key")
    for number in range(count):
        answer = functools.partial(_answer, number)
        await asyncio.start_server(answer, CONTROL_PLANE_ADDRESS, _FIRST_PORT + number, ssl=tls)
    ready.touch()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])))
