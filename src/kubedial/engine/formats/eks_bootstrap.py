"""The shell scripts that start EKS nodes on Amazon Linux 2, by calling bootstrap.sh."""

import re
from collections.abc import Iterator

from kubedial.engine.documents import DocumentNode
from kubedial.engine.documents.embedded import locate_within
from kubedial.engine.findings import Origin
from kubedial.engine.formats import scripts
from kubedial.engine.formats.model import Settings
from kubedial.engine.loading.env_files import Word, split_words
from kubedial.engine.loading.overlay import Platform

PLATFORM = Platform("bootstrap.sh", base="eks-bootstrap", expression=re.escape(scripts.UNKNOWN))

_PATH = "/etc/eks/bootstrap.sh"
_CALL = re.compile(rf"(?m)^(sudo )?{_PATH} ")
_OPTION = re.compile(rf"(?m)^[^#\n]*?--kubelet-extra-args(?>(?:[ \t=]|\\\r?\n)+)({scripts.WORD})")
_VARIABLE = "KUBELET_EXTRA_ARGS"
"""What bootstrap.sh takes if the option is missing."""


def is_script(text: str) -> bool:
    return _PATH in text and (text.lstrip().startswith("#!") or bool(_CALL.search(text)))


def read_script(script: DocumentNode) -> Settings:
    """Return the flags that a script passes to the kubelet through bootstrap.sh."""
    return Settings(PLATFORM, script.origin, flags=list(_find_words(script)))


def _find_words(script: DocumentNode) -> Iterator[Word]:
    text: str = script.value
    variables = scripts.read_variables(text)
    # bootstrap.sh keeps only the last value of the option.
    if options := list(_OPTION.finditer(text)):
        value, start = scripts.expand(options[-1][1], variables), options[-1].start(1)
    else:
        value, start = variables.get(_VARIABLE, ""), max(text.find(_VARIABLE), 0)
    for word in split_words(value):
        name = word.partition("=")[0]
        # A word that is not in the option itself is in a variable above it.
        places = (text.find(name, start), text.rfind(name, 0, start), start)
        start = next(place for place in places if place >= 0)
        at = locate_within(script, Origin("file", "", text.count("\n", 0, start) + 1))
        yield Word(word, at.source, at.line or 0)
