"""Each claim of speed or size, measured beside its baseline."""
