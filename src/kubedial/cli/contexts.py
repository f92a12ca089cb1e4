"""Lets a command that only reads answer for several clusters, one after the other."""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import click

from kubedial.cli import options
from kubedial.cli.output.terminal import colourize, escape, print_data, print_error, print_note
from kubedial.errors import KubedialError, UsageError

T = TypeVar("T")


class Answer(NamedTuple, Generic[T]):
    data: T
    """What `-o json` prints."""
    print_text: Callable[[], None]
    failed: bool = False
    error: KubedialError | None = None
    """Why it fails, if the answer itself does not show that."""
    notes: Sequence[str] = ()

    def finish(self) -> int:
        """Print the notes and the error, and return the exit code."""
        print_note(*self.notes)
        if self.error:
            print_error(self.error)
        return int(self.failed or bool(self.error))


def list_chosen(*only_for_one: tuple[str, object]) -> Sequence[str]:
    """Return the contexts if there are several. Refuse the given options then, if they are set."""
    names = list(options.get_cluster_option(options.CONTEXTS, ()))
    if options.get_cluster_option("--all-contexts"):
        from kubedial.kube.kubeconfig import context_names

        if names:
            raise UsageError("both --context and --all-contexts are given", "Give one of the two.")
        names = context_names(options.get_cluster_option("--kubeconfig"))
        if not names:
            raise UsageError("the kubeconfig has no context", "Pass --kubeconfig FILE.")
    elif len(names) < 2:
        return ()
    for option, value in only_for_one:
        if value:
            fix = "Run the command once for each context."
            raise UsageError(f"{option} does not work with several contexts", fix)
    return list(dict.fromkeys(names))


def answer(
    ask: Callable[[], Answer[T]],
    contexts: Sequence[str],
    output: str,
    compare: Callable[[Mapping[str, T]], Answer[object]] | None = None,
) -> None:
    """Print the answer of each context, or of the only one, and exit with the worst result.

    `compare` gets the data of those that have answered, and says how they differ.
    """
    as_data = output in ("json", "yaml")
    if not contexts:
        only = ask()
        print_data(only.data, output) if as_data else only.print_text()
        raise click.exceptions.Exit(only.finish())
    entries: list[dict[str, object]] = []
    answered, status = {}, 0
    for name in contexts:
        click.get_current_context().meta[options.CONTEXTS] = (name,)
        # Notes and errors go to stderr, and must be traceable to their cluster there too.
        click.echo(_format_heading(name, output), err=as_data)
        try:
            each = ask()
        except KubedialError as error:
            print_error(error)
            if output == "markdown":  # Its readers do not see stderr.
                click.echo("**This cluster could not be planned.** The log has the error.")
            code, failure = error.exit_code, {"message": error.message, "fix": error.fix}
            entries.append({"context": name, "exitCode": code, "error": failure})
        else:
            if not as_data:
                each.print_text()
            code = each.finish()
            entries.append({"context": name, "exitCode": code, "result": each.data})
            answered[name] = each.data
        status = max(status, code)
        click.echo(err=as_data)
    comparison = compare(answered) if compare else None
    if as_data:
        differences = {"differences": comparison.data} if comparison else {}
        print_data({"contexts": entries, **differences}, output)
    elif comparison:
        comparison.print_text()
    raise click.exceptions.Exit(status)


def _format_heading(name: str, output: str) -> str:
    if output == "markdown":
        from kubedial.cli.output.markdown import format_code

        return f"## Context {format_code(name)}\n"
    return colourize(f"=== {escape(name)} ===", bold=True)
