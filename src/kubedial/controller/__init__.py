"""The daemon for the cluster: observe it, decide, write."""
