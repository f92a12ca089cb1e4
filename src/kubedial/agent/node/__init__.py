"""Everything that reads or changes the host."""
