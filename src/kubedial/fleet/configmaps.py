"""A profile's content, where that is kept in ConfigMaps."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from kubedial.api.core import ConfigMap
from kubedial.api.nodeconfig import MAX_FILES, MAX_VARIANTS, ConfigMapSource, SiblingFile
from kubedial.api.profile import ConfigMapRef
from kubedial.engine.documents import DocumentError
from kubedial.engine.dropin import Values
from kubedial.engine.findings import Finding
from kubedial.engine.layers import File
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES
from kubedial.engine.wholefile import values_in
from kubedial.engine.words import listed
from kubedial.errors import KubedialError

SOURCE_UNAVAILABLE = "source-unavailable"

ConfigMaps: TypeAlias = Mapping[str, Mapping[str, ConfigMap]]
"""By namespace and name. A namespace that could not be read is absent."""


class SourceError(KubedialError):
    """A profile's ConfigMap gives no configuration."""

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
    """Empty if it is for every release."""
    origin: ConfigMapSource
    values: Values
    files: tuple[SiblingFile, ...]


def release_of(name: str, ref: ConfigMapRef) -> Release | None:
    """The release that a ConfigMap of this name is for. Leftovers of ancient ones are for none."""
    match = re.fullmatch(rf"{re.escape(ref.name)}-([1-9]\d{{0,3}}\.[1-9]\d{{0,3}})", name, re.ASCII)
    release = Release.parse(match[1]) if match else None
    return release if release and release >= RELEASES[0] else None


def refers_to(ref: ConfigMapRef, name: str) -> bool:
    return release_of(name, ref) is not None if ref.per_release else name == ref.name


def sources_of(ref: ConfigMapRef, config_maps: ConfigMaps) -> list[Source]:
    """Raises SourceError."""
    if ref.namespace not in config_maps:
        raise SourceError(
            f"the ConfigMaps of namespace {ref.namespace} may not be read",
            "Move it to kube-system or kubedial-system, or give both `kubedial manifests` and "
            f"`kubedial controller` the option --source-namespace={ref.namespace}.",
        )
    found = {
        name: each for name, each in config_maps[ref.namespace].items() if refers_to(ref, name)
    }
    if not found:
        name = f"{ref.name}-X.Y" if ref.per_release else ref.name
        raise SourceError(
            f"there is no ConfigMap {ref.namespace}/{name}", "Create it, or correct the profile."
        )
    if not ref.per_release:
        return [_source("", found[ref.name], ref.kubelet_config_key)]
    by_release = {release: found[name] for name in found if (release := release_of(name, ref))}
    newest = sorted(by_release)[-MAX_VARIANTS:]
    return [_source(str(each), by_release[each], ref.kubelet_config_key) for each in newest]


def _source(release: str, config_map: ConfigMap, key: str) -> Source:
    meta = config_map.metadata
    place = f"ConfigMap {meta.namespace}/{meta.name}"
    files = {name: text.encode() for name, text in config_map.data.items()} | config_map.binary_data
    if key not in files:
        fix = f"Set kubeletConfigKey to one of: {listed(sorted(files))}." if files else "Add it."
        raise SourceError(f"{place} has no key {key}", fix)
    values = _parsed(f"{place}, key {key}", files.pop(key))
    if len(files) > MAX_FILES:
        raise SourceError(f"{place} has more than {MAX_FILES} other keys", "Remove some.")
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
def _parsed(place: str, content: bytes) -> Values:
    try:
        return values_in(File(place, content))
    except DocumentError as error:
        finding = error.finding
        line = f", line {finding.origin.line}" if finding.origin and finding.origin.line else ""
        raise SourceError(f"{place}{line}: {finding.message}", finding.fix) from None
