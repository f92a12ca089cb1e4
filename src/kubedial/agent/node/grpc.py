"""A minimal gRPC client, for a few read-only calls to the container runtime and the kubelet.

Importing grpcio and protobuf would add about 15 MiB to an agent of 40 MiB, on every node.
"""

import socket
import struct
from collections.abc import Iterator
from typing import Self

import h2.connection
import h2.events
import h2.exceptions

_TIMEOUT = 2
_STATUS_OK, _STATUS_UNIMPLEMENTED = b"0", b"12"
_FRAME_HEADER = struct.Struct(">BI")  # Whether the message is compressed, and its length.

# From https://protobuf.dev/programming-guides/encoding/
_WIRE_VARINT, _WIRE_I64, _WIRE_LEN, _WIRE_I32 = 0, 1, 2, 5
_WIRE_TYPE_BITS = 3
_FIXED_WIDTHS = {_WIRE_I64: 8, _WIRE_I32: 4}
_MAP_KEY, _MAP_VALUE = 1, 2


class UnimplementedError(OSError):
    """The server is too old for this method."""


class Message:
    """A protocol buffer, read by field number. An absent field reads as its zero value."""

    def __init__(self, data: bytes = b"") -> None:
        self._fields: dict[int, list[int | bytes]] = {}
        try:
            for number, value in _decode_fields(data):
                self._fields.setdefault(number, []).append(value)
        except (IndexError, KeyError):
            raise OSError("the reply is not a protocol buffer") from None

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
        return {entry.text(_MAP_KEY): entry.text(_MAP_VALUE) for entry in self.messages(number)}

    def _chunks(self, number: int) -> list[bytes]:
        return [each for each in self._fields.get(number, ()) if isinstance(each, bytes)]


def encode_field(number: int, value: int | bytes) -> bytes:
    """Return one field of a request. An integer, or the length of bytes, must be below 128."""
    if isinstance(value, int):
        return bytes([number << _WIRE_TYPE_BITS | _WIRE_VARINT, value])
    return bytes([number << _WIRE_TYPE_BITS | _WIRE_LEN, len(value)]) + value


def _decode_fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    position = 0
    while position < len(data):
        key, position = _decode_varint(data, position)
        number, wire_type = divmod(key, 1 << _WIRE_TYPE_BITS)
        if wire_type == _WIRE_VARINT:
            value, position = _decode_varint(data, position)
            yield number, value
            continue
        if wire_type == _WIRE_LEN:
            length, position = _decode_varint(data, position)
        else:
            length = _FIXED_WIDTHS[wire_type]
        yield number, data[position : position + length]
        position += length


def _decode_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the integer at this position, and the position after it."""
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
            body, trailers = self._receive(stream)
        except h2.exceptions.H2Error as error:
            raise OSError(f"{self._path} does not speak gRPC: {error}") from None
        status = trailers.get(b"grpc-status")
        if status == _STATUS_UNIMPLEMENTED:
            raise UnimplementedError(f"{self._path} does not serve {method}")
        if status != _STATUS_OK:
            raise OSError(trailers.get(b"grpc-message", b"it failed").decode(errors="replace"))
        return Message(body[_FRAME_HEADER.size :])

    def _receive(self, stream: int) -> tuple[bytes, dict[bytes, bytes]]:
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
