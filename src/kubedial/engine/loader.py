"""Loads layers in the kubelet's order: defaults, the --config file, drop-ins, then flags."""

import functools
import posixpath

from kubedial.engine.documents import DocumentNode
from kubedial.engine.effective import Effective, LoadError, Setting
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.layers import DropInFolder, File, Layers, Skipped
from kubedial.engine.loading import defaults, merging
from kubedial.engine.loading.commandline import CommandLine
from kubedial.engine.loading.config_file import FoundConfig, find_overlay, read_layer
from kubedial.engine.loading.decoding import Dialect, decode
from kubedial.engine.loading.draft import Draft
from kubedial.engine.loading.flags import FLAG_DEFAULTS
from kubedial.engine.loading.gates import is_allowed, resolve_gates
from kubedial.engine.release import Release
from kubedial.engine.schema import Schema, schema_for

_GATES = ("featureGates",)


def load(layers: Layers, release: Release) -> Effective:
    """Return what a kubelet of this release makes of the layers. `validate` says if it starts.

    Raises LoadError, with every finding, if the kubelet could not read or merge them.
    """
    effective = load_best_effort(layers, release)
    if any(finding.severity == "error" for finding in effective.findings):
        raise LoadError(effective.findings)
    return effective


def load_best_effort(layers: Layers, release: Release) -> Effective:
    """Like `load`, but leave out what cannot be loaded, and put the errors among the findings."""
    return _Loader(layers, release).run()


def order_drop_ins(directory: DropInFolder) -> tuple[list[File], list[Skipped]]:
    """Return the files that the kubelet reads, lowest priority first, and those that it ignores."""
    files, skipped = [], list(directory.skipped)
    for file in sorted(directory.files, key=merging.walk_order):
        if file.path.endswith(merging.DROP_IN_SUFFIX) or isinstance(file, FoundConfig):
            files.append(file)
        else:
            skipped.append(Skipped(file.path, merging.MISNAMED))
    # A configuration that was found in another kind of file is not in the directory: it goes last.
    return sorted(files, key=lambda file: isinstance(file, FoundConfig)), skipped


class _Loader:
    def __init__(self, layers: Layers, release: Release) -> None:
        self._layers, self._release, self._schema = layers, release, schema_for(release)
        self._overlay = overlay = find_overlay(layers.config)
        self._command_line = CommandLine(overlay.add_flags(layers) if overlay else layers, release)
        self._command_lines = [self._command_line]
        """The platform's own flags, if there is a platform, and then the user's."""
        if overlay:
            base = Layers(flags=overlay.list_base_flags(schema_for(release).release))
            self._command_lines.insert(0, CommandLine(base, release, overlay.platform.flag_origin))
        self._platform_drop_ins: list[DocumentNode] = []
        self._findings: list[Finding] = []
        self._early_gates: list[tuple[str, Setting]] = []

    def run(self) -> Effective:
        layers, release, schema = self._layers, self._release, self._schema
        if release != schema.release:
            self._findings.append(_unknown_release(release, schema.release))
        config = layers.config
        draft = self._load_config(config) if config else self._load_legacy_defaults()
        if layers.drop_ins or self._platform_drop_ins:
            draft = self._merge_drop_ins(draft, layers.drop_ins or DropInFolder(""))
        flags: dict[str, str] = {}
        flag_origins: dict[str, Origin] = {}
        for command_line in self._command_lines:
            command_line.apply(draft)
            flags |= command_line.fieldless_flags()
            flag_origins |= command_line.origins()
        defaults.apply_start_up_changes(draft, flags.get("cert-dir", FLAG_DEFAULTS["cert-dir"]))
        gates = draft.entries(*_GATES)
        self._check_early_gates(gates)
        findings = (*self._findings, *self._command_line.findings)
        return Effective(
            release=release,
            values=draft.as_configz(schema.root),
            history=_complete_history(draft, schema),
            gates=resolve_gates(schema, self._flag_gates(), gates),
            flags=flags,
            findings=tuple(map(self._overlay.respell, findings)) if self._overlay else findings,
            flag_origins=flag_origins,
        )

    def _flag_gates(self) -> dict[str, bool]:
        return {name: on for each in self._command_lines for name, on in each.gates().items()}

    def _load_legacy_defaults(self) -> Draft:
        draft = Draft()
        defaults.apply_defaults(draft, self._schema, resolve_gates(self._schema))
        for path, value in defaults.LEGACY_DEFAULTS.items():
            draft.set(path, value, defaults.LEGACY)
        return draft

    def _load_config(self, file: File) -> Draft:
        draft = self._decode_config(file)
        self._apply_defaults(draft)
        absolute = defaults.join_paths(self._layers.working_directory, file.path)
        for path in _path_fields(self._schema.release):
            if (value := draft.get(*path)) and not value.startswith("/"):
                draft.amend(path, defaults.join_paths(posixpath.dirname(absolute), value))
        defaults.round_reserved_memory(draft)
        defaults.apply_eviction_defaults(draft, self._schema.release)
        return draft

    def _decode_config(self, file: File) -> Draft:
        if patches := self._layers.patches:
            from kubedial.engine.kubeadm.writing import write_config  # Few inputs have patches.

            written = write_config(file, patches, self._layers.instance_config, self._schema)
            self._findings += written.findings
            return written.draft
        draft = Draft()
        document, findings = read_layer(file, drop_in=False)
        self._findings += findings
        if document and self._overlay:
            draft, findings = self._overlay.decode(document.root, self._schema)
            self._findings += findings
            if self._overlay.platform.merge == "drop-in" and document.root.value:
                self._platform_drop_ins.append(document.root)
        elif document:
            dialect = Dialect(raw_json=document.is_json)
            self._findings += decode(document.root, draft, self._schema, dialect)
        return draft

    def _merge_drop_ins(self, base: Draft, directory: DropInFolder) -> Draft:
        versioned = self._schema.release >= merging.VERSIONED_MERGE
        files, skipped = order_drop_ins(directory)
        self._findings += map(_skipped_drop_in, skipped)
        if directory.unreadable:
            self._findings.append(_unreadable_directory(directory))
        patches = list(self._platform_drop_ins)
        for file in files:
            document, findings = read_layer(file, drop_in=True, any_kind=not versioned)
            self._findings += findings
            if document:
                patches.append(document.root)
        draft, findings = merging.merge(base, patches, self._schema)
        self._findings += findings
        if versioned:
            self._apply_defaults(draft)
        return draft

    def _apply_defaults(self, draft: Draft) -> None:
        # At this stage, unlike in the final result, a file's gates override the flag's.
        gates = resolve_gates(self._schema, self._flag_gates(), draft.entries(*_GATES))
        defaults.apply_defaults(draft, self._schema, gates)
        if self._release >= defaults.DEFAULTS_READ_GATES and self._release == self._schema.release:
            self._early_gates += draft.maps.get(_GATES, {}).items()

    def _check_early_gates(self, final: dict[str, bool]) -> None:
        """Report the gates that stop the kubelet while it applies defaults.

        Validation cannot see those that a later layer has changed.
        """
        for name, setting in dict.fromkeys(self._early_gates):
            if is_allowed(self._schema, name, setting.value) or final.get(name) == setting.value:
                continue
            message = (
                f"kubelet {self._schema.release} cannot set the gate {name} to "
                f"{str(setting.value).lower()}, and stops before a later layer can change it"
            )
            fix, origin, path = "Remove the gate from this file.", setting.origin, (*_GATES, name)
            self._findings.append(Finding.error("gate-fatal-early", message, fix, origin, path))


@functools.cache
def _path_fields(release: Release) -> tuple[FieldPath, ...]:
    return tuple(field.path for field in schema_for(release).walk() if field.is_path)


def _complete_history(draft: Draft, schema: Schema) -> dict[FieldPath, tuple[Setting, ...]]:
    """Return each value's history, starting with the default that the first layer overrode."""
    history = {path: tuple(settings) for path, settings in draft.history.items()}
    for field, default in defaults.plain_defaults(schema.release):
        settings = history.get(field.path, ())
        if default not in settings:
            history[field.path] = (default, *settings)
    return history


def _unknown_release(release: Release, newest: Release) -> Finding:
    message = f"kubelet {release} is newer than any that kubedial knows, and is read as {newest}"
    return Finding(
        rule="release-unknown", severity="warning", message=message, fix="Upgrade kubedial."
    )


def _skipped_drop_in(entry: Skipped) -> Finding:
    message = f"the kubelet ignores {posixpath.basename(entry.path)}: {entry.reason}"
    is_misnamed = entry.reason == merging.MISNAMED
    fix = "Rename it, or move it out of the directory." if is_misnamed else "Use a real directory."
    return Finding.warning("drop-in-skipped", message, fix, Origin("file", entry.path))


def _unreadable_directory(directory: DropInFolder) -> Finding:
    message = f"the drop-in directory cannot be read: {directory.unreadable}"
    fix = "Create the directory, or correct --config-dir. An empty directory is fine."
    return Finding.error("file-unreadable", message, fix, Origin("file", directory.path))
