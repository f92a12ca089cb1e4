"""Recognises a host on which no agent can live, so that an install leaves it untouched."""

import os
import platform

from kubedial.api.closed_platforms import find_for_host
from kubedial.errors import KubedialError


class ClosedHostError(KubedialError):
    """This host's platform cannot have an agent."""


def require_open_host() -> None:
    try:
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        name = ""
    if closed := find_for_host(name, os.path.lexists):
        raise ClosedHostError(closed.problem, f"Nothing has changed. {closed.advise()}")
