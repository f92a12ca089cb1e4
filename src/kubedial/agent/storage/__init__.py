"""Keeps the agent's state on disk, so that it survives a power cut."""
