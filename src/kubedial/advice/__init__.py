"""Advises on reservations and eviction thresholds, from what the hosts use. Pure."""
