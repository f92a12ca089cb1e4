import json
import random
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubedial.engine import File
from kubedial.engine.documents import DocumentError, read_documents, read_first, read_plain
from kubedial.engine.documents.tree import MAX_BYTES, MAX_DEPTH
from kubedial.engine.documents.yaml_writer import to_yaml
from tools import fuzz


def file(content: str | bytes) -> File:
    return File("f", content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *[("y", True), ("N", False), ("oN", "oN"), ("~", None), ("'no'", "no"), ("=", "=")],
        *[("0o644", 420), ("0644", 420), ("089", 89), ("0X1F", 31), ("1_000", 1000), ("0b11", 3)],
        *[("1e3", 1000), ("-.5", -0.5), ("5.0", 5), ("1e400", "1e400"), ("1:30", "1:30")],
        *[("2024-01-01", "2024-01-01"), ("!!str 1", "1"), ("!!int '1'", 1), ("!x 1", "1")],
        *[("!!binary YQ==", "a"), (r'"a\'b"', "a'b"), ("[a:, b]", ["a:", "b"])],
        ("{on: 1, 0x10: 2, 1.50: 3}", {"true": 1, "16": 2, "1.5": 3}),
        ("{a: 1, <<: [{a: 2}, {a: 3, b: 4}]}", {"a": 2, "b": 4}),
        ("{'<<': 1}", {"<<": 1}),
    ],
)
def test_yaml_is_read_as_go_reads_it(written: str, value: Any) -> None:
    assert repr(read_plain(file(f"key: {written}"))) == repr([{"key": value}])


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("a: 1\nb: .inf", 2, ".inf"),
        ('a: 1\nb: "x\\/y"', 2, "escape"),
        ("a: [b?c]", 1, "quotes"),
        ("a: [::1]", 1, "quotes"),
        ("a: &x [*x]", 1, "its own anchor"),
        ("a:\n\tb: 1", 2, "tabs"),
        ("a: 1\nb: {{ .Values.b }}", 2, "placeholder"),
        ("a: 1\n{% if b %}\nb: 1", 2, "placeholder"),
        ("a: 1\n<<<<<<< HEAD\nb: 1", 2, "merge conflict"),
        ("a: 1\nb: 'open\nc: 1\n", 2, "quot"),
        ("é: 1\nb: \x1b", 2, "control character"),
        (b"a: 1\n# caf\xe9\n", 2, "UTF-8"),
        ("a: 1".encode("utf-16-le"), None, "byte-order mark"),
        ("a: 1\n\0\0\0", None, "NUL"),
        ("a: 1\nb: 2".encode("utf-16")[:-1], 2, "UTF-16"),
        ("%YAML 1.2\n---\na: 1", 1, "1.1"),
        ('{\n"a": 1,\n}', 2, "trailing commas"),
        ('{\n"a": "C:\\k"}', 2, "backslash"),
        ('{"a": 1}\n{}', 2, "the end of the file"),
        ('{"a": [1,\n', 2, "the file ends"),
    ],
)
def test_an_error_names_the_line_and_the_cause(content: str | bytes, line: int, words: str) -> None:
    with pytest.raises(DocumentError) as raised:
        read_first(file(content))
    assert raised.value.message.startswith(f"f:{line}: " if line else "f: ")
    assert words in raised.value.message + raised.value.fix


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("text", ["# é\na:\n  b: [1,\n   é]\n", '{\n"a":\n  {"b": [1,\n   "é"]}}'])
def test_positions_survive_encodings_and_crlf(text: str, encoding: str) -> None:
    marked = "\ufeff" * (encoding == "utf-16-be") + text.replace("\n", "\r\n")
    [document] = read_documents(file(marked.encode(encoding)))
    node = document.root.find("a", "b", 1)

    assert node is not None
    assert (node.value, node.origin.line, node.origin.column) == ("é", 4, 4)


def test_json_may_hold_control_characters_that_yaml_forbids() -> None:
    assert read_plain(file('{"a": "\x7f\x9b"}')) == [{"a": "\x7f\x9b"}]


def test_a_byte_order_mark_within_a_file_is_part_of_the_key() -> None:
    assert read_plain(file("a: 1\n\ufeffb: 2")) == [{"a": 1, "\ufeffb": 2}]


def test_kubectl_reads_every_document_and_the_kubelet_only_the_first() -> None:
    assert read_plain(file("---\na: 1\n---\n# none\n---\nb: 2\n---\n")) == [{"a": 1}, {"b": 2}]
    assert read_plain(file('{"a": 1} {"b": 2}')) == [{"a": 1}, {"b": 2}]
    assert read_plain(file("{a: 1,}")) == [{"a": 1}]

    first, ignored = read_first(file("a: 1\n---\nb: 2\nc: ]\n"))
    assert first is not None
    assert first.root.plain() == {"a": 1}
    assert ignored is not None


LAUGHS = "a0: &a0 [x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(MAX_DEPTH))


@pytest.mark.parametrize(
    "content",
    [
        "#" * (MAX_BYTES + 1),
        "[" * 100_000,
        '{"a":' * 100_000,
        LAUGHS,
        CHAIN,
        f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 20}]",
    ],
    ids=["size", "yaml depth", "json depth", "laughs", "alias depth", "long aliases"],
)
def test_past_the_limits_a_file_is_refused(content: str) -> None:
    with pytest.raises(DocumentError) as raised:
        read_plain(file(content))
    assert raised.value.finding.rule == "file-limit"


data = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text() | st.just(0.25),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(data)
def test_what_is_written_is_read_back(value: Any) -> None:
    for text in (json.dumps({"a": value}, indent=1), to_yaml({"a": value})):
        assert read_plain(file(text)) == [{"a": value}]


def test_damaged_input_ends_in_no_traceback() -> None:
    for number in range(150):
        fuzz.exercise(*fuzz.damaged_case(random.Random(number)))
