"""Removes secrets from whole files and command lines, which need not be well formed."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Sequence

import msgspec

from kubedial.engine import redaction
from kubedial.engine.documents import read_documents, read_first, read_text
from kubedial.engine.documents.tree import DocumentError, DocumentNode
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading.decoding import HEADER_KEYS
from kubedial.engine.loading.flags import split_flags
from kubedial.engine.redaction import REDACTED, SECRET_NAME
from kubedial.engine.schema import RELEASES, schema_for

_JOIN_SECRET = re.compile(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b|(?<!:)\b[0-9a-f]{64}\b")
"""Matches a bootstrap token or a certificate key, which kubeadm files hold."""
_ASSIGNED_SECRET = re.compile(
    r"""(?i)((?:token|password|secret-key)["']?[=: ] *["']?|://(?=[^\s/]+@))[^\s@"']+"""
)
"""Matches a credential that shares its line with kubelet settings, as in a command for k3s."""
_LONGEST_GAP = 1000
"""How many characters before a value its key is searched for."""
_ANCHORS_AND_TAGS = re.compile(r"^(?:[&!]\S*\s+)*")
_BEFORE_COMMENT = re.compile(r"""(?>(?:[^#'"]|(?<=\S)#|'[^']*+'|"(?>(?:[^"\\]|\\.)*)")*)#""")
_LEADING_KEY = re.compile(r"""[\s#{,]*["']?(\w+)["']?\s*:""")


def redact_flags(flags: Sequence[str]) -> tuple[str, ...]:
    """Return a command line with its secrets replaced, even in misspelt or badly quoted flags."""
    safe = list(flags)
    after_secret = False
    for name, value, _, last, _ in split_flags(flags):
        if name:
            after_secret = redaction.is_secret_flag(name)
            if after_secret and value:
                safe[last] = flags[last].removesuffix(value) + redaction.redact_flag(name, value)
        elif redaction.is_secret_flag(written := flags[last].partition("=")[0]):
            safe[last], after_secret = f"{written}={REDACTED}", True
        elif after_secret:  # The rest of a value that lost its quotes.
            safe[last] = REDACTED
    return tuple(safe)


def redact_layers(layers: Layers) -> Layers:
    """Return layers that are safe to publish. They keep their line numbers, and load as before."""
    drop_ins = layers.drop_ins
    if drop_ins:
        drop_ins = msgspec.structs.replace(drop_ins, files=tuple(map(redact_file, drop_ins.files)))
    config = layers.config and redact_file(layers.config)
    flags = redact_flags(layers.flags)
    return msgspec.structs.replace(layers, config=config, drop_ins=drop_ins, flags=flags)


def redact_file(file: File) -> File:
    """Return the file with each secret replaced in place. It need not be well formed."""
    try:
        text = read_text(file)
    except DocumentError as error:
        return _withhold(file, error.finding)
    if not (SECRET_NAME.search(text) or "\\" in text or _has_appended_secret(file, text)):
        return file  # Only an escape could spell a secret's name in another way.
    safe = _redact_text(file, text)
    if safe == text:
        return file
    # A file that had a byte-order mark keeps one, because the mark makes the kubelet read YAML.
    encoding = "utf-8" if text.encode() == file.content else "utf-8-sig"
    redacted = File(file.path, safe.encode(encoding))
    if (fault := _find_parse_error(file)) and not _find_parse_error(redacted):
        return File(file.path, unreadable=fault)  # Masking cut out what stops the kubelet.
    return redacted


def excerpt_lines(file: File) -> list[str]:
    """Return the file's lines, safe to quote, or no lines if it cannot be read."""
    try:
        text = _redact_text(file, read_text(file))
    except DocumentError:
        return []
    text = _ASSIGNED_SECRET.sub(rf"\1{REDACTED}", text)
    return re.split("\r\n|[\n\r\x85\u2028\u2029]", _JOIN_SECRET.sub(REDACTED, text))


def _withhold(file: File, finding: Finding) -> File:
    """Return a file that has none of the content, and that is refused for the same reason.

    Without the text, there is no telling which bytes are secret.
    """
    if finding.rule != "file-encoding":
        return File(file.path, unreadable=file.unreadable or finding.message)
    line = finding.origin and finding.origin.line
    return File(file.path, b"\n" * (line - 1) + b"\xff" if line else b"\0")


def _has_appended_secret(file: File, text: str) -> bool:
    """Return True if a shell's `>>` has added a secret to a UTF-16 file.

    Each pair of its bytes then decodes as one unrelated letter, from which they can be recovered.
    """
    is_utf8 = text.encode() in file.content
    return not is_utf8 and bool(SECRET_NAME.search(file.content.decode("latin-1")))


def _find_parse_error(file: File) -> str:
    try:
        read_first(file)
    except DocumentError as error:
        return f"line {error.finding.origin and error.finding.origin.line}: {error.finding.message}"
    return ""


def _redact_text(file: File, text: str) -> str:
    try:
        safe = _replace_scalars(text, [document.root for document in read_documents(file)])
    except DocumentError:
        safe = _mask_unparsed(file, text)
    if _has_appended_secret(file, text):
        safe = re.sub("[^\0-\xff]", "\ufffd", safe)
    return _mask_comments(safe)


def _mask_unparsed(file: File, text: str) -> str:
    """Mask a file that does not parse. Its first document, which the kubelet reads, still may."""
    with contextlib.suppress(DocumentError):
        first, rest = read_first(file)
        if first and rest:
            lines = _replace_scalars(text, [first.root]).split("\n")
            ends = (n for n, line in enumerate(lines) if line.startswith(("---", "...")))
            end = next((n for n in ends if n >= (first.root.origin.line or 0)), len(lines))
            return "\n".join([*lines[:end], *_mask_lines(lines[end:])])
    return "\n".join(_mask_lines(text.split("\n")))


def _replace_scalars(text: str, roots: list[DocumentNode]) -> str:
    secrets = {found[0]: found for root in roots for found in _find_secrets(root, (), text)}
    pieces, done = [], 0
    for start, end, safe in sorted(secrets.values()):
        pieces += [text[done:start], safe]
        done = end
    return "".join([*pieces, text[done:]])


def _find_secrets(node: DocumentNode, path: FieldPath, text: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, end and replacement of each scalar or key that holds a secret."""
    if isinstance(node.value, dict):
        pointer = node.get("path")
        if isinstance(pointer, str) and (value := node.find("value")):  # As in a JSON patch.
            yield from _find_secrets(value, tuple(pointer.split("/")), text)
        for key, last in node.value.items():
            safe_key = redaction.redact_path((*path, key))[-1]
            for member in last.with_shadowed():
                nearby = max(member.start - len(key) - _LONGEST_GAP, 0)
                if safe_key != key and (at := text.rfind(key, nearby, member.start)) >= 0:
                    yield at, at + len(key), safe_key
                yield from _find_secrets(member, (*path, key), text)
        return
    if isinstance(node.value, list):
        for item in node.value:
            yield from _find_secrets(item, path, text)
        return
    written = text[node.start : node.end]
    start = node.end - len(_ANCHORS_AND_TAGS.sub("", written))
    safe = redaction.redact_value(path, node.value)
    if safe == node.value and isinstance(safe, str) and SECRET_NAME.search(safe) and ":" in safe:
        # A whole configuration inside a string, as in a ConfigMap.
        if text.startswith("|", start):
            yield start, node.end, "\n".join(_mask_lines(text[start : node.end].split("\n")))
            return
        safe = REDACTED if not path or path[0] not in _top_level_names() else safe
    if safe != node.value:
        breaks = "".join(re.findall("[\r\n\x85\u2028\u2029]", text[start : node.end]))
        yield start, node.end, json.dumps(safe) + breaks


def _mask_lines(lines: list[str]) -> list[str]:
    """Mask lines without parsing them: everything from a secret's name to the next known field."""
    safe: list[str] = []
    hiding, hidden_up_to = False, 0
    for line in lines:
        key = _LEADING_KEY.match(line)
        hiding = hiding and not (key and key[1] in _top_level_names())
        mention = SECRET_NAME.search(line)
        if hiding:
            safe.append(_mask_whole_line(line))
        elif mention:
            kept = re.compile(r"""[\w-]*["']?:?""").match(line, mention.end())
            end = kept.end() if kept else mention.end()
            safe.append(line[:end] + (f" {REDACTED}" if line[end:].strip() else ""))
        else:
            safe.append(line)
        hiding = hiding or bool(mention)
        if hiding and "*" in line:  # An alias: the secret may be anywhere above.
            safe[hidden_up_to:-1] = map(_mask_whole_line, safe[hidden_up_to:-1])
            hidden_up_to = len(safe)
    return safe


def _mask_whole_line(line: str) -> str:
    return line[: len(line) - len(line.lstrip())] + REDACTED if line.strip() else line


def _mask_comments(text: str) -> str:
    """Mask the secrets that someone has commented out."""
    lines, hiding = text.split("\n"), False
    for number, line in enumerate(lines):
        code = _BEFORE_COMMENT.match(line)
        mentions = bool(code and SECRET_NAME.search(line, code.end()))
        hiding = mentions or (hiding and line.lstrip().startswith("#"))
        if hiding and code:
            lines[number] = f"{code[0]} {REDACTED}"
    return "\n".join(lines)


@functools.cache
def _top_level_names() -> frozenset[str]:
    return frozenset({*schema_for(RELEASES[-1]).root.fields, *HEADER_KEYS})
