"""Works out from the settings of k3s, RKE2 or k0s how it would start its kubelet.

The flags that it computes for itself, such as the node's address, are known only from a real start.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kubedial.engine.documents import DocumentError, read_documents
from kubedial.engine.loading.env_files import Word
from kubedial.engine.loading.unit_files import read_entries
from kubedial.sources.files import read_file
from kubedial.sources.launcher_unit import get_kind
from kubedial.sources.units import Command, Unit

_RKE2_FLAGS = {
    "volume-plugin-dir": "/var/lib/kubelet/volumeplugins",
    "file-check-frequency": "5s",
    "sync-frequency": "30s",
}
# RKE2 takes these out of the kubelet's arguments, and writes the log itself.
_RKE2_LOG_FLAGS = (
    *("alsologtostderr", "log-dir", "log-file", "log-file-max-size", "logtostderr"),
    "stderrthreshold",
)


class Settings(NamedTuple):
    program: str
    """The kubelet binary, or k3s."""
    own_flags: dict[str, str]
    """What the distribution always passes, by the flag's name."""
    extra_flags: dict[str, str]
    """What the operator has added, which overrides that."""
    data_directory: str
    working_directory: str
    files: tuple[str, ...]
    """The files whose edits a restart of the unit would activate."""
    log_file: str = ""
    is_server: bool = False
    words: tuple[Word, ...] = ()
    """The words in the operator's files that may give flags. A later one overrides."""

    def locate_extra_flags(self) -> dict[str, tuple[str, int]]:
        """Return the file and line of each of the operator's flags, by its `--name=value`."""
        places = {}
        for name, value in self.extra_flags.items():
            given = re.compile(rf"(?:^|[\s=])-*{re.escape(name)}(?:={re.escape(value)})?(?:\s|$)")
            for word in (each for each in self.words if given.search(each.text)):
                places[f"--{name}={value}"] = word.file, word.line
        return places


def read_settings(unit: Unit) -> Settings:
    # systemd does not show which words belong together, but the unit's files do.
    others = [each for each in unit.definition_files if "kubedial" not in Path(each).name]
    words = [each.word for each in read_entries([*map(read_file, others)], "ExecStart")]
    command = unit.command(tuple(each.text for each in words)) or Command("", ())
    kind = get_kind(unit.name)
    settings = _read_k0s(command) if kind == "k0s" else _read_rancher(kind, command, unit)
    files = (command.program, *others, *unit.environment_files, *settings.files)
    return settings._replace(files=files, words=(*settings.words, *words))


def _read_k0s(command: Command) -> Settings:
    def last(name: str, default: str = "") -> str:
        return [default, *_find_options(command.arguments, f"--{name}")][-1] or default

    data = last("data-dir", "/var/lib/k0s").rstrip("/")
    root = last("kubelet-root-dir", f"{data}/kubelet")
    own_flags = {
        "config": "/run/k0s/kubelet/config.yaml",
        "kubeconfig": f"{data}/kubelet.conf",
        "root-dir": root,
        "cert-dir": f"{root}/pki",
    }
    extra = (each.lstrip("-").partition("=") for each in last("kubelet-extra-args").split())
    is_server = command.arguments[:1] == ("controller",)
    cluster_file = ["/etc/k0s/k0s.yaml", *_find_options(command.arguments, "--config", "-c")][-1]
    return Settings(
        program=f"{data}/bin/kubelet",
        own_flags=own_flags,
        extra_flags={name: value for name, _, value in extra},
        data_directory=data,
        working_directory=data,
        files=(cluster_file,) if is_server else (),
        is_server=is_server,
    )


def _read_rancher(kind: str, command: Command, unit: Unit) -> Settings:
    """Return the settings of k3s or RKE2. Options override files, which override variables."""
    environment = unit.own_environment | unit.file_environment()

    def from_environment(name: str) -> str:
        return environment.get(f"{kind}_{name}".upper().replace("-", "_"), "")

    named = [*_find_options(command.arguments, "--config", "-c")]
    main = from_environment("config-file") or [f"/etc/rancher/{kind}/config.yaml", *named][-1]
    parts = (each for each in Path(f"{main}.d").glob("*") if each.suffix in (".yaml", ".yml"))
    files = [main, *sorted(map(str, parts))]
    in_files = _merge_files(files)

    def values(name: str, *short: str) -> list[str]:
        options = _find_options(command.arguments, f"--{name}", *short)
        return [*(each.text for each in in_files.get(name, ())), *options]

    def last(name: str, *short: str) -> str:
        return [from_environment(name), *values(name, *short)][-1]

    data = last("data-dir", "-d").rstrip("/") or f"/var/lib/rancher/{kind}"
    own_flags = {
        "config-dir": f"{data}/agent/etc/kubelet.conf.d",
        "kubeconfig": f"{data}/agent/kubelet.kubeconfig",
        "read-only-port": "0",
    }
    given = (each.removeprefix("--").partition("=") for each in values("kubelet-arg"))
    extra = {name.rstrip("+-"): value if equals else "true" for name, equals, value in given}
    # At its start, it copies these into its own directory of drop-ins.
    files += filter(None, [extra.pop("config", "")])
    if source := extra.pop("config-dir", ""):
        files += sorted(map(str, Path(source).rglob("*.conf")))
    files = [each for each in files if not Path(each).is_relative_to(own_flags["config-dir"])]
    settings = Settings(
        program=command.program,
        own_flags=own_flags,
        extra_flags=extra,
        data_directory=data,
        working_directory=unit.working_directory,
        files=tuple(files),
        is_server=command.arguments[:1] == ("server",),
        words=tuple(in_files.get("kubelet-arg", ())),
    )
    if kind == "k3s":
        return settings
    return settings._replace(
        program=last("kubelet-path") or f"{data}/bin/kubelet",
        own_flags=_RKE2_FLAGS | own_flags,
        extra_flags={name: value for name, value in extra.items() if name not in _RKE2_LOG_FLAGS},
        log_file=extra.get("log-file", f"{data}/agent/logs/kubelet.log"),
    )


def _merge_files(paths: Sequence[str]) -> dict[str, list[Word]]:
    """Return each key's values. A later file replaces them, unless its key ends in `+`."""
    merged: dict[str, list[Word]] = {}
    for path in paths:
        for key, values in _read_values(path).items():
            name = key.removesuffix("+")
            merged[name] = [*(merged.get(name, ()) if name != key else ()), *values]
    return merged


def _read_values(path: str) -> dict[str, list[Word]]:
    found: dict[str, list[Word]] = {}
    # A file that does not parse keeps the distribution from starting, which shows by itself.
    with contextlib.suppress(DocumentError):
        for root in (each.root.value for each in read_documents(read_file(path))[:1]):
            for key, node in root.items() if isinstance(root, dict) else ():
                nodes = node.value if isinstance(node.value, list) else [node]
                given = (each for each in nodes if each.value is not None)
                found[key] = [Word(str(each.plain()), path, each.origin.line) for each in given]
    return found


def _find_options(arguments: Sequence[str], *names: str) -> Iterator[str]:
    """Yield the values of an option, whether they follow `=` or are the next word."""
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if name in names:
            yield value if equals else next(words, "")
