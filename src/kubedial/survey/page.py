"""An audit as one HTML file that needs nothing else."""

import base64
import hashlib
import json
import pkgutil
import string

import msgspec

from kubedial.survey.audit import Audit


def page_of(audit: Audit) -> str:
    """Nodes' text is in it only as JSON, which the script puts into the page only as text."""
    style, script = _asset("page.css"), _asset("page.js")
    return string.Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}",
        style=style,
        script=script,
        # Without a `<`, nothing in it can end its element or begin a comment.
        audit=json.dumps(msgspec.to_builtins(audit), separators=(",", ":")).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return (pkgutil.get_data("kubedial.survey", f"assets/{name}") or b"").decode()


def _allowed(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
