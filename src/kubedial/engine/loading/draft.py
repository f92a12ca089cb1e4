"""A configuration that is being loaded, with the history of each value."""

from typing import Any

from kubedial.engine.effective import Setting
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.schema import Field


class Draft:
    """Models the kubelet's Go struct. Values are spelt as in /configz, and are never mutated."""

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
        """Change a value without adding to its history, because it is what the same layer meant."""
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
        copied = Draft()
        copied.leaves = dict(self.leaves)
        copied.maps = {path: dict(entries) for path, entries in self.maps.items()}
        copied.history = {path: list(settings) for path, settings in self.history.items()}
        return copied

    def adopt_history(self, history: dict[FieldPath, list[Setting]]) -> None:
        """Take over another draft's history, and end each value's history with its own setting."""
        self.history = history
        current = dict(self.leaves)
        for path, entries in self.maps.items():
            current.update({(*path, key): setting for key, setting in entries.items()})
        for path, setting in current.items():
            earlier = history.setdefault(path, [])
            if earlier and earlier[-1].origin == setting.origin:
                earlier.pop()
            earlier.append(setting)

    def as_configz(self, struct: Field) -> dict[str, Any]:
        """Return what Go's JSON encoder makes of this struct."""
        values = ((name, field, self._encode(field)) for name, field in struct.fields.items())
        return {name: value for name, field, value in values if field.is_encoded(value)}

    def _encode(self, field: Field) -> Any:
        if field.kind == "struct":
            exists = not field.pointer or field.path in self.maps
            return self.as_configz(field) if exists else None
        if field.kind == "map":
            entries = self.maps.get(field.path)
            return {key: entries[key].value for key in sorted(entries)} if entries else None
        if setting := self.leaves.get(field.path):
            return list(setting.value) if field.kind == "list" else setting.value
        return field.zero
