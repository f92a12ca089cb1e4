"""Inspects the kubelet: its process, its files, its endpoints and its log."""
