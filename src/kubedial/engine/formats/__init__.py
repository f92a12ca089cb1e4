"""Reads and writes kubelet settings in the files of platforms. `table.py` lists the formats."""
