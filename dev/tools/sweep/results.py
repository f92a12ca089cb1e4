"""What came of each profile, kept in a file so that a sweep can be resumed."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path

import msgspec

from kubedial.errors import UsageError
from tools.sweep.cases import Case


class Outcome(StrEnum):
    INVALID = "invalid"
    REFUSED = "refused"
    HELD = "held"
    UNDONE = "undone"
    PROMOTED = "promoted"
    WRONG = "wrong"


class Result(msgspec.Struct, frozen=True, kw_only=True):
    cases: tuple[str, ...]
    """The names of those in the profile."""
    outcome: Outcome
    reason: str = ""
    """As kubedial gave it."""
    message: str = ""
    restarted: bool = False
    seconds: int = 0

    @property
    def is_final(self) -> bool:
        """Whether the result stands. If it does not, the group has to be split."""
        return len(self.cases) == 1 or self.outcome is Outcome.PROMOTED

    def __str__(self) -> str:
        what = self.cases[0] if len(self.cases) == 1 else f"{len(self.cases)} values together"
        why = "" if self.outcome is Outcome.PROMOTED else f"  {self.reason}: {self.message}"
        return f"{self.outcome:<9}{what}{why}"


class Results:
    """A file with a line of JSON for each profile. A later line outdates an earlier one."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._lock = threading.Lock()
        try:
            self.all = msgspec.json.Decoder(Result).decode_lines(file.read_bytes())
        except msgspec.DecodeError as error:
            raise UsageError(f"cannot read {file}: {error}", "Run without --resume.") from None

    def add(self, result: Result) -> None:
        with self._lock, self._file.open("ab") as file:
            self.all.append(result)
            file.write(msgspec.json.encode(result) + b"\n")

    def by_case(self) -> dict[str, Result]:
        return {name: result for result in self.all if result.is_final for name in result.cases}

    def wrong(self) -> list[Result]:
        """Return wrong values, and wrong groups in which no smaller part is wrong."""
        latest = {result.cases: result for result in self.all}
        wrong = [each for each in latest.values() if each.outcome is Outcome.WRONG]
        return [a for a in wrong if not any(set(b.cases) < set(a.cases) for b in wrong)]

    def summary(self, cases: Sequence[Case]) -> Iterator[str]:
        final = self.by_case()
        tried = [case for case in cases if case.name in final]
        counts = Counter((final[case.name].outcome, case.is_gate) for case in tried)
        yield f"{'Outcome':<10}{'fields':>8}{'gates':>8}{'all':>8}"
        for outcome in Outcome:
            fields, gates = counts[outcome, False], counts[outcome, True]
            yield f"{outcome:<10}{fields:>8}{gates:>8}{fields + gates:>8}"
        gates = len({case.field for case in tried if case.is_gate})
        fields = len({case.field for case in tried if not case.is_gate})
        restarts = sum(each.restarted for each in self.all)
        yield (
            f"\n{len(tried)} of {len(cases)} values, of {fields} fields and {gates} gates, "
            f"in {len(self.all)} profiles, of which {restarts} restarted a kubelet."
        )
