"""What will the kubelet make of these layers? Pure functions; see docs/python-api.md."""
