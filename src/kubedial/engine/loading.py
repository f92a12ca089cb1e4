"""The kubelet's load order: defaults, the --config file, drop-ins, then flags."""

import functools
import posixpath

from kubedial.engine import defaults, merging
from kubedial.engine.commandline import CommandLine
from kubedial.engine.decoding import Dialect, decode
from kubedial.engine.draft import Draft
from kubedial.engine.effective import Effective, LoadError, Setting
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.flags import FLAG_DEFAULTS
from kubedial.engine.gates import is_allowed, resolve_gates
from kubedial.engine.layers import DropInFolder, File, Layers, Skipped
from kubedial.engine.reading import Found, read_layer
from kubedial.engine.release import Release
from kubedial.engine.schema import Schema, schema_for

_GATES = ("featureGates",)


def load(layers: Layers, release: Release) -> Effective:
    """What a kubelet of this release makes of the layers. Whether it starts is for `validate`.

    Raises LoadError, with every finding, if the kubelet could not read or merge them.
    """
    effective = load_best_effort(layers, release)
    if any(finding.severity == "error" for finding in effective.findings):
        raise LoadError(effective.findings)
    return effective


def load_best_effort(layers: Layers, release: Release) -> Effective:
    """Like `load`, but leaves out what cannot be loaded, and has the errors among its findings."""
    return _Loader(layers, release).run()


def drop_ins_in_order(folder: DropInFolder) -> tuple[list[File], list[Skipped]]:
    """The files that the kubelet reads, lowest first, and those that it passes over."""
    files, skipped = [], list(folder.skipped)
    for file in sorted(folder.files, key=merging.walk_order):
        if file.path.endswith(merging.DROP_IN_SUFFIX) or isinstance(file, Found):
            files.append(file)
        else:
            skipped.append(Skipped(file.path, merging.MISNAMED))
    # A configuration found in another kind of file has no place in the walk, and goes on top.
    return sorted(files, key=lambda file: isinstance(file, Found)), skipped


class _Loader:
    def __init__(self, layers: Layers, release: Release) -> None:
        self._layers, self._release, self._schema = layers, release, schema_for(release)
        self._command_line = CommandLine(layers, release)
        self._findings: list[Finding] = []
        self._early_gates: list[tuple[str, Setting]] = []

    def run(self) -> Effective:
        layers, release, schema = self._layers, self._release, self._schema
        if release != schema.release:
            self._findings.append(_unknown_release(release, schema.release))
        draft = self._from_config(layers.config) if layers.config else self._without_config()
        if layers.drop_ins:
            draft = self._with_drop_ins(draft, layers.drop_ins)
        self._command_line.apply(draft)
        flags = self._command_line.without_field()
        defaults.apply_start_up_changes(draft, flags.get("cert-dir", FLAG_DEFAULTS["cert-dir"]))
        gates = draft.entries(*_GATES)
        return Effective(
            release=release,
            values=draft.as_configz(schema.root),
            history=_finished_history(draft, schema),
            gates=resolve_gates(schema, self._command_line.gates(), gates),
            flags=flags,
            findings=(*self._findings, *self._bad_early_gates(gates), *self._command_line.findings),
        )

    def _without_config(self) -> Draft:
        draft = Draft()
        defaults.apply_defaults(draft, self._schema, resolve_gates(self._schema))
        defaults.apply_legacy_defaults(draft)
        return draft

    def _from_config(self, file: File) -> Draft:
        draft = self._decoded(file)
        self._apply_defaults(draft)
        folder = posixpath.dirname(defaults.join_paths(self._layers.working_directory, file.path))
        for path in _path_fields(self._schema.release):
            if (value := draft.get(*path)) and not value.startswith("/"):
                draft.amend(path, defaults.join_paths(folder, value))
        defaults.round_reserved_memory(draft)
        defaults.apply_eviction_defaults(draft, self._schema.release)
        return draft

    def _decoded(self, file: File) -> Draft:
        if patches := self._layers.patches:
            from kubedial.engine.kubeadm.writing import write_config  # Few inputs have patches.

            written = write_config(file, patches, self._layers.instance_config, self._schema)
            self._findings += written.findings
            return written.draft
        draft = Draft()
        document, findings = read_layer(file, drop_in=False)
        self._findings += findings
        if document:
            dialect = Dialect(raw_json=document.is_json)
            self._findings += decode(document.root, draft, self._schema, dialect)
        return draft

    def _with_drop_ins(self, base: Draft, folder: DropInFolder) -> Draft:
        versioned = self._schema.release >= merging.VERSIONED_MERGE
        files, skipped = drop_ins_in_order(folder)
        self._findings += map(_skipped, skipped)
        if folder.unreadable:
            self._findings.append(_unreadable(folder))
        patches = []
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
        # Here, unlike in the end, a file's gates beat the flag's.
        gates = resolve_gates(self._schema, self._command_line.gates(), draft.entries(*_GATES))
        defaults.apply_defaults(draft, self._schema, gates)
        if self._release >= defaults.DEFAULTS_READ_GATES and self._release == self._schema.release:
            self._early_gates += draft.maps.get(_GATES, {}).items()

    def _bad_early_gates(self, final: dict[str, bool]) -> list[Finding]:
        """Gates that stop the kubelet while it fills in defaults, and that validation cannot see
        because a later layer has changed them."""
        return [
            Finding(
                rule="gate-fatal-early",
                severity="error",
                message=f"kubelet {self._schema.release} cannot set the gate {name} to "
                f"{str(setting.value).lower()}, and stops before a later layer can change it",
                fix="Remove the gate from this file.",
                field=(*_GATES, name),
                origin=setting.origin,
            )
            for name, setting in dict.fromkeys(self._early_gates)
            if not is_allowed(self._schema, name, setting.value)
            and final.get(name) != setting.value
        ]


@functools.cache
def _path_fields(release: Release) -> tuple[FieldPath, ...]:
    return tuple(field.path for field in schema_for(release).walk() if field.is_path)


def _finished_history(draft: Draft, schema: Schema) -> dict[FieldPath, tuple[Setting, ...]]:
    """Each value's history, begun with the default that the first layer overrode."""
    history = {path: tuple(settings) for path, settings in draft.history.items()}
    for field, default in defaults.plain_defaults(schema.release):
        settings = history.get(field.path, ())
        if default not in settings:
            history[field.path] = (default, *settings)
    return history


def _unknown_release(release: Release, newest: Release) -> Finding:
    return Finding(
        rule="release-unknown",
        severity="warning",
        message=f"kubelet {release} is newer than any that kubedial knows, and is read as {newest}",
        fix="Upgrade kubedial.",
    )


def _skipped(entry: Skipped) -> Finding:
    misnamed = entry.reason == merging.MISNAMED
    return Finding(
        rule="drop-in-skipped",
        severity="warning",
        message=f"the kubelet passes over {posixpath.basename(entry.path)}: {entry.reason}",
        fix="Rename it, or move it out of the folder." if misnamed else "Use a real folder.",
        origin=Origin("file", entry.path),
    )


def _unreadable(folder: DropInFolder) -> Finding:
    return Finding(
        rule="file-unreadable",
        severity="error",
        message=f"the drop-in folder cannot be read: {folder.unreadable}",
        fix="Create the folder, or correct --config-dir. An empty folder is fine.",
        origin=Origin("file", folder.path),
    )
