"""`kubedial recommend`: print profiles, for review, with the values that the nodes should have."""

import click

from kubedial.advice import hardening
from kubedial.advice.profiles import recommend
from kubedial.cli import options
from kubedial.cli.output.advice_view import print_advice, print_hardening
from kubedial.cli.output.terminal import print_note, print_objects
from kubedial.engine.words import format_list
from kubedial.errors import KubedialError
from kubedial.operations.recommend import take_survey


@click.command("recommend")
@options.selector
@click.option(
    "--harden",
    is_flag=True,
    help="Instead, print the profiles that fix what the CIS benchmark finds, and what may break.",
)
@options.output("yaml", "json")
@options.cluster
def command(selector: str, harden: bool, output: str) -> None:
    """Print KubeletProfiles with reservations and eviction thresholds that fit the hosts' use.

    There is one profile for each group of like nodes, and the reasons go to stderr. Nothing is
    changed: review the profiles, then plan and apply them. It exits with 1 if it cannot read a
    node's configuration.

    \b
    Examples:
      kubedial recommend > reserved.yaml
      kubedial recommend -l pool=dense | kubedial plan -f -
      kubedial recommend --harden > hardening.yaml
    """
    survey = take_survey(options.connect(), selector)
    if harden:
        hardened = hardening.harden(survey)
        unread = hardened.unread
        print_objects([each.build_manifest() for each in hardened.profiles], output)
        print_hardening(hardened)
    else:
        advice, unread = recommend(survey)
        print_objects([each.proposal.build_manifest() for each in advice], output)
        print_advice(advice)
    print_note(*survey.skipped)
    if survey.windows:
        print_note(f"there is no advice for Windows nodes: {format_list(survey.windows)}")
    if unread:
        reasons = (f"{each} ({why})" for each, why in sorted(unread.items()))
        fix = "No profile selects them. Ask again when they answer."
        raise KubedialError(f"these nodes could not be read: {format_list(reasons, 3)}", fix)
