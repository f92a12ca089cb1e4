"""Find the cluster and the user, by kubectl's rules."""

import os
from pathlib import Path
from typing import Any

import msgspec
import yaml

from kubedial.kube.errors import KubeconfigError

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Entry(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    pass


class Cluster(_Entry, frozen=True, kw_only=True):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""


class Plugin(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[dict[str, str], ...] = ()
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class AuthProvider(_Entry, frozen=True, kw_only=True):
    """OIDC, as older kubeconfigs have it. Only kubectl refreshes the token."""

    config: dict[str, str] = {}


class User(_Entry, frozen=True, kw_only=True):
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


class Kubeconfig(msgspec.Struct, frozen=True):
    cluster: Cluster
    user: User
    source: str
    """Where this came from, for messages."""


def load_kubeconfig(path: str | None = None, context: str | None = None) -> Kubeconfig:
    """Read `path`, or else $KUBECONFIG, ~/.kube/config or a pod's service account."""
    candidates = _candidates(path)
    found = [Path(each) for each in candidates if os.access(each, os.F_OK)]
    if found:
        return _select(found, context)
    if not path and "KUBERNETES_SERVICE_HOST" in os.environ and _SERVICE_ACCOUNT.is_dir():
        return _in_cluster()
    raise KubeconfigError(
        f"no kubeconfig at {' or '.join(candidates)}",
        "Pass --kubeconfig FILE, or set KUBECONFIG.",
    )


def context_names(path: str | None = None) -> list[str]:
    found = [_read(Path(each))[1] for each in _candidates(path) if os.access(each, os.F_OK)]
    return [name for entries in found for kind, name in entries if kind == "context"]


def _candidates(path: str | None) -> list[str]:
    listed = [each for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    return [path] if path else listed or [str(Path.home() / ".kube/config")]


def _in_cluster() -> Kubeconfig:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    cluster = Cluster(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        certificate_authority=str(_SERVICE_ACCOUNT / "ca.crt"),
    )
    user = User(token_file=str(_SERVICE_ACCOUNT / "token"))
    return Kubeconfig(cluster, user, "the pod's service account")


def _select(paths: list[Path], context_name: str | None) -> Kubeconfig:
    source = ", ".join(map(str, paths))
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    for path in paths:
        current, found = _read(path)
        # The first file to say something wins.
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
        raise _malformed(source, f"in context {context_name!r}: {error}") from None
    if user.auth_provider:
        if not (token := user.auth_provider.config.get("id-token")):
            raise KubeconfigError(
                f"the auth-provider of context {context_name!r} in {source} has no id-token",
                "Run any kubectl command to get one, or use a credential plugin (`exec`).",
            )
        user = msgspec.structs.replace(user, token=token)
    return Kubeconfig(cluster, user, source)


def _read(path: Path) -> tuple[str | None, dict[tuple[str, str], dict[str, Any]]]:
    """A file's current context, and its entries by kind and name."""
    try:
        document = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
        return document.get("current-context"), {
            (kind, str(item["name"])): _resolved(item.get(kind) or {}, path.absolute().parent)
            for kind in ("cluster", "user", "context")
            for item in document.get(f"{kind}s") or ()
        }
    except OSError as error:
        raise KubeconfigError(
            f"cannot read {path}: {error.strerror}", "Check the path and its permissions."
        ) from None
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        raise _malformed(
            path, f"line {mark.line + 1} is not YAML" if mark else "not YAML"
        ) from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise _malformed(path, "it should list named clusters, users and contexts") from None


def _malformed(source: object, detail: str) -> KubeconfigError:
    return KubeconfigError(
        f"{source} is not a valid kubeconfig: {detail}", "Check it with `kubectl config view`."
    )


def _resolved(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The entry without its nulls, and with paths taken from the folder of its file."""
    entry = {key: value for key, value in entry.items() if value is not None}
    entry |= {key: str(folder / entry[key]) for key in _PATH_KEYS if entry.get(key)}
    entry |= {key: "".join(entry[key].split()) for key in entry if key.endswith("-data")}
    if plugin := entry.get("exec"):
        entry["exec"] = {key: value for key, value in plugin.items() if value is not None}
        if os.sep in plugin["command"]:
            entry["exec"]["command"] = str(folder / plugin["command"])
    return entry
