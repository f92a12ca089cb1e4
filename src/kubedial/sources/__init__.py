"""Files, folders, units and processes, read into the layers that the engine takes."""
