"""Turn a kubeconfig into TLS settings and a token, and keep them current as they rotate."""

import contextlib
import errno
import json
import os
import ssl
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from kubedial.kube.errors import KubeconfigError
from kubedial.kube.kubeconfig import Cluster, Kubeconfig, Plugin


class _Issued(msgspec.Struct, frozen=True, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, frozen=True):
    status: _Issued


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
        """The same object as before, until a file behind it changes or it expires."""
        with self._lock:
            try:
                versions = self._versions()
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
        """The server refused them: fetch them afresh next time."""
        with self._lock:
            self._identity = None

    def _versions(self) -> list[tuple[int, int]]:
        user = self._config.user
        paths = (user.client_certificate, user.client_key, user.token_file)
        stats = [Path(path).stat() for path in paths if path]
        return [(stat.st_ino, stat.st_mtime_ns) for stat in stats]

    def _load(self) -> Identity:
        user = self._config.user
        token = Path(user.token_file).read_text() if user.token_file else user.token
        certificate = _content(user.client_certificate_data, user.client_certificate)
        key = _content(user.client_key_data, user.client_key)
        if user.plugin:
            issued = _run_plugin(user.plugin, self._config.cluster)
            self._expires = issued.expiration_timestamp
            token = issued.token or token
            certificate = issued.client_certificate_data.encode() or certificate
            key = issued.client_key_data.encode() or key
        if not (token.strip().isascii() and token.strip().isprintable()):
            raise ValueError("the token is not one line of text")
        tls = _trusting(self._config.cluster)
        if certificate:
            _present(tls, certificate + b"\n" + key)
        return Identity(tls, token.strip())


def _content(data: bytes, path: str) -> bytes:
    return data or (Path(path).read_bytes() if path else b"")


def _trusting(cluster: Cluster) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority = _content(cluster.certificate_authority_data, cluster.certificate_authority)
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


def _present(tls: ssl.SSLContext, pair: bytes) -> None:
    with _as_file(pair) as for_certificate, _as_file(pair) as for_key:
        try:
            tls.load_cert_chain(for_certificate, for_key, password="")
        except OSError as error:
            if error.errno != errno.ESPIPE:
                raise
            # OpenSSL's attempt to rewind the pipe has hidden its real complaint.
            raise ValueError("the certificate and key are not a pair in PEM form") from None


@contextlib.contextmanager
def _as_file(secret: bytes) -> Iterator[str]:
    """`ssl` reads keys from files only. On Linux this one is a pipe, and can be read once.

    Not a memfd, which Pythons that are built for an old glibc lack, the bundle's among them.
    """
    if sys.platform == "linux":
        reader, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        with os.fdopen(reader, "rb"):
            with os.fdopen(writer, "wb", buffering=0) as pipe:
                if pipe.write(secret) != len(secret):
                    raise ValueError("the certificate and key are too long")
            yield f"/proc/self/fd/{reader}"
    else:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "credentials")
            path.write_bytes(secret)
            yield str(path)


def _run_plugin(plugin: Plugin, cluster: Cluster) -> _Issued:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = msgspec.to_builtins(cluster)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = {each.get("name", ""): each.get("value", "") for each in plugin.env}
    try:
        reply = subprocess.run(
            [plugin.command, *plugin.args],
            env=os.environ | environment | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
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
