"""Checks what the kubelet listens on, and what it connects to."""

import re

from kubedial.engine.names import is_ip_address
from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.wording import join_words, quote
from kubedial.engine.words import find_nearest

CIPHER_SUITES = (
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
    *(
        f"TLS_{exchange}_WITH_{cipher}"
        for exchange in ("ECDHE_ECDSA", "ECDHE_RSA", "RSA")
        for cipher in (
            "AES_128_CBC_SHA",
            "AES_128_CBC_SHA256",
            "AES_128_GCM_SHA256",
            "AES_256_CBC_SHA",
            "AES_256_GCM_SHA384",
            "RC4_128_SHA",
        )
    ),
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_RSA_WITH_3DES_EDE_CBC_SHA",
)

_HTTP2_SUITES = ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256")

# IANA's numbers for P-256, P-384, P-521, X25519 and the three ML-KEM hybrids.
_CURVES = (23, 24, 25, 29, 4587, 4588, 4589)

RUNTIME_ENDPOINTS = ("containerRuntimeEndpoint", "imageServiceEndpoint")


def check(config: ConfigView) -> Violations:
    yield from _check_ciphers(config)
    yield from _check_curves(config)
    if config["enableServer"]:
        yield from _check_http2_cipher(config)
        yield from _check_key_pair(config)
    yield from _check_addresses(config)
    yield from _check_ports(config)
    yield from _check_health_port(config)
    yield from _check_runtime_endpoints(config)
    yield from _check_tracing_endpoint(config)


def socket_path(endpoint: str) -> str:
    """Return the path of the endpoint's Unix socket, or empty if it is not one."""
    return _split_endpoint(endpoint)[1]


def _split_endpoint(endpoint: str) -> tuple[str, str]:
    """Return the host of a Unix socket's URL, which the kubelet ignores, and its path."""
    url = endpoint if re.match(r"[A-Za-z][-+.A-Za-z0-9]*:", endpoint) else f"unix://{endpoint}"
    match = re.fullmatch(r"(?i:unix):(?://([^/]*))?(/.*|)", url)
    return (match[1] or "", match[2]) if match else ("", "")


def _check_ciphers(config: ConfigView) -> Violations:
    for name in config["tlsCipherSuites"]:
        if name not in CIPHER_SUITES:
            guess = find_nearest(_guess_iana_name(name), CIPHER_SUITES) if "," not in name else None
            yield Violation(
                "tls-cipher-unknown",
                ("tlsCipherSuites",),
                f"the cipher suite {quote(name)} is not known",
                f"Did you mean {guess}?"
                if guess
                else "Give one IANA name in each entry; kubelet --help lists them.",
            )


def _check_http2_cipher(config: ConfigView) -> Violations:
    suites = set(config["tlsCipherSuites"])
    lacking = suites and suites <= set(CIPHER_SUITES) and suites.isdisjoint(_HTTP2_SUITES)
    if lacking and config["tlsMinVersion"] != "VersionTLS13":
        what = "has neither of the suites that HTTP/2 needs below TLS 1.3"
        fix = f"Add {join_words(_HTTP2_SUITES)}, or set tlsMinVersion to VersionTLS13."
        yield Violation.about("tls-cipher-missing", "tlsCipherSuites", what, fix, "tlsMinVersion")


def _guess_iana_name(name: str) -> str:
    """Convert OpenSSL's name for a suite closely enough to find the IANA name."""
    if name.startswith("TLS_"):
        return name
    return "TLS_" + re.sub(r"AES(?=[0-9])", "WITH_AES_", name.replace("-", "_"))


def _check_curves(config: ConfigView) -> Violations:
    seen = set()
    for curve in config["tlsCurvePreferences"] or ():
        if curve not in _CURVES or curve in seen:
            yield Violation(
                "tls-curve-invalid",
                ("tlsCurvePreferences",),
                f"the TLS curve {curve} is {'listed twice' if curve in seen else 'not known'}",
                "List each once, by IANA's number: 23 is P-256, 29 is X25519.",
            )
        seen.add(curve)


def _check_key_pair(config: ConfigView) -> Violations:
    pair = ("tlsCertFile", "tlsPrivateKeyFile")
    for given, missing in (pair, pair[::-1]):
        if config[given] and not config[missing]:
            what = f"is set without {missing}"
            fix = "Set both, or set neither so that the kubelet creates its own pair."
            yield Violation.about("tls-pair-incomplete", given, what, fix, missing)


def _check_addresses(config: ConfigView) -> Violations:
    address = config["address"]
    if not is_ip_address(address) and (config["enableServer"] or config["readOnlyPort"]):
        fix = "Give one of the node's addresses, without a port, or 0.0.0.0 for all."
        yield Violation.invalid("address-invalid", "address", address, "is not an IP address", fix)


def _check_ports(config: ConfigView) -> Violations:
    if config["enableServer"] and config["port"] == config["readOnlyPort"] != 0:
        yield Violation(
            "port-shared",
            ("readOnlyPort", "port"),
            f"port and readOnlyPort are both {config['port']}",
            "Give each its own port, or set readOnlyPort to 0.",
        )
    for name in _list_serving_ports(config):
        if config[name] in (config.host.ports_in_use or ()):
            yield Violation(
                "port-in-use",
                (name,),
                f"another process listens on {config.show(name)}",
                f"Choose another port. `ss -ltnp sport = {config[name]}` shows the process.",
                # It may listen on another address than the kubelet's.
                certain=config["address"] in ("0.0.0.0", "::"),
            )


def _list_serving_ports(config: ConfigView) -> list[str]:
    names = ("port", "readOnlyPort") if config["enableServer"] else ("readOnlyPort",)
    return [name for name in names if config[name]]


def _check_health_port(config: ConfigView) -> Violations:
    port = config["healthzPort"]
    fix = "Give the health endpoint a port of its own, such as 10248."
    for name in _list_serving_ports(config):
        if config[name] == port:
            message = f"healthzPort and {name} are both {port}, and only one can listen on it"
            yield Violation("health-port-unusable", ("healthzPort", name), message, fix)
    if port and port in (config.host.ports_in_use or ()):
        message = f"another process listens on {config.show('healthzPort')}"
        yield Violation("health-port-unusable", ("healthzPort",), message, fix)


def _check_runtime_endpoints(config: ConfigView) -> Violations:
    fix = "Give the socket, as in unix:///run/containerd/containerd.sock."
    for name in RUNTIME_ENDPOINTS:
        endpoint = config[name]
        host, path = _split_endpoint(endpoint)
        if endpoint.startswith("npipe:"):
            yield Violation(
                "windows-unchecked",
                (name,),
                f"{name} is a Windows pipe, and these checks are those of the Linux kubelet",
                "Try the file on a Windows node too. On Linux, give a Unix socket.",
            )
        elif endpoint and not path:
            yield Violation.invalid("endpoint-invalid", name, endpoint, "is not a Unix socket", fix)
        elif host:
            message = f"{name} lacks a slash, so the kubelet reads it as the socket {quote(path)}"
            yield Violation("endpoint-invalid", (name,), message, fix, certain=False)
    if not config["containerRuntimeEndpoint"]:
        name = "containerRuntimeEndpoint"
        yield Violation.about("value-missing", name, "is empty", fix)


def _check_tracing_endpoint(config: ConfigView) -> Violations:
    name = "tracing.endpoint"
    if (endpoint := config[name]) is None:
        return
    url = endpoint if "//" in endpoint else f"dns://{endpoint}"
    match = re.fullmatch(
        r"(?i:dns|unix|unix-abstract):(?://(?:[^/?#]*@)?([^/?#]*))?[^\x00-\x1f\x7f]*", url
    )
    malformed = (
        not match or not _is_url_host(match[1] or "") or re.search("%(?![0-9A-Fa-f]{2})", url)
    )
    if malformed or (not endpoint and config.is_release_in("-1.30")):
        fix = "Give a host and port with no http://, as in localhost:4317, or a unix:// socket."
        yield Violation.invalid("endpoint-invalid", name, endpoint, "is not a gRPC address", fix)


def _is_url_host(host: str) -> bool:
    after_brackets = host.rpartition("]")[2]
    _, colon, port = after_brackets.rpartition(":")
    closed = not host.startswith("[") or "]" in host
    port_is_number = not colon or bool(re.fullmatch("[0-9]*", port))
    return closed and port_is_number and not re.search(r"[\x00-\x20\\^`{|}]", host)
