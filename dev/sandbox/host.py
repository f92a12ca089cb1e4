"""What the sandbox asks of the machine it runs on."""

import os
import platform


def why_unavailable() -> str | None:
    """Return the reason why this process cannot run a sandbox, or None if it can."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return (
            "the sandbox's Kubernetes binaries exist only for x86-64 Linux, "
            f"and this is {platform.machine()} {platform.system()}"
        )
    if os.geteuid() != 0:
        return "the sandbox needs root, to create namespaces and cgroups"
    return None
