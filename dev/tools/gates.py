"""Compare the tables of feature gates with the source of one release, and print what differs.

This is the check for releases of which there is no binary to give to `tools.release`.
"""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from kubedial.engine.loading.gates import GATE_GROUPS
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES, Gate, Stage, read_gates

# The files that declare the gates of a kubelet, in a checkout or in a vendor directory.
_DECLARING = re.compile(
    r"(pkg/features|component-base/(logs/api/v1|\w+/features))/\w*kube_features\.go$"
    r"|client-go/features/known_features\.go$"
)
_CONSTANT = re.compile(r'^\s*(?:const )?(\w+)\s+(?:featuregate\.)?Feature\s*=\s*"(\w+)"', re.M)
# `Name: {...},` where the braces hold one spec, a list of them, or the names of other gates.
_ENTRY = re.compile(r"^\s*(?:\w+\.)?(\w+):\s*\{((?:[^{}]|\{[^{}]*\})*)\},", re.M)
_DEPENDENCIES = re.compile(r"FeatureGateDependencies = map.*?^\}", re.M | re.S)
_STAGES: dict[str, Stage] = {
    "Alpha": "alpha",
    "Beta": "beta",
    "GA": "ga",
    "Deprecated": "deprecated",
}


def upstream_gates(sources: Iterable[str], release: Release) -> dict[str, Gate]:
    """Return the gates that these Go files declare, as they are in `release`."""
    text = re.sub(r"//.*", "", "\n".join(sources))
    for constant, value in re.findall(r"(\w+) = (true|false)$", text, re.M):
        text = text.replace(f"Default: {constant},", f"Default: {value},")
    names = dict(_CONSTANT.findall(text))
    gates = {}
    for constant, body in _ENTRY.findall(text):
        specs = re.findall(r"\{([^{}]*)\}", body) or [body]
        if in_force := [each for each in specs if "PreRelease" in each and _applies(each, release)]:
            name = names.get(constant, constant)
            gates[name] = _gate(name, in_force[-1])
    for constant, body in _ENTRY.findall("".join(_DEPENDENCIES.findall(text))):
        requires = tuple(names.get(each, each) for each in re.findall(r"(\w+)\)?\s*(?:,|$)", body))
        if (name := names.get(constant, constant)) in gates:
            gates[name] = replace(gates[name], requires=requires)
    return gates


def differences(theirs: dict[str, Gate], release: Release) -> Iterator[str]:
    ours = {name: gate for name, gate in read_gates(release).items() if name not in GATE_GROUPS}
    for name in sorted(ours.keys() | theirs.keys()):
        in_source, in_tables = _described(name, theirs), _described(name, ours)
        if in_source != in_tables:
            yield f"{name}: {in_source} in the source, {in_tables} in the tables"


def _applies(spec: str, release: Release) -> bool:
    """Return True if `spec` applies. A component is compatible with the release before its own."""
    previous = Release(release.major, release.minor - 1)
    bounds = {"Version": release, "MinCompatibilityVersion": previous}
    versions = re.findall(r'(\w+):\s*version\.MustParse\("([0-9.]+)"\)', spec)
    return all(Release.parse(version) <= bounds[key] for key, version in versions)


def _gate(name: str, spec: str) -> Gate:
    fields = dict(re.findall(r"(\w+):\s*(?:\w+\.)?(\w+)", spec))
    locked = fields.get("LockToDefault") == "true"
    return Gate(name, _STAGES[fields["PreRelease"]], fields.get("Default") == "true", locked)


def _described(name: str, gates: dict[str, Gate]) -> str:
    """Return the gate as gates.txt writes it, with the prerequisites that can be missing."""
    gate = gates.get(name)
    if gate is None:
        return "absent"
    always_on = {each.name for each in gates.values() if each.locked and each.default}
    requires = "".join(f" +{each}" for each in sorted(set(gate.requires) - always_on))
    return f"{gate.stage},{'on' if gate.default else 'off'}{',locked' * gate.locked}{requires}"


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(each for each in path.rglob("*features.go") if _DECLARING.search(str(each)))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.gates", description=__doc__)
    parser.add_argument("release", choices=list(map(str, RELEASES)))
    parser.add_argument("source", type=Path, nargs="+", help="a checkout of it, or its Go files")
    arguments = parser.parse_args()
    release = Release.parse(arguments.release)
    try:
        sources = [file.read_text() for path in arguments.source for file in _files(path)]
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}")
    theirs = upstream_gates(sources, release)
    if not theirs:
        parser.error("no feature gate is declared there. Name a checkout of kubernetes/kubernetes")
    found = list(differences(theirs, release))
    print("\n".join(found) or f"The tables agree with the source on all {len(theirs)} gates.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
