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
from kubedial.cli import main, options
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.loading.defaults import eviction_defaults
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE, RELEASES, schema_for
from kubedial.errors import KubedialError
from kubedial.kube.kubeconfig import context_names

_VARIABLE = "_KUBEDIAL_COMPLETE"
_TIMEOUT_SECONDS = 2
# These directives tell kubectl whether to offer files.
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
    """Print completions for `kubectl dial`. kubectl runs this as `kubectl_complete-dial`."""
    *words, typed = sys.argv[1:] or [""]
    items = ShellComplete(main, {}, "kubedial", _VARIABLE).get_completions(words, typed)
    plain = [item.value for item in items if item.type == "plain"]
    click.echo("\n".join([*plain, _NO_FILES if len(plain) == len(items) else _FILES_TOO]))


def add_completions(command: click.Command) -> None:
    """Choose each parameter's completions by its name, so that a new command needs no code."""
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
        add_completions(each)


def _complete(
    words: _Words | None, files: bool, ctx: click.Context, incomplete: str
) -> "list[CompletionItem[Any]]":  # Quoted, since it is not generic in click 8.3.
    found: set[str] = set()
    with ctx.scope(cleanup=False), contextlib.suppress(KubedialError):
        found.update(words(ctx, incomplete) if words else ())
    fitting = sorted(word for word in found if word.startswith(incomplete) and word.isprintable())
    if files and not fitting:
        return [CompletionItem(incomplete, type="file")]
    return [CompletionItem(word) for word in fitting]


def _list_fields(ctx: click.Context, typed: str) -> list[str]:
    schema = schema_for(Release.parse(ctx.params.get("kubelet_version") or str(DEFAULT_RELEASE)))
    names = [format_path(field.path) for field in schema.walk()]
    names += [f"featureGates.{gate}" for gate in schema.gates]
    names += [f"evictionHard.{signal}" for signal in eviction_defaults(schema.release)]
    # Nested fields are offered only once a single top-level field matches.
    parents = [name for name in names if "." not in name and name.startswith(typed)]
    return parents if len(parents) > 1 else names


def _list_objects(resource: Resource[Any], ctx: click.Context, typed: str) -> list[str]:
    return [each.metadata.name for each in options.connect(_TIMEOUT_SECONDS).list(resource).items]


_BY_NAME: dict[str, _Words] = {
    "node": functools.partial(_list_objects, NODES),
    "nodes": functools.partial(_list_objects, NODES),
    "profile": functools.partial(_list_objects, PROFILES),
    "context": lambda *_: context_names(options.get_cluster_option("--kubeconfig")),
}
_BY_PLACEHOLDER: dict[str, _Words] = {
    "FIELD": _list_fields,
    "RELEASE": lambda *_: map(str, RELEASES),
}
