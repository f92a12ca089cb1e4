"""A real Kubernetes cluster on one Linux machine, for the demo, the tests and the benchmarks."""

from sandbox.cluster import Sandbox
from sandbox.errors import SandboxError
from sandbox.host import why_unavailable
from sandbox.image import IMAGE
from sandbox.node import Node
from sandbox.processes import Daemon
from sandbox.releases import binaries
from sandbox.waiting import wait_for

__all__ = [
    "IMAGE",
    "Daemon",
    "Node",
    "Sandbox",
    "SandboxError",
    "binaries",
    "wait_for",
    "why_unavailable",
]
