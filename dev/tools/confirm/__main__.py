"""Run every case of cases.txt on real kubelets, and compare with what the rules say."""

import argparse
import os
import sys

from kubedial.engine.release import Release
from kubedial.engine.schema import CHECKED_RELEASES, read_gates
from sandbox import Sandbox
from tools.confirm.bench import Bench, ask_early
from tools.confirm.cases import all_cases


def _compare_gates(bench: Bench, release: Release) -> int:
    ours = {name: (gate.stage, gate.default) for name, gate in read_gates(release).items()}
    theirs = bench.gates(release)
    differing = sorted(n for n in ours.keys() | theirs.keys() if ours.get(n) != theirs.get(n))
    for name in differing:
        print(f"DISAGREES {release} gate {name}: {theirs.get(name)}, not {ours.get(name)}")
    print(f"{release}: {len(differing)} of its {len(theirs)} gates differ from the tables")
    return len(differing)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.confirm", description=__doc__)
    parser.add_argument("releases", nargs="*", type=Release.parse, default=CHECKED_RELEASES)
    parser.add_argument("--match", default="", help="only cases whose rule or text has this in it")
    parser.add_argument("--verbose", action="store_true", help="show each kubelet's last words")
    options = parser.parse_args()
    cases = [case for case in all_cases() if options.match in f"{case.rule} {case}"]
    disagreements = 0
    with Sandbox(f"rules-confirm-{os.getpid()}") as sandbox:
        bench = Bench(sandbox.add_node("bench"))
        for release in options.releases:
            chosen = [case for case in cases if case.applies_to(release)]
            early = agreed = 0
            for case in chosen:
                refusal = ask_early(case, release)
                outcome = refusal or bench.try_case(case, release)
                early += refusal is not None
                agreed += outcome.confirms(case)
                if options.verbose or not outcome.confirms(case):
                    label = "ok" if outcome.confirms(case) else "DISAGREES"
                    print(f"{label} {release} [{case.rule}] {case}\n    {outcome}", flush=True)
            stopping = sum(case.stops for case in chosen)
            print(
                f"{release}: {agreed} of {len(chosen)} agree; {stopping} stop the kubelet, "
                f"{early} of them in its early checks",
                flush=True,
            )
            disagreements += len(chosen) - agreed + _compare_gates(bench, release)
    return 1 if disagreements else 0


if __name__ == "__main__":
    sys.exit(main())
