"""What a kubelet reads when it starts, for the process that runs and for the next one."""

import functools
import posixpath
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from kubedial.engine.change.dropin import Values, drop_in_path, drop_in_text, with_drop_in
from kubedial.engine.effective import Effective
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load_best_effort
from kubedial.engine.loading import flag_edits
from kubedial.engine.loading.flags import flag_value
from kubedial.engine.release import Release


class KubeletInputs(msgspec.Struct, frozen=True, kw_only=True):
    """The binary, files and flags that decide how a kubelet behaves."""

    program: str
    version: str
    layers: Layers

    @property
    def release(self) -> Release:
        return Release.parse(self.version)

    @property
    def config(self) -> Effective:
        return load_cached(self.layers, self.release)

    @property
    def drop_in(self) -> str:
        """The text of kubedial's drop-in, which is empty if there is none."""
        files = self.layers.drop_ins.files if self.layers.drop_ins else ()
        ours = (file for file in files if file.path == drop_in_path(self.layers))
        return "".join(file.content.decode(errors="replace") for file in ours)

    @property
    def kubeconfig(self) -> str:
        """The path of the kubeconfig, which is empty for a kubelet without an API server."""
        path = flag_value(self.layers.flags, "kubeconfig")
        return posixpath.join(self.layers.working_directory, path) if path else ""

    def with_drop_in(self, text: str) -> "KubeletInputs":
        """Return these inputs with this text as kubedial's drop-in. Empty text removes it."""
        if not (text or self.layers.drop_ins):
            return self
        return replace(self, layers=with_drop_in(self.layers, text or None))

    def differs_from(self, other: "KubeletInputs") -> bool:
        """Return True if they differ in more than where their flags are written."""
        layers = msgspec.structs.replace(self.layers, flag_lines=other.layers.flag_lines)
        return msgspec.structs.replace(self, layers=layers) != other

    def with_values(self, values: Values) -> "KubeletInputs":
        return self.with_drop_in(drop_in_text(values) if values else "")

    def loaded_with(self, values: Values) -> Effective:
        """Return the configuration that the kubelet would have with these values in our drop-in."""
        return self.with_values(values).config

    def before_flag_edits(self, own_flags: Sequence[str]) -> "KubeletInputs":
        """Return the inputs of a process, with the flags that it had before our edits.

        If it never got the edits, they are taken out of its drop-in, so that none counts as tried.
        """
        edits = flag_edits.read_flag_edits(self.drop_in)
        if sorted(flag_edits.edit_flags(own_flags, edits)) == sorted(self.layers.flags):
            return replace(self, layers=replace(self.layers, flags=tuple(own_flags)))
        return self.with_drop_in(flag_edits.without_flag_lines(self.drop_in)) if edits else self

    def list_other_files(self) -> list[File]:
        """Return the --config file, and each drop-in but kubedial's."""
        layers = self.layers
        files = (layers.config, *(layers.drop_ins.files if layers.drop_ins else ()))
        return [file for file in files if file and file.path != drop_in_path(layers)]

    def paths(self) -> Iterator[str]:
        """Yield each configuration file, and each directory that holds a drop-in."""
        if self.layers.config:
            yield self.layers.config.path
        if directory := self.layers.drop_ins:
            files = [file.path for file in directory.files]
            yield from dict.fromkeys([directory.path, *map(posixpath.dirname, files)])
            yield from files


class KubeletProcess(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """One start of the kubelet."""

    id: str
    inputs: KubeletInputs = msgspec.field(name="setup")
    """The inputs as they were on disk when the agent first saw this process."""
    edited_since: tuple[str, ...] = ()
    """The files that had changed by then, so that what the process loaded is not known."""


@functools.lru_cache(maxsize=8)
def load_cached(layers: Layers, release: Release) -> Effective:
    return load_best_effort(layers, release)
