"""What a format is, what reading one gives, and what writing one takes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from kubedial.engine.documents import DocumentNode
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.loading.env_files import Word
from kubedial.engine.loading.overlay import Platform
from kubedial.engine.release import Release

Roots: TypeAlias = list[DocumentNode]


class Settings(NamedTuple):
    """What a platform's file says about one kubelet, or about a group of like ones."""

    platform: Platform
    at: Origin
    """Where these settings start."""
    config: DocumentNode | None = None
    """A mapping of fields, with the kubelet's names and the positions in the user's file."""
    flags: Sequence[Word] = ()
    name: str = ""
    """What tells these settings from others in the file, such as the name of a node group."""
    release: Release | None = None
    """The release that the file asks for."""
    findings: Sequence[Finding] = ()
    """What the platform itself would refuse or ignore."""
    spellings: Mapping[str, str] = {}
    """The platform's name for each field or flag that it calls otherwise."""
    base_values: Mapping[FieldPath, Any] = {}
    """What the platform derives from other parts of the file. None unsets a field or a flag."""
    unknown: Sequence[FieldPath] = ()
    """The fields that the file sets to something that cannot be known here."""
    notes: Sequence[str] = ()
    """What was not checked, although nothing is wrong with it."""

    @property
    def is_empty(self) -> bool:
        return not (self.flags or (self.config and self.config.value))


class Export(NamedTuple):
    """The settings to write."""

    name: str
    config: dict[str, Any]
    """Nested as in a KubeletConfiguration. None unsets a field."""
    flags: dict[str, str | None]
    """By name, without the dashes. None removes a flag."""
    release: Release


class Format(NamedTuple):
    name: str
    """What `export --format` calls it."""
    title: str
    """What messages call such a file."""
    read: Callable[[Roots], Iterable[Settings]]
    """Yields each independent configuration in the format's documents. Raises DocumentError."""
    claim: Callable[[Roots], Roots] = lambda _: []
    """Returns those of a file's YAML or JSON documents, or of their parts, that are in it."""
    parse: Callable[[str, str], Roots | None] | None = None
    """Given a path and a text, returns its documents if it is in a syntax of this format's own."""
    write: Callable[[Export], dict[str, Any] | str] | None = None
    """Returns a document or a text with whatever the platform can take of the settings."""
    file_name: str = ""
    """The name of the file that `export` writes."""
    usage: str = ""
    """What to do with that file, if that is not obvious."""


def by_kind(group: str, *kinds: str) -> Callable[[Roots], Roots]:
    """Return a `claim` for the objects of these kinds, in any version of an API group."""

    def is_claimed(root: DocumentNode) -> bool:
        return root.get("kind") in kinds and str(root.get("apiVersion")).partition("/")[0] == group

    return lambda roots: list(filter(is_claimed, roots))
