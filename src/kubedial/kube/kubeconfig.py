"""Finds the cluster, the user and the proxy in kubeconfig files and variables, as kubectl does."""

import ipaddress
import os
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from kubedial.kube.errors import KubeconfigError

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Cluster(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    disable_compression: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[dict[str, Any], ...] = ()


class Plugin(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[dict[str, str], ...] = ()
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class AuthProvider(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """OIDC, as older kubeconfigs have it. Only kubectl refreshes the token."""

    config: dict[str, str] = {}


class User(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    plugin: Plugin | None = msgspec.field(default=None, name="exec")
    impersonate: str = msgspec.field(default="", name="as")
    as_groups: tuple[str, ...] = ()
    as_uid: str = ""
    auth_provider: AuthProvider | None = None

    def __repr__(self) -> str:
        return "User(...)"


class Caller(msgspec.Struct, frozen=True):
    """The program that a kubeconfig is used as. That is this one, unless it acts as a kubelet."""

    environment: Mapping[str, str] = msgspec.field(default_factory=lambda: os.environ)
    """It chooses the proxy, and a credential plugin runs in it."""
    working_directory: str | None = None
    rotated_certificate: str = ""
    """A file with a certificate and its key. While that is valid, it replaces the user's."""

    def __repr__(self) -> str:
        return "Caller(...)"


class Kubeconfig(msgspec.Struct, frozen=True):
    cluster: Cluster
    user: User
    source: str
    """Where this came from, for messages."""
    caller: Caller = msgspec.field(default_factory=Caller)


def load_kubeconfig(path: str | None = None, context: str | None = None) -> Kubeconfig:
    """Read `path`, or else $KUBECONFIG, ~/.kube/config or a pod's service account."""
    candidates = _candidate_paths(path)
    found = [Path(each) for each in candidates if os.access(each, os.F_OK)]
    if found:
        return _select_context(found, context)
    if not path and "KUBERNETES_SERVICE_HOST" in os.environ and _SERVICE_ACCOUNT.is_dir():
        return _load_in_cluster()
    fix = "Pass --kubeconfig FILE, or set KUBECONFIG."
    raise KubeconfigError(f"no kubeconfig at {' or '.join(candidates)}", fix)


def context_names(path: str | None = None) -> list[str]:
    found = (Path(each) for each in _candidate_paths(path) if os.access(each, os.F_OK))
    return [name for each in found for kind, name in _read_file(each)[1] if kind == "context"]


def _candidate_paths(path: str | None) -> list[str]:
    listed = [each for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    return [path] if path else listed or [str(Path.home() / ".kube/config")]


def _load_in_cluster() -> Kubeconfig:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    cluster = Cluster(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        certificate_authority=str(_SERVICE_ACCOUNT / "ca.crt"),
    )
    user = User(token_file=str(_SERVICE_ACCOUNT / "token"))
    return Kubeconfig(cluster, user, "the pod's service account")


def _select_context(paths: list[Path], context_name: str | None) -> Kubeconfig:
    source = ", ".join(map(str, paths))
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    for path in paths:
        current, found = _read_file(path)
        # The first file that sets something wins.
        context_name = context_name or current
        entries = found | entries

    def entry(kind: str, name: object) -> dict[str, Any]:
        if (kind, str(name)) not in entries:
            known = ", ".join(each for of, each in entries if of == kind) or "none"
            what = f"has no {kind} {name!r}" if name else f"selects no {kind}"
            fix = "Choose one with --context" if kind == "context" else "Correct the context"
            raise KubeconfigError(f"{source} {what}", f"{fix}. Its {kind}s: {known}.")
        return entries[kind, str(name)]

    context = entry("context", context_name)
    try:
        cluster = msgspec.convert(entry("cluster", context.get("cluster")), Cluster)
        user = msgspec.convert(entry("user", context["user"]) if context.get("user") else {}, User)
    except msgspec.ValidationError as error:
        raise _malformed_error(source, f"in context {context_name!r}: {error}") from None
    if user.auth_provider:
        if not (token := user.auth_provider.config.get("id-token")):
            raise KubeconfigError(
                f"the auth-provider of context {context_name!r} in {source} has no id-token",
                "Run any kubectl command to get one, or use a credential plugin (`exec`).",
            )
        user = msgspec.structs.replace(user, token=token)
    return Kubeconfig(cluster, user, source)


def _read_file(path: Path) -> tuple[str | None, dict[tuple[str, str], dict[str, Any]]]:
    """Return a file's current context, and its entries by kind and name."""
    try:
        document = yaml.load(path.read_bytes(), yaml.CSafeLoader) or {}
        return document.get("current-context"), {
            (kind, str(item["name"])): _normalize_entry(item.get(kind) or {}, path)
            for kind in ("cluster", "user", "context")
            for item in document.get(f"{kind}s") or ()
        }
    except OSError as error:
        fix = "Check the path and its permissions."
        raise KubeconfigError(f"cannot read {path}: {error.strerror}", fix) from None
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        detail = f"line {mark.line + 1} is not YAML" if mark else "it is not YAML"
        raise _malformed_error(path, detail) from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise _malformed_error(path, "it should list named clusters, users and contexts") from None


def _malformed_error(source: object, detail: str) -> KubeconfigError:
    fix = "Check it with `kubectl config view`."
    return KubeconfigError(f"{source} is not a valid kubeconfig: {detail}", fix)


def _normalize_entry(entry: dict[str, Any], file: Path) -> dict[str, Any]:
    """Return the entry without nulls, and with its paths resolved from its file's directory."""
    directory = file.absolute().parent
    entry = {key: value for key, value in entry.items() if value is not None}
    entry |= {key: str(directory / entry[key]) for key in _PATH_KEYS if entry.get(key)}
    entry |= {key: "".join(entry[key].split()) for key in entry if key.endswith("-data")}
    if plugin := entry.get("exec"):
        entry["exec"] = {key: value for key, value in plugin.items() if value is not None}
        if os.sep in plugin["command"]:
            entry["exec"]["command"] = str(directory / plugin["command"])
    return entry


def proxy_from_environment(server: str, environment: Mapping[str, str] = os.environ) -> str:
    """Return the proxy's URL, or an empty string for a direct connection."""
    url = urllib.parse.urlsplit(server)
    proxy, no_proxy = (
        environment.get(name.upper()) or environment.get(name, "")
        for name in (f"{url.scheme}_proxy", "no_proxy")
    )
    exceptions = ["localhost", "127.0.0.0/8", "::1", *no_proxy.lower().split(",")]
    if not proxy or any(_matches_no_proxy(each.strip(), url) for each in exceptions):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _matches_no_proxy(exception: str, url: urllib.parse.SplitResult) -> bool:
    host = url.hostname or ""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(exception, strict=False)
    except ValueError:
        domain = exception.removesuffix(f":{url.port or 443}").removeprefix("*").strip("[]")
    if domain.startswith("."):
        return host.endswith(domain)
    return exception == "*" or (bool(domain) and f".{host}".endswith(f".{domain}"))
