"""The agent's decisions. They are pure functions of its state, an observation and the spec."""
