"""Prints a profile's state and its history, for people and for programs."""

from datetime import datetime
from typing import Any

from kubedial.api.meta import clipped
from kubedial.api.profile import KubeletProfile
from kubedial.cli.output.tables import build_heading, format_age, format_value, print_table
from kubedial.cli.output.terminal import escape, print_wrapped
from kubedial.engine.change.dropin import flatten
from kubedial.engine.change.flag_changes import build_flags_spec
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.words import format_list
from kubedial.fleet.model.profile_flags import read_flag_values
from kubedial.fleet.rollout.problems import format_problem_nodes
from kubedial.fleet.views.profile_state import ProfileState

NO_PROFILES = "There are no profiles yet. `kubedial plan -f FILE` shows what one would do."
_COLOURS = {
    "green": ("Promoted", "Updated"),
    "cyan": ("Canary", "Progressing", "Removing", "Trial", "Pending", "Changing", "Draining"),
    "red": (
        *("Failed", "Refused", "RolledBack", "RollingBack", "NodeFault", "Inconclusive", "Lost"),
        *("InvalidConfiguration", "SourceUnavailable", "Conflict", "ControllerError"),
        *("CheckFailing", "CheckUnusable"),
    ),
}
LONGEST_MESSAGE = 400


def choose_colour(state: str) -> str:
    """Return the state's colour. Any state that is not listed is waiting for something."""
    return next((colour for colour, states in _COLOURS.items() if state in states), "yellow")


def print_state(state: ProfileState) -> None:
    label = f"{state.name} {state.reason}:"
    print_wrapped(state.message, label=label, colour=choose_colour(state.reason))
    for problem in state.further_problems:
        reason = "" if problem.reason == problem.state else f" ({problem.reason})"
        label = f"{problem.state}{reason} on {format_problem_nodes(problem)}:"
        message = clipped(problem.message, LONGEST_MESSAGE)
        print_wrapped(message, indent=2, label=label, colour=choose_colour(problem.state))
    for result in state.further_checks:
        colour = {"Pass": "green", "Fail": "red"}.get(result.verdict, "yellow")
        print_wrapped(result.message, indent=2, label=f"{result.verdict}:", colour=colour)


def build_profile_data(profile: KubeletProfile) -> dict[str, object]:
    """Return the data for `-o json`. The spec and annotations may hold secrets, and are omitted."""
    state = ProfileState(profile.metadata.name, profile)
    return {
        "name": state.name,
        "priority": profile.spec.priority,
        "ready": state.has("Ready"),
        "state": state.reason,
        "message": state.message,
        "flags": build_flags_spec(read_flag_values(profile.spec)),
        "status": profile.status,
    }


def print_history(revisions: list[dict[str, Any]], now: datetime) -> None:
    rows = [build_heading("#", "REVISION", "AGE", "NODES", "STATE", "CHANGES")]
    old: dict[str, Any] = {}
    for each in revisions:
        new = {key: each[key] for key in ("priority", "autoReserve") if each[key]}
        new |= {format_path(path): value for path, value in flatten(each["config"]).items()}
        new |= {f"--{name}": value for name, value in each["flags"]["set"].items()}
        new |= {"flags.remove": each["flags"]["remove"]} if each["flags"]["remove"] else {}
        changes = [
            f"{escape(k)}={format_value(v)}" for k, v in new.items() if (k, v) not in old.items()
        ]
        changes += [
            f"{'no ' if key[:1] == '-' else '-'}{escape(key)}" for key in old if key not in new
        ]
        age = format_age((now - each["created"]).total_seconds())
        cells = (each["number"], each["revision"], age, each["nodes"], each["state"])
        rows.append((*(escape(str(cell)) for cell in cells), format_list(changes, 3)))
        old = new
    print_table(rows)
