"""Reads the little that kubedial needs from a certificate. `ssl` does that only for a peer's."""

import re
import ssl
from collections.abc import Iterator
from datetime import UTC, datetime

_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
_SEQUENCE, _TWO_DIGIT_YEAR = 0x30, 0x17


def decode_certificate(pem: bytes) -> bytes:
    """Return the first certificate in the text as DER. Raises ValueError if there is none."""
    if not (found := _PEM.search(pem)):
        raise ValueError("it holds no certificate")
    return ssl.PEM_cert_to_DER_cert(found[0].decode())


def read_expiry(pem: bytes) -> datetime:
    """Return when the first certificate in the text expires. Raises ValueError if there is none."""
    (certificate,) = _list_sequences(decode_certificate(pem))
    signed, *_ = _list_sequences(certificate)
    _algorithm, _issuer, validity, *_ = _list_sequences(signed)  # RFC 5280, section 4.1
    _, (tag, time) = _split_elements(validity)
    century = "" if tag != _TWO_DIGIT_YEAR else "20" if time < b"50" else "19"
    return datetime.strptime(century + time.decode(), "%Y%m%d%H%M%SZ").replace(tzinfo=UTC)


def _list_sequences(der: bytes) -> list[bytes]:
    return [content for tag, content in _split_elements(der) if tag == _SEQUENCE]


def _split_elements(der: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the tag and the content of each DER element."""
    while der:
        tag, length = der[:2]
        start = 2
        if length & 0x80:  # The length is then in that many further bytes.
            start += length & 0x7F
            length = int.from_bytes(der[2:start])
        yield tag, der[start : start + length]
        der = der[start + length :]
