"""Lists the fields that run code or expose the kubelet, and the safe changes to each."""

import contextlib
import functools
import ipaddress
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from kubedial.engine import tables
from kubedial.engine.findings import FieldPath
from kubedial.engine.scalars import parse_duration
from kubedial.engine.words import format_list

_LOGS_SECRETS = 8
_STRONG_CIPHER = re.compile(r"TLS_(ECDHE_\w+_WITH_)?(AES_\d+_GCM|CHACHA20_POLY1305)\w*")
_TLS_VERSIONS = ("VersionTLS10", "VersionTLS11", None, "VersionTLS12", "VersionTLS13")
_PULL_POLICIES = (
    *(None, "NeverVerify", "NeverVerifyPreloadedImages"),
    *("NeverVerifyAllowlistedImages", "AlwaysVerify"),
)


class AllowedChange(NamedTuple):
    description: str
    """The text for the reference page."""
    tightens: Callable[[Any, Any], bool]
    """Takes the old and the new value, each None if unset. It may raise on a malformed one."""


class SensitiveField(NamedTuple):
    name: str
    allowed_change: AllowedChange
    danger: str

    def is_safer(self, old: Any, new: Any) -> bool:
        """Return True if `new` is a tightening of `old`, and the way back is not."""
        with contextlib.suppress(ValueError, TypeError, AttributeError):  # Either may be unset.
            tightens = self.allowed_change.tightens
            return tightens(old, new) and not tightens(new, old)
        return False

    def describe_danger(self, old: Any, new: Any) -> str:
        if self.allowed_change is ALLOWED_CHANGES["ciphers"] and isinstance(new, list):
            added = [name for name in new if name not in (old or ())]
            if weak := list_weak_ciphers(added):
                return f"{self.danger} with {format_list(weak)}, which you could leave out"
        return self.danger


def list_weak_ciphers(suites: Iterable[str]) -> list[str]:
    """Return the suites that lack forward secrecy or authenticated encryption."""
    return [name for name in suites if not _STRONG_CIPHER.fullmatch(name)]


def _is_narrower(old: str, new: str) -> bool:
    before, after = ipaddress.ip_address(old), ipaddress.ip_address(new)
    return after.is_loopback or (before.is_unspecified and not after.is_unspecified)


def _adds_only_strong_ciphers(old: list[str] | None, new: list[str]) -> bool:
    return bool(new) and set(list_weak_ciphers(new)) <= set(old or ())


def _find_max_level(level: Any) -> int:
    """Return the level of `verbosity`, or the highest level in `vmodule`."""
    levels = [item["verbosity"] for item in level] if isinstance(level, list) else [level or 0]
    return max(levels, default=0)


def _compare_by_order(*order: str | None) -> Callable[[Any, Any], bool]:
    return lambda old, new: order.index(new) >= order.index(old)


ALLOWED_CHANGES = {
    "fixed": AllowedChange("no change", lambda _, __: False),
    "off": AllowedChange("only off", lambda _, new: not new),
    "on": AllowedChange("only on", lambda _, new: new is True),
    "fewer": AllowedChange("only fewer", lambda old, new: set(new or ()) <= set(old or ())),
    "shorter": AllowedChange(
        "only shorter", lambda old, new: parse_duration(new) <= parse_duration(old)
    ),
    "narrower": AllowedChange("only to loopback, or from all addresses to one", _is_narrower),
    "ciphers": AllowedChange("only fewer, or AEAD with forward secrecy", _adds_only_strong_ciphers),
    "newer": AllowedChange("only newer", _compare_by_order(*_TLS_VERSIONS)),
    "stricter": AllowedChange("only stricter", _compare_by_order(*_PULL_POLICIES)),
    "webhook": AllowedChange("only to Webhook", lambda _, new: new == "Webhook"),
    "quiet": AllowedChange(
        f"only below {_LOGS_SECRETS}", lambda _, new: _find_max_level(new) < _LOGS_SECRETS
    ),
}


@functools.cache
def load_sensitive_fields() -> dict[FieldPath, SensitiveField]:
    return {
        tuple(name.split(".")): SensitiveField(name, ALLOWED_CHANGES[kind], danger)
        for name, kind, danger in tables.rows("sensitive-fields", 3)
    }


def find_sensitive_field(path: FieldPath) -> SensitiveField | None:
    """Return the entry for this field, or for a field that contains it."""
    found = (load_sensitive_fields().get(path[:depth]) for depth in range(1, len(path) + 1))
    return next(filter(None, found), None)
