"""Says what profiles do to a kubelet's flags. All results have secrets redacted."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import msgspec

from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.layers import Layers
from kubedial.engine.loading.flag_edits import find_flag_edits, flag_path, select_flag_edits
from kubedial.engine.loading.flags import locate_flag, split_flags
from kubedial.engine.redaction import redact_flag


class FlagChange(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    flag: str
    """With its dashes."""
    action: Literal["Remove", "Set", "Restore"]
    """With Restore, no profile edits the flag any more."""
    before: str | None
    after: str | None
    """None if the kubelet does not get the flag. Repeats of it are joined with commas."""
    origins: tuple[Origin, ...] = ()
    """Each place where the node's own command line has the flag."""
    profile: str = ""


def diff_flag_edits(
    before: Layers, after: Layers, profiles: Mapping[FieldPath, str]
) -> Iterator[FlagChange]:
    """Yield each flag that our drop-in edits in another way, even one that the node lacks."""
    old, new = find_flag_edits(before), find_flag_edits(after)
    for name in sorted({name for name, _ in old.items() ^ new.items()}):
        given = [each for each in split_flags(after.flags) if each.name == name]
        yield FlagChange(
            flag=f"--{name}",
            action="Restore" if name not in new else "Remove" if new[name] is None else "Set",
            before=_find_value(name, before, old),
            after=_find_value(name, after, new),
            origins=tuple(dict.fromkeys(locate_flag(each, after) for each in given)),
            profile=profiles.get(flag_path(name), ""),
        )


def _find_value(name: str, layers: Layers, edits: Mapping[str, str | None]) -> str | None:
    given = [each.value for each in split_flags(layers.flags) if each.name == name]
    values = [each for each in ([edits[name]] if name in edits else given) if each is not None]
    return ",".join(redact_flag(name, each) for each in values) if values else None


def build_flags_spec(values: Mapping[FieldPath, Any]) -> dict[str, Any]:
    """Return the flags among a drop-in's values in the form of a profile's `spec.flags`."""
    edits = select_flag_edits(values)
    spec = {
        "remove": [name for name, value in edits.items() if value is None],
        "set": {name: redact_flag(name, str(v)) for name, v in edits.items() if v is not None},
    }
    return {key: part for key, part in spec.items() if part}
