"""Pure decisions about a fleet: who is selected, where each node stands, what happens next."""
