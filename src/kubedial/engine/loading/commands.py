"""Finds the kubelet's arguments in a command: a line of ps, a script, or a unit's ExecStart=."""

import itertools
import posixpath
import re

from kubedial.engine.documents import DocumentError
from kubedial.engine.findings import Origin
from kubedial.engine.loading.env_files import Word, locate_words, split_command
from kubedial.engine.loading.flags import split_flags
from kubedial.engine.schema import flag_releases

WRAPPER_NAME = "kubedial-wrapper"
"""The word that stands between kubedial's wrapper and a unit's own command."""

# The kubelet is the word before the line's first flag. So the API server's line is not taken for
# it, and nor is that of grep.
_COMMAND = re.compile(
    r"(?m)^[ \t]*+(?![#;-]|\w+=)(?P<before>(?:(?!--?\w)\S++[ \t]++)*?)(?:\S*/)?kubelet"
    r"(?P<rest>[ \t]++(?=--?\w|\\\n|\"?\$)(?>(?:[^\\\n]|\\[\s\S])*))"
)
_PROCESS_LIST = re.compile(r"(?m)^[ \t]*(?:USER|UID|PID)\s.*(?:COMMAND|CMD)|\d:\d\d grep ")
_OPERATOR = re.compile(r"[;&|]|\d?>")
_PS = "`ps -ww -C kubelet -o pid,args`"


def read_command(path: str, text: str) -> tuple[list[Word], bool] | None:
    """Return the kubelet's arguments in a text, and whether they are those of a process."""
    found = {match["rest"].strip(): match for match in _COMMAND.finditer(text)}
    matches = list(found.values())[:2]
    origins = [Origin("file", path, text.count("\n", 0, each.start()) + 1) for each in matches]
    if len(matches) > 1:
        problem = f"this is a second kubelet, with other flags than that on line {origins[0].line}"
        raise DocumentError(origins[1], problem, "Keep the line of one kubelet.")
    if not matches and _PROCESS_LIST.search(text):
        problem = "none of these processes is a kubelet with flags"
        raise DocumentError(Origin("file", path), problem, f"Run {_PS} on the node.")
    if not matches:
        return None
    match = matches[0]
    has_pid = bool(re.search(r"\d\s", match["before"]))
    texts = _split_process(match["rest"]) if has_pid else split_command(match["rest"])
    return _up_to_operator(locate_words(texts, match[0], origins[0])), has_pid


def find_arguments(command: list[Word]) -> list[Word]:
    """Return the words after the kubelet, which another program such as `docker run` may start."""
    for index, (word, following) in enumerate(itertools.pairwise([*command, command[0]])):
        name = posixpath.basename(word.text.lstrip("-@:+!"))
        flag = following.text.removeprefix("--").partition("=")[0]
        has_arguments = following.text.startswith("$") or bool(flag_releases(flag))
        if (name == "kubelet" and has_arguments) or (index == 0 and "kubelet" in name):
            # With the prefix `@`, the next word is the name that the process is to have.
            return _up_to_operator(command[index + 1 + word.text.startswith("@") :])
    fix = f"Give the kubelet's own unit, or the output of {_PS}."
    at = Origin("file", command[0].file, command[0].line)
    raise DocumentError(at, "ExecStart= does not start a kubelet", fix)


def _split_process(arguments: str) -> list[str]:
    """Split what ps shows. It has no quotes, so a word between flags is a part of a value."""
    words, texts = arguments.split(), list[str]()
    for argument in split_flags(words):
        if argument.name or not texts:
            texts += words[argument.first : argument.last + 1]
        else:
            texts[-1] += f" {argument.value}"
    return texts


def _up_to_operator(words: list[Word]) -> list[Word]:
    """Return the words before a shell's operator. A substitution with spaces becomes one word."""
    kept: list[Word] = []
    for word in words:
        before = kept[-1].text if kept else ""
        if before.count("$(") > before.count(")") or before.count("`") % 2:
            kept[-1] = kept[-1]._replace(text=f"{before} {word.text}")
        elif _OPERATOR.match(word.text):
            break
        else:
            kept.append(word)
    return kept
