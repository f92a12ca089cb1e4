"""Compare the engine with real kubelets: `python -m tools.agree --help`. Needs root."""

import random
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

import sandbox
from kubedial.engine import (
    Effective,
    HostFacts,
    Layers,
    Release,
    load_best_effort,
    schema_for,
    validate,
)
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.loading.gates import is_allowed
from kubedial.engine.loading.merging import go_name
from kubedial.engine.redaction import redact
from kubedial.engine.schema import CHECKED_RELEASES, ZEROS, Field
from tools import cases
from tools.oracle import Verdict, ask

_JUDGED_EARLY = ("failed to validate kubelet flags", "non-positive interval for NewTicker")
_HOST = HostFacts(cgroup_version=2 if Path("/sys/fs/cgroup/cgroup.controllers").exists() else 1)


def compare(layers: Layers, release: Release) -> tuple[Verdict, str]:
    """Return the kubelet's verdict, and how the engine differs from it, if it does."""
    verdict = ask(sandbox.binaries(str(release)) / "kubelet", layers)
    given = msgspec.structs.replace(layers, flags=(*layers.flags, *verdict.added_flags))
    effective = load_best_effort(given, release)
    errors = [finding.message for finding in effective.findings if finding.severity == "error"]
    if verdict.loaded and errors:
        return verdict, f"the kubelet loads it, but the engine says: {errors[0]}"
    if verdict.accepted:
        return verdict, _difference(effective, verdict.internal)
    if errors:
        return verdict, ""
    if not verdict.loaded and not _left_to_validation(effective, verdict):
        return verdict, f"the engine loads it, but the kubelet says: {verdict.error}"
    if all(finding.severity != "error" for finding in validate(given, release, _HOST)):
        return verdict, f"the engine finds no error, but the kubelet says: {verdict.error}"
    return verdict, ""


def _left_to_validation(effective: Effective, verdict: Verdict) -> bool:
    """Return True for an error that the kubelet finds in loading, and the engine in validation."""
    schema, gates = schema_for(effective.release), effective.get("featureGates", default={})
    bad_gate = not all(is_allowed(schema, name, on) for name, on in gates.items())
    return bad_gate or any(text in verdict.error for text in _JUDGED_EARLY)


def _difference(effective: Effective, internal: dict[str, Any]) -> str:
    ours = redact(effective.values)
    theirs = redact(_as_configz(schema_for(effective.release).root, internal))
    # The dump has one masked value for each header, and predates what reservedSystemCPUs rewrites.
    for values in (ours, theirs):
        values["staticPodURLHeader"] = sorted(values.get("staticPodURLHeader", ()))
        for name in ("kubeReserved", "systemReserved") if values.get("reservedSystemCPUs") else ():
            values[name] = {k: v for k, v in values.get(name, {}).items() if k != "cpu"}
    return "; ".join(
        f"{name} is {theirs.get(name)!r} to the kubelet, {ours.get(name)!r} to the engine"
        for name in sorted(ours.keys() | theirs.keys())
        if ours.get(name) != theirs.get(name)
    )


def _as_configz(field: Field, value: Any) -> Any:
    """Return a part of the kubelet's dump, which has Go's names, as /configz shows it."""
    if value is None:
        return None
    if field.element and field.kind == "list":
        return [_as_configz(field.element, item) for item in value]
    if field.kind != "struct":
        return value
    unread, shown = dict(value), {}
    for name, child in field.fields.items():
        held = unread.pop(go_name(name), unread.pop(name, None))
        member = _as_configz(child, held)
        is_empty = (
            member is None if child.pointer else member in (None, ZEROS.get(child.kind), [], {})
        )
        if not (is_empty and child.omit_empty) and not (member is None and child.pointer):
            shown[name] = member
    return shown | {name: held for name, held in unread.items() if name not in HEADER}


def generate(release: Release, seed: int, count: int, exhaustive: bool) -> Iterator[Layers]:
    schema = schema_for(release)
    if exhaustive:
        yield from cases.each_field(schema)
        yield from cases.each_flag(schema)
    for number in range(count):
        chance = random.Random(f"{seed} {release} {number}")
        yield (cases.odd_text if number % 2 else cases.combination)(schema, chance)


def describe(layers: Layers) -> str:
    files = [layers.config, *(layers.drop_ins.files if layers.drop_ins else ())]
    lines = [f"  {file.path}: {file.content.decode()!r}" for file in files if file]
    return "\n".join([*lines, f"  --config-dir: {bool(layers.drop_ins)}, flags: {layers.flags}"])


@click.command()
@click.option("--release", "releases", multiple=True, help="By default, every checked release.")
@click.option("--seed", default=0, show_default=True)
@click.option("--count", default=500, show_default=True, help="Random cases for each release.")
@click.option("--exhaustive/--random-only", default=True, help="Also try each field and flag.")
def main(releases: tuple[str, ...], seed: int, count: int, exhaustive: bool) -> None:
    """Give generated cases to the engine and to real kubelets, and print each disagreement."""
    disagreements = 0
    for release in [Release.parse(text) for text in releases] or CHECKED_RELEASES:
        tally: Counter[str] = Counter()
        for layers in generate(release, seed, count, exhaustive):
            verdict, difference = compare(layers, release)
            if difference:
                click.echo(f"{release}: {difference}\n{describe(layers)}")
            outcome = "with the same values" if verdict.accepted else "refused by both"
            tally["disagreements" if difference else outcome] += 1
        disagreements += tally["disagreements"]
        outcomes = ("with the same values", "refused by both", "disagreements")
        click.echo(f"{release}: " + ", ".join(f"{tally[name]} {name}" for name in outcomes))
    sys.exit(1 if disagreements else 0)


if __name__ == "__main__":
    main()
