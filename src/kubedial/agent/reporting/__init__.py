"""Everything that talks to the API server, and the agent's metrics."""
