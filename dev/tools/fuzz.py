"""Feed damaged files and flags to everything that parses: `python -m tools.fuzz --help`."""

import contextlib
import json
import random
import sys
import traceback

import click
import msgspec

from kubedial.engine import File, Layers, Release, diff, load_best_effort, schema_for, validate
from kubedial.engine.discovery import discover
from kubedial.engine.documents import DocumentError, read_plain
from kubedial.engine.documents.yaml_writer import to_yaml
from kubedial.engine.explanation import explain
from kubedial.engine.file_redaction import excerpt_lines, redact_layers
from kubedial.engine.loading.flags_files import read_flags
from kubedial.engine.schema import RELEASES
from tools import cases
from tools.samples import YAML_PIECES

_PIECES = [piece.encode() for piece in YAML_PIECES] + [
    *(b"\0", b"\xff", b"\xfe\xff", b"\\ud800", b"9" * 5000, b"[" * 200, b"{{ x }}", b"1e999999999"),
    *(b"staticPodURLHeader: ", b"kind: KubeletConfiguration\n", b"\xe2\x80\xa8", b"\r", b"-" * 3),
]


def damaged_case(chance: random.Random) -> tuple[Layers, Release]:
    release = chance.choice(RELEASES)
    layers = chance.choice((cases.combination, cases.odd_text))(schema_for(release), chance)
    directory = layers.drop_ins
    if directory:
        directory = msgspec.structs.replace(
            directory, files=tuple(_file(f, chance) for f in directory.files)
        )
    flags = [_damage(f.encode(), chance).decode(errors="surrogateescape") for f in layers.flags]
    config = layers.config and _file(layers.config, chance)
    return Layers(config=config, drop_ins=directory, flags=tuple(flags)), release


def _file(file: File, chance: random.Random) -> File:
    content = file.content
    if chance.random() < 0.15:
        text = content.decode()
        wrapper = {"kind": "ConfigMap", "data": {"kubelet": text}}
        content = chance.choice((to_yaml, json.dumps))(wrapper).encode()
    content = _damage(content, chance)
    if chance.random() < 0.05:
        content = content.decode(errors="replace").encode("utf-16")
    return File(file.path, content)


def _damage(content: bytes, chance: random.Random) -> bytes:
    for _ in range(chance.choice((0, 0, 1, 1, 2, 5))):
        start, other = (chance.randint(0, len(content)) for _ in range(2))
        piece = chance.choice((b"", chance.choice(_PIECES), content[other : other + 20]))
        content = content[:start] + piece + content[start + chance.choice((0, 0, 1, 8)) :]
    return content


def exercise(layers: Layers, release: Release) -> None:
    """Parse the layers. Fail on anything but a DocumentError, or if redaction affects loading."""
    effective = load_best_effort(layers, release)
    published = load_best_effort(redact_layers(layers), release)
    loads = [all(f.severity != "error" for f in each.findings) for each in (effective, published)]
    assert loads[0] == loads[1], (effective.findings, published.findings)
    assert diff(effective, effective) == ()
    diff(load_best_effort(Layers(), release), effective)
    json.dumps(msgspec.to_builtins(explain(layers, effective)), allow_nan=False)
    validate(layers, release)
    file = layers.config or File("flags", " ".join(layers.flags).encode(errors="surrogateescape"))
    excerpt_lines(file)
    for found in discover(file):
        load_best_effort(Layers(config=found.file), release)
    with contextlib.suppress(DocumentError):
        json.dumps(read_plain(file), allow_nan=False)
    with contextlib.suppress(DocumentError):
        read_flags([file, File("quoted", b'A_ARGS="' + file.content + b'"')])


@click.command()
@click.option("--seed", default=0, show_default=True)
@click.option("--count", default=20_000, show_default=True)
def main(seed: int, count: int) -> None:
    """Run seeded cases, and print the first of each kind of failure."""
    places = set()
    failures = 0
    for number in range(count):
        layers, release = damaged_case(random.Random(f"{seed} {number}"))
        try:
            exercise(layers, release)
        except Exception as error:
            failures += 1
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (frame.filename, frame.lineno) not in places:
                places.add((frame.filename, frame.lineno))
                click.echo(f"case {number}, {release}: {layers}\n{traceback.format_exc(-3)}")
    click.echo(f"{count} cases, {failures} failures")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
