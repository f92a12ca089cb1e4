"""Turns a kubeconfig into TLS settings and a token, and reloads them when they rotate."""

import contextlib
import os
import shutil
import ssl
import subprocess
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from kubedial.kube.certificates import read_expiry
from kubedial.kube.errors import KubeconfigError
from kubedial.kube.kubeconfig import Caller, Cluster, Kubeconfig, Plugin

_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


class _ExecStatus(msgspec.Struct, frozen=True, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, frozen=True):
    status: _ExecStatus


class Identity(NamedTuple):
    tls: ssl.SSLContext
    token: str


class Credentials:
    def __init__(self, config: Kubeconfig) -> None:
        self._config = config
        self._lock = threading.Lock()
        self._identity: Identity | None = None
        self._file_versions: list[tuple[int, int]] = []
        self._expires: datetime | None = None

    def current(self) -> Identity:
        """Return the identity. It is the same object until a file changes or it expires."""
        with self._lock:
            try:
                versions = self._stat_files()
                expired = self._expires is not None and self._expires <= datetime.now(UTC)
                if self._identity is None or expired or versions != self._file_versions:
                    self._identity, self._file_versions = self._load(), versions
            except (OSError, ValueError) as error:
                raise KubeconfigError(
                    f"the credentials in {self._config.source} are unusable: {error}",
                    "Check the certificate, key and token that it names.",
                ) from None
            return self._identity

    def forget(self) -> None:
        """Make the next call load the credentials again, because the server has refused them."""
        with self._lock:
            self._identity = None

    def _stat_files(self) -> list[tuple[int, int]]:
        user, rotated = self._config.user, self._config.caller.rotated_certificate
        paths = filter(None, (user.client_certificate, user.client_key, user.token_file, rotated))
        stats = [path.stat() for path in map(Path, paths) if path.exists()]
        return [(stat.st_ino, stat.st_mtime_ns) for stat in stats]

    def _load(self) -> Identity:
        user, rotated = self._config.user, self._config.caller.rotated_certificate
        tls = _new_tls_context(self._config.cluster)
        self._expires = _find_end_of_validity(rotated)
        if self._expires:
            _load_client_certificate(tls, rotated, rotated)
            return Identity(tls, "")
        token = Path(user.token_file).read_text() if user.token_file else user.token
        certificate = user.client_certificate_data or user.client_certificate
        key = user.client_key_data or user.client_key
        if user.plugin:
            issued = _run_plugin(user.plugin, self._config.cluster, self._config.caller)
            self._expires = issued.expiration_timestamp
            token = issued.token or token
            certificate = issued.client_certificate_data.encode() or certificate
            key = issued.client_key_data.encode() or key
        if not (token.strip().isascii() and token.strip().isprintable()):
            raise ValueError("the token is not one line of text")
        if certificate:
            _load_client_certificate(tls, certificate, key or certificate)
        return Identity(tls, token.strip())


def _find_end_of_validity(path: str) -> datetime | None:
    """Return when the certificate in this file expires, or None if it has, or there is none."""
    with contextlib.suppress(OSError, ValueError):
        if path and (expiry := read_expiry(Path(path).read_bytes())) > datetime.now(UTC):
            return expiry
    return None


def _read_authority(cluster: Cluster) -> bytes:
    path = cluster.certificate_authority
    return cluster.certificate_authority_data or (Path(path).read_bytes() if path else b"")


def _new_tls_context(cluster: Cluster) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority = _read_authority(cluster)
    if cluster.insecure_skip_tls_verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    elif authority:
        tls.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        # Like Go, trust what the kubeconfig names even if that is an intermediate.
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    else:
        tls.load_default_certs()
    return tls


def _load_client_certificate(
    tls: ssl.SSLContext, certificate: str | bytes, key: str | bytes
) -> None:
    with _as_path(certificate) as certificate_path, _as_path(key) as key_path:
        try:
            tls.load_cert_chain(certificate_path, key_path, password="")
        except OSError:  # OpenSSL's own error names no file, and for a pipe is "Illegal seek".
            raise ValueError("the certificate and key are not a readable PEM pair") from None


@contextlib.contextmanager
def _as_path(path_or_content: str | bytes) -> Iterator[str]:
    """Yield a path, because `ssl` reads keys only from paths.

    Inline content goes through a pipe, so that no key is written to disk. A memfd would do too,
    but the bundle's Python is built for an old glibc and has none.
    """
    if isinstance(path_or_content, str):
        yield path_or_content
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with os.fdopen(reader, "rb"):
        with os.fdopen(writer, "wb", buffering=0) as pipe:
            if pipe.write(path_or_content) != len(path_or_content):
                raise ValueError("the certificate or key is too long")
        yield f"/dev/fd/{reader}"


def _describe_cluster(cluster: Cluster) -> dict[str, object]:
    """Return what client-go tells a plugin of the cluster."""
    extensions = {each.get("name"): each.get("extension") for each in cluster.extensions}
    optional = {
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": _read_authority(cluster),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    given = {key: value for key, value in optional.items() if value}
    return {"server": cluster.server, **given, "config": extensions.get(_EXEC_EXTENSION)}


def _run_plugin(plugin: Plugin, cluster: Cluster, caller: Caller) -> _ExecStatus:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _describe_cluster(cluster)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = {
        **caller.environment,
        **{each.get("name", ""): each.get("value", "") for each in plugin.env},
        "KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode(),
    }
    # As in Go, the caller's PATH finds the command, even if the plugin is given another.
    program = shutil.which(plugin.command, path=caller.environment.get("PATH", ""))
    try:
        reply = subprocess.run(
            [program or plugin.command, *plugin.args],
            env=environment,
            cwd=caller.working_directory,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=None if interactive else 120,
            check=True,
        )
        return msgspec.json.decode(reply.stdout, type=_ExecCredential).status
    except OSError as error:
        problem = f"cannot be run: {error.strerror}"
    except subprocess.CalledProcessError as error:
        problem = f"exited with status {error.returncode}"
    except subprocess.TimeoutExpired:
        problem = "did not finish"
    except msgspec.DecodeError:
        problem = "did not print an ExecCredential"
    raise KubeconfigError(
        f"the credential plugin {plugin.command} {problem}",
        plugin.install_hint or "Check that `kubectl get nodes` works with this kubeconfig.",
    )
