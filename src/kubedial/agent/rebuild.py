"""A state for an agent that has lost its store, from the files in the drop-in folder. Pure."""

import msgspec

from kubedial.agent.observation import Observation
from kubedial.agent.state import LOCAL, Checkpoint, Label, State, Trial
from kubedial.agent.trial import new_watch
from kubedial.api.nodeconfig import Assignment
from kubedial.engine.documents import DocumentError, read_plain
from kubedial.engine.dropin import drop_in_label, flatten
from kubedial.engine.layers import File
from kubedial.engine.scalars import SECOND, parse_duration


def rebuilt(seen: Observation, fallback: str | None, damage: str) -> State:
    """Keep what runs. `fallback` is the file staged for an undo, which exists during a trial."""
    good = checkpoint_in(fallback or "") or LOCAL
    # A file that has been mangled as well goes. The controller's assignment will bring it back.
    active = checkpoint_in(seen.drop_in) or good
    if fallback is None or active == good:
        name = active.label.assignment
        return State(assigned=name, active=active, last_known_good=active, damage=damage)
    trial = Trial(
        attempt="",
        soak=parse_duration(Assignment(revisions=()).soak) / SECOND,
        started_at=seen.date.replace(microsecond=0),
        watch=new_watch(seen),
        surroundings=seen.surroundings,
    )
    return State(
        assigned=active.label.assignment,
        active=active,
        last_known_good=good,
        trial=trial,
        # The store may have been lost between writing the file and restarting the kubelet.
        restart_due=seen.loaded_drop_in != active.drop_in,
        damage=damage,
    )


def checkpoint_in(drop_in: str) -> Checkpoint | None:
    """None if the text is not as we write it."""
    if not drop_in:
        return LOCAL
    try:
        label = msgspec.json.decode(drop_in_label(drop_in), type=Label)
        (config,) = read_plain(File("", drop_in.encode()))
        return Checkpoint.of(label, flatten(config)).but(drop_in=drop_in)
    except (msgspec.DecodeError, DocumentError, ValueError, TypeError):
        return None
