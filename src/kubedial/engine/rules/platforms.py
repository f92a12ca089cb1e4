"""Adjusts the rules' findings for settings that a platform lays over a base of its own."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kubedial.engine.fieldpaths import format_path, parse_path
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.loading.overlay import Overlay, Platform
from kubedial.engine.rules.config_view import ConfigView, Violation
from kubedial.engine.rules.eviction import MERGE_ADVICE
from kubedial.engine.rules.wording import join_words


def judge_over_base(
    finding: Finding, violation: Violation, config: ConfigView, overlay: Overlay
) -> Finding | None:
    """Return the finding with the base's part in it, or None if it is only a guess.

    An error that depends on a value that we do not know becomes a warning.
    """
    platform = overlay.platform
    if violation.rule == "flag-deprecated" and violation.fields and not platform.takes_fields:
        return None
    if violation.rule == "flag-deprecated" and _is_made_from_key(finding.origin, overlay):
        return None
    # Many platforms have no key for that field, while all can take more thresholds.
    finding = replace(finding, fix=finding.fix.replace(MERGE_ADVICE, ""))
    inherited = {name: _find_origins(config, name) for name in violation.fields}
    inherited = {name: origins for name, origins in inherited.items() if not config.setting(name)}
    unknown = [name for name, origins in inherited.items() if _is_unknown(origins, platform)]
    unknown += [n for n in violation.fields if n not in unknown and _overlaps(n, overlay.unknown)]
    if unknown and finding.severity != "error":
        return None
    if unknown:
        names = join_words(unknown, "or")
        message = f"{finding.message}, unless {platform.name} gives {names} another value"
        finding = replace(finding, severity="warning", message=message)
    elif of_base := [name for name, origins in inherited.items() if platform.origin in origins]:
        message = f"{finding.message} ({platform.name} sets {join_words(of_base, 'and')})"
        advice = platform.unset_advice if finding.rule == "setting-conflict" else ""
        fix = f"{finding.fix} {advice}".strip()
        finding = replace(finding, message=message, fix=fix)
    if finding.origin and finding.origin.kind == "flag" and not finding.origin.file:
        return replace(finding, origin=config.effective.origin(finding.origin.source))
    return finding


def find_masked_values(config: ConfigView, platform: Platform) -> Iterator[Finding]:
    """Yield a warning for each value in a file that a flag of the platform overrides."""
    for path, (*earlier, last) in config.effective.history.items():
        written = [each for each in earlier if each.origin.kind == "file"]
        if last.origin == platform.flag_origin and written and written[-1].value != last.value:
            message = f"{format_path(path)} has no effect: a flag of {platform.name} overrides it"
            fix = "Give it as a flag instead, which replaces that one."
            yield Finding.warning("value-masked", message, fix, written[-1].origin, path)


def _is_made_from_key(flag: Origin | None, overlay: Overlay) -> bool:
    """Return True if the platform makes the flag from a key with another name, such as `taints`."""
    name = flag.source if flag else ""
    return name.removeprefix("--") not in overlay.spellings.get(name, name)


def _find_origins(config: ConfigView, name: str) -> set[Origin]:
    path, history = parse_path(name), config.effective.history
    return {settings[-1].origin for key, settings in history.items() if key[: len(path)] == path}


def _overlaps(name: str, paths: Sequence[FieldPath]) -> bool:
    field = parse_path(name)
    return any(path[: len(field)] == field[: len(path)] for path in paths)


def _is_unknown(origins: set[Origin], platform: Platform) -> bool:
    is_listed = not origins.isdisjoint((platform.origin, platform.flag_origin))
    return platform.example_origin in origins or not (is_listed or platform.is_base_complete)
