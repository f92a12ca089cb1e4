"""The pages of docs/reference that describe kubedial itself. `tools.docs` writes them."""
