"""Compare a kubelet binary with the tables in engine/data, and print what differs.

To add a release, give it a row in releases.txt, run this on its kubelet, and change the tables
until nothing is printed. Defaults are left to the comparison of loading with real kubelets.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kubedial.engine import tables
from kubedial.engine.release import Release
from kubedial.engine.rules.serving import CIPHER_SUITES
from kubedial.engine.schema import RELEASES, Schema, read_gates, schema_for
from tools import oracle
from tools.go_types import json_fields

# --help's word for a flag's value, where ours differs. Several of ours share one of its.
_HELP_TYPES = {
    "bool": ("", "RuntimeDefault"),
    "gates": ("mapStringBool",),
    "headers": ("colonSeparatedMultimapStringString",),
    "int32s": ("int32Slice",),
    "int64": ("int",),
    "labels": ("mapStringString",),
    "level": ("Level",),
    "map": ("mapStringString",),
    "option": ("mapStringString",),
    "taints": ("[]v1.Taint",),
    "thresholds": ("mapStringString",),
    "version": ("version[=true]",),
    "vmodule": ("pattern=N,...",),
}


def differences(kubelet: Path) -> list[str]:
    schema = schema_for(Release.parse(_output(kubelet, "--version").split()[-1]))
    usage = _output(kubelet, "--help")
    ciphers = dict.fromkeys(re.findall(r"\bTLS_\w+", usage), "known")
    return [
        *_fields(kubelet, schema),
        *_flags(usage, schema),
        *_gates(kubelet, usage, schema),
        *_compare("cipher suite", dict.fromkeys(CIPHER_SUITES, "known"), ciphers),
    ]


def _output(kubelet: Path, flag: str) -> str:
    return subprocess.run([kubelet, flag], capture_output=True, text=True, check=True).stdout


def _compare(what: str, ours: Mapping[str, str], theirs: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) != theirs.get(name):
            in_binary, in_tables = theirs.get(name, "absent"), ours.get(name, "absent")
            yield f"{what} {name}: {in_binary} in the binary, {in_tables} in the tables"


def _fields(kubelet: Path, schema: Schema) -> Iterator[str]:
    ours = {".".join(f.path): f.type + " kept" * (not f.omit_empty) for f in schema.walk()}
    theirs = {
        field.name.replace("[]", ""): field.type + " kept" * (not field.omit_empty)
        for field in json_fields(kubelet, "EnableServer", 'json:"enableServer,omitempty"')
    }
    yield from _compare("field", ours, theirs)
    if ours.keys() == theirs.keys():
        misplaced = (name for name, other in zip(theirs, ours, strict=True) if name != other)
        if name := next(misplaced, None):
            yield f"field {name}: earlier in the binary than in the tables"


def _flags(usage: str, schema: Schema) -> Iterator[str]:
    entry = r"(?m)^  (?:-\w, |    )--(\S+) ?(\S*)(.*(?:\n {7,}.*)*)"
    theirs = {}
    for name, word, text in re.findall(entry, usage):
        flag = schema.flags.get(name)
        kind = flag.kind if flag and word in _HELP_TYPES.get(flag.kind, ()) else word or "bool"
        theirs[name] = kind + " deprecated" * ("(DEPRECATED" in text)
    ours = {name: f.kind + " deprecated" * f.deprecated for name, f in schema.flags.items()}
    return _compare("flag", ours, theirs)


def _gates(kubelet: Path, usage: str, schema: Schema) -> Iterator[str]:
    """Yield the differences in feature gates.

    --help lists only alpha and beta gates, so others are found by trying the names that we know.
    New ones, and the default of one that is not locked, show only on a running kubelet, where
    `python -m tools.confirm` checks them.
    """
    listed = re.findall(r"(\w+)=true\|false \((\w+) - default=(\w+)\)", usage)
    stages = {name: stage.lower() for name, stage, _ in listed}
    defaults = {name: default == "true" for name, _, default in listed}
    earlier = RELEASES[max(RELEASES.index(schema.release) - 1, 0)]
    names = {*stages, *schema.gates, *read_gates(earlier)}
    locked: dict[str, bool] = {}
    for value in (True, False):
        trying = set(names)
        while True:
            log = _set_gates(kubelet, trying, value)
            unknown = set(re.findall(r"unrecognized feature gate: (\w+)", log))
            refused = set(re.findall(r"cannot set feature gate (\w+) to", log))
            warned = re.findall(r"Setting (GA|deprecated) feature gate (\w+)", log)
            stages |= {name: stage.lower() for stage, name in warned}
            locked |= dict.fromkeys(refused, not value)
            names -= unknown
            trying -= unknown | refused
            if not unknown and not refused:
                break
    known = {name: gate.default for name, gate in schema.gates.items()} | defaults | locked
    theirs = {name: _step(stages[name], known.get(name), name in locked) for name in names}
    ours = {name: _step(g.stage, g.default, g.locked) for name, g in schema.gates.items()}
    return _compare("gate", ours, theirs)


def _set_gates(kubelet: Path, names: Iterable[str], value: bool) -> str:
    gates = ",".join(f"{name}={value}" for name in names)
    # A verdict has only the error, and a gate's stage is in the warnings before it.
    with tempfile.TemporaryDirectory() as directory:
        return oracle.log_of(kubelet, [f"--feature-gates={gates}"], Path(directory))


def _step(stage: str, default: bool | None, locked: bool) -> str:
    """Return a gate's stage as gates.txt writes it."""
    value = tables.NOTHING if default is None else "on" if default else "off"
    return f"{stage},{value}{',locked' * locked}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.release", description=__doc__)
    parser.add_argument("kubelet", type=Path, help="the binary; it is never allowed to start")
    found = differences(parser.parse_args().kubelet)
    print("\n".join(found) or "The tables agree with this binary.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
