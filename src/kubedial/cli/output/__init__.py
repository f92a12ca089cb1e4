"""Prints the commands' results."""
