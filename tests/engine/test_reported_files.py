"""A file that has been through a node's report gets the verdict that it gets on the node."""

import json

import msgspec
import pytest

from kubedial.api.report import ReportedFile, ReportedLayers
from kubedial.engine import DropInFolder, File, Layers, Release, validate
from kubedial.engine.file_redaction import excerpt_lines, redact_layers
from kubedial.engine.loading.config_file import HEADER

YAML = "".join(f"{key}: {value}\n" for key, value in HEADER.items()) + "# café\nmaxPods: 7\n"
SECRET = "staticPodURLHeader: {A: [s3cr3t]}\n"
JSON = json.dumps(
    HEADER | {"providerID": "é", "staticPodURLHeader": {"A": ["s3cr3t"]}}, ensure_ascii=False
)

FILES = {
    "Latin-1": (YAML.encode("latin-1"), False),
    "Latin-1 with a secret": ((YAML + SECRET).encode("latin-1"), False),
    "Latin-1 in a secret": (SECRET.replace("t]", "té]").encode("latin-1"), False),
    "Latin-1 JSON": (JSON.encode("latin-1"), False),
    "UTF-16": ((YAML + SECRET).encode("utf-16"), True),
    "UTF-16 JSON with a comment": (f"{JSON} # YAML allows this".encode("utf-16"), True),
    "UTF-16 cut short": ((YAML + SECRET).encode("utf-16")[:-1], False),
    "UTF-16 without a mark": ((YAML + SECRET).encode("utf-16-le"), False),
    "UTF-16, then UTF-8": (YAML.encode("utf-16") + SECRET.encode(), False),
    "UTF-16, then UTF-8 that decodes": (YAML.encode("utf-16") + f"{SECRET:40}".encode(), False),
    "UTF-16, then UTF-8 in a comment": (
        f"{YAML}#".encode("utf-16") + f"{SECRET:40}".encode(),
        True,
    ),
    "UTF-8, then UTF-16": (YAML.encode() + SECRET.encode("utf-16-le"), False),
    "EBCDIC": ((YAML + SECRET).encode("cp500"), False),
    "UTF-32": ((YAML + SECRET).encode("utf-32"), False),
}


def errors(layers):
    return [each for each in validate(layers, Release(1, 34)) if each.severity == "error"]


@pytest.mark.parametrize("name", FILES)
def test_the_verdict_survives_and_the_secret_does_not(name):
    content, loads = FILES[name]
    file = File("/d/a.conf", content)
    for layers in (Layers(config=file), Layers(drop_ins=DropInFolder("/d", (file,)))):
        sent = msgspec.json.encode(ReportedLayers.of(redact_layers(layers)))
        report = msgspec.json.decode(sent, type=ReportedLayers)
        reported = report.config or report.drop_ins.files[0]
        shown = reported.text + "".join(excerpt_lines(file))
        assert b"s3cr3t" not in sent + reported.content.replace(b"\0", b"")
        assert b"s3cr3t" not in shown.encode() + shown.encode("utf-16")
        assert "s3cr3t" not in reported.content.decode("cp500")
        assert bool(errors(report.layers())) == bool(errors(layers)) != loads
        if any(each.rule == "file-encoding" for each in errors(layers)):
            assert errors(report.layers()) == errors(layers)


def test_a_stored_report_with_only_text_opens():
    stored = msgspec.convert({"path": "/c", "text": YAML}, ReportedFile)
    assert stored.file() == File("/c", YAML.encode())
