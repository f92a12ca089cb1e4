"""A profile's state, for people and for programs."""

from kubedial.api.profile import KubeletProfile
from kubedial.cli.printing.wording import colour_of, print_problem, print_wrapped
from kubedial.fleet.view import View, view_of


def print_view(view: View) -> None:
    print_wrapped(view.message, label=f"{view.name} {view.reason}:", colour=colour_of(view.reason))
    for problem in view.further_problems:
        print_problem(problem)


def profile_data(profile: KubeletProfile) -> dict[str, object]:
    """Without the spec and the annotations, which may hold secrets."""
    view = view_of(profile.metadata.name, profile)
    return {
        "name": view.name,
        "priority": profile.spec.priority,
        "ready": view.has("Ready"),
        "state": view.reason,
        "message": view.message,
        "status": profile.status,
    }
