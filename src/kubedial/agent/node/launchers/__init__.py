"""The ways in which a node starts its kubelet. `launcher.py` has the protocol that hides them."""
