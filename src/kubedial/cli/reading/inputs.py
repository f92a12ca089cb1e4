"""The options by which `render`, `explain`, `validate` and `diff` name their input."""

import functools
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from kubedial.cli.options.cluster import cluster_options
from kubedial.cli.printing.terminal import print_note
from kubedial.engine.discovery import Discovery, discover
from kubedial.engine.envfiles import read_flags
from kubedial.engine.facts import HostFacts
from kubedial.engine.findings import FieldPath
from kubedial.engine.flags import flag_value
from kubedial.engine.kubeadm import PATCH_SUFFIXES
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.reading import DEFAULT_CONFIG
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE, schema_for
from kubedial.errors import KubedialError, UsageError
from kubedial.sources.files import read_drop_ins, read_file, read_stream

STDIN = "<stdin>"

_KUBELET_FLAGS = "kubedial.kubelet_flags"
_PIPES = "kubedial.pipes"


class Input(msgspec.Struct, frozen=True, kw_only=True):
    """One kubelet's worth of configuration."""

    name: str
    layers: Layers
    release: Release
    profile: str | None = None
    """The name of the KubeletProfile that it is. Its config is then a drop-in over defaults."""
    set_by: dict[FieldPath, str] = {}
    """For a live node: the profile behind each value of kubedial's drop-in."""
    facts: HostFacts | None = None
    """For a live node: its host."""


class NodeSource(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kubeconfig: str | None
    context: str | None
    release: Release | None
    """In place of the node's own."""
    profiles: bool = True


class InputOptions(msgspec.Struct, frozen=True, kw_only=True):
    """What the user asked for. Nothing has been read yet."""

    config: str | None = None
    config_dir: str | None = None
    patches: str | None = None
    instance_config: str | None = None
    flags_files: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    release: Release = DEFAULT_RELEASE
    node: NodeSource | None = None
    for_kubelet: bool = True
    """Whether it matters that a FILE is one that the kubelet could read as it is."""

    @property
    def names_layers(self) -> bool:
        return any((self.config, self.config_dir, self.patches, self.flags_files, self.flags))

    def read_all(self, files: tuple[str, ...]) -> Iterator[Input]:
        """An input for each configuration in the positional files, or else for the options alone.

        A file that is unreadable or malformed still gives one: loading it reports the fault.
        """
        if files and self.config:
            raise UsageError("both FILE and --config name the base file", "Give only one of them.")
        if files.count("-") > 1:
            raise UsageError("standard input can be read only once", "Give `-` once.")
        shared = self._shared_layers(with_config=not files)
        if not files:
            named = shared.config or shared.patches or shared.drop_ins
            if shared.patches and not shared.config:
                shared = msgspec.structs.replace(shared, config=DEFAULT_CONFIG)
            yield Input(name=named.path if named else "flags", layers=shared, release=self.release)
        for path in files:
            found = discover(read_named(path))
            for discovery in found:
                yield self._input(discovery, shared, alone=len(found) == 1)

    def read_one(self, file: str | None) -> Input:
        if self.node:
            if file or self.names_layers:
                fix = "Give one of the two. `kubedial plan` shows a profile's effect on nodes."
                raise UsageError("both --node and a file or flag name the input", fix)
            from kubedial.cli.reading.node_input import read_node  # Files need no HTTP client.

            return read_node(self.node)
        first, *others = self.read_all(() if file is None else (file,))
        if others:
            names = ", ".join(each.name for each in [first, *others][:8])
            raise KubedialError(
                f"{file} holds {1 + len(others)} kubelet configurations: {names}",
                "Give one of them, or give the file as --config to read only its first document.",
            )
        return first

    def _shared_layers(self, with_config: bool) -> Layers:
        words = read_flags([read_named(path) for path in self.flags_files])
        flags = (*(word.text for word in words), *self.flags)
        config = self.config or flag_value(flags, "config")
        folder = self.config_dir or flag_value(flags, "config-dir")
        if with_config and not self.names_layers:
            raise UsageError(
                "there is nothing to read",
                "Give a FILE, `-` for standard input, --config, --config-dir, or flags after `--`.",
            )
        return Layers(
            config=self._base(read_named(config)) if config and with_config else None,
            patches=read_drop_ins(self.patches, PATCH_SUFFIXES) if self.patches else None,
            instance_config=self._instance_config(config),
            drop_ins=read_drop_ins(folder) if folder else None,
            flags=flags,
            flag_lines=tuple((word.file, word.line) for word in words),
            working_directory=_working_directory(),
        )

    def _base(self, file: File) -> File:
        """Unlike the kubelet, kubeadm finds the configuration among its own documents."""
        found = discover(file) if self.patches and b"kubeadm.k8s.io/" in file.content else []
        return found[0].file if len(found) == 1 and found[0].profile is None else file

    def _instance_config(self, config: str | None) -> File | None:
        if not self.patches:
            return None
        if self.instance_config:
            return read_named(self.instance_config)
        beside = str(Path(config or "").parent / "instance-config.yaml")
        return read_file(beside) if config and os.path.lexists(beside) else None

    def _input(self, discovery: Discovery, shared: Layers, alone: bool) -> Input:
        file = discovery.file
        name = file.path if alone or not file.document else str(file.document.root.origin)
        if self.for_kubelet and discovery.profile is None and _is_ignored_by_join(file):
            print_note(
                f"`kubeadm join` ignores the kubelet's settings in {file.path}: "
                "`kubedial export` turns them into a patch"
            )
        elif self.for_kubelet and discovery.refusal and not shared.patches:
            print_note(f"the kubelet would refuse {file.path} as --config: {discovery.refusal}")
        elif self.for_kubelet and discovery.config_map:
            print_note(
                f"the ConfigMap of profile {discovery.profile} is not read here: "
                "give that file too, or use `kubedial plan`"
            )
        layers = msgspec.structs.replace(shared, config=file)
        if discovery.profile is not None:
            others = shared.drop_ins or DropInFolder(file.path)
            folder = msgspec.structs.replace(others, files=(*others.files, *discovery.unset, file))
            layers = msgspec.structs.replace(shared, config=DEFAULT_CONFIG, drop_ins=folder)
        return Input(name=name, layers=layers, release=self.release, profile=discovery.profile)


def _is_ignored_by_join(file: File) -> bool:
    if b"JoinConfiguration" not in file.content:
        return False
    from kubedial.engine.kubeadm.bundle import Bundle

    return Bundle(file).is_join


def _working_directory() -> str:
    try:
        return str(Path.cwd())
    except FileNotFoundError:
        raise UsageError("the working directory no longer exists", "Change to another.") from None


def read_named(path: str) -> File:
    """A file that the user named, which may also be `-` or the pipe of a shell's `<(...)`."""
    try:
        is_pipe = path.startswith(("/dev/", "/proc/")) and stat.S_ISFIFO(Path(path).stat().st_mode)
        if path != "-" and not is_pipe:
            return read_file(path)
        # A pipe gives its content once, and `diff` may ask twice.
        pipes: dict[str, File] = click.get_current_context().meta.setdefault(_PIPES, {})
        if path not in pipes:
            with click.open_file(path, "rb") as pipe:
                pipes[path] = read_stream(STDIN if path == "-" else path, pipe)
        return pipes[path]
    except OSError:
        return read_file(path)
    except RuntimeError:  # click's word for a closed standard input.
        return File(STDIN, unreadable="it is closed")


class InputCommand(click.Command):
    """A command that takes the words after `--` for the kubelet's flags."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        flags = args[split + 1 :]
        if flags and not flags[0].startswith("-") and Path(flags[0]).name == "kubelet":
            del flags[0]  # A whole command line, pasted from ps.
        ctx.meta[_KUBELET_FLAGS] = tuple(flags)
        try:
            return super().parse_args(ctx, args[:split])
        except click.NoSuchOption as error:
            flag = error.option_name
            if flag.removeprefix("--") not in schema_for(DEFAULT_RELEASE).flags:
                raise
            fix = f"Put the kubelet's flags last, after two dashes: -- {flag}"
            raise UsageError(f"{flag} is a flag of the kubelet, not of kubedial", fix) from None

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- KUBELET_FLAG...]"]


def input_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options to an InputCommand, whose function gets them as `inputs`."""

    @click.option(
        "--config", metavar="FILE", help="The base file, read exactly as the kubelet does."
    )
    @click.option("--config-dir", metavar="DIR", help="The folder of drop-ins.")
    @click.option(
        "--patches", metavar="DIR", help="kubeadm's patches; kubeadm then rewrites the base file."
    )
    @click.option(
        "--instance-config",
        metavar="FILE",
        help="With --patches: the node's instance-config.yaml. Default: the one beside --config.",
    )
    @click.option(
        "--flags-file",
        metavar="FILE",
        multiple=True,
        help="Flags from kubeadm-flags.env or /etc/default/kubelet. May be repeated.",
    )
    @click.option(
        "--kubelet-version",
        metavar="RELEASE",
        default=str(DEFAULT_RELEASE),
        show_default=True,
        help="The release to load as.",
    )
    @functools.wraps(function)
    def with_inputs(
        config: str | None,
        config_dir: str | None,
        patches: str | None,
        instance_config: str | None,
        flags_file: tuple[str, ...],
        kubelet_version: str,
        **others: Any,
    ) -> None:
        if instance_config and not (patches or others.get("to_patches")):
            fix = "Give --patches too. An empty folder will do."
            raise UsageError("only kubeadm reads --instance-config", fix)
        inputs = InputOptions(
            config=config,
            config_dir=config_dir,
            patches=patches,
            instance_config=instance_config,
            flags_files=flags_file,
            flags=click.get_current_context().meta[_KUBELET_FLAGS],
            release=Release.parse(kubelet_version),
        )
        function(inputs=inputs, **others)

    return with_inputs


def node_options(function: Callable[..., None]) -> Callable[..., None]:
    """Below `input_options`, this lets the input be a live node."""

    @click.option("--node", metavar="NAME", help="A node of the cluster, with its active profiles.")
    @cluster_options
    @functools.wraps(function)
    def with_node(
        inputs: InputOptions,
        node: str | None,
        kubeconfig: str | None,
        context: str | None,
        **others: Any,
    ) -> None:
        if node:
            how = click.get_current_context().get_parameter_source("kubelet_version")
            release = None if how is click.core.ParameterSource.DEFAULT else inputs.release
            source = NodeSource(name=node, kubeconfig=kubeconfig, context=context, release=release)
            inputs = msgspec.structs.replace(inputs, node=source)
        function(inputs=inputs, **others)

    return with_node
