"""Generated kubelet inputs: every field and flag by itself, and seeded combinations of them."""

import json
import random
from collections.abc import Iterator
from typing import Any

from kubedial.engine.documents.yaml_writer import to_yaml
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.schema import ZEROS, Field, Flag, Schema
from tools.samples import FLAG_VALUES, ODD_FLAG_VALUES, PREREQUISITES, YAML_PIECES, values_for

CONFIG = "/etc/kubernetes/kubelet/config.yaml"
DIRECTORY = "/etc/kubernetes/conf.d"

_DROP_IN_NAMES = ("10.conf", "9.conf", "10-a.conf", "10-a/z.conf", ".a.conf", "Z.conf", "b.yaml")
# The oracle needs the first of these for itself. The others make the kubelet read the host or exit.
_UNTESTABLE_FLAGS = frozenset(
    {"config", "config-dir", "cert-dir", "lock-file", "help", "version", "cloud-provider"}
    | {"cloud-config", "image-credential-provider-bin-dir", "image-credential-provider-config"}
)
_WRONG_VALUES: tuple[Any, ...] = ("5", 5, 5.0, 1.5, True, [], {}, ["a"], {"a": 1}, 2**31, -1, "")


def layers_of(config: str | None, drop_ins: dict[str, str] | None, flags: list[str]) -> Layers:
    files = tuple(
        File(f"{DIRECTORY}/{name}", text.encode()) for name, text in (drop_ins or {}).items()
    )
    return Layers(
        config=None if config is None else File(CONFIG, config.encode()),
        drop_ins=None if drop_ins is None else DropInFolder(DIRECTORY, files),
        flags=tuple(flags),
    )


def settable_fields(schema: Schema) -> list[Field]:
    """Return the scalars, lists and maps."""
    return [f for f in schema.walk() if f.kind != "struct" and schema.field(f.path) is f]


def each_field(schema: Schema) -> Iterator[Layers]:
    """Yield each field in the base, then overridden, zeroed and unset by a drop-in."""
    for field in settable_fields(schema):
        first, second = (values_for(field) * 2)[:2]
        zero = ZEROS.get(field.kind, [] if field.kind == "list" else {})
        base = to_yaml(_with(_base_for(field, schema), field.path, first))
        yield layers_of(base, None, [])
        yield layers_of(to_yaml(_with(_base_for(field, schema), field.path, zero)), None, [])
        for value in (second, zero, None):
            yield layers_of(base, {"a.conf": to_yaml(_with(HEADER, field.path, value))}, [])


def each_flag(schema: Schema) -> Iterator[Layers]:
    """Yield each flag over a file that sets its field, and given twice without a file."""
    for flag in _flags(schema):
        field = schema.field(flag.field) if flag.field else None
        base = (
            _with(_base_for(field, schema), field.path, values_for(field)[0]) if field else HEADER
        )
        first, second = (_flag_values(flag, schema) * 2)[:2]
        yield layers_of(to_yaml(base), None, [f"--{flag.name}={second}"])
        yield layers_of(None, None, [f"--{flag.name}={first}", f"--{flag.name}={second}"])


def combination(schema: Schema, chance: random.Random) -> Layers:
    """Return a base, drop-ins and flags that set the same few fields, sometimes wrongly."""
    fields = settable_fields(schema)
    compound = [field for field in fields if field.element or field.default is None]
    chosen = chance.sample(fields, 3) + chance.sample(compound, 2)
    base: dict[str, Any] = dict(HEADER)
    for field in chosen:
        base = _base_for(field, schema, base)
    names = chance.sample(_DROP_IN_NAMES, chance.randrange(4))
    flags = [flag for flag in _flags(schema) if any(flag.field == f.path for f in chosen)] * 2
    flags = [f for f in [*flags, chance.choice(_flags(schema))] if chance.random() < 0.25]
    return layers_of(
        _document(base, chosen, chance) if chance.random() < 0.9 else None,
        {n: _document(HEADER, chosen, chance) for n in names} if chance.random() < 0.85 else None,
        [word for flag in flags for word in _flag_words(flag, schema, chance)],
    )


def odd_text(schema: Schema, chance: random.Random) -> Layers:
    """Return layers with awkward YAML, numbers, durations, quantities or flags."""
    yaml = "".join(chance.choices(YAML_PIECES, k=chance.choice((1, 1, 2, 2, 3, 5))))
    number = "".join(chance.choices([*"0015.", "1024", "000", "-", "+"], k=chance.randint(1, 4)))
    duration = number + chance.choice(("s", "m", "h", "ms", "us", "ns", "h3m", "", "d", "µs"))
    quantity = number + chance.choice((*"numkMGTPEK", "", "Ki", "Mi", "Gi", "Ei", "e3", "E-2"))
    header = to_yaml(HEADER)
    text = header + chance.choice(
        (
            f"clusterDomain: {yaml}\n",
            f"clusterDNS: [{yaml}]\n",
            f"maxOpenFiles: {yaml}\n",
            f"runtimeRequestTimeout: '{duration}'\n",
            f"reservedMemory: [{{limits: {{memory: {quantity}}}}}]\n",
            f"reservedMemory: [{{limits: {{memory: '{quantity}'}}}}]\n",
            f"kubeReserved:\n  {yaml}: a\n",
            f"a: &a {{x: p, z: q}}\nkubeReserved:\n  x: r\n  {yaml}\n",
            yaml,
        )
    )
    if chance.random() < 0.2:
        flag = chance.choice([flag for flag in _flags(schema) if flag.kind in ODD_FLAG_VALUES])
        words = [f"--{flag.name}={chance.choice(ODD_FLAG_VALUES[flag.kind])}" for _ in range(2)]
        return layers_of(header, None, words[: chance.choice((1, 1, 2))])
    return (
        layers_of(text, None, [])
        if chance.random() < 0.7
        else layers_of(header, {"a.conf": text}, [])
    )


def _flags(schema: Schema) -> list[Flag]:
    return [flag for flag in schema.flags.values() if flag.name not in _UNTESTABLE_FLAGS]


def _flag_values(flag: Flag, schema: Schema) -> list[str]:
    field = schema.field(flag.field)
    if flag.kind in FLAG_VALUES and (
        flag.kind not in ("string", "int32", "int64", "duration") or not flag.field
    ):
        return list(FLAG_VALUES[flag.kind])
    assert field is not None
    separator = "<" if flag.kind == "thresholds" else "="
    return [
        ",".join(f"{key}{separator}{entry}" for key, entry in value.items())
        if isinstance(value, dict)
        else ",".join(map(str, value if isinstance(value, list) else [value]))
        for value in values_for(field)
    ]


def _flag_words(flag: Flag, schema: Schema, chance: random.Random) -> list[str]:
    name = "--" + (flag.name.replace("-", "_") if chance.random() < 0.1 else flag.name)
    value = chance.choice(_flag_values(flag, schema)) if chance.random() < 0.9 else ""
    if chance.random() < 0.7:
        return [f"{name}={value}"]
    return [name] if flag.kind == "bool" else [name, value]


def _base_for(field: Field, schema: Schema, base: dict[str, Any] = HEADER) -> dict[str, Any]:
    """Return `base` with whatever this field needs in order to pass validation."""
    for name, value in PREREQUISITES.get(format_path(field.path), {}).items():
        is_gate = name[0].isupper()
        if not is_gate or name in schema.gates:
            base = _with(base, ("featureGates", name) if is_gate else (name,), value)
    return base


def _with(config: Any, path: tuple[str, ...], value: Any) -> Any:
    if not path:
        return value
    config = config if isinstance(config, dict) else {}
    return config | {path[0]: _with(config.get(path[0]), path[1:], value)}


def _document(config: dict[str, Any], fields: list[Field], chance: random.Random) -> str:
    for field in fields:
        if chance.random() < 0.6:
            config = _with(config, *_assignment(field, chance))
    if chance.random() < 0.02:
        config = _with(config, (chance.choice(list(HEADER)),), chance.choice((None, "v1", 3)))
    repeated = (
        _with({}, *_assignment(chance.choice(fields), chance)) if chance.random() < 0.06 else {}
    )
    if chance.random() < 0.3:
        return json.dumps(config)[:-1] + (", " + json.dumps(repeated)[1:] if repeated else "}")
    return to_yaml(config) + (to_yaml(repeated) if repeated else "")


def _assignment(field: Field, chance: random.Random) -> tuple[tuple[str, ...], Any]:
    path, value, roll = field.path, chance.choice(values_for(field)), chance.random()
    if roll < 0.08:
        path, value = path[: chance.randint(1, len(path))], None
    elif roll < 0.18:
        value = ZEROS.get(field.kind, [] if field.kind == "list" else {})
    elif roll < 0.20:
        value = chance.choice(_WRONG_VALUES)
    elif roll < 0.35 and isinstance(value, dict):
        value = value | {chance.choice(list(value)): None}
    elif roll < 0.35 and isinstance(value, list):
        item = value[0]
        value = [item | {chance.choice(list(item)): None} if isinstance(item, dict) else None]
    if chance.random() < 0.12:
        index = chance.randrange(len(path))
        key = path[index]
        misspelt = chance.choice((key.lower(), key.upper(), key[0].upper() + key[1:], key[:-1]))
        path = (*path[:index], misspelt, *path[index + 1 :])
    return path, value
