"""Finds the file and line of each flag that a systemd unit gives the kubelet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kubedial.engine.findings import Origin
from kubedial.engine.layers import File
from kubedial.engine.loading import unit_files
from kubedial.engine.loading.env_files import (
    Variable,
    Word,
    locate_variables,
    locate_words,
    split_command,
)
from kubedial.engine.loading.flags import split_flags

_Place = tuple[str, int]
_UNKNOWN: _Place = ("", 0)


def find_flag_lines(
    flags: Sequence[str],
    units: Sequence[File],
    environment_files: Sequence[File],
    specifiers: Mapping[str, str],
) -> tuple[_Place, ...]:
    """Return the file and line of each word of `flags`, or `("", 0)` if no file has that flag.

    The flags come from systemd or from the running kubelet, and the files may have been edited
    since. So a flag is only ever put at a line that gives the same value.
    """
    variables = unit_files.read_variables(units, specifiers)
    for file in environment_files:
        variables |= locate_variables(file.path, file.content.decode(errors="replace"))
    entries = unit_files.read_entries(units, "ExecStart")
    command = (
        entry.word._replace(text=unit_files.resolve_specifiers(entry.word.text, specifiers))
        for entry in entries
    )
    # A shell command, or a script that the unit starts, may pass on any variable.
    places = _index([word for each in variables.values() for word in each.words])
    places |= _index([word for entry in entries for word in _split_script(entry)])
    places |= _index([*_expand(command, variables)])
    lines = [_UNKNOWN] * len(flags)
    for argument in reversed([*split_flags(flags)]):
        if found := places.get((argument.name, argument.value)):
            lines[argument.first] = lines[argument.last] = found.pop() if found[1:] else found[0]
    return tuple(lines)


def _expand(command: Iterable[Word], variables: Mapping[str, Variable]) -> Iterator[Word]:
    for word in command:
        # With `${NAME}` at the start of the word, the flag's name is written in the variable.
        held = variables.get(word.text.removeprefix("${").partition("}")[0])
        placed = held.words[0]._replace(text=word.text) if held and held.words else word
        yield from unit_files.expand_word(placed, variables)


def _split_script(entry: unit_files.Entry) -> list[Word]:
    at = Origin("file", entry.file, entry.line)
    return locate_words(split_command(entry.word.text), entry.written, at)


def _index(words: Sequence[Word]) -> dict[tuple[str, str | None], list[_Place]]:
    """Return where each flag is given, by its name and value. Other words are stepped over."""
    places = defaultdict(list)
    # A `--` may only end the options of a program that starts the kubelet, such as env.
    texts = ["" if word.text == "--" else word.text for word in words]
    for argument in split_flags(texts):
        if argument.name:
            word = words[argument.first]
            places[argument.name, argument.value].append((word.file, word.line))
    return dict(places)
