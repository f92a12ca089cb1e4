"""Reads the input of `render`, `explain`, `validate` and `diff`: files and flags, or a node."""

import os
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from kubedial.cli.options import CONTEXTS, connect, get_cluster_option, get_context
from kubedial.cli.output.terminal import print_note
from kubedial.engine.discovery import Discovery, discover
from kubedial.engine.facts import HostFacts
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.kubeadm import PATCH_SUFFIXES
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.loading.config_file import DEFAULT_CONFIG
from kubedial.engine.loading.flag_edits import flag_path
from kubedial.engine.loading.flags import FLAGS_INCOMPLETE, flag_value, split_flags
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE, RELEASES, schema_for
from kubedial.engine.words import format_list
from kubedial.errors import KubedialError, UsageError
from kubedial.sources.files import read_drop_ins, read_file, read_stream

_STDIN = "<stdin>"
_PIPES = "kubedial.pipes"


class Input(msgspec.Struct, frozen=True, kw_only=True):
    """The configuration of one kubelet."""

    name: str
    layers: Layers
    release: Release
    part: str = ""
    """What --select calls it, if it is from a FILE."""
    profile: Discovery | None = None
    """Set if the input is a KubeletProfile. Its config is then a drop-in over the defaults."""
    set_by: dict[FieldPath, str] = {}
    """The profile behind each value of a live node's drop-in, and behind each edit to a flag."""
    facts: HostFacts | None = None
    """For a live node, what is known of its host."""
    arguments: tuple[str, ...] = ()
    """The arguments that name this input, for advice to repeat."""


class NodeSource(msgspec.Struct, frozen=True):
    name: str
    release: Release | None
    """The release to load as, if that is not the node's own."""
    with_profiles: bool = True

    def read(self) -> Input:
        from kubedial.operations.node_configs import read_reported_kubelet  # Files need no HTTP.

        own = read_reported_kubelet(connect(), self.name)
        release = self.release or own.release
        active = own.active if self.with_profiles else ()
        composition = own._replace(release=release, active=active).compose()
        cluster = [("--kubeconfig", get_cluster_option("--kubeconfig")), (CONTEXTS, get_context())]
        given = (("--node", self.name), ("--kubelet-version", self.release), *cluster)
        return Input(
            name=f"node {self.name}" + ("" if self.with_profiles else " without profiles"),
            layers=composition.layers,
            release=release,
            facts=own.facts,
            set_by=composition.profiles,
            arguments=tuple(f"{name}={value}" for name, value in given if value),
        )


class InputOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The input that the user asked for. Nothing has been read yet."""

    config: str | None = None
    config_dir: str | None = None
    patches: str | None = None
    instance_config: str | None = None
    flags_files: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    release: Release = DEFAULT_RELEASE
    is_release_given: bool = False
    """If not, a release that a file asks for is taken instead of `release`."""
    select: str | None = None
    """The name of the one configuration to read, in a file that holds several."""
    node: NodeSource | None = None
    for_kubelet: bool = True
    """Whether to note that the kubelet could not read a FILE as it is."""
    on_host: bool = False
    """Whether this machine is the node, and so has every file that the kubelet's command names."""

    @property
    def has_layers(self) -> bool:
        return any((self.config, self.config_dir, self.patches, self.flags_files, self.flags))

    def read_all(self, files: tuple[str, ...]) -> Iterator[Input]:
        """Yield an input for each configuration in the files, or one for the options alone.

        A file that is unreadable or malformed still gives an input. Loading it reports the fault.
        """
        if files and self.config:
            raise UsageError("both FILE and --config name the base file", "Give only one of them.")
        if files.count("-") > 1:
            raise UsageError("standard input can be read only once", "Give `-` once.")
        if not (files or self.has_layers):
            fix = (
                "Give a FILE, `-` for standard input, --config, --config-dir, or flags after `--`."
            )
            raise UsageError("there is nothing to read", fix)
        shared = self._read_layers(with_config=not files)
        if not files:
            named = shared.config or shared.patches or shared.drop_ins
            if shared.patches and not shared.config:
                shared = replace(shared, config=DEFAULT_CONFIG)
            name = named.path if named else "flags"
            if self.flags_files and shared.config is DEFAULT_CONFIG and not shared.patches:
                name = self.flags_files[0]
            yield Input(name=name, layers=shared, release=self.release, arguments=self._arguments)
        for path in files:
            found = discover(read_named(path))
            chosen = self._apply_select(found)
            yield from (self._build_input(each, shared, alone=len(found) == 1) for each in chosen)

    def read_one(self, file: str | None) -> Input:
        if self.node:
            if file or self.has_layers:
                fix = "Give one of the two. `kubedial plan -f FILE` shows a profile's effect."
                raise UsageError("both --node and a file or flag name the input", fix)
            return self.node.read()
        first, *others = self.read_all(() if file is None else (file,))
        if others:
            names = format_list((each.name for each in [first, *others]), 8)
            raise KubedialError(
                f"{file} holds {1 + len(others)} kubelet configurations: {names}",
                f"Choose one, as in --select {shlex.quote(first.part)}",
            )
        return first

    def read_partial(self, file: str | None) -> Input:
        """Read one input that may lack a base file. FILE may also be a directory of patches."""
        options = replace(self, for_kubelet=False)
        if file and file != "-" and Path(file).is_dir() and not self.patches:
            options, file = replace(options, patches=file), None
        source = options.read_one(file)
        layers = replace(source.layers, config=source.layers.config or DEFAULT_CONFIG)
        return replace(source, layers=layers)

    def _apply_select(self, found: list[Discovery]) -> list[Discovery]:
        if self.select is None or found[0].file.document is None:  # Loading reports the fault.
            return found
        names = [_name_in_file(each) for each in found]
        if self.select not in names:
            problem = f"{found[0].file.path} has no configuration named {self.select!r}"
            raise UsageError(problem, f"Choose one of {format_list(names, 20)}.")
        return [each for each in found if _name_in_file(each) == self.select]

    def _choose_release(self, found: Discovery) -> Release:
        if self.is_release_given or found.release is None:
            return self.release
        if found.release < RELEASES[0]:
            print_note(
                f"{found.file.path} asks for kubelet {found.release}, which is older than any "
                f"that kubedial knows, so it is read as {RELEASES[0]}"
            )
        return max(found.release, RELEASES[0])

    def _read_layers(self, with_config: bool) -> Layers:
        layers, elsewhere = Layers(flags=self.flags), False
        if self.flags_files:
            from kubedial.engine.loading.flags_files import read_flags  # Few inputs have these.

            read = read_flags([read_named(path) for path in self.flags_files])
            layers = Layers(
                flags=(*(word.text for word in read.words), *self.flags),
                flag_lines=tuple((word.file, word.line) for word in read.words),
                flag_findings=read.findings,
            )
            elsewhere = read.is_whole_command and not self.on_host
        config = self.config or flag_value(layers.flags, "config")
        directory = self.config_dir or flag_value(layers.flags, "config-dir")
        base = self._read_base(config) if config and with_config else None
        drop_ins = read_drop_ins(directory) if directory else None
        if elsewhere and base and base.unreadable and not self.config:
            base, layers = DEFAULT_CONFIG, _note_unread(layers, "config", base.path)
        if elsewhere and drop_ins and drop_ins.unreadable and not self.config_dir:
            drop_ins = DropInFolder(drop_ins.path)
            layers = _note_unread(layers, "config-dir", drop_ins.path)
        return replace(
            layers,
            config=base,
            patches=read_drop_ins(self.patches, PATCH_SUFFIXES) if self.patches else None,
            instance_config=self._read_instance_config(config) if self.patches else None,
            drop_ins=drop_ins,
            working_directory=_find_working_directory(),
        )

    def _read_base(self, path: str) -> File:
        """Read --config. With patches, kubeadm reads it, and finds it among its own documents."""
        file = read_named(path)
        found = discover(file) if self.patches and b"kubeadm.k8s.io/" in file.content else []
        # With different flags for init and for join, the one configuration is found twice.
        is_one = found and all(each.file.overlay for each in found[1:])
        return found[0].file if is_one and found[0].profile is None else file

    def _read_instance_config(self, config: str | None) -> File | None:
        if self.instance_config:
            return read_named(self.instance_config)
        beside = str(Path(config or "").parent / "instance-config.yaml")
        return read_file(beside) if config and os.path.lexists(beside) else None

    def _build_input(self, found: Discovery, shared: Layers, alone: bool) -> Input:
        file = found.file
        argument = "-" if file.path == _STDIN else file.path
        print_note(*found.notes)
        if self.for_kubelet:
            _note_if_unusable(found, shlex.quote(argument), bool(shared.patches))
        if found.flags:
            from kubedial.fleet.model.profile_flags import read_written_flags  # Few have any.

            file = replace(file, flag_edits=read_written_flags(found.flags))
        layers = replace(shared, config=file)
        if found.profile is not None:
            others = shared.drop_ins or DropInFolder(file.path)
            drop_ins = replace(others, files=(*others.files, *found.unset, file))
            layers = replace(shared, config=DEFAULT_CONFIG, drop_ins=drop_ins)
        name = file.path if alone or not file.document else str(file.document.root.origin)
        selection = () if alone else (f"--select={_name_in_file(found)}",)
        return Input(
            name=f"{file.path} ({found.name})" if found.name else name,
            part=_name_in_file(found),
            layers=layers,
            release=self._choose_release(found),
            profile=None if found.profile is None else found,
            set_by={flag_path(name): found.profile or "" for name, _, _ in file.flag_edits},
            arguments=(argument, *selection, *self._arguments),
        )

    @property
    def _arguments(self) -> tuple[str, ...]:
        given = (
            ("--config", self.config),
            ("--config-dir", self.config_dir),
            ("--patches", self.patches),
            ("--instance-config", self.instance_config if self.patches else None),
            *(("--flags-file", path) for path in self.flags_files),
            ("--kubelet-version", self.release if self.is_release_given else None),
        )
        options = tuple(f"{name}={value}" for name, value in given if value)
        if not self.flags:
            return options
        from kubedial.engine.file_redaction import redact_flags

        return (*options, "--", *redact_flags(self.flags))


def _name_in_file(found: Discovery) -> str:
    """Return a configuration's name, or else the number of its first line."""
    document = found.file.document
    return found.name or found.profile or str((document and document.root.origin.line) or 1)


def note_if_unchecked(release: Release) -> None:
    print_note(*describe_if_unchecked(release))


def describe_if_unchecked(release: Release) -> Iterator[str]:
    if not (schema := schema_for(release)).checked:
        yield f"kubelet {schema.release} is known from its source, not checked against a binary"


def _note_unread(layers: Layers, flag: str, path: str) -> Layers:
    """Add the warning that another machine's command names a file which this one lacks."""
    given = [each.first for each in split_flags(layers.flags) if each.name == flag][-1]
    file, line = dict(enumerate(layers.flag_lines)).get(given, ("", None))
    message = f"--{flag} names {path}, which cannot be read here and is not checked"
    fix, origin = f"Give a copy of it with --{flag}.", Origin("flag", f"--{flag}", line, file=file)
    finding = Finding.warning(FLAGS_INCOMPLETE, message, fix, origin)
    return replace(layers, flag_findings=(*layers.flag_findings, finding))


def _note_if_unusable(found: Discovery, argument: str, has_patches: bool) -> None:
    has_fields = found.file.document and found.file.document.root.value
    if found.profile is None and has_fields and _is_join_file(found.file):
        print_note(
            f"`kubeadm join` ignores the KubeletConfiguration in {found.file.path}. "
            f"`kubedial export {argument} --output-dir DIR` turns it into a patch."
        )
    elif found.refusal and not has_patches:
        print_note(f"the kubelet would refuse {found.file.path} as --config: {found.refusal}")
    elif found.config_map:
        print_note(
            f"the ConfigMap of profile {found.profile} is not read here. "
            f"Give that file too, or use `kubedial plan -f {argument}`."
        )


def _is_join_file(file: File) -> bool:
    if b"JoinConfiguration" not in file.content:  # Most files are spared the import.
        return False
    from kubedial.engine.kubeadm.kubeadm_file import KubeadmFile

    return KubeadmFile(file).is_join


def _find_working_directory() -> str:
    try:
        return str(Path.cwd())
    except FileNotFoundError:
        raise UsageError("the working directory no longer exists", "Change to another.") from None


def read_named(path: str) -> File:
    """Read a file that the user named, which may be `-` or the pipe of a shell's `<(...)`."""
    try:
        is_pipe = path.startswith(("/dev/", "/proc/")) and stat.S_ISFIFO(Path(path).stat().st_mode)
        if path != "-" and not is_pipe:
            return read_file(path)
        # A pipe can be read only once, and a command may ask for it twice.
        pipes: dict[str, File] = click.get_current_context().meta.setdefault(_PIPES, {})
        if path not in pipes:
            with click.open_file(path, "rb") as pipe:
                pipes[path] = read_stream(_STDIN if path == "-" else path, pipe)
        return pipes[path]
    except OSError:
        return read_file(path)
    except RuntimeError:  # click raises this for a closed standard input.
        return File(_STDIN, unreadable="it is closed")
