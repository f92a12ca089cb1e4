"""Keeps secrets out of everything that is printed or published.

The secrets are the values of `staticPodURLHeader`, the credentials and query of `staticPodURL`,
and the flags that carry the same.
"""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from kubedial.engine.decoding import HEADER_KEYS
from kubedial.engine.documents import DocumentError, Node, read_documents, read_first, read_text
from kubedial.engine.documents.text import byte_order_mark
from kubedial.engine.findings import FieldPath
from kubedial.engine.flags import split_flags
from kubedial.engine.layers import File, Layers
from kubedial.engine.schema import RELEASES, schema_for

REDACTED = "REDACTED"

# Loose on purpose: a misspelt or misplaced field holds the same secret as the real one.
_HEADERS = re.compile(r"(?i)(?:[s\u017f]tatic\W?pod|manifest)[\w-]{0,8}head|url[-_]?header")
_URL = re.compile(r"(?i)(?:[s\u017f]tatic\W?pod|manifest)[-_]?ur[li]")
_PASSWORD = re.compile(r"(?i)password")
_MENTION = re.compile(f"{_HEADERS.pattern}|{_URL.pattern.removeprefix('(?i)')}")

# A password that nobody escaped may hold a `/`, `?` or `#`.
_USER = re.compile(r"^([A-Za-z][\w+.-]*://|)(?:[^/:]*+:(?!//).*|[^/?#]*)@")
_AFTER_HEADER_NAME = re.compile(r"(?<=[:\s]).+", re.DOTALL)
_QUERY_VALUE = re.compile(r"(?<=[?&])([^=&]*=|)[^&]+")
_JOIN_SECRET = re.compile(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b|(?<!:)\b[0-9a-f]{64}\b")
"""A bootstrap token or a certificate key, as a kubeadm file has them."""
_LONGEST_GAP = 1000
"""Between a key and its value."""
_PROPERTIES = re.compile(r"^(?:[&!]\S*\s+)*")
_BEFORE_COMMENT = re.compile(r"""(?:[^#'"]|(?<=\S)#|'[^']*+'|"(?:[^"\\]|\\.)*+")*+#""")
_LEADING_KEY = re.compile(r"""[\s#{,]*["']?(\w+)["']?\s*:""")


def is_secret_flag(name: str) -> bool:
    return bool(_MENTION.search(name) or _PASSWORD.search(name))


def redact(values: dict[str, Any]) -> dict[str, Any]:
    """A copy of a configuration, whole or partial, that is safe to show."""
    return {key: redact_value((key,), value) for key, value in values.items()}


def redact_path(path: FieldPath) -> FieldPath:
    """`{Name:value}`, without a space, makes a header's value part of its name."""
    if len(path) < 2 or not _HEADERS.search(path[-2]):
        return path
    return (*path[:-1], _AFTER_HEADER_NAME.sub(REDACTED, path[-1]))


def redact_value(path: FieldPath, value: Any) -> Any:
    """The value of the field at `path`, safe to show."""
    if isinstance(value, dict):
        return {
            redact_path((*path, key))[-1]: redact_value((*path, key), item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact_value(path, item) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if any(map(_HEADERS.search, path)):
        return REDACTED if isinstance(value, str) else 0
    return _redact_url(value) if isinstance(value, str) and any(map(_URL.search, path)) else value


def _redact_url(url: str) -> str:
    address, mark, query = _USER.sub(rf"\1{REDACTED}@", url).partition("?")
    return address + _QUERY_VALUE.sub(rf"\1{REDACTED}", mark + query)


def redact_flag(name: str, value: str) -> str:
    """The value of a flag, safe to show, and as well or badly formed as it was."""
    if _HEADERS.search(name):
        items = (item.partition(":") for item in value.split(","))
        return ",".join(
            f"{key}:{REDACTED}" if colon else key and REDACTED for key, colon, _ in items
        )
    if _PASSWORD.search(name):
        return value and REDACTED
    return _redact_url(value) if _URL.search(name) else value


def redact_flags(flags: Sequence[str]) -> tuple[str, ...]:
    safe = list(flags)
    after_secret = False
    for name, value, _, last, _ in split_flags(flags):
        if name:
            after_secret = is_secret_flag(name)
            if after_secret and value:
                safe[last] = flags[last].removesuffix(value) + redact_flag(name, value)
        elif is_secret_flag(written := flags[last].partition("=")[0]):
            safe[last], after_secret = f"{written}={REDACTED}", True
        elif after_secret:  # The rest of a value that lost its quotes.
            safe[last] = REDACTED
    return tuple(safe)


def redact_layers(layers: Layers) -> Layers:
    """Layers that are safe to publish. They keep their line numbers, and load as before."""
    folder = layers.drop_ins
    if folder:
        folder = msgspec.structs.replace(folder, files=tuple(map(redact_file, folder.files)))
    config = layers.config and redact_file(layers.config)
    flags = redact_flags(layers.flags)
    return msgspec.structs.replace(layers, config=config, drop_ins=folder, flags=flags)


def redact_file(file: File) -> File:
    """The file with each secret replaced in place. It need not be well formed."""
    try:
        text = read_text(file, "replace")
    except DocumentError as error:
        return File(file.path, unreadable=file.unreadable or error.finding.message)
    if not _MENTION.search(text) and "\\" not in text and "\0" not in text:
        return file
    safe = _mask_comments(_redact_text(file, text))
    if safe == text:
        return file
    mark, encoding = byte_order_mark(file.content)
    redacted = File(file.path, mark + safe.encode(encoding))
    # Masking can cut out the very fault that stops the kubelet.
    fault = _fault(file)
    return File(file.path, unreadable=fault) if fault and not _fault(redacted) else redacted


def excerpt_lines(file: File) -> list[str]:
    """The file's lines, safe to quote. Empty if it cannot be read."""
    try:
        text = _mask_comments(_redact_text(file, read_text(file, "replace")))
    except DocumentError:
        return []
    text = _JOIN_SECRET.sub(REDACTED, text)
    return re.split("\r\n|[\n\r\x85\u2028\u2029]", text)


def _fault(file: File) -> str:
    try:
        read_first(file)
    except DocumentError as error:
        return f"line {error.finding.origin and error.finding.origin.line}: {error.finding.message}"
    return ""


def _redact_text(file: File, text: str) -> str:
    try:
        roots = [document.root for document in read_documents(file)]
    except DocumentError:
        return _mask_unparsed(file, text)
    return _replace_scalars(text, roots)


def _mask_unparsed(file: File, text: str) -> str:
    """The kubelet reads only the first document, so that one may be sound."""
    with contextlib.suppress(DocumentError):
        first, rest = read_first(file)
        if first and rest:
            lines = _replace_scalars(text, [first.root]).split("\n")
            ends = (n for n, line in enumerate(lines) if line.startswith(("---", "...")))
            end = next((n for n in ends if n >= (first.root.origin.line or 0)), len(lines))
            return "\n".join([*lines[:end], *_mask_lines(lines[end:])])
    return "\n".join(_mask_lines(text.split("\n")))


def _replace_scalars(text: str, roots: list[Node]) -> str:
    secrets = {found[0]: found for root in roots for found in _secrets(root, (), text)}
    pieces, done = [], 0
    for start, end, safe in sorted(secrets.values()):
        pieces += [text[done:start], safe]
        done = end
    return "".join([*pieces, text[done:]])


def _secrets(node: Node, path: FieldPath, text: str) -> Iterator[tuple[int, int, str]]:
    """Where each scalar with a secret in it was written, and what to write there instead."""
    if isinstance(node.value, dict):
        pointer = node.get("path")
        if isinstance(pointer, str) and (value := node.find("value")):  # As in a JSON patch.
            yield from _secrets(value, tuple(pointer.split("/")), text)
        for key, last in node.value.items():
            safe_key = redact_path((*path, key))[-1]
            for member in last.with_shadowed():
                nearby = max(member.start - len(key) - _LONGEST_GAP, 0)
                if safe_key != key and (at := text.rfind(key, nearby, member.start)) >= 0:
                    yield at, at + len(key), safe_key
                yield from _secrets(member, (*path, key), text)
        return
    if isinstance(node.value, list):
        for item in node.value:
            yield from _secrets(item, path, text)
        return
    written = text[node.start : node.end]
    start = node.end - len(_PROPERTIES.sub("", written))
    safe = redact_value(path, node.value)
    if safe == node.value and isinstance(safe, str) and _MENTION.search(safe) and ":" in safe:
        # A whole configuration inside a string, as in a ConfigMap.
        if text.startswith("|", start):
            yield start, node.end, "\n".join(_mask_lines(text[start : node.end].split("\n")))
            return
        safe = REDACTED if not path or path[0] not in _top_level_names() else safe
    if safe != node.value:
        breaks = "".join(re.findall("[\r\n\x85\u2028\u2029]", text[start : node.end]))
        yield start, node.end, json.dumps(safe) + breaks


def _mask_lines(lines: list[str]) -> list[str]:
    """Without a tree: hide all from the mention of a secret to the next field that we know."""
    safe: list[str] = []
    hiding, hidden_up_to = False, 0
    for line in lines:
        key = _LEADING_KEY.match(line)
        hiding = hiding and not (key and key[1] in _top_level_names())
        mention = _MENTION.search(line.replace("\0", ""))
        if hiding or (mention and "\0" in line):
            safe.append(_hide(line))
        elif mention:
            kept = re.compile(r"""[\w-]*["']?:?""").match(line, mention.end())
            end = kept.end() if kept else mention.end()
            safe.append(line[:end] + (f" {REDACTED}" if line[end:].strip() else ""))
        else:
            safe.append(line)
        hiding = hiding or bool(mention)
        if hiding and "*" in line:  # An alias: the secret may be anywhere above.
            safe[hidden_up_to:-1] = map(_hide, safe[hidden_up_to:-1])
            hidden_up_to = len(safe)
    return safe


def _hide(line: str) -> str:
    return line[: len(line) - len(line.lstrip())] + REDACTED if line.strip() else line


def _mask_comments(text: str) -> str:
    """A secret that someone has commented out is still one."""
    lines, hiding = text.split("\n"), False
    for number, line in enumerate(lines):
        code = _BEFORE_COMMENT.match(line)
        mentions = bool(code and _MENTION.search(line, code.end()))
        hiding = mentions or (hiding and line.lstrip().startswith("#"))
        if hiding and code:
            lines[number] = f"{code[0]} {REDACTED}"
    return "\n".join(lines)


@functools.cache
def _top_level_names() -> frozenset[str]:
    return frozenset({*schema_for(RELEASES[-1]).root.fields, *HEADER_KEYS})
