"""Warnings: the kubelet starts, and silently does something other than what was written."""

from kubedial.engine.defaults import LEGACY, LEGACY_DEFAULTS, eviction_defaults
from kubedial.engine.effective import Setting
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.rules.subject import Problem, Problems, Subject
from kubedial.engine.rules.wording import joined, quote

# Go cannot leave these out, so a file that has them all was written by a program such as kubeadm,
# and its zeros mean "unset" to their author too.
_ALWAYS_WRITTEN = (
    ("cpuManagerReconcilePeriod",),
    ("fileCheckFrequency",),
    ("httpCheckFrequency",),
    ("volumeStatsAggPeriod",),
)


def check(config: Subject) -> Problems:
    flags = {f"--{name}": Origin("flag", f"--{name}") for name in config.flags}
    generated = _generated_files(config)
    for path, settings in config.effective.history.items():
        if len(settings) == 1 and settings[0].origin.kind != "flag":
            continue
        written = [setting for setting in settings if setting.origin.kind != "default"]
        flags |= {s.origin.source: s.origin for s in written if s.origin.kind == "flag"}
        yield from _masked(config, path, written)
        yield from _zero(path, written, settings[-1], generated)
    for origin in flags.values():
        yield from _deprecated(config, origin)
    yield from _legacy_defaults(config)
    yield from _eviction_defaults(config)


def _masked(config: Subject, path: FieldPath, written: list[Setting]) -> Problems:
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
        yield Problem(
            "value-masked",
            (name,),
            f"{name} has no effect here: {winner.origin} "
            f"{'removes it' if winner.value is None else outcome}",
            "Remove the flag, which beats every file."
            if by_flag
            else "Set it in one drop-in only.",
            origin=setting.origin,
        )


def _zero(path: FieldPath, written: list[Setting], last: Setting, generated: set[str]) -> Problems:
    if not written or last.origin.kind != "default" or written[-1].value not in (0, "0s", ""):
        return
    zero, name = written[-1], format_path(path)
    undoes = len(written) > 1 and written[-2].value not in (zero.value, last.value, None)
    plainly_unset = zero.value == "" or zero.origin.source in generated
    if last.value and (undoes or not plainly_unset):
        yield Problem(
            "zero-means-default",
            (name,),
            f"{name} is {quote(zero.value)}, which stands for the default, {quote(last.value)}",
            "Remove it, or write the value that you want.",
            origin=zero.origin,
        )


def _generated_files(config: Subject) -> set[str]:
    histories = (config.effective.history.get(path, ()) for path in _ALWAYS_WRITTEN)
    return set.intersection(*({each.origin.source for each in said} for said in histories))


def _deprecated(config: Subject, origin: Origin) -> Problems:
    flag = config.schema.flags.get(origin.source.removeprefix("--"))
    if flag and flag.deprecated:
        name = format_path(flag.field)
        yield Problem(
            "flag-deprecated",
            (name,) if name else (),
            f"{origin.source} is deprecated",
            f"Set {name} in a file instead." if name else "Remove it before a release does.",
            origin=origin,
        )


def _legacy_defaults(config: Subject) -> Problems:
    names = [
        format_path(path) for path in LEGACY_DEFAULTS if config.effective.origin(*path) == LEGACY
    ]
    if names:
        values = joined((f"{name} is {quote(config[name])}" for name in names), "and")
        yield Problem(
            "legacy-defaults",
            tuple(names),
            f"without --config, older defaults open the kubelet's API: {values}",
            "Pass a --config file, even one with only a header, or set these fields.",
            origin=LEGACY,
        )


def _eviction_defaults(config: Subject) -> Problems:
    thresholds = config["evictionHard"]
    defaults = eviction_defaults(config.release)
    missing = [signal for signal in defaults if signal not in thresholds]
    if thresholds:
        # A drop-in that unsets one signal by name means it.
        origins = {signal: config.effective.origin("evictionHard", signal) for signal in missing}
        missing = [signal for signal, by in origins.items() if not (by and by.kind == "file")]
    if not missing:
        return
    setting = config.setting("evictionHard")
    fix = "Add " + joined((f"{signal}: {defaults[signal]}" for signal in missing), "and")
    if config.within("1.33-") and setting and setting.origin.source == config.config_path:
        fix += ", or set mergeDefaultEvictionSettings to true in this file"
    yield Problem(
        "eviction-defaults-dropped",
        ("evictionHard",),
        f"evictionHard leaves out {joined(missing, 'and')}, and so turns "
        f"{'that default' if len(missing) == 1 else 'those defaults'} off"
        if thresholds
        else "there are no hard eviction thresholds, so pods can exhaust the node",
        f'{fix}. A threshold of "0%" says that you want it off.',
    )
