"""The daemon on each node: observe the host, decide, act."""
