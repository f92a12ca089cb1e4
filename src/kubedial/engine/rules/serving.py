"""Rules on what the kubelet listens on, and on what it connects to."""

import re

from kubedial.engine.diagnoses import nearest
from kubedial.engine.names import is_ip_address
from kubedial.engine.rules.subject import Problem, Problems, Subject
from kubedial.engine.rules.wording import joined, quote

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


def check(config: Subject) -> Problems:
    yield from _ciphers(config)
    yield from _curves(config)
    if config["enableServer"]:
        yield from _http2_cipher(config)
        yield from _key_pair(config)
    yield from _addresses(config)
    yield from _ports(config)
    yield from _health_port(config)
    yield from _runtime_endpoints(config)
    yield from _tracing_endpoint(config)


def socket_path(endpoint: str) -> str:
    """Empty if the endpoint is not a Unix socket."""
    return _split_endpoint(endpoint)[1]


def _split_endpoint(endpoint: str) -> tuple[str, str]:
    """A Unix socket's URL as its host, which the kubelet ignores, and its path."""
    url = endpoint if re.match(r"[A-Za-z][-+.A-Za-z0-9]*:", endpoint) else f"unix://{endpoint}"
    match = re.fullmatch(r"(?i:unix):(?://([^/]*))?(/.*|)", url)
    return (match[1] or "", match[2]) if match else ("", "")


def _ciphers(config: Subject) -> Problems:
    for name in config["tlsCipherSuites"]:
        if name not in CIPHER_SUITES:
            guess = nearest(_as_iana(name), CIPHER_SUITES) if "," not in name else None
            yield Problem(
                "tls-cipher-unknown",
                ("tlsCipherSuites",),
                f"the cipher suite {quote(name)} is not known",
                f"Did you mean {guess}?"
                if guess
                else "Give one IANA name in each entry; kubelet --help lists them.",
            )


def _http2_cipher(config: Subject) -> Problems:
    suites = set(config["tlsCipherSuites"])
    lacking = suites and suites <= set(CIPHER_SUITES) and suites.isdisjoint(_HTTP2_SUITES)
    if lacking and config["tlsMinVersion"] != "VersionTLS13":
        yield Problem(
            "tls-cipher-missing",
            ("tlsCipherSuites", "tlsMinVersion"),
            "tlsCipherSuites has neither of the suites that HTTP/2 needs below TLS 1.3",
            f"Add {joined(_HTTP2_SUITES)}, or set tlsMinVersion to VersionTLS13.",
        )


def _as_iana(name: str) -> str:
    """OpenSSL's name for a suite, respelt well enough to find the right one."""
    if name.startswith("TLS_"):
        return name
    return "TLS_" + re.sub(r"AES(?=[0-9])", "WITH_AES_", name.replace("-", "_"))


def _curves(config: Subject) -> Problems:
    seen = set()
    for curve in config["tlsCurvePreferences"] or ():
        if curve not in _CURVES or curve in seen:
            yield Problem(
                "tls-curve-invalid",
                ("tlsCurvePreferences",),
                f"the TLS curve {curve} is {'listed twice' if curve in seen else 'not known'}",
                "List each once, by IANA's number: 23 is P-256, 29 is X25519.",
            )
        seen.add(curve)


def _key_pair(config: Subject) -> Problems:
    pair = ("tlsCertFile", "tlsPrivateKeyFile")
    for given, missing in (pair, pair[::-1]):
        if config[given] and not config[missing]:
            yield Problem(
                "tls-pair-incomplete",
                (given, missing),
                f"{given} is set without {missing}",
                "Set both, or neither to have the kubelet make its own.",
            )


def _addresses(config: Subject) -> Problems:
    if not is_ip_address(config["address"]) and (config["enableServer"] or config["readOnlyPort"]):
        yield Problem(
            "address-invalid",
            ("address",),
            f"address is {quote(config['address'])}, which is not an IP address",
            "Give one of the node's addresses, without a port, or 0.0.0.0 for all.",
        )


def _ports(config: Subject) -> Problems:
    if config["enableServer"] and config["port"] == config["readOnlyPort"] != 0:
        yield Problem(
            "port-shared",
            ("readOnlyPort", "port"),
            f"port and readOnlyPort are both {config['port']}",
            "Give each its own, or set readOnlyPort to 0.",
        )
    for name in _serving_ports(config):
        if config[name] in (config.host.ports_in_use or ()):
            yield Problem(
                "port-in-use",
                (name,),
                f"another process listens on {config.show(name)}",
                f"Choose another port. `ss -ltnp sport = {config[name]}` shows the process.",
                # It may listen on another address than the kubelet's.
                certain=config["address"] in ("0.0.0.0", "::"),
            )


def _serving_ports(config: Subject) -> list[str]:
    names = ("port", "readOnlyPort") if config["enableServer"] else ("readOnlyPort",)
    return [name for name in names if config[name]]


def _health_port(config: Subject) -> Problems:
    port = config["healthzPort"]
    fix = "Give the health endpoint a port of its own, such as 10248."
    for name in _serving_ports(config):
        if config[name] == port:
            message = f"healthzPort and {name} are both {port}, and only one of them can have it"
            yield Problem("health-port-unusable", ("healthzPort", name), message, fix)
    if port and port in (config.host.ports_in_use or ()):
        message = f"another process listens on {config.show('healthzPort')}"
        yield Problem("health-port-unusable", ("healthzPort",), message, fix)


def _runtime_endpoints(config: Subject) -> Problems:
    fix = "Give the socket, as in unix:///run/containerd/containerd.sock."
    for name in RUNTIME_ENDPOINTS:
        endpoint = config[name]
        host, path = _split_endpoint(endpoint)
        if endpoint.startswith("npipe:"):
            yield Problem(
                "windows-unchecked",
                (name,),
                f"{name} is a Windows pipe, and these checks are those of the Linux kubelet",
                "Try the file on a Windows node too. On Linux, give a Unix socket.",
            )
        elif endpoint and not path:
            message = f"{name} is {quote(endpoint)}, which is not a Unix socket"
            yield Problem("endpoint-invalid", (name,), message, fix)
        elif host:
            message = f"{name} lacks a slash, and so stands for the socket {quote(path)}"
            yield Problem("endpoint-invalid", (name,), message, fix, certain=False)
    if not config["containerRuntimeEndpoint"]:
        name = "containerRuntimeEndpoint"
        yield Problem("value-missing", (name,), f"{name} is empty", fix)


def _tracing_endpoint(config: Subject) -> Problems:
    endpoint = config["tracing.endpoint"]
    if endpoint is None:
        return
    url = endpoint if "//" in endpoint else f"dns://{endpoint}"
    match = re.fullmatch(
        r"(?i:dns|unix|unix-abstract):(?://(?:[^/?#]*@)?([^/?#]*))?[^\x00-\x1f\x7f]*", url
    )
    malformed = (
        not match or not _is_url_host(match[1] or "") or re.search("%(?![0-9A-Fa-f]{2})", url)
    )
    if malformed or (not endpoint and config.within("-1.30")):
        yield Problem(
            "endpoint-invalid",
            ("tracing.endpoint",),
            f"tracing.endpoint is {quote(endpoint)}, which is not a gRPC address",
            "Give a host and port with no http://, as in localhost:4317, or a unix:// socket.",
        )


def _is_url_host(host: str) -> bool:
    after_brackets = host.rpartition("]")[2]
    _, colon, port = after_brackets.rpartition(":")
    closed = not host.startswith("[") or "]" in host
    port_is_number = not colon or bool(re.fullmatch("[0-9]*", port))
    return closed and port_is_number and not re.search(r"[\x00-\x20\\^`{|}]", host)
