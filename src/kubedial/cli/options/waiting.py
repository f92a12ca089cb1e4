"""The options of the commands that follow a rollout."""

from collections.abc import Callable

import click

from kubedial.engine.scalars import SECOND, parse_duration


def waiting_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the parameters `wait` and `timeout`."""
    wait = click.option(
        "--wait/--no-wait", "-w", "--watch", default=True, help="Follow the rollout to its end."
    )
    timeout = click.option(
        "--timeout",
        type=_seconds,
        metavar="DURATION",
        help="Stop following after this long, and exit with 1.",
    )
    return wait(timeout(command))


def _seconds(text: str) -> float:
    try:
        return parse_duration(text) / SECOND
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a duration. Write it as 90s or 10m.") from None
