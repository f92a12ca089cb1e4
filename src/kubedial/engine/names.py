"""The syntax of names and addresses, as Kubernetes checks it."""

import re

TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")

_NAME = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = re.compile(r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?")
_LONGEST_DOMAIN = 253


def is_label_value(text: str) -> bool:
    return not text or bool(_NAME.fullmatch(text))


def is_qualified_name(text: str) -> bool:
    """Return True for a valid label key: a name, optionally after a domain and a slash."""
    domain, slash, name = text.rpartition("/")
    return bool(_NAME.fullmatch(name)) and (is_domain_name(domain) or not slash)


def is_domain_name(text: str) -> bool:
    return len(text) <= _LONGEST_DOMAIN and all(map(_DNS_LABEL.fullmatch, text.split(".")))


def is_ip_address(text: str) -> bool:
    """Return True for an IPv4 or IPv6 address. Unlike Python, Kubernetes allows leading zeros."""
    import ipaddress  # Slow to import, and few configurations need it.

    try:
        ipaddress.ip_address(re.sub(r"(?<![0-9A-Fa-f])0+(?=[0-9A-Fa-f])", "", text))
    except ValueError:
        return False
    return "%" not in text


def dotted_sysctl(sysctl: str) -> str:
    """Return a sysctl's name with dots: `net/ipv4/conf/a.1` becomes `net.ipv4.conf.a/1`."""
    return sysctl.translate(str.maketrans("./", "/.")) if re.match(r"[^.]*/", sysctl) else sysctl
