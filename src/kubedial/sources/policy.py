"""Reads the node's policy, which counts only if nobody but root could have written it."""

import os
import stat
from pathlib import Path

from kubedial.engine.policy import POLICY_FILE, Policy, parse_policy
from kubedial.sources.files import read_file


def read_policy(path: Path = Path(POLICY_FILE)) -> Policy:
    """Without a file, the default. Nothing is raised: a policy says what is wrong with it."""
    target = Path(os.path.realpath(path))
    # Whoever can write to the folder can remove the file, so that counts even if there is none.
    for each in (path.parent, target.parent, target):
        try:
            found = each.stat()
        except FileNotFoundError:
            continue
        except OSError as error:
            return Policy(problem=f"{each}: {error.strerror}")
        if found.st_uid != 0 or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return Policy(problem=f"others than root can write to {each}")
    return parse_policy(read_file(str(path))) if os.path.lexists(path) else Policy()
