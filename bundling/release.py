"""Builds every file of a release. The same checkout and names always give the same bytes."""

import hashlib
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from bundling import bundle, image, sbom
from bundling.archives import File, compress, move_under, read_files, tar
from bundling.project import ARCHES, CHECKOUT, PROJECT, Arch
from kubedial.engine.documents.yaml_writer import to_yaml

_VERSION = PROJECT["version"]
_PLUGIN = "dial"


def name_bundle(arch: Arch) -> str:
    return f"kubedial-{_VERSION}-linux-{arch.name}.tar.gz"


def build(image_name: str, repository: str) -> dict[str, bytes]:
    """Return the files by name. `image_name` has no tag, and `repository` is a web address."""
    bundles = [bundle.build(arch) for arch in ARCHES.values()]
    files = {name_bundle(each.arch): each.archive() for each in bundles}
    with tempfile.TemporaryDirectory() as scratch:
        wheel = bundle.build_wheel(Path(scratch))
        files[wheel.name] = wheel.read_bytes()
    files[f"kubedial-{_VERSION}.image.tar"] = image.archive(bundles, f"{image_name}:{_VERSION}")
    files[f"kubedial-{_VERSION}.tgz"] = _package_chart(image_name, repository)
    files[f"{_PLUGIN}.yaml"] = _write_krew_manifest(files, repository).encode()
    files[f"kubedial-{_VERSION}.cdx.json"] = json.dumps(sbom.build(bundles), indent=2).encode()
    sums = (f"{_digest(files[name])}  {name}\n" for name in sorted(files))
    return files | {"SHA256SUMS": "".join(sums).encode()}


def _package_chart(image_name: str, repository: str) -> bytes:
    """Return the chart with this release's addresses. `helm package` would add the time."""
    files = read_files(CHECKOUT / "deploy/helm/kubedial")
    values = files["values.yaml"].content.decode()
    for key, value in (("repository", image_name), ("docsUrl", f"{repository}/blob/v{_VERSION}")):
        values = values.replace(f'{key}: ""', f"{key}: {json.dumps(value)}")
    return compress(tar(move_under("kubedial", files | {"values.yaml": File(values.encode())})))


def _write_krew_manifest(files: Mapping[str, bytes], repository: str) -> str:
    platforms = [
        {
            "selector": {"matchLabels": {"os": "linux", "arch": arch.name}},
            "uri": f"{repository}/releases/download/v{_VERSION}/{name_bundle(arch)}",
            "sha256": _digest(files[name_bundle(arch)]),
            "bin": f"kubedial/bin/kubectl-{_PLUGIN}",
        }
        for arch in ARCHES.values()
    ]
    spec = {
        "version": f"v{_VERSION}",
        "homepage": repository,
        "shortDescription": "Audit and safely change kubelet configuration",
        "description": PROJECT["description"],
        "platforms": platforms,
    }
    header = {"apiVersion": "krew.googlecontainertools.github.com/v1alpha2", "kind": "Plugin"}
    return to_yaml(header | {"metadata": {"name": _PLUGIN}, "spec": spec})


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
