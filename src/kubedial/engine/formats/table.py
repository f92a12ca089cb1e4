"""The one table of formats."""

from kubedial.engine.formats import nodeadm

FORMATS = (
    # A document goes to the first format that claims it. Those without a `kind` come last.
    nodeadm.FORMAT,
)

WRITABLE = {each.name: each for each in FORMATS if each.write}
"""The formats that `export` writes, by name."""
