"""Reads the KubeletProfiles in the files that a command is given, and prints their faults."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click

from kubedial.cli.inputs.layers import read_named
from kubedial.cli.output.terminal import print_note
from kubedial.cli.output.validation_view import print_findings
from kubedial.convert.profile_documents import InvalidProfilesError, ProfileDocument, parse_profiles
from kubedial.engine.layers import Layers
from kubedial.errors import KubedialError

_SUFFIXES = (".yaml", ".yml", ".json")


def files_option(*, required: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "-f",
        "--filename",
        "files",
        metavar="FILE",
        multiple=True,
        required=required,
        help="A file or directory of KubeletProfiles, or - for standard input. May be repeated.",
    )


def read_profiles(paths: Sequence[str], *, may_be_empty: bool = False) -> list[ProfileDocument]:
    documents = parse_profiles(read_named(each) for path in paths for each in _list_files(path))
    if not (documents or may_be_empty):
        raise KubedialError(f"there is no KubeletProfile in {', '.join(paths)}")
    print_note(*(note for each in documents for note in each.notes))
    return documents


@contextlib.contextmanager
def print_profile_faults() -> Iterator[None]:
    """Decorate a command, so that the faults in its profiles go to stderr with their lines."""
    try:
        yield
    except InvalidProfilesError as error:
        with contextlib.redirect_stdout(sys.stderr):
            for file, faults in itertools.groupby(error.faults, lambda fault: fault[0]):
                print_findings([finding for _, finding in faults], file.path, Layers(config=file))
        raise


def _list_files(path: str) -> list[str]:
    if path in ("-", "") or not Path(path).is_dir():
        return [path]
    try:
        return sorted(str(each) for each in Path(path).iterdir() if each.suffix in _SUFFIXES)
    except OSError as error:
        raise KubedialError(f"cannot read {path}: {error.strerror}") from None
