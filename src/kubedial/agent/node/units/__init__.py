"""Works with systemd: the kubelet's unit, kubedial's own units, and the fallback."""
