"""Which proxy the environment names for a server, by the rules that kubectl follows."""

import ipaddress
import os
import urllib.parse


def proxy_from_environment(server: str) -> str:
    """The proxy's URL, or nothing for a direct connection."""
    url = urllib.parse.urlsplit(server)
    proxy = _variable(f"{url.scheme}_proxy")
    exceptions = ["localhost", "127.0.0.0/8", "::1", *_variable("no_proxy").lower().split(",")]
    if not proxy or any(_covers(each.strip(), url) for each in exceptions):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _covers(exception: str, url: urllib.parse.SplitResult) -> bool:
    host = url.hostname or ""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(exception, strict=False)
    except ValueError:
        domain = exception.removesuffix(f":{url.port or 443}").removeprefix("*")
    if domain.startswith("."):
        return host.endswith(domain)
    return exception == "*" or (bool(domain) and f".{host}".endswith(f".{domain}"))
