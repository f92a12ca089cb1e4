"""Reads a profile's content from the ConfigMaps that it refers to."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from kubedial.api.core import ConfigMap
from kubedial.api.nodeconfig import MAX_FILES, MAX_VARIANTS, ConfigMapSource, SiblingFile
from kubedial.api.profile import ConfigMapRef
from kubedial.engine.change.dropin import Values
from kubedial.engine.change.replace_mode import parse_values
from kubedial.engine.documents import DocumentError
from kubedial.engine.findings import Finding
from kubedial.engine.layers import File
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES
from kubedial.engine.words import format_list
from kubedial.errors import KubedialError

SOURCE_UNAVAILABLE = "source-unavailable"

ConfigMaps: TypeAlias = Mapping[str, Mapping[str, ConfigMap]]
"""By namespace and name. A namespace that could not be read is absent."""


class SourceError(KubedialError):
    """A profile's ConfigMap is missing, unreadable or malformed."""

    @property
    def finding(self) -> Finding:
        return Finding(
            rule=SOURCE_UNAVAILABLE,
            severity="error",
            message=self.message,
            fix=self.fix,
            field=("spec", "configMap"),
        )


class Source(NamedTuple):
    release: str
    """It is empty if the ConfigMap is for every release."""
    origin: ConfigMapSource
    values: Values
    files: tuple[SiblingFile, ...]


def _parse_release(name: str, ref: ConfigMapRef) -> Release | None:
    """Return the release that a ConfigMap's name ends in, unless that is too old to support."""
    match = re.fullmatch(rf"{re.escape(ref.name)}-([1-9]\d{{0,3}}\.[1-9]\d{{0,3}})", name, re.ASCII)
    release = Release.parse(match[1]) if match else None
    return release if release and release >= RELEASES[0] else None


def refers_to(ref: ConfigMapRef, name: str) -> bool:
    return _parse_release(name, ref) is not None if ref.per_release else name == ref.name


def read_sources(ref: ConfigMapRef, config_maps: ConfigMaps) -> list[Source]:
    """Return the content of each ConfigMap that the reference names, or raise SourceError."""
    if ref.namespace not in config_maps:
        raise SourceError(
            f"the ConfigMaps of namespace {ref.namespace} may not be read",
            "Move it to kube-system or kubedial-system, or give both `kubedial manifests` and "
            f"`kubedial controller` the option --source-namespace={ref.namespace}.",
        )
    in_namespace = config_maps[ref.namespace]
    found = {name: each for name, each in in_namespace.items() if refers_to(ref, name)}
    if not found:
        name = f"{ref.name}-X.Y" if ref.per_release else ref.name
        raise SourceError(
            f"there is no ConfigMap {ref.namespace}/{name}", "Create it, or correct the profile."
        )
    if not ref.per_release:
        return [_read_source("", found[ref.name], ref.kubelet_config_key)]
    by_release = {release: found[name] for name in found if (release := _parse_release(name, ref))}
    newest = sorted(by_release)[-MAX_VARIANTS:]
    return [_read_source(str(each), by_release[each], ref.kubelet_config_key) for each in newest]


def _read_source(release: str, config_map: ConfigMap, key: str) -> Source:
    meta = config_map.metadata
    location = f"ConfigMap {meta.namespace}/{meta.name}"
    files = {name: text.encode() for name, text in config_map.data.items()} | config_map.binary_data
    if key not in files:
        fix = f"Set kubeletConfigKey to one of: {format_list(sorted(files))}."
        raise SourceError(f"{location} has no key {key}", fix if files else "Add it.")
    values = _parse(f"{location}, key {key}", files.pop(key))
    if len(files) > MAX_FILES:
        raise SourceError(f"{location} has more than {MAX_FILES} other keys", "Remove some.")
    origin = ConfigMapSource(
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        resource_version=meta.resource_version,
        kubelet_config_key=key,
    )
    siblings = tuple(SiblingFile(name=name, content=files[name]) for name in sorted(files))
    return Source(release, origin, values, siblings)


@functools.lru_cache(maxsize=256)
def _parse(location: str, content: bytes) -> Values:
    try:
        return parse_values(File(location, content))
    except DocumentError as error:
        finding = error.finding
        line = f", line {finding.origin.line}" if finding.origin and finding.origin.line else ""
        raise SourceError(f"{location}{line}: {finding.message}", finding.fix) from None
