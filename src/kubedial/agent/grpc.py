"""Just enough gRPC to put a few read-only questions to a local socket.

grpcio and the generated CRI stubs would take more memory than all the rest of the agent.
"""

import socket
import struct
from collections.abc import Iterator
from typing import Self

import h2.connection
import h2.events
import h2.exceptions

_TIMEOUT = 2
_UNIMPLEMENTED = b"12"
_FRAME_HEADER = struct.Struct(">BI")
_FIXED_WIDTHS = {1: 8, 5: 4}


class UnimplementedError(OSError):
    """The server is too old for this method."""


class Message:
    """A protocol buffer, read by field number. A field that is absent reads as its zero."""

    def __init__(self, data: bytes = b"") -> None:
        self._fields: dict[int, list[int | bytes]] = {}
        try:
            for number, value in _fields(data):
                self._fields.setdefault(number, []).append(value)
        except (IndexError, KeyError):
            raise OSError("the reply is not a protocol buffer") from None

    def has(self, number: int) -> bool:
        return number in self._fields

    def integer(self, number: int) -> int:
        return next((each for each in self._fields.get(number, ()) if isinstance(each, int)), 0)

    def texts(self, number: int) -> list[str]:
        return [each.decode(errors="replace") for each in self._chunks(number)]

    def text(self, number: int) -> str:
        return "".join(self.texts(number)[-1:])

    def messages(self, number: int) -> list["Message"]:
        return [Message(each) for each in self._chunks(number)]

    def message(self, number: int) -> "Message":
        return Message(b"".join(self._chunks(number)))

    def mapping(self, number: int) -> dict[str, str]:
        return {entry.text(1): entry.text(2) for entry in self.messages(number)}

    def _chunks(self, number: int) -> list[bytes]:
        return [each for each in self._fields.get(number, ()) if isinstance(each, bytes)]


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    position = 0
    while position < len(data):
        key, position = _varint(data, position)
        number, wire_type = divmod(key, 8)
        if wire_type == 0:
            value, position = _varint(data, position)
            yield number, value
            continue
        if wire_type == 2:
            length, position = _varint(data, position)
        else:
            length = _FIXED_WIDTHS[wire_type]
        yield number, data[position : position + length]
        position += length


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while data[position] & 0x80:
        value |= (data[position] & 0x7F) << shift
        shift, position = shift + 7, position + 1
    return value | data[position] << shift, position + 1


class Channel:
    """One connection to a Unix socket. Every failure is an OSError."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._socket = socket.socket(socket.AF_UNIX)
        self._http = h2.connection.H2Connection()

    def __enter__(self) -> Self:
        try:
            self._socket.settimeout(_TIMEOUT)
            self._socket.connect(self._path)
        except OSError:
            self._socket.close()
            raise
        self._http.initiate_connection()
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def call(self, method: str, request: bytes = b"") -> Message:
        headers = {":method": "POST", ":scheme": "http", ":authority": "localhost", ":path": method}
        headers |= {"content-type": "application/grpc", "te": "trailers"}
        try:
            stream = self._http.get_next_available_stream_id()
            self._http.send_headers(stream, list(headers.items()))
            framed = _FRAME_HEADER.pack(0, len(request)) + request
            self._http.send_data(stream, framed, end_stream=True)
            body, trailers = self._reply(stream)
        except h2.exceptions.H2Error as error:
            raise OSError(f"{self._path} does not speak gRPC: {error}") from None
        if trailers.get(b"grpc-status") == _UNIMPLEMENTED:
            raise UnimplementedError(f"{self._path} does not serve {method}")
        if trailers.get(b"grpc-status") != b"0":
            raise OSError(
                trailers.get(b"grpc-message", b"no reason given").decode(errors="replace")
            )
        return Message(body[_FRAME_HEADER.size :])

    def _reply(self, stream: int) -> tuple[bytes, dict[bytes, bytes]]:
        body = bytearray()
        headers: dict[bytes, bytes] = {}
        while True:
            self._socket.sendall(self._http.data_to_send())
            if not (data := self._socket.recv(2**16)):
                raise OSError(f"{self._path} closed the connection")
            for event in self._http.receive_data(data):
                match event:
                    case h2.events.ResponseReceived() | h2.events.TrailersReceived():
                        headers.update(event.headers)
                    case h2.events.DataReceived():
                        body += event.data
                        self._http.acknowledge_received_data(event.flow_controlled_length, stream)
                    case h2.events.StreamEnded() | h2.events.StreamReset():
                        if event.stream_id == stream:
                            return bytes(body), headers
