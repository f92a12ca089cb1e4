"""Writes the node's policy from the options of an install. A file written by hand always stays."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from kubedial.agent.node.units.templates import NOTICE
from kubedial.agent.storage import atomic_files
from kubedial.engine.change.policy import POLICY_FILE, parse_policy
from kubedial.engine.documents.yaml_writer import to_yaml
from kubedial.engine.layers import File
from kubedial.errors import UsageError

FILE = Path(POLICY_FILE)

_HEADER = f"{NOTICE}# To keep an edit from being overwritten, delete these two lines.\n"


def render(allow: Sequence[str], deny: Sequence[str]) -> str:
    """Return the file's text, which is empty for the default policy."""
    text = _HEADER + to_yaml({"allow": allow, "deny": deny}) if allow or deny else ""
    if problem := parse_policy(File(POLICY_FILE, text.encode())).problem:
        raise UsageError(f"that is no usable policy: {problem}", "Correct --allow or --deny.")
    return text


def is_written_by_hand() -> bool:
    return os.path.lexists(FILE) and not atomic_files.read_text(FILE).startswith(_HEADER)


def put(text: str) -> None:
    """Make this the policy, or return to the default if it is empty."""
    if is_written_by_hand():
        return
    if text:
        atomic_files.write(FILE, text.encode())
    elif FILE.exists():
        atomic_files.remove(FILE)
        with contextlib.suppress(OSError):  # It may have other files.
            FILE.parent.rmdir()
