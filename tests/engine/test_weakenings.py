"""Which changes a plan marks as weakening security."""

import pytest

from kubedial.engine.change.policy import find_weakenings
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load
from kubedial.engine.release import Release

OPEN_TO_ALL = "authorization: {mode: AlwaysAllow}\n"


def marked(before: str, after: str) -> list[str]:
    header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
    files = (File("config.yaml", (header + text).encode()) for text in (before, after))
    old, new = (load(Layers(config=file), Release.parse("1.34")) for file in files)
    return [format_path(path) for path in find_weakenings(old, new)]


@pytest.mark.parametrize(
    ("strict", "loose", "field"),
    [
        ("", "readOnlyPort: 10255", "readOnlyPort"),
        ("", "authentication: {anonymous: {enabled: true}}", "authentication.anonymous.enabled"),
        ("", OPEN_TO_ALL, "authorization.mode"),
        ("", "allowedUnsafeSysctls: [kernel.msg*]", "allowedUnsafeSysctls"),
        ("", "staticPodURL: https://pods.example", "staticPodURL"),
        ("seccompDefault: true", "", "seccompDefault"),
        ("tlsMinVersion: VersionTLS13", "", "tlsMinVersion"),
        ("address: 10.0.0.1", "", "address"),
        ("serverTLSBootstrap: true", "", "serverTLSBootstrap"),
    ],
)
def test_only_the_way_from_strict_to_loose_is_marked(strict: str, loose: str, field: str) -> None:
    assert (marked(strict, loose), marked(loose, strict)) == ([field], [])


def test_accepting_tokens_is_marked_where_any_token_may_do_anything() -> None:
    no_tokens = OPEN_TO_ALL + "authentication: {webhook: {enabled: false}}"
    assert marked(no_tokens, OPEN_TO_ALL) == ["authentication.webhook.enabled"]


def test_an_unguarded_field_is_not_marked() -> None:
    assert marked("maxPods: 50", "") == []
