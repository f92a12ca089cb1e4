"""What is said of the kubelet release that an option names."""

import click

from kubedial.cli.printing.terminal import print_note
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES, schema_for
from kubedial.errors import UsageError


def known_target(release: Release) -> Release:
    """For an upgrade, the newest known release cannot stand in for a later one."""
    if release > RELEASES[-1]:
        problem = f"kubedial does not know kubelet {release}, only those up to {RELEASES[-1]}"
        raise UsageError(problem, "Choose one of those, or upgrade kubedial.")
    return schema_for(release).release


def note_if_unchecked(release: Release) -> None:
    if not (schema := schema_for(release)).checked:
        print_note(
            f"kubelet {schema.release} is known from its source, not checked against a binary"
        )


def refuse_release_option() -> None:
    how = click.get_current_context().get_parameter_source("kubelet_version")
    if how is click.core.ParameterSource.COMMANDLINE:
        raise UsageError("a live node has a release of its own", "Leave out --kubelet-version.")
