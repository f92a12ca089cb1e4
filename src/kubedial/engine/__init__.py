"""What will the kubelet make of these layers? Pure functions; see docs/reference/python.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kubedial.engine.difference import Change as Change
    from kubedial.engine.difference import diff as diff
    from kubedial.engine.effective import Effective as Effective
    from kubedial.engine.effective import LoadError as LoadError
    from kubedial.engine.effective import Setting as Setting
    from kubedial.engine.facts import HostFacts as HostFacts
    from kubedial.engine.fieldpaths import format_path as format_path
    from kubedial.engine.fieldpaths import parse_path as parse_path
    from kubedial.engine.findings import Finding as Finding
    from kubedial.engine.findings import Origin as Origin
    from kubedial.engine.layers import DropInFolder as DropInFolder
    from kubedial.engine.layers import File as File
    from kubedial.engine.layers import Layers as Layers
    from kubedial.engine.loading import load as load
    from kubedial.engine.loading import load_best_effort as load_best_effort
    from kubedial.engine.redaction import redact as redact
    from kubedial.engine.release import Release as Release
    from kubedial.engine.schema import schema_for as schema_for
    from kubedial.engine.validation import validate as validate

# Imported on first use: every command passes through this package, and few need all of it.
_MODULES = {
    "difference": ("Change", "diff"),
    "effective": ("Effective", "LoadError", "Setting"),
    "facts": ("HostFacts",),
    "fieldpaths": ("format_path", "parse_path"),
    "findings": ("Finding", "Origin"),
    "layers": ("DropInFolder", "File", "Layers"),
    "loading": ("load", "load_best_effort"),
    "redaction": ("redact",),
    "release": ("Release",),
    "schema": ("schema_for",),
    "validation": ("validate",),
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.
    __all__ = sorted(name for names in _MODULES.values() for name in names)

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
