"""Looks inside the certificates and other files that a kubelet's configuration names."""

import os
import posixpath
import ssl
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from kubedial.engine.documents.tree import MAX_BYTES
from kubedial.engine.facts import FileFault
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.layers import File
from kubedial.engine.named_files import certificates, credential_providers
from kubedial.engine.named_files.certificates import Problem
from kubedial.engine.named_files.kubeconfig import read_kubeconfig
from kubedial.engine.release import Release
from kubedial.engine.rules.file_contents import NamedFiles
from kubedial.engine.schema import RELEASES
from kubedial.sources.files import file_stamp, read_file

_MISMATCHES = ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
"""OpenSSL's reasons. It gives the last for a key of another algorithm."""

_MOST_FAULTS = 20
"""For each use, so that a node's report stays small."""


class FileInspector:
    """Finds the faults in named files. It reads them again only after one of them has changed."""

    def __init__(self, is_visible: Callable[[str], bool] | None = None) -> None:
        """If this machine is not the node, `is_visible` tells which paths it has copies of."""
        self._is_visible = is_visible
        self._known: dict[tuple[NamedFiles, str], _Inspection] = {}

    def find_faults(self, named: Iterable[NamedFiles], cwd: str) -> tuple[FileFault, ...]:
        """Return the faults. A relative path starts from `cwd`."""
        earlier, self._known = self._known, {}
        for each in sorted(set(named)):
            known = earlier.get((each, cwd))
            if known is None or not known.is_current():
                known = _Inspection(each, cwd, self._is_visible)
            self._known[each, cwd] = known
        return tuple(fault for each in self._known.values() for fault in each.faults)


class _Inspection:
    """One look at the files of one use. A file that cannot be seen has no fault."""

    def __init__(
        self, named: NamedFiles, cwd: str, is_visible: Callable[[str], bool] | None
    ) -> None:
        self._named, self._cwd, self._is_visible = named, cwd, is_visible
        self._stamps: dict[str, tuple[int, ...]] = {}
        checks: dict[str, Callable[..., Iterator[FileFault]]] = {
            "client-ca": self._check_client_ca,
            "key-pair": self._check_key_pair,
            "rotated-pair": self._check_rotated_pair,
            "kubeconfig": self._check_kubeconfigs,
            "credential-providers": self._check_providers,
            "checkpoint": self._check_checkpoint,
        }
        self.faults = tuple(checks[named.use](*named.paths))[:_MOST_FAULTS]

    def is_current(self) -> bool:
        return all(file_stamp(path) == stamp for path, stamp in self._stamps.items())

    def _look_up(self, path: str) -> str:
        """Return the path on this machine, or nothing if what is there is not the node's."""
        absolute = posixpath.join(self._cwd, path)
        if not path or (self._is_visible and not self._is_visible(path)):
            return ""
        self._stamps.setdefault(absolute, file_stamp(absolute))
        return absolute

    def _read(self, path: str) -> File | None:
        absolute = self._look_up(path)
        if not absolute or os.path.isdir(absolute):  # noqa: PTH112 (Path.is_dir can raise)
            return File(path, unreadable="is a directory") if absolute else None
        file = read_file(absolute)
        return (
            None if file.unreadable or len(file.content) > MAX_BYTES else File(path, file.content)
        )

    def _is_missing(self, path: str) -> bool:
        try:
            os.stat(self._look_up(path) or "/")  # noqa: PTH116
        except (OSError, ValueError) as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return False

    def _report(self, path: str, problem: Problem) -> FileFault:
        message = f"{path} {problem.what}"
        return FileFault(**self._named._asdict(), file=path, message=message, fix=problem.fix)

    def _check(self, path: str, check: Callable[[bytes], Problem | None]) -> Iterator[FileFault]:
        if file := self._read(path):
            directory = Problem(file.unreadable, "Put the file in its place, or correct the path.")
            if problem := (directory if file.unreadable else check(file.content)):
                yield self._report(path, problem)

    def _check_client_ca(self, path: str) -> Iterator[FileFault]:
        return self._check(path, certificates.check_authorities)

    def _check_key_pair(self, certificate: str, key: str) -> Iterator[FileFault]:
        faults = [
            *self._check(certificate, certificates.check_certificate),
            *self._check(key, certificates.check_key),
        ]
        paths = self._look_up(certificate), self._look_up(key)
        if not faults and all(map(self._read, (certificate, key))) and _is_mismatch(*paths):
            fix = "Give the key that the certificate was issued for."
            faults.append(self._report(key, Problem(f"is not the key of {certificate}", fix)))
        return iter(faults)

    def _check_rotated_pair(self, path: str) -> Iterator[FileFault]:
        fix = "Point the link at an intact file beside it, or delete it if the node can bootstrap."
        for fault in list(self._check_key_pair(path, path))[:1]:
            yield msgspec.structs.replace(fault, fix=fix)

    def _check_kubeconfigs(self, path: str, bootstrap: str) -> Iterator[FileFault]:
        faults = list(self._check_kubeconfig(path))
        # The kubelet replaces a kubeconfig that it cannot use, if it has one to bootstrap with.
        if not bootstrap or self._is_missing(bootstrap):
            yield from faults
        elif faults or self._is_missing(path):
            yield from self._check_kubeconfig(bootstrap)

    def _check_kubeconfig(self, path: str) -> Iterator[FileFault]:
        yield from self._check(path, lambda content: self._find_problem(File(path, content)))

    def _find_problem(self, kubeconfig: File) -> Problem | None:
        problem, files = read_kubeconfig(kubeconfig)
        for key, path in files.items():
            if self._is_missing(path):
                return Problem(f"has a {key} that does not exist: {path}", "Put it there.")
        return problem

    def _check_checkpoint(self, path: str) -> Iterator[FileFault]:
        return self._check(path, _check_json)

    def _check_providers(self, path: str, binaries: str) -> Iterator[FileFault]:
        config = self._read(path)
        if config is None:
            return
        is_directory = bool(config.unreadable)
        files = self._read_provider_directory(path) if is_directory else [config]
        releases: dict[Finding, list[str]] = {}
        for release in RELEASES if files is not None else ():
            for finding in self._judge_providers(files or [], is_directory, binaries, release):
                releases.setdefault(finding, []).append(str(release))
        for finding, where in releases.items():
            origin = finding.origin or Origin("file")
            yield FileFault(
                **self._named._asdict(),
                file=origin.source,
                line=origin.line,
                message=finding.message,
                fix=finding.fix,
                fatal=finding.severity == "error",
                releases=() if set(where) == set(map(str, RELEASES)) else tuple(where),
                gate=credential_providers.TOKEN_GATE if finding.rule == "gate-required" else "",
            )

    def _read_provider_directory(self, path: str) -> list[File] | None:
        try:
            names = sorted(entry.name for entry in Path(self._look_up(path)).iterdir())
        except OSError:
            return None
        suitable = (name for name in names if name.endswith(credential_providers.SUFFIXES))
        files = [self._read(posixpath.join(path, name)) for name in suitable]
        return None if None in files else [file for file in files if file and not file.unreadable]

    def _judge_providers(
        self, files: list[File], is_directory: bool, binaries: str, release: Release
    ) -> Iterator[Finding]:
        rule, path = credential_providers.RULE, self._named.paths[0]
        if is_directory and release < credential_providers.READS_DIRECTORY:
            since = credential_providers.READS_DIRECTORY
            message = f"{path} is a directory, and the kubelet takes one only from {since} on"
            yield Finding.error(rule, message, "Name one file.", Origin("file", path))
            return
        if not files:
            message = f"{path} has no file that ends in .json, .yaml or .yml"
            yield Finding.error(rule, message, "Put one there.", Origin("file", path))
            return
        findings, providers = credential_providers.check_files(files, release)
        yield from findings
        for name, origin in providers if self._look_up(binaries) else ():
            yield from self._check_binary(binaries, name, origin, release)

    def _check_binary(
        self, directory: str, name: str, at: Origin, release: Release
    ) -> Iterator[Finding]:
        rule, path = credential_providers.RULE, posixpath.join(directory, name)
        if not credential_providers.is_file_name(name) or self._is_missing(directory):
            return  # Each of these is reported already.
        if self._is_missing(path):
            message = f"the provider's binary {path} does not exist"
            yield Finding.error(rule, message, "Install it there, or correct the name.", at)
        elif _is_not_executable(self._look_up(path)):
            # A copy on another machine may have lost its mode.
            stops = release >= credential_providers.NEEDS_EXECUTABLE and not self._is_visible
            report = Finding.error if stops else Finding.warning
            message = f"the provider's binary {path} is not an executable file"
            yield report(rule, message, "Install it there, with mode 755.", at)


def _is_not_executable(path: str) -> bool:
    try:
        mode = Path(path).stat().st_mode
    except (OSError, ValueError):
        return False
    return not (stat.S_ISREG(mode) and mode & 0o111)


def _is_mismatch(certificate: str, key: str) -> bool:
    try:
        # With a password, OpenSSL never asks for one on the terminal.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError as error:
        return error.reason in _MISMATCHES  # OpenSSL also refuses what Go takes, as short keys.
    except OSError:
        pass
    return False


def _check_json(content: bytes) -> Problem | None:
    try:
        msgspec.json.decode(content, type=msgspec.Raw)
    except msgspec.DecodeError:
        return Problem("is damaged: it is not JSON", "Drain the node, and delete the file.")
    return None
