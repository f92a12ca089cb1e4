"""`kubedial completion`, and the words that a shell or kubectl can complete."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import click
from click.shell_completion import CompletionItem, ShellComplete, get_completion_class

from kubedial.api.core import NODES
from kubedial.api.meta import Resource
from kubedial.api.profile import PROFILES
from kubedial.cli.options.cluster import connect
from kubedial.engine.defaults import eviction_defaults
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE, RELEASES, schema_for
from kubedial.errors import KubedialError
from kubedial.kube.kubeconfig import context_names

_VARIABLE = "_KUBEDIAL_COMPLETE"
_PATIENCE_SECONDS = 2
# How kubectl is told whether to offer files.
_FILES_TOO, _NO_FILES = ":0", ":4"

_Words = Callable[[click.Context, str], Iterable[str]]


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, fields, profiles and nodes.

    \b
    Examples:
      source <(kubedial completion bash)
      kubedial completion fish > ~/.config/fish/completions/kubedial.fish
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(ctx.find_root().command, {}, "kubedial", _VARIABLE).source())


def for_kubectl() -> None:
    """`kubectl_complete-dial`, which kubectl runs to complete `kubectl dial`."""
    from kubedial.cli import main

    *words, typed = sys.argv[1:] or [""]
    items = ShellComplete(main, {}, "kubedial", _VARIABLE).get_completions(words, typed)
    plain = [item.value for item in items if item.type == "plain"]
    click.echo("\n".join([*plain, _NO_FILES if len(plain) == len(items) else _FILES_TOO]))


def teach(command: click.Command) -> None:
    """Have each parameter complete by what it is called, so that a new command needs nothing."""
    for param in command.params:
        placeholder = param.metavar or ""
        words = _BY_NAME.get(param.name or "") or next(
            (words for part, words in _BY_PLACEHOLDER.items() if part in placeholder), None
        )
        is_file = any(part in placeholder for part in ("FILE", "DIR"))
        if words or is_file or (isinstance(param, click.Argument) and param.type is click.STRING):
            complete = functools.partial(_complete, words, is_file or not words)
            param.shell_complete = complete  # type: ignore[method-assign]
    for each in command.commands.values() if isinstance(command, click.Group) else ():
        teach(each)


def _complete(
    words: _Words | None, files: bool, ctx: click.Context, incomplete: str
) -> "list[CompletionItem[Any]]":  # Quoted, as it is not generic in click 8.3.
    found: set[str] = set()
    with contextlib.suppress(KubedialError):
        found.update(words(ctx, incomplete) if words else ())
    fitting = sorted(word for word in found if word.startswith(incomplete) and word.isprintable())
    if files and not fitting:
        return [CompletionItem(incomplete, type="file")]
    return [CompletionItem(word) for word in fitting]


def _given(ctx: click.Context, name: str) -> Any:
    return ctx.params.get(name) or ctx.find_root().params.get(name)


def _fields(ctx: click.Context, typed: str) -> list[str]:
    schema = schema_for(Release.parse(_given(ctx, "kubelet_version") or str(DEFAULT_RELEASE)))
    names = [format_path(field.path) for field in schema.walk()]
    names += [f"featureGates.{gate}" for gate in schema.gates]
    names += [f"evictionHard.{signal}" for signal in eviction_defaults(schema.release)]
    # A parent stands for all that it holds, until no other name fits.
    parents = [name for name in names if "." not in name and name.startswith(typed)]
    return parents if len(parents) > 1 else names


def _objects(resource: Resource[Any], ctx: click.Context, typed: str) -> list[str]:
    with ctx.scope(cleanup=False):
        client = connect(_given(ctx, "kubeconfig"), _given(ctx, "context"), _PATIENCE_SECONDS)
    return [each.metadata.name for each in client.list(resource).items]


_BY_NAME: dict[str, _Words] = {
    "node": functools.partial(_objects, NODES),
    "nodes": functools.partial(_objects, NODES),
    "profile": functools.partial(_objects, PROFILES),
    "context": lambda ctx, _: context_names(_given(ctx, "kubeconfig")),
}
_BY_PLACEHOLDER: dict[str, _Words] = {
    "FIELD": _fields,
    "RELEASE": lambda *_: map(str, RELEASES),
}
