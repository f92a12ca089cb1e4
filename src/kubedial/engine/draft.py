"""A configuration part of the way through loading, with everything that was said of each value."""

from typing import Any

from kubedial.engine.effective import Setting
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.schema import Field

ZEROS: dict[str, Any] = {
    "bool": False,
    "string": "",
    "int32": 0,
    "int64": 0,
    "uint32": 0,
    "float64": 0,
    "duration": "0s",
    "duration-or-int": 0,
    "quantity": "0",
}
"""Go's zero value of each kind of scalar, as /configz prints it."""


class Draft:
    """Stands for the kubelet's Go struct. Values are spelt as in /configz, and never changed."""

    def __init__(self) -> None:
        self.leaves: dict[FieldPath, Setting] = {}
        """Scalars and lists."""
        self.maps: dict[FieldPath, dict[str, Setting]] = {}
        """Maps that exist, even if empty. An optional struct that exists has an entry too."""
        self.history: dict[FieldPath, list[Setting]] = {}

    def get(self, *path: str) -> Any:
        setting = self.leaves.get(path)
        return setting.value if setting else None

    def entries(self, *path: str) -> dict[str, Any]:
        return {key: setting.value for key, setting in self.maps.get(path, {}).items()}

    def set(self, path: FieldPath, value: Any, origin: Origin) -> None:
        self.leaves[path] = self.record(path, Setting(value, origin))

    def amend(self, path: FieldPath, value: Any) -> None:
        """Change a value without a new word on it: it is what the same layer meant."""
        self.set(path, value, self.history[path].pop().origin)

    def set_entry(self, path: FieldPath, key: str, value: Any, origin: Origin) -> None:
        self.maps.setdefault(path, {})[key] = self.record((*path, key), Setting(value, origin))

    def remove_entry(self, path: FieldPath, key: str, origin: Origin) -> None:
        self.maps.get(path, {}).pop(key, None)
        self.record((*path, key), Setting(None, origin))

    def remove(self, field: Field, origin: Origin) -> None:
        """Unset a field, and whatever it holds."""
        for child in field.fields.values():
            if child.fields or child.path in self.leaves:
                self.remove(child, origin)
        for key in self.maps.pop(field.path, {}):
            self.record((*field.path, key), Setting(None, origin))
        if field.kind not in ("map", "struct"):
            self.leaves.pop(field.path, None)
            self.record(field.path, Setting(None, origin))

    def record(self, path: FieldPath, setting: Setting) -> Setting:
        self.history.setdefault(path, []).append(setting)
        return setting

    def copy(self) -> "Draft":
        twin = Draft()
        twin.leaves = dict(self.leaves)
        twin.maps = {path: dict(entries) for path, entries in self.maps.items()}
        twin.history = {path: list(settings) for path, settings in self.history.items()}
        return twin

    def adopt_history(self, history: dict[FieldPath, list[Setting]]) -> None:
        """Take over another draft's history, and make each value's own setting its last word."""
        self.history = history
        current = dict(self.leaves)
        for path, entries in self.maps.items():
            current.update({(*path, key): setting for key, setting in entries.items()})
        for path, setting in current.items():
            said = history.setdefault(path, [])
            if said and said[-1].origin == setting.origin:
                said.pop()
            said.append(setting)

    def as_configz(self, struct: Field) -> dict[str, Any]:
        """What Go's JSON encoder makes of this struct."""
        values = {}
        for name, field in struct.fields.items():
            value = self._shown(field)
            if value is not None and (value or field.pointer or not field.omit_empty):
                values[name] = value
        return values

    def _shown(self, field: Field) -> Any:
        if field.kind == "struct":
            exists = not field.pointer or field.path in self.maps
            return self.as_configz(field) if exists else None
        if field.kind == "map":
            entries = self.maps.get(field.path)
            return {key: entries[key].value for key in sorted(entries)} if entries else None
        if setting := self.leaves.get(field.path):
            return list(setting.value) if field.kind == "list" else setting.value
        return None if field.pointer else ZEROS.get(field.kind)
