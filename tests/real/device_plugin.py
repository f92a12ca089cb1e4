"""A device plugin with two widgets, run on a node. Like real ones, it follows kubelet restarts."""

import contextlib
import socket
import struct
import threading
import time
from pathlib import Path

import h2.config
import h2.connection
import h2.events

from kubedial.agent.node.grpc import Channel

FOLDER = Path("/var/lib/kubelet/device-plugins")
SOCKET = FOLDER / "widgets.sock"
ABSENT = Path("/run/widgets-absent")


def field(number, value):
    return bytes([number << 3 | 2, len(value)]) + value


def serve(connection):
    http = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    http.initiate_connection()
    while data := connection.recv(65536):
        for event in http.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                listing = dict(event.headers)[b":path"].endswith(b"ListAndWatch")
                devices = (field(1, field(1, name) + field(2, b"Healthy")) for name in (b"a", b"b"))
                body = b"".join(devices) if listing else b""
                headers = [(":status", "200"), ("content-type", "application/grpc")]
                http.send_headers(event.stream_id, headers)
                http.send_data(event.stream_id, struct.pack(">BI", 0, len(body)) + body)
                if not listing:
                    http.send_headers(event.stream_id, [("grpc-status", "0")], end_stream=True)
        connection.sendall(http.data_to_send())


def register():
    SOCKET.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(SOCKET))
    listener.listen()
    threading.Thread(target=lambda: serve(listener.accept()[0]), daemon=True).start()
    request = (
        field(1, b"v1beta1") + field(2, SOCKET.name.encode()) + field(3, b"example.com/widget")
    )
    try:
        with Channel(str(FOLDER / "kubelet.sock")) as channel:
            channel.call("/v1beta1.Registration/Register", request)
    except OSError:
        SOCKET.unlink(missing_ok=True)


if __name__ == "__main__":
    while True:
        # A starting kubelet removes every plugin's socket.
        if not SOCKET.exists() and not ABSENT.exists():
            with contextlib.suppress(OSError):
                register()
        time.sleep(0.1)
