"""MicroK8s's file of kubelet arguments, and the extraKubeletArgs of its launch configuration.

Checked against canonical/microk8s@d099c907 (kubelite's ReadArgsFromFile, sanitise_args_kubelet)
and canonical/microk8s-cluster-agent@33e4ad0.
"""

import re
from collections.abc import Iterator
from typing import Any

from kubedial.engine.documents import DocumentNode
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.formats import arguments, bases, nodes
from kubedial.engine.formats.model import Export, Format, Roots, Settings
from kubedial.engine.loading.defaults import LEGACY_DEFAULTS, eviction_defaults
from kubedial.engine.loading.env_files import Word
from kubedial.engine.loading.flags import split_flags
from kubedial.engine.loading.overlay import Platform, read_base

PLATFORM = Platform("MicroK8s", takes_fields=False)

_KEY = "extraKubeletArgs"
_MARK = re.compile(r"\$\{?SNAP|microk8s")
_SNAP_VARIABLES = {
    "SNAP": "/snap/microk8s/current",
    "SNAP_COMMON": "/var/snap/microk8s/common",
    "SNAP_DATA": "/var/snap/microk8s/current",
}
# MicroK8s deletes these from the file before each start.
_DELETED = re.compile(
    r"add-dir-header|(also)?logtostderr|cni-(bin|cache|conf)-dir|container-runtime|docker-endpoint"
    r"|experimental-(dockershim-root-directory|kernel-memcg-notification)|one-output"
    r"|image-pull-progress-deadline|log-(backtrace-at|dir|file|file-max-size|flush-frequency)"
    r"|network-plugin(-mtu)?|non-masquerade-cidr|pod-infra-container-image"
    r"|skip-(log-)?headers|stderrthreshold"
)


def _parse(path: str, text: str) -> Roots | None:
    """Return a list of the file's lines, if it is MicroK8s's."""
    lines = [
        DocumentNode(line.strip(), Origin("file", path, number))
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip() and not line.lstrip().startswith("#")
    ]
    is_flags = bool(lines and re.match(r"--\w", lines[0].value))
    # The API server's arguments are in a file of the same form, beside the kubelet's.
    is_kubelet = "kubelet" in path.rpartition("/")[2] or "kubelet.config" in text
    if is_flags and is_kubelet and _MARK.search(path + text):
        return [DocumentNode(lines, lines[0].origin)]
    return None


def _claim(roots: Roots) -> Roots:
    def is_launch_config(node: DocumentNode) -> bool:
        return _KEY in nodes.members(node) and "kind" not in node.value

    return [each for root in roots for each in nodes.find_nested(root, is_launch_config, _KEY)]


def _read(roots: Roots) -> Iterator[Settings]:
    if isinstance(roots[0].value, list):
        yield _read_lines(PLATFORM, roots[0])
        return
    given: dict[str, DocumentNode] = {}
    for root in roots:
        given |= nodes.members(nodes.mapping(root.find(_KEY), _KEY))
    lines = [
        DocumentNode(f"{name}={nodes.scalar_text(node.value)}", node.origin)
        for name, node in given.items()
        if node.value is not None
    ]
    settings = _read_lines(PLATFORM._replace(base="microk8s"), DocumentNode(lines, roots[0].origin))
    removed: dict[FieldPath, None] = {
        (name,): None for name, node in given.items() if node.value is None
    }
    yield settings._replace(base_values={**settings.base_values, **removed})


def _read_lines(platform: Platform, lines: DocumentNode) -> Settings:
    words = [nodes.flag_word(word, line) for line in lines.value for word in _split(line.value)]
    flags: list[Word] = []
    findings, notes = [], []
    for argument in split_flags([word.text for word in words]):
        first = words[argument.first]
        at = Origin("file", first.file, first.line)
        if _DELETED.fullmatch(argument.name):
            message = f"{platform.name} deletes --{argument.name} before it starts the kubelet"
            findings.append(Finding.warning("platform-ignores", message, "Remove it.", at))
        elif argument.name in ("config", "config-dir"):
            notes.append(f"{at}: the node's {argument.value} is not read here")
        else:
            flags += words[argument.first : argument.last + 1]
    return Settings(
        platform._replace(is_base_complete=not notes),
        lines.origin,
        flags=flags,
        findings=findings,
        notes=notes,
        spellings=arguments.spell_fields_as_flags("--"),
        base_values={} if notes else LEGACY_DEFAULTS,
    )


def _split(line: str) -> list[str]:
    """Return a line's words. kubelite removes every quote, and splits at every space."""
    text = re.sub(r"\$\{?(\w+)\}?", lambda m: _SNAP_VARIABLES.get(m[1], m[0]), line)
    return re.sub("[\"']", "", text).split()


def _write(export: Export) -> dict[str, Any]:
    platform, config = PLATFORM._replace(base="microk8s"), dict(export.config)
    if thresholds := config.get("evictionHard"):
        # MicroK8s's own flag has replaced the kubelet's defaults, and its other entries stay.
        base = {path: value for path, value, _ in read_base(platform, export.release)}
        own = base["--eviction-hard",].split(",")
        others = dict.fromkeys(eviction_defaults(export.release)) | dict(e.split("<") for e in own)
        config["evictionHard"] = others | thresholds
    flags = bases.list_as_flags(export._replace(config=config), platform)
    # A value with a space or a quote would not reach the kubelet as it is.
    whole = {f"--{name}": value for name, value in flags if _split(f"={value}") == [f"={value}"]}
    return {"version": "0.1.0", _KEY: whole}


FORMAT = Format(
    name="microk8s",
    title="MicroK8s configuration",
    claim=_claim,
    parse=_parse,
    read=_read,
    write=_write,
    file_name="microk8s-config.yaml",
    usage="merge it into the launch configuration of MicroK8s",
)
