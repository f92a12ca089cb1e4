"""The fields that run code or open the kubelet, and which changes to them only tighten it."""

import functools
import ipaddress
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from kubedial.engine import tables
from kubedial.engine.findings import FieldPath
from kubedial.engine.scalars import parse_duration

_LOGS_SECRETS = 8
_STRONG_CIPHER = re.compile(r"TLS_(ECDHE_\w+_WITH_)?(AES_\d+_GCM|CHACHA20_POLY1305)\w*")
_TLS_VERSIONS = ("VersionTLS10", "VersionTLS11", None, "VersionTLS12", "VersionTLS13")
_PULL_POLICIES = (
    *(None, "NeverVerify", "NeverVerifyPreloadedImages"),
    *("NeverVerifyAllowlistedImages", "AlwaysVerify"),
)


class Leeway(NamedTuple):
    words: str
    """For the reference page."""
    tightens: Callable[[Any, Any], bool]
    """Given the old value and the new, each None if unset. It may raise on a malformed one."""


class Guard(NamedTuple):
    name: str
    leeway: Leeway
    danger: str


def _narrower(old: str, new: str) -> bool:
    before, after = ipaddress.ip_address(old), ipaddress.ip_address(new)
    return after.is_loopback or (before.is_unspecified and not after.is_unspecified)


def _strong_ciphers(old: list[str] | None, new: list[str]) -> bool:
    return bool(new) and all(name in (old or ()) or _STRONG_CIPHER.fullmatch(name) for name in new)


def _loudest(level: Any) -> int:
    """Of `verbosity`, or of the items of `vmodule`."""
    levels = [item["verbosity"] for item in level] if isinstance(level, list) else [level or 0]
    return max(levels, default=0)


def _later_in(*order: str | None) -> Callable[[Any, Any], bool]:
    return lambda old, new: order.index(new) >= order.index(old)


LEEWAYS = {
    "fixed": Leeway("no change", lambda _, __: False),
    "off": Leeway("only off", lambda _, new: not new),
    "on": Leeway("only on", lambda _, new: new is True),
    "fewer": Leeway("only fewer", lambda old, new: set(new or ()) <= set(old or ())),
    "shorter": Leeway("only shorter", lambda old, new: parse_duration(new) <= parse_duration(old)),
    "narrower": Leeway("only to loopback, or from all addresses to one", _narrower),
    "ciphers": Leeway("only fewer, or AEAD with forward secrecy", _strong_ciphers),
    "newer": Leeway("only newer", _later_in(*_TLS_VERSIONS)),
    "stricter": Leeway("only stricter", _later_in(*_PULL_POLICIES)),
    "webhook": Leeway("only to Webhook", lambda _, new: new == "Webhook"),
    "quiet": Leeway(f"only below {_LOGS_SECRETS}", lambda _, new: _loudest(new) < _LOGS_SECRETS),
}


@functools.cache
def guards() -> dict[FieldPath, Guard]:
    return {
        tuple(name.split(".")): Guard(name, LEEWAYS[kind], danger)
        for name, kind, danger in tables.rows("guards", 3)
    }


def guard_of(path: FieldPath) -> Guard | None:
    """The guard on this field, or on one that holds it."""
    found = (guards().get(path[:depth]) for depth in range(1, len(path) + 1))
    return next(filter(None, found), None)
