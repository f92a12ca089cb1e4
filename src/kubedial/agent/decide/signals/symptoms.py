"""A symptom is one thing that is wrong with a node during a trial."""

from collections.abc import Iterable

from kubedial.agent.decide.state import Record
from kubedial.api.nodeconfig import NodeError
from kubedial.api.reasons import REASONS, node_error
from kubedial.engine.words import format_list


class Symptom(Record, frozen=True, kw_only=True):
    error: NodeError
    timeout: float | None
    """The seconds for which it may last. None marks an outside cause, which pauses the trial."""
    blames: bool
    kubelet_works: bool
    subject: str = ""
    """Symptoms with the same reason share a timer, unless their subjects differ."""
    routine: bool = False
    """A busy node shows it all the time. It only delays a promotion, and not for long."""

    @property
    def clock_key(self) -> str:
        return f"{self.error.reason} {self.subject}".rstrip()


def symptom(reason: str, message: str, pods: Iterable[str] = ()) -> Symptom:
    """Return a symptom as the table of reasons defines it. The pods are named in the message."""
    entry, names = REASONS[reason], sorted(set(pods))
    return Symptom(
        error=node_error(reason, f"{message}: {format_list(names)}" if names else message, names),
        timeout=entry.timeout,
        blames=entry.blames,
        kubelet_works=entry.affects in ("pods", "new pods"),
    )
