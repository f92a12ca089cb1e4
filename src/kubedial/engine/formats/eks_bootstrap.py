"""The shell scripts that start EKS nodes on Amazon Linux 2, by calling bootstrap.sh."""

import re
import shlex
from collections.abc import Iterator

from kubedial.engine.documents import DocumentNode
from kubedial.engine.documents.embedded import locate_within
from kubedial.engine.findings import Origin
from kubedial.engine.formats.model import Settings
from kubedial.engine.loading.env_files import Word, split_words
from kubedial.engine.loading.overlay import Platform

PLATFORM = Platform("bootstrap.sh", base="eks-bootstrap", expression=r"\$")

_OPTION = "--kubelet-extra-args"
_ARGUMENT = re.compile(
    rf"""(?m)^[^#\n]*?{_OPTION}(?:[ \t=]|\\\r?\n)++"""
    r"""((?:'[^']*+'|"(?>(?:[^"\\]|\\[\s\S])*)"|[^\s'"\\;]++)++)"""
)
_UNKNOWN = re.compile(r"\$\((?:[^()]|\([^()]*+\))*+\)|`[^`]*+`|\$\{[^{}]*+\}|\$\w+|\{\{[^{}]*+\}\}")


def is_script(text: str) -> bool:
    return text.lstrip().startswith("#!") and "/etc/eks/bootstrap.sh" in text


def read_script(script: DocumentNode) -> Settings:
    """Return the flags that a script passes to the kubelet through bootstrap.sh."""
    flags = list(_find_words(script)) if _OPTION in script.value else []
    return Settings(PLATFORM, script.origin, flags=flags)


def _find_words(script: DocumentNode) -> Iterator[Word]:
    text: str = script.value
    # bootstrap.sh keeps only the last value of the option.
    for match in list(_ARGUMENT.finditer(text))[-1:]:
        value = "".join(shlex.split(_UNKNOWN.sub("$", re.sub(r"\\\r?\n", " ", match[1]))))
        searched = match.start(1)
        for word in split_words(value):
            searched = max(searched, text.find(word.partition("=")[0], searched, match.end()))
            at = locate_within(script, Origin("file", "", text.count("\n", 0, searched) + 1))
            yield Word(word, at.source, at.line or 0)
