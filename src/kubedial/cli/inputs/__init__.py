"""Reads the input that a command's arguments and options name."""
