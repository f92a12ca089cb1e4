"""Goes into the bundle, whose Python runs it at start: points OpenSSL at the host's CA roots.

OpenSSL knows one place for them, fixed when it is built, and distributions do not agree on it.
"""

import os

_TRUST_STORES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Flatcar, Arch
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Red Hat, Fedora, Amazon Linux
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/pki/tls/certs/ca-bundle.crt",  # Photon
)

for _store in _TRUST_STORES:
    if os.access(_store, os.R_OK):
        os.environ.setdefault("SSL_CERT_FILE", _store)
        break
