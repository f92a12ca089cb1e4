"""The ways of writing a command line that kubectl takes, and click would not."""

from collections.abc import Sequence

import click


def respelt(command: click.Command, words: Sequence[str]) -> list[str]:
    """`-o=json` and `--wait=false` as click spells them. The kubelet's flags stay as they are."""
    if isinstance(command, click.Group) and words and words[0] in command.commands:
        return [words[0], *respelt(command.commands[words[0]], words[1:])]
    options = {
        name: param
        for param in command.params
        if isinstance(param, click.Option)
        for name in param.opts
    }
    end = words.index("--") if "--" in words else len(words)
    return [*(part for word in words[:end] for part in _word(word, options)), *words[end:]]


def _word(word: str, options: dict[str, click.Option]) -> list[str]:
    name, equals, value = word.partition("=")
    option = options.get(name)
    if not equals or option is None:
        return [word]
    if not option.is_flag:
        return [name, value]
    return {"true": [name], "false": option.secondary_opts[:1]}.get(value, [word])
