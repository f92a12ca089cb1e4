"""EKS nodeadm's NodeConfig, alone or in EC2 user data.

Checked against awslabs/amazon-eks-ami@81fec2e8: nodeadm/internal/{kubelet,configprovider,api}.
"""

import functools
import ipaddress
import re
from collections.abc import Iterator
from typing import Any

from kubedial.engine.documents import DocumentNode
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.formats import eks_bootstrap, nodes, user_data
from kubedial.engine.formats.model import Export, Format, Roots, Settings, by_kind
from kubedial.engine.loading.env_files import Word, parse_assignments, split_words
from kubedial.engine.loading.overlay import Platform

PLATFORM = Platform(
    "nodeadm",
    base="nodeadm",
    merge="drop-in",
    unset_advice='To clear a text that nodeadm sets, set it to "" in its kubelet.config.',
)

_GROUP = "node.eks.aws"
_HEADER = {"apiVersion": f"{_GROUP}/v1alpha1", "kind": "NodeConfig"}
_MEDIA_TYPE = f"application/{_GROUP}"
_KEYS = {
    (): (*_HEADER, "metadata", "spec", "status"),
    ("spec",): ("cluster", "containerd", "instance", "kubelet", "featureGates", "hybrid", "proxy"),
    ("spec", "kubelet"): ("config", "flags", "maxPodsExpression"),
}
_DNS_OFFSET = 10

_claim = by_kind(_GROUP, _HEADER["kind"])


def read_user_data(string: DocumentNode) -> Settings:
    """Return the settings in user data, of NodeConfigs or a script. Raise if it is malformed."""
    string = user_data.unpack(string)
    if eks_bootstrap.is_script(string.value):
        return eks_bootstrap.read_script(string)
    if not user_data.is_multipart(string.value):
        is_bare = _GROUP in string.value and not string.value.startswith("#!")
        return merge_node_configs(_claim(nodes.read_embedded(string)) if is_bare else [], string)
    roots: Roots = []
    findings: list[Finding] = []
    parts = user_data.split_parts(string)
    scripts = [body for _, body in parts if eks_bootstrap.is_script(body.value)]
    if scripts and all(media_type != _MEDIA_TYPE for media_type, _ in parts):
        return eks_bootstrap.read_script(scripts[-1])
    for media_type, body in parts:
        if media_type == _MEDIA_TYPE:
            documents = nodes.read_embedded(body)
            roots += documents[:1]
            findings += _check_part(documents, body)
        elif _HEADER["apiVersion"] in body.value and not body.value.lstrip().startswith("#"):
            message = f"nodeadm ignores this NodeConfig, because its part is of type {media_type}"
            fix = f"Give the part the header Content-Type: {_MEDIA_TYPE}"
            findings.append(nodes.ignored(message, fix, body))
    settings = merge_node_configs(roots, string)
    return settings._replace(findings=[*findings, *settings.findings])


def merge_node_configs(roots: Roots, whole: DocumentNode) -> Settings:
    """Merge as nodeadm does: later values win, and flags add up."""
    sections = [nodes.mapping(root.find("spec", "kubelet"), "spec.kubelet") for root in roots]
    kubelets = [each for each in sections if each]
    configs = [nodes.mapping(each.find("config"), "spec.kubelet.config") for each in kubelets]
    return Settings(
        PLATFORM,
        (kubelets or roots or [whole])[0].origin,
        config=functools.reduce(nodes.merge_nodes, configs, None),
        flags=[word for each in kubelets for word in _read_flags(each)],
        findings=[finding for root in roots for finding in _check_keys(root)],
        base_values={path: value for root in roots for path, value in _derive_dns(root)},
    )


def _read(roots: Roots) -> Iterator[Settings]:
    if isinstance(roots[0].value, str):
        yield read_user_data(roots[0])
    else:
        yield merge_node_configs(roots, roots[0])


def _parse(path: str, text: str) -> Roots | None:
    whole = user_data.as_string(path, text)
    unpacked = user_data.unpack(whole)
    is_packed = unpacked is not whole and _GROUP in unpacked.value
    is_script = eks_bootstrap.is_script(unpacked.value)
    return [whole] if is_packed or is_script or user_data.is_multipart(unpacked.value) else None


def _read_flags(kubelet: DocumentNode) -> Iterator[Word]:
    # nodeadm joins the entries into one variable, which systemd splits again.
    for item in nodes.sequence(kubelet.find("flags"), "spec.kubelet.flags"):
        entry = nodes.text(item, "an entry of spec.kubelet.flags").replace("\n", " ")
        for _, value in parse_assignments(f"ARGS=-- {entry}"):
            yield from (nodes.flag_word(word, item) for word in split_words(value)[1:])


def _quote_flag(name: str, value: str) -> str:
    """Return an entry of `flags` that reaches the kubelet as one word."""
    if not re.search(r"""[\s"'\\]""", value):
        return f"--{name}={value}"
    # systemd takes one level of backslashes when it reads the variable, and one when it splits it.
    escaped = re.sub(r'["\\]', r"\\\g<0>", value).replace("\\", "\\\\")
    return f'--{name}="{escaped}"'


def _check_keys(root: DocumentNode) -> Iterator[Finding]:
    for path, known in _KEYS.items():
        owner = f"a NodeConfig's {'.'.join(path)}" if path else "a NodeConfig"
        yield from nodes.check_keys(root.find(*path), known, owner)


def _check_part(documents: Roots, body: DocumentNode) -> Iterator[Finding]:
    if not documents or any(documents[0].get(key) != value for key, value in _HEADER.items()):
        message = "nodeadm stops, because this part is not a NodeConfig"
        fix = f"Start it with `apiVersion: {_HEADER['apiVersion']}` and `kind: NodeConfig`."
        yield nodes.refused(message, fix, body)
    for ignored in documents[1:2]:
        message = "nodeadm reads only the first document of a part, and ignores this one"
        fix = "Give each NodeConfig a part of its own."
        yield nodes.ignored(message, fix, ignored)


def _derive_dns(root: DocumentNode) -> Iterator[tuple[FieldPath, Any]]:
    try:
        services = ipaddress.ip_network(str(root.get("spec", "cluster", "cidr")), strict=False)
        yield ("clusterDNS",), [str(services[_DNS_OFFSET])]
    except (ValueError, IndexError):
        return


def build_node_config(export: Export) -> dict[str, Any]:
    flags = [_quote_flag(name, v) for name, v in export.flags.items() if v is not None]
    kubelet = {"config": export.config, "flags": flags}
    return _HEADER | {"spec": {"kubelet": {key: value for key, value in kubelet.items() if value}}}


FORMAT = Format(
    name="nodeadm",
    title="EKS user data",
    claim=_claim,
    parse=_parse,
    read=_read,
    write=build_node_config,
    file_name="nodeconfig.yaml",
)
