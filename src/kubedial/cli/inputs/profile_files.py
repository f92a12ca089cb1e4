"""Reads the KubeletProfiles in the files that a command is given, and prints their faults."""

import contextlib
import itertools
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click

from kubedial.cli.inputs.folders import Selection, describe_skipped, select_files
from kubedial.cli.inputs.layers import read_named
from kubedial.cli.output.terminal import print_note
from kubedial.cli.output.validation_view import print_findings
from kubedial.convert.profile_documents import InvalidProfilesError, ProfileDocument, parse_profiles
from kubedial.engine.folder_files import KUSTOMIZED, TOO_LARGE, UNREADABLE
from kubedial.engine.layers import Layers
from kubedial.errors import KubedialError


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


def read_profiles(
    paths: Sequence[str], *, may_be_empty: bool = False
) -> tuple[list[ProfileDocument], Selection]:
    selection = select_files(paths, "profiles")
    if selection.directories:
        print_note(*(f"read {path}" for path in selection.found), *describe_skipped(selection))
    files = map(read_named, (*selection.named, *selection.found))
    documents = parse_profiles(files, mixed=selection.found)
    _refuse_if_incomplete(selection)
    if not (documents or may_be_empty):
        raise KubedialError(f"there is no KubeletProfile in {', '.join(paths)}")
    print_note(*(note for each in documents for note in each.notes))
    return documents, selection


def _refuse_if_incomplete(selection: Selection) -> None:
    """Raise if the profiles that were read may not be the ones that the directory stands for."""
    for each in selection.skipped:
        if each.reason == KUSTOMIZED:
            folder = shlex.quote(str(Path(each.path).parent))
            raise KubedialError(
                f"Kustomize changes a profile in {each.path}, and kubedial does not run Kustomize",
                f"Give its output: kubectl kustomize {folder} | kubedial plan -f -",
            )
        if each.reason in (UNREADABLE, TOO_LARGE):
            fix = "Repair or remove it, or name the profiles' files themselves."
            raise KubedialError(f"{each.path} may hold a profile, but {each.reason}", fix)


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
