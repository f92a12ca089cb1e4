"""The option that says how a command prints its result."""

from collections.abc import Callable

import click


def output_option(*formats: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The first format is the default."""
    return click.option(
        "-o",
        "--output",
        type=click.Choice(formats),
        default=formats[0],
        show_default=True,
        help="How to print the result.",
    )
