"""`--watch`: show something again whenever it has changed, until Ctrl-C."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click

from kubedial.api.core import NODES
from kubedial.api.meta import Resource
from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.profile import PROFILES
from kubedial.cli.printing.terminal import print_note
from kubedial.kube.client import Client
from kubedial.kube.errors import UnreachableError
from kubedial.kube.mirror import Mirror

T = TypeVar("T")

_SHORTEST_PAUSE = 0.5
_LONGEST_PAUSE = 10
"""A controller or an agent that stops changes no object."""
_REST_PER_READ = 4
"""A look at thousands of nodes takes seconds, which must not become the server's main load."""


def watch(client: Client, output: str, look: Callable[[], T], show: Callable[[T], None]) -> None:
    on_screen = sys.stdout.isatty() and output in ("text", "wide")
    for number, seen in enumerate(_changes(client, look)):
        if on_screen:
            click.clear()
        elif number and output != "json":
            click.echo("---" if output == "yaml" else "")
        show(seen)


def _changes(client: Client, look: Callable[[], T]) -> Iterator[T]:
    last: T | None = None
    yield (last := look())
    changed = threading.Event()
    resources: tuple[Resource[Any], ...] = (PROFILES, NODE_CONFIGS, NODES)
    for resource in resources:
        Mirror(client, resource, lambda _: changed.set()).start()
    while True:
        changed.wait(_LONGEST_PAUSE)
        changed.clear()
        began = time.monotonic()
        try:
            seen = look()
        except UnreachableError as error:
            if last is not None:
                print_note(f"{error.message}. Trying again")
            last = None
            continue
        rest = max(_SHORTEST_PAUSE, _REST_PER_READ * (time.monotonic() - began))
        if seen != last:
            yield (last := seen)
        time.sleep(rest)
