"""The config.yaml of k3s and RKE2, alone or in another file such as cloud-init's or Ansible's.

Checked against k3s-io/k3s pkg/util/args.go and pkg/daemons/agent, and rancher/rke2@6ce1a8019
pkg/executor/staticpod and pkg/logging.
"""

import re
from collections.abc import Iterator
from typing import Any

from kubedial.engine.documents import DocumentError, DocumentNode
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.formats import arguments, bases, nodes
from kubedial.engine.formats.model import Export, Format, Roots, Settings
from kubedial.engine.loading.env_files import Word
from kubedial.engine.loading.overlay import Platform
from kubedial.engine.schema import RELEASES, schema_for

K3S = Platform("k3s", base="k3s", takes_fields=False)
RKE2 = K3S._replace(name="RKE2")

ARGUMENTS = "kubelet-arg"
_MISSPELT = re.compile(r"(?i)(extra[-_]?)?kubelet[-_]?(extra-)?args?\+?")
_OWN_FIELDS = {
    "cluster-domain": "clusterDomain",
    "protect-kernel-defaults": "protectKernelDefaults",
    "resolv-conf": "resolvConf",
}
_OWN_FLAGS = {
    "cluster-dns": "cluster-dns",
    "node-ip": "node-ip",
    "node-label": "node-labels",
    "node-name": "hostname-override",
    "node-taint": "register-with-taints",
}
_ONLY_K3S = re.compile(r"k3s|cluster-init|flannel-|servicelb$|traefik$")
_ONLY_RKE2 = re.compile(r"rke2|^(cni|profile)$|:9345")
_OTHER_KEYS = re.compile(
    r"write-kubeconfig.*|tls-san|cluster-(init|cidr)|service-cidr|flannel-.+|token-file"
    r"|(kube-.+|etcd)-arg|node-(label|taint|ip|name|external-ip)|protect-kernel-defaults"
)
_RKE2_FLAGS: dict[FieldPath, str] = {
    ("--file-check-frequency",): "5s",
    ("--sync-frequency",): "30s",
    ("--volume-plugin-dir",): "/var/lib/kubelet/volumeplugins",
}
# RKE2 takes these out of the kubelet's arguments, and writes the log itself.
_LOG_FLAG = re.compile(
    r"--(add-dir-header|(also)?logtostderr|log-(backtrace-at|dir|file|file-max-size)|one-output"
    r"|skip-(log-)?headers|stderrthreshold)="
)
_OTHER_FILES = ("--config=", "--config-dir=")
# Keys of k3s or RKE2 that are also flags of the kubelet, and are not in the tables above.
_SHARED_KEYS = ("container-runtime-endpoint", "image-service-endpoint", "v", "vmodule")


def _claim(roots: Roots) -> Roots:
    def has_arguments(node: DocumentNode) -> bool:
        return any(key.rstrip("+") == ARGUMENTS for key in nodes.members(node))

    def is_config(root: DocumentNode) -> bool:
        keys = [key.rstrip("+") for key in nodes.members(root)]
        is_misspelt = any(key.startswith("kubelet-") and _MISSPELT.fullmatch(key) for key in keys)
        has_own_keys = {"server", "token"} <= set(keys) or any(map(_OTHER_KEYS.fullmatch, keys))
        is_other = "kind" in keys or arguments.has_field_names(root)
        return (is_misspelt or has_own_keys) and not is_other

    return [
        found
        for root in roots
        for found in ([root] if is_config(root) else nodes.find_nested(root, has_arguments, "-arg"))
    ]


def _read(roots: Roots) -> Iterator[Settings]:
    # Nothing fills in the expressions of a file that k3s reads as it is.
    return (read_config(root, is_template=not nodes.is_top_level(root)) for root in roots)


def read_config(root: DocumentNode, hint: str = "", *, is_template: bool = True) -> Settings:
    """Return the settings in a config.yaml. `hint` may tell k3s from RKE2, as a version does."""
    keys = nodes.members(root)
    own = {_OWN_FLAGS[key]: _read_list(keys, key) for key in _OWN_FLAGS}
    own_flags = [
        nodes.flag_word(f"--{name}={','.join(nodes.scalar_text(e.value) for e in given)}", given[0])
        for name, given in own.items()
        if given
    ]
    given = list(map(_read_argument, _read_list(keys, ARGUMENTS)))
    names = {name for name, adds, _ in given if not adds}
    replaced = [word for word in own_flags if word.text[2:].partition("=")[0] in names]
    flags = [word for word in own_flags if word not in replaced] + [word for *_, word in given]

    signs = [hint, root.origin.source, *keys, *_list_texts(keys, "server", "disable")]
    is_rke2 = any(map(_ONLY_RKE2.search, signs))
    findings = [*_check_keys(keys), *(_describe_replaced(word, own) for word in replaced)]
    notes = [_describe_unread(word) for word in flags if word.text.startswith(_OTHER_FILES)]
    flags = [word for word in flags if not word.text.startswith(_OTHER_FILES)]
    # In a file that could be RKE2's, a flag for its log is no fault.
    if is_rke2 or not any(map(_ONLY_K3S.search, signs)):
        flags = [word for word in flags if not _LOG_FLAG.match(word.text.replace("_", "-"))]
    is_complete = not notes and f"{ARGUMENTS}+" not in keys
    return Settings(
        (RKE2 if is_rke2 else K3S)._replace(
            is_base_complete=is_complete, expression=arguments.ANY_EXPRESSION if is_template else ""
        ),
        root.origin,
        config=DocumentNode(_read_fields(keys), root.origin),
        flags=flags,
        findings=findings,
        notes=notes,
        spellings=arguments.spell_without_dashes(flags)
        | arguments.spell_fields_as_flags("")
        | {field: key for key, field in _OWN_FIELDS.items() if key in keys}
        | {f"--{flag}": key for key, flag in _OWN_FLAGS.items() if own[flag] and flag not in names},
        base_values=_RKE2_FLAGS if is_rke2 else {},
    )


def _read_fields(keys: dict[str, DocumentNode]) -> dict[str, DocumentNode]:
    """Return the fields that k3s's own keys set. It reads every value as a flag's text."""
    given = {field: keys[key] for key, field in _OWN_FIELDS.items() if key in keys}
    as_boolean = {"true": True, "false": False}
    return {
        field: DocumentNode(as_boolean.get(str(node.value), node.value), node.origin)
        for field, node in given.items()
        if node.value is not None
    }


def _read_list(keys: dict[str, DocumentNode], name: str) -> list[DocumentNode]:
    """Return the entries of a key that takes one or a list. With a `+`, it adds to the earlier."""
    entries: list[DocumentNode] = []
    for key, node in keys.items():
        if key in (name, f"{name}+"):
            added = node.value if isinstance(node.value, list) else [node]
            entries = [*(entries if key.endswith("+") else ()), *added]
    return [each for each in entries if each.value not in (None, "")]


def _list_texts(keys: dict[str, DocumentNode], *names: str) -> list[str]:
    return [nodes.scalar_text(each.value) for name in names for each in _read_list(keys, name)]


def _read_argument(entry: DocumentNode) -> tuple[str, bool, Word]:
    """Return a flag's name, whether it adds to k3s's own value, and the flag."""
    if isinstance(entry.value, dict | list):
        problem = f"an entry of {ARGUMENTS} must be text"
        raise DocumentError(entry.origin, problem, 'Write it as - "max-pods=200".', "wrong-type")
    written, equals, value = nodes.scalar_text(entry.value).removeprefix("--").partition("=")
    name = written.rstrip("+-")
    if re.search(r"\s", arguments.shorten_expressions(name)):
        problem = f"an entry of {ARGUMENTS} must be one flag, with `=` before its value"
        fix = f"Write {re.split(r'[: ]', name.strip())[0][:80]}=VALUE."
        raise DocumentError(entry.origin, problem, fix, "flag-malformed")
    return name, name != written, nodes.flag_word(f"--{name}={value if equals else 'true'}", entry)


def _check_keys(keys: dict[str, DocumentNode]) -> Iterator[Finding]:
    flags = [flag for flag in schema_for(RELEASES[-1]).flags.values() if flag.field]
    misplaced = {key: flag.name for flag in flags for key in (flag.name, ".".join(flag.field))}
    for key, node in keys.items():
        if key.rstrip("+") != ARGUMENTS and _MISSPELT.fullmatch(key):
            message = f"{key} is not a key of k3s or RKE2, so no kubelet gets its flags"
            fix = f"Write {ARGUMENTS}."
            yield Finding.warning("platform-key-unknown", message, fix, node.origin)
        elif key in misplaced and key not in (*_OWN_FIELDS, *_OWN_FLAGS, *_SHARED_KEYS):
            message = f"{key} is not a key of k3s or RKE2, so no kubelet gets it"
            fix = f"Write it below {ARGUMENTS}, as - {misplaced[key]}=VALUE."
            yield Finding.warning("platform-key-unknown", message, fix, node.origin)
        elif key == ARGUMENTS and node.shadowed:
            message = f"{key} repeats the key on line {node.shadowed.origin.line}, and replaces it"
            yield Finding.warning("duplicate-key", message, "Join the two lists.", node.origin)


def _describe_replaced(word: Word, own: dict[str, list[DocumentNode]]) -> Finding:
    flag = word.text[2:].partition("=")[0]
    key = next(key for key, name in _OWN_FLAGS.items() if name == flag)
    message = f"{key} does not reach the kubelet: {flag} in {ARGUMENTS} replaces it"
    return nodes.ignored(message, "Give the values in only one of the two.", own[flag][0])


def _describe_unread(word: Word) -> str:
    return (
        f"{word.file}:{word.line}: the node's {word.text.partition('=')[2]} is not read here. "
        "To check it with these flags, add --config-dir with a copy of it named *.conf."
    )


def _write(export: Export) -> dict[str, Any]:
    entries = [f"{name}={value}" for name, value in bases.list_as_flags(export, K3S)]
    # Without the plus, this would replace the arguments in the node's other files.
    return {f"{ARGUMENTS}+": entries}


FORMAT = Format(
    name="k3s",
    title="k3s or RKE2 configuration",
    claim=_claim,
    read=_read,
    write=_write,
    file_name="90-kubedial.yaml",
    usage="put it into /etc/rancher/k3s/config.yaml.d/, or /etc/rancher/rke2/config.yaml.d/",
)
