"""How the commands get their input, from files and from a cluster."""
