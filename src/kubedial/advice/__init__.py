"""Advises on reservations, from what the hosts use, and on hardening. Pure."""
