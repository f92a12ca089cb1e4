"""Renders an audit as one HTML file that needs nothing else."""

import base64
import hashlib
import json
import pkgutil
import string

import msgspec

from kubedial.audit.results import Audit


def render_page(audit: Audit) -> str:
    """Return the page. It holds the nodes' text only as JSON, which its script shows as text."""
    style, script = _read_asset("page.css"), _read_asset("page.js")
    return string.Template(_read_asset("page.html")).substitute(
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}",
        style=style,
        script=script,
        # Without a `<`, nothing in it can end its element or begin a comment.
        audit=json.dumps(msgspec.to_builtins(audit), separators=(",", ":")).replace("<", "\\u003c"),
    )


def _read_asset(name: str) -> str:
    return (pkgutil.get_data("kubedial.audit", f"assets/{name}") or b"").decode()


def _hash(inline: str) -> str:
    """Return the source expression with which a Content-Security-Policy allows this text."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
