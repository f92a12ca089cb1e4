"""Carries connections from the host's loopback to the API server. Runs as a script.

It lives in the control plane's network namespace, but inherits a listening socket that was made
in the host's. So there is a way in, and still no link or route that leads out.

It also answers on port 443 inside, which does for pods what kube-proxy would.
"""

import asyncio
import socket
import sys
from contextlib import closing, suppress


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError), closing(sink):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()


async def _serve(listener: socket.socket) -> None:
    async def forward(request: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        with suppress(OSError), closing(client):
            response, server = await asyncio.open_connection(*listener.getsockname())
            await asyncio.gather(_copy(request, server), _copy(response, client))

    async with await asyncio.start_server(forward, "0.0.0.0", 443):
        await (await asyncio.start_server(forward, sock=listener)).serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
