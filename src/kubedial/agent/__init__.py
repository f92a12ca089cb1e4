"""The daemon on each node. It observes the host, decides, and acts. Start at decide/step.py."""
