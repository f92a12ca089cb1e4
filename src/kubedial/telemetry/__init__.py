"""The logs, metrics and health endpoints that the agent and the controller share."""
