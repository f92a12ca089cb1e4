"""Checks the files of --image-credential-provider-config as each release does."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from kubedial.engine.documents import Document, DocumentError, DocumentNode, read_first
from kubedial.engine.documents.text import PLACEHOLDER, PLACEHOLDER_FIX
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.layers import File
from kubedial.engine.names import is_qualified_name
from kubedial.engine.release import Release
from kubedial.engine.scalars import parse_duration
from kubedial.engine.schema import schema_for
from kubedial.engine.words import find_nearest

KIND = "CredentialProviderConfig"
RULE = "credential-provider-invalid"
SUFFIXES = (".json", ".yaml", ".yml")
TOKEN_GATE = "KubeletServiceAccountTokenForCredentialProviders"

NEEDS_EXECUTABLE = Release(1, 30)
READS_DIRECTORY = Release(1, 34)
_DECODES_STRICTLY = Release(1, 32)
_HAS_TOKENS = Release(1, 33)
_HAS_CACHE_TYPE = Release(1, 34)

_VERSIONS = ("v1", "v1beta1", "v1alpha1")
_FILE_VERSIONS = tuple(f"kubelet.config.k8s.io/{version}" for version in _VERSIONS)
_PLUGIN_VERSIONS = tuple(f"credentialprovider.kubelet.k8s.io/{version}" for version in _VERSIONS)
_KEY_LISTS = ("requiredServiceAccountAnnotationKeys", "optionalServiceAccountAnnotationKeys")
_TYPE_NAMES = {str: "a string", bool: "true or false", list: "a list", dict: "a mapping"}


class Provider(NamedTuple):
    name: str
    origin: Origin


class Checked(NamedTuple):
    findings: list[Finding]
    """One whose rule is `gate-required` holds only while `TOKEN_GATE` is off."""
    providers: list[Provider]
    """Those that could be read, each of which needs a binary of its name."""


def check_files(files: Sequence[File], release: Release) -> Checked:
    """Check one file, or all the files of a directory together."""
    checked = Checked([], [])
    for file in files:
        try:
            document, _ = read_first(file)
        except DocumentError as error:
            checked.findings.append(_describe_unparsed(error.finding))
        else:
            _check_document(file, document, release, checked)
    if not checked.providers and all(each.severity != "error" for each in checked.findings):
        at = Origin("file", files[0].path)
        checked.findings.append(Finding.error(RULE, "providers is empty", "Add a provider.", at))
    first: dict[str, Origin] = {}
    for name, origin in checked.providers:
        if first.setdefault(name, origin) is not origin:
            message = f"the provider at {first[name]} has the same name"
            fix = "Merge their matchImages, or link the binary under a second name."
            checked.findings.append(Finding.error(RULE, message, fix, origin))
    return checked


def check_alone(file: File, release: Release) -> tuple[Finding, ...]:
    """Check a file without the kubelet's configuration, which might turn the gate on."""
    gate = schema_for(release).gates.get(TOKEN_GATE)
    return tuple(
        msgspec.structs.replace(each, severity="warning") if each.rule == "gate-required" else each
        for each in check_files([file], release).findings
        if each.rule != "gate-required" or (gate and not gate.default)
    )


def is_file_name(name: str) -> bool:
    return name not in ("", ".", "..") and "/" not in name and " " not in name


def _describe_unparsed(fault: Finding) -> Finding:
    at = fault.origin or Origin("file")
    if fault.rule == "file-syntax":
        return Finding.error(RULE, "the file is neither YAML nor JSON", fault.fix, at)
    report = Finding.warning if fault.rule == "file-limit" else Finding.error
    return report(RULE, fault.message, fault.fix, at)


def _check_document(file: File, document: Document | None, release: Release, into: Checked) -> None:
    root = document.root if document else DocumentNode(None, Origin("file", file.path))
    members = root.value.items() if isinstance(root.value, dict) else ()
    header = {key.lower(): node for key, node in members}
    for key, allowed in (("kind", (KIND,)), ("apiVersion", _FILE_VERSIONS)):
        node = header.get(key.lower(), DocumentNode(None, root.origin))
        if node.value not in allowed:
            fix = f"Start the file with `apiVersion: {_FILE_VERSIONS[0]}` and `kind: {KIND}`."
            into.findings.append(_error(node, f"{key} must be {allowed[0]}", fix))
            return
    report = Finding.error if release >= _DECODES_STRICTLY else Finding.warning
    for each in document.duplicates if document else ():
        message = f"this repeats the key on line {each.first.line}"
        into.findings.append(report(RULE, message, "Keep one of the two.", each.second))
    shape = _build_shape(release, has_tokens=header["apiversion"].value == _FILE_VERSIONS[0])
    into.findings.extend(_check_shape(root, shape, "the file", release))
    providers = root.get("providers")
    for provider in providers if isinstance(providers, list) else ():
        if isinstance(provider.value, dict | None):
            into.findings.extend(_check_provider(provider))
            into.providers.append(Provider(_get(provider, "name", str), provider.origin))
        tokens = provider.find("tokenAttributes")
        if tokens and isinstance(tokens.value, dict) and "tokenAttributes" in shape["providers"][0]:
            into.findings.extend(_check_tokens(tokens, provider, release))


def _build_shape(release: Release, has_tokens: bool) -> dict[str, Any]:
    """Return the fields that this release knows, as an example in which each scalar is its type."""
    provider: dict[str, Any] = {
        **dict.fromkeys(("name", "apiVersion", "defaultCacheDuration"), str),
        "matchImages": [str],
        "args": [str],
        "env": [{"name": str, "value": str}],
    }
    if has_tokens and release >= _HAS_TOKENS:
        provider["tokenAttributes"] = {
            "serviceAccountTokenAudience": str,
            "requireServiceAccount": bool,
            **{name: [str] for name in _KEY_LISTS},
            **({"cacheType": str} if release >= _HAS_CACHE_TYPE else {}),
        }
    return {"apiVersion": str, "kind": str, "providers": [provider]}


def _check_shape(node: DocumentNode, shape: Any, name: str, release: Release) -> Iterator[Finding]:
    wanted = shape if isinstance(shape, type) else type(shape)
    if node.value is None:
        return
    if type(node.value) is not wanted:
        is_scalar = wanted is str and not isinstance(node.value, dict | list)
        fix = "Put quotes around it." if is_scalar else "Check its dashes, quotes and indentation."
        yield _error(node, f"{name} must be {_TYPE_NAMES[wanted]}", fix)
    elif isinstance(node.value, list):
        for item in node.value:
            yield from _check_shape(item, shape[0], f"each entry of {name}", release)
    elif isinstance(node.value, dict):
        for key, member in node.value.items():
            if key in shape:
                yield from _check_shape(member, shape[key], key, release)
            else:
                yield _report_unknown(key, member, shape, release)


def _report_unknown(
    key: str, node: DocumentNode, shape: dict[str, Any], release: Release
) -> Finding:
    # A secret that has lost its quotes or its indentation may be read as a key.
    shown = key if "value" not in shape and re.fullmatch("[A-Za-z]{1,40}", key) else "this key"
    near = find_nearest(key, shape)
    fix = f"Did you mean {near}?" if near else f"Use only {', '.join(shape)} here."
    if key in ("tokenAttributes", "cacheType"):
        since = _HAS_TOKENS if key == "tokenAttributes" else _HAS_CACHE_TYPE
        fix = f"It needs kubelet {since}, and `apiVersion: {_FILE_VERSIONS[0]}` for the file."
    if release >= _DECODES_STRICTLY:
        return Finding.error(RULE, f"{shown} is not a field here", fix, node.origin)
    message = f"{shown} is not a field here, and stops the kubelet from {_DECODES_STRICTLY} on"
    return Finding.warning(RULE, message, fix, node.origin)


def _check_provider(provider: DocumentNode) -> Iterator[Finding]:
    name = provider.find("name") or provider
    if not is_file_name(_get(provider, "name", str)):
        fix = "Name a binary that is in --image-credential-provider-bin-dir."
        yield _error(name, "name must be the name of a file, without spaces", fix)
    for key, example in (
        ("apiVersion", _PLUGIN_VERSIONS[0]),
        ("matchImages", '["*.example.com"]'),
        ("defaultCacheDuration", "10m"),
    ):
        if provider.get(key) in (None, []):
            yield _error(provider, f"the provider has no {key}", f"Add `{key}: {example}`.")
    version = provider.find("apiVersion")
    if version and isinstance(version.value, str) and version.value not in _PLUGIN_VERSIONS:
        message = "a provider's apiVersion is that of its requests, and the kubelet lacks this one"
        yield _error(version, message, f"Write {_PLUGIN_VERSIONS[0]}.")
    duration = provider.find("defaultCacheDuration")
    if duration and isinstance(duration.value, str) and not _is_period(duration.value):
        message = "defaultCacheDuration must be a duration of 0s or more"
        yield _error(duration, message, "Write it as 10m or 12h. The largest unit is h.")
    for pattern in _get(provider, "matchImages", list):
        if isinstance(pattern.value, str):
            yield from _check_pattern(pattern)


def _is_period(text: str) -> bool:
    try:
        return parse_duration(text) >= 0
    except ValueError:
        return False


def _check_pattern(pattern: DocumentNode) -> Iterator[Finding]:
    """Check an entry of matchImages, which the kubelet parses as a URL that lacks `https://`."""
    registry, path = re.split("(?=[/?#])|$", pattern.value, maxsplit=1)
    host = registry.rpartition("@")[2]
    port = host.rpartition("]")[2].rpartition(":")[2] if ":" in host.rpartition("]")[2] else ""
    fix = "Write a registry, with * only for whole parts of its host: *.example.com:5000/team"
    if re.search(r"[\0- {}|\\^`]", host) or not re.fullmatch("[0-9]*", port):
        yield _error(pattern, "this entry of matchImages is not a host with a port and a path", fix)
    elif path.startswith("//") or "*" in path:
        cause = "a * in its path is taken literally" if "*" in path else "it starts with a scheme"
        message = f"this entry of matchImages matches no image: {cause}"
        yield Finding.warning(RULE, message, fix, pattern.origin)


def _check_tokens(
    tokens: DocumentNode, provider: DocumentNode, release: Release
) -> Iterator[Finding]:
    message = f"tokenAttributes needs the feature gate {TOKEN_GATE}"
    fix = f"Set featureGates.{TOKEN_GATE} to true, or remove tokenAttributes."
    yield Finding.error("gate-required", message, fix, tokens.origin)
    if provider.get("apiVersion") in _PLUGIN_VERSIONS[1:]:
        message = f"tokenAttributes needs a provider with the apiVersion {_PLUGIN_VERSIONS[0]}"
        yield _error(tokens, message, "Upgrade the provider, or remove tokenAttributes.")
    for key in ("serviceAccountTokenAudience", "requireServiceAccount"):
        if tokens.get(key) in (None, ""):
            yield _error(tokens, f"tokenAttributes has no {key}", "Add it.")
    if release >= _HAS_CACHE_TYPE and tokens.get("cacheType") not in ("Token", "ServiceAccount"):
        message = f"from {_HAS_CACHE_TYPE} on, tokenAttributes needs a valid cacheType"
        yield _error(tokens.find("cacheType") or tokens, message, "Use Token or ServiceAccount.")
    if tokens.get("requireServiceAccount") is False and tokens.get(_KEY_LISTS[0]):
        message = f"{_KEY_LISTS[0]} needs requireServiceAccount to be true"
        yield _error(tokens, message, "Set it to true, or make the keys optional.")
    seen = set()
    for key in (key for name in _KEY_LISTS for key in _get(tokens, name, list)):
        text = str(key.value or "")
        if not is_qualified_name(text.lower()):
            yield _error(key, "this is not an annotation's key", "Write it as example.com/name.")
        elif text in seen:
            yield _error(key, "this annotation's key is listed twice", "Keep one of the two.")
        seen.add(text)


def _get(node: DocumentNode, key: str, kind: type) -> Any:
    """Return a member's value, or an empty one if it is missing or of another type."""
    value = node.get(key)
    return value if isinstance(value, kind) else kind()


def _error(node: DocumentNode, message: str, fix: str) -> Finding:
    is_unfilled = isinstance(node.value, str) and PLACEHOLDER.search(node.value)
    return Finding.error(RULE, message, PLACEHOLDER_FIX if is_unfilled else fix, node.origin)
