"""Inspects the node's pods through the container runtime and the kernel."""
