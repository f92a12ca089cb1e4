"""What a fleet consists of: nodes, profiles, their revisions, and which nodes they select."""
