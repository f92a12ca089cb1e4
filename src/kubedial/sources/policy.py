"""Reads the node's policy file, which is trusted only if nobody but root could have written it."""

import os
import stat
from pathlib import Path

from kubedial.engine.change.policy import POLICY_FILE, Policy, parse_policy
from kubedial.sources.files import read_file


def read_policy(path: Path = Path(POLICY_FILE)) -> Policy:
    """Return the policy, or the default if there is no file. Errors go into `Policy.problem`."""
    target = Path(os.path.realpath(path))
    # Whoever can write to the directory can remove the file, so check it even if there is no file.
    for each in (path.parent, target.parent, target):
        try:
            found = each.stat()
        except FileNotFoundError:
            continue
        except OSError as error:
            return Policy(problem=f"{each}: {error.strerror}")
        if found.st_uid != 0 or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return Policy(problem=f"users other than root can write to {each}")
    return parse_policy(read_file(str(path))) if os.path.lexists(path) else Policy()
