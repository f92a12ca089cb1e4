"""The engine's result: the configuration that a kubelet ends up with, and why."""

from typing import Any

import msgspec

from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.release import Release
from kubedial.errors import KubedialError


class Setting(msgspec.Struct, frozen=True):
    """What one layer set one value to. A value of None unsets it."""

    value: Any
    origin: Origin


class Effective(msgspec.Struct, frozen=True, kw_only=True):
    release: Release
    values: dict[str, Any]
    """What /configz would hold under `kubeletconfig`. Secrets are not redacted here."""
    history: dict[FieldPath, tuple[Setting, ...]]
    """For each scalar, list or map entry, the layers that set it, lowest first. The last won."""
    gates: dict[str, bool]
    """The final state of every feature gate that the release has."""
    flags: dict[str, str]
    """The flags given that have no field, such as `root-dir`, by name without the dashes."""
    findings: tuple[Finding, ...] = ()
    """The errors and warnings of loading. `validate` adds those of the rules."""
    flag_origins: dict[str, Origin] = {}
    """Where each flag was last given, with or without a field, by name without the dashes."""

    def get(self, *path: str, default: Any = None) -> Any:
        value: Any = self.values
        for key in path:
            if not isinstance(value, dict) or key not in value:
                return default
            value = value[key]
        return value

    def origin(self, *path: str) -> Origin | None:
        """Return where the value at `path` came from. A flag's path is like `("--root-dir",)`."""
        if path and path[0].startswith("--"):
            return self.flag_origins.get(path[0][2:])
        settings = self.history.get(path)
        return settings[-1].origin if settings else None


class LoadError(KubedialError):
    """The kubelet would stop while loading these layers."""

    def __init__(self, findings: tuple[Finding, ...]) -> None:
        first = next(finding for finding in findings if finding.severity == "error")
        super().__init__(first.message, first.fix)
        self.findings = findings
