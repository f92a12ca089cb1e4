"""Works out what a change of configuration would do to a node, and whether it is safe."""
