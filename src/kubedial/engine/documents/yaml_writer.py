"""Writes YAML that Go reads back as the same data."""

import re

import yaml

# Go reads more plain scalars as numbers and booleans than PyYAML does (`y`, `0o7`, `1e3`), so a
# string goes unquoted only if it is plainly a word or a path.
_PLAIN = re.compile(r"[A-Za-z/][A-Za-z0-9_./:-]*(?<!:)")
_KEYWORDS = frozenset({"y", "n", "yes", "no", "on", "off", "true", "false", "null"})


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    plain = _PLAIN.fullmatch(text) and text.lower() not in _KEYWORDS
    style = None if plain else "|" if "\n" in text else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(tuple, yaml.SafeDumper.represent_list)


def to_yaml(data: object) -> str:
    """Return one document in printable ASCII, with the keys in the order given."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=2**20)
