"""Builds the self-contained bundle and the container image, without Docker or root."""
