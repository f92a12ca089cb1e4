"""The sweep: extreme values of every field and gate, tried on real nodes. See docs/sweep.md."""
