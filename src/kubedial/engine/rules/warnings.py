"""Warns where the kubelet starts, but silently does something other than what was written."""

from kubedial.engine.effective import Effective, Setting
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.loading.defaults import LEGACY, LEGACY_DEFAULTS, eviction_defaults
from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.eviction import MERGE_ADVICE
from kubedial.engine.rules.wording import join_words, quote
from kubedial.engine.schema import find_flag
from kubedial.engine.words import format_list

# Go always writes these, so a file that has them all comes from a program such as kubeadm.
# The zeros in such a file are meant as "unset".
_ALWAYS_WRITTEN = (
    ("cpuManagerReconcilePeriod",),
    ("fileCheckFrequency",),
    ("httpCheckFrequency",),
    ("volumeStatsAggPeriod",),
)


def check(config: ConfigView) -> Violations:
    flags = {f"--{name}": Origin("flag", f"--{name}") for name in config.flags}
    generated = _find_generated_files(config)
    for path, settings in config.effective.history.items():
        if len(settings) == 1 and settings[0].origin.kind != "flag":
            continue
        written = [setting for setting in settings if setting.origin.kind != "default"]
        flags |= {s.origin.source: s.origin for s in written if s.origin.kind == "flag"}
        yield from _check_masked(config, path, written)
        yield from _check_zero(path, written, settings[-1], generated)
    for origin in flags.values():
        yield from _check_deprecated(config, origin)
    yield from _check_legacy_defaults(config)
    yield from _check_eviction_defaults(config)


def _check_masked(config: ConfigView, path: FieldPath, written: list[Setting]) -> Violations:
    name = format_path(path)
    for setting in written[:-1]:
        winner = written[-1]
        by_flag = winner.origin.kind == "flag"
        # Overriding the --config file is what drop-ins are for.
        surprising = setting.origin.kind == "file" and (
            by_flag or config.is_drop_in(setting.origin)
        )
        same_layer = setting.origin.source == winner.origin.source
        if not surprising or same_layer or setting.value in (None, winner.value, "0s"):
            continue
        if path == ("logging", "vmodule") and by_flag:
            continue  # That flag adds to the list.
        field = config.schema.field(path)
        hidden = field is None or field.secret or path == ("staticPodURL",)
        outcome = "overrides it" if hidden else f"sets it to {quote(winner.value)}"
        yield Violation(
            "value-masked",
            (name,),
            f"{name} has no effect here: {winner.origin} "
            f"{'removes it' if winner.value is None else outcome}",
            advise_on_masking_flag(winner.origin.source, config.effective)
            if by_flag
            else "Set it in one drop-in only.",
            origin=setting.origin,
        )


def advise_on_masking_flag(source: str, effective: Effective) -> str:
    """Return how to remove a flag that overrides a file, and what else would go with it."""
    from kubedial.engine.redaction import redact_path  # Slow to import.

    name, advice = source.removeprefix("--"), "Remove the flag, which overrides every file"
    flag = find_flag(name)
    if flag is None or flag.edits == "none":
        return f"{advice}."
    only_by_flag = [
        format_path(redact_path(path))
        for path, (*earlier, last) in effective.history.items()
        if last.origin.source == source and last.value is not None
        if not any(each.origin.kind == "file" for each in earlier)
    ]
    keep = f" To keep what else it sets, also set {format_list(only_by_flag)}."
    return f"{advice}: in a profile, add `flags: {{remove: [{name}]}}`.{keep * bool(only_by_flag)}"


def _check_zero(
    path: FieldPath, written: list[Setting], last: Setting, generated: set[str]
) -> Violations:
    if not written or last.origin.kind != "default" or written[-1].value not in (0, "0s", ""):
        return
    zero, name = written[-1], format_path(path)
    undoes = len(written) > 1 and written[-2].value not in (zero.value, last.value, None)
    plainly_unset = zero.value == "" or zero.origin.source in generated
    if last.value and (undoes or not plainly_unset):
        yield Violation(
            "zero-means-default",
            (name,),
            f"{name} is {quote(zero.value)}, which stands for the default, {quote(last.value)}",
            "Remove it, or write the value that you want.",
            origin=zero.origin,
        )


def _find_generated_files(config: ConfigView) -> set[str]:
    histories = (config.effective.history.get(path, ()) for path in _ALWAYS_WRITTEN)
    return set.intersection(*({each.origin.source for each in history} for history in histories))


def _check_deprecated(config: ConfigView, origin: Origin) -> Violations:
    flag = config.schema.flags.get(origin.source.removeprefix("--"))
    if flag and flag.deprecated:
        name = format_path(flag.field)
        yield Violation(
            "flag-deprecated",
            (name,) if name else (),
            f"{origin.source} is deprecated",
            f"Set {name} in a file instead." if name else "Remove it before you upgrade.",
            origin=origin,
        )


def _check_legacy_defaults(config: ConfigView) -> Violations:
    names = [
        format_path(path) for path in LEGACY_DEFAULTS if config.effective.origin(*path) == LEGACY
    ]
    if names:
        values = join_words((f"{name} is {quote(config[name])}" for name in names), "and")
        yield Violation(
            "legacy-defaults",
            tuple(names),
            f"without --config, older defaults leave the kubelet's API open: {values}",
            "Pass a --config file, even one with only a header, or set these fields.",
            origin=LEGACY,
        )


def _check_eviction_defaults(config: ConfigView) -> Violations:
    thresholds = config["evictionHard"]
    defaults = eviction_defaults(config.release)
    missing = [signal for signal in defaults if signal not in thresholds]
    if thresholds:
        # A drop-in that unsets one signal by name does so on purpose.
        origins = {signal: config.effective.origin("evictionHard", signal) for signal in missing}
        missing = [signal for signal, by in origins.items() if not (by and by.kind == "file")]
    if not missing:
        return
    setting = config.setting("evictionHard")
    fix = "Add " + join_words((f"{signal}: {defaults[signal]}" for signal in missing), "and")
    if config.is_release_in("1.33-") and setting and setting.origin.source == config.config_path:
        fix += MERGE_ADVICE
    yield Violation(
        "eviction-defaults-dropped",
        ("evictionHard",),
        f"evictionHard leaves out {join_words(missing, 'and')}, and so turns "
        f"{'that default' if len(missing) == 1 else 'those defaults'} off"
        if thresholds
        else "there are no hard eviction thresholds, so pods can exhaust the node",
        f'{fix}. A threshold of "0%" turns a signal off without this warning.',
    )
