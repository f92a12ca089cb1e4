"""Reads files, directories, units and processes into the layers and facts that the engine takes."""
