"""Checks and converts profiles, live nodes' settings and files. It does no I/O.

A function that has something to tell the operator returns it as notes, for the command to print.
"""
