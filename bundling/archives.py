"""Trees of files in memory, as tar and image archives. The same tree gives the same bytes."""

import hashlib
import io
import json
import tarfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple


class File(NamedTuple):
    content: bytes
    mode: int = 0o644


class Link(NamedTuple):
    target: str


class Directory(NamedTuple):
    """Needed only for a directory that is empty, or has another mode."""

    mode: int = 0o755


Tree = Mapping[str, File | Link | Directory]

_OCI = "application/vnd.oci.image"
_MANIFEST, _INDEX = "manifest.v1+json", "index.v1+json"
_TIME = 946_684_800  # 2000-01-01. GNU tar warns about zero.


def read_files(root: Path) -> dict[str, File]:
    """Read a tree, following links. The modes do not depend on anyone's umask."""
    return {
        str(path.relative_to(root)): File(
            path.read_bytes(), 0o755 if path.stat().st_mode & 0o100 else 0o644
        )
        for path in root.rglob("*")
        if path.is_file()
    }


def write_tree(root: Path, tree: Tree) -> None:
    for name, entry in list_entries(tree):
        path = root / name
        if isinstance(entry, Link):
            path.symlink_to(entry.target)
            continue
        if isinstance(entry, File):
            path.write_bytes(entry.content)
        else:
            path.mkdir(exist_ok=True)
        path.chmod(entry.mode)


def move_under(directory: str, tree: Tree) -> Tree:
    return {f"{directory}/{name}": entry for name, entry in tree.items()}


def tar(tree: Tree) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, entry in list_entries(tree):
            header, content = tarfile.TarInfo(name), b""
            header.mtime = _TIME
            match entry:
                case File(content, mode):
                    header.size, header.mode = len(content), mode
                case Link(target):
                    header.type, header.mode, header.linkname = tarfile.SYMTYPE, 0o777, target
                case Directory(mode):
                    header.type, header.mode = tarfile.DIRTYPE, mode
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def compress(content: bytes) -> bytes:
    """Return it in gzip's format. The gzip module's header differs between Pythons."""
    return zlib.compress(content, wbits=16 + zlib.MAX_WBITS)


def oci_archive(
    name: str, layers: Mapping[str, Sequence[Tree]], config: Mapping[str, Any]
) -> bytes:
    """Return an OCI image layout with one image. `layers` has those of each architecture."""
    files: dict[str, File] = {}

    def path(descriptor: dict[str, Any]) -> str:
        return f"blobs/{descriptor['digest'].replace(':', '/')}"

    def store(kind: str, content: bytes) -> dict[str, Any]:
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        descriptor = {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": len(content)}
        files[path(descriptor)] = File(content)
        return descriptor

    manifests = []
    for arch, trees in layers.items():
        platform = {"architecture": arch, "os": "linux"}
        stored = [store("layer.v1.tar", tar(layer)) for layer in trees]
        rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in stored]}
        settings = store("config.v1+json", _json(platform | {"config": config, "rootfs": rootfs}))
        manifest = _encode_document(_MANIFEST, config=settings, layers=stored)
        manifests.append(store(_MANIFEST, manifest) | {"platform": platform})
    if len(manifests) > 1:
        top = store(_INDEX, _encode_document(_INDEX, manifests=manifests))
    else:
        # Before release 25, Docker needs this file, which can describe only one architecture.
        old = {"Config": path(settings), "RepoTags": [name], "Layers": list(map(path, stored))}
        top, files["manifest.json"] = manifests[0], File(_json([old]))
    names = {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
    files["oci-layout"] = File(_json({"imageLayoutVersion": "1.0.0"}))
    files["index.json"] = File(_encode_document(_INDEX, manifests=[top | {"annotations": names}]))
    return tar(files)


def _encode_document(kind: str, **content: object) -> bytes:
    return _json({"schemaVersion": 2, "mediaType": f"{_OCI}.{kind}", **content})


def list_entries(tree: Tree) -> list[tuple[str, File | Link | Directory]]:
    """Return the tree's entries and their parents, each directory before what it holds."""
    directories = {
        str(each): Directory() for name in tree for each in PurePosixPath(name).parents[:-1]
    }
    return sorted({**directories, **tree}.items())


def _json(value: object) -> bytes:
    return json.dumps(value).encode()
