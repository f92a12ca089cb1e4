import json

import pytest

from kubedial.engine import DropInFolder, File, Layers, Release, load_best_effort, redact, validate
from kubedial.engine.file_redaction import excerpt_lines, redact_layers

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
RELEASE = Release(1, 34)
SECRET = "s3cr3t"

WELL_FORMED = [
    "staticPodURLHeader: {Authorization: [Bearer s3cr3t]}",
    "# é ✓ 😀\nstaticPodURLHeader:\n  A:\n  - s3cr3t\n  - 'x\n    s3cr3t'\n  - >-\n    s3cr3t",
    "staticpodurlheader: {A: [s3cr3t]}",
    "staticPodUrlHeaders: {A: [s3cr3t]}",
    '"staticPod\\x55RL\\x48eader": {A: [s3cr3t]}',
    "x: &h {A: [&v s3cr3t]}\nstaticPodURLHeader: {<<: *h, B: [*v]}",
    "staticPodURLHeader: {A: [s3cr3t]}\nstaticPodURLHeader: {}",
    "staticPodURLHeader: 'Authorization: s3cr3t'",
    "staticPodURLHeader: {A: s3cr3t}",
    "staticPodURLHeader:\n  Authorization:Bearer s3cr3t",
    "staticPodURLHeader: {Authorization:Bearer s3cr3t}",
    "logging: {staticPodURLHeader: {A: [s3cr3t]}}",
    "staticPodURL: https://me:s3cr3t@example.com/pods?token=s3cr3t",
    "staticPodURL: https://me:s3cr3t#s3cr3t/@example.com/",
    "# staticPodURLHeader:\n#   A: [s3cr3t]",
    "port: 1 # staticPodURL: https://me:s3cr3t@example.com",
]
MALFORMED = [
    "staticPodURLHeader:\n  A: [s3cr3t\n",
    "staticPodURLHeader:\nA:\n\t- s3cr3t\n",
    "x: &h [s3cr3t]\nstaticPodURLHeader: {A: *h\n",
    "staticPodURL: 'https://me:s3cr3t@example.com\n",
    "port: 1\n---\nstaticPodURLHeader: {A: [s3cr3t]\n",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", WELL_FORMED + MALFORMED)
def test_published_files_load_the_same_without_their_secrets(text: str, encoding: str) -> None:
    content = f"{HEADER}{text}\nmaxPods: 7\n".replace("\n", "\r\n").encode(encoding)
    for layers in (
        Layers(config=File("/c", content)),
        Layers(drop_ins=DropInFolder("/d", (File("/d/a.conf", content),))),
    ):
        published = redact_layers(layers)
        [file] = published.drop_ins.files if published.drop_ins else [published.config]
        real, seen = (load_best_effort(each, RELEASE) for each in (layers, published))

        assert file is not None
        assert (
            SECRET not in file.content.decode(errors="replace").replace("\0", "") + file.unreadable
        )
        assert SECRET not in str([validate(layers, RELEASE), excerpt_lines(File("/c", content))])
        assert redact(real.values) == redact(seen.values)
        assert SECRET not in str(redact(real.values))
        assert real.origin("maxPods") == seen.origin("maxPods")
        assert {f.severity for f in real.findings} == {f.severity for f in seen.findings}


@pytest.mark.parametrize(
    "text",
    [
        "kind: A\ndata:\n  kubelet: |\n    staticPodURLHeader:\n      A: [s3cr3t]\n    port: 1",
        json.dumps(
            {"data": {"kubelet": "staticPodURLHeader:\n  A: [s3cr3t]"}, "port": 1}, indent=1
        ),
        'KUBELET_EXTRA_ARGS="--manifest-url-header=A:s3cr3t"\nport: 1',
    ],
)
def test_excerpts_of_wrapped_secrets_keep_the_other_lines(text: str) -> None:
    lines = excerpt_lines(File("f", text.encode()))

    assert SECRET not in str(lines)
    assert len(lines) == len(text.split("\n"))
    assert any("port" in line for line in lines)


@pytest.mark.parametrize(
    "flags",
    [
        "--manifest-url-header=A:s3cr3t,B:s3cr3t",
        "--manifest_url_header A:s3cr3t",
        "--manifest-url-header=s3cr3t",
        "--Manifest-URL-Header=A:s3cr3t",
        "-manifest-url-header=A:s3cr3t",
        "--manifest-url-header=A:Bearer s3cr3t",
        "--manifest-url=http://me:s3cr3t@example.com",
        "--storage-driver-password s3cr3t",
    ],
)
def test_published_flags(flags: str) -> None:
    layers = Layers(flags=(*flags.split(), "--max-pods=7"))
    published = redact_layers(layers)
    real, seen = (load_best_effort(each, RELEASE) for each in (layers, published))

    assert SECRET not in str([published, validate(layers, RELEASE)])
    assert redact(real.values) == seen.values
    assert [f.rule for f in real.findings] == [f.rule for f in seen.findings]


def test_what_is_no_secret_stays() -> None:
    values = {"staticPodURL": "https://example.com/pods", "staticPodPath": "/a@b", "maxPods": 1}
    layers = Layers(config=File("/c", json.dumps(values).encode()), flags=("--max-pods=1",))

    assert redact(values) == values
    assert redact_layers(layers) == layers
