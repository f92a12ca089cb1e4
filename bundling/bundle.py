"""The bundle: kubedial with a Python of its own, in one directory that runs from anywhere."""

import functools
import hashlib
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hatchling.builders.wheel import WheelBuilder

from bundling.archives import File, compress, move_under, tar
from bundling.project import CHECKOUT, PROJECT, Arch, host_arch, read_project
from bundling.runtime import INTERPRETER, Files, add_bytecode, read_wheel, runtime

IMAGE_DIRECTORY = "/opt/kubedial"

_LAUNCHER = f"""\
#!/bin/sh
self=$(readlink -f -- "$0") || exit
bundle=${{self%/bin/*}}
exec "$bundle/{INTERPRETER}" -I "$bundle/libexec/${{self##*/}}" "$@"
"""

# The first line counts only in the image, which has no shell for the launcher.
_SCRIPT = f"""\
#!{IMAGE_DIRECTORY}/{INTERPRETER} -I
from {{module}} import {{function}}

{{function}}()
"""


@dataclass(frozen=True)
class Bundle:
    arch: Arch
    runtime: Files
    own_files: Files

    @functools.cached_property
    def id(self) -> str:
        """The version, and a digest of every file's name, mode and content."""
        digest = hashlib.sha256()
        for name, file in sorted((self.runtime | self.own_files).items()):
            digest.update(f"{name}\0{file.mode}\0{len(file.content)}\0".encode() + file.content)
        return f"{PROJECT['version']}-{digest.hexdigest()[:12]}"

    @property
    def product(self) -> Files:
        """Every file that is not part of the runtime."""
        return self.own_files | {"BUNDLE": File(f"{self.id}\n".encode())}

    @property
    def files(self) -> Files:
        return self.runtime | self.product

    def with_files(self, files: Files) -> Self:
        return replace(self, own_files=self.own_files | files)

    def archive(self) -> bytes:
        return compress(tar(move_under("kubedial", self.files)))


@functools.cache
def build(arch: Arch | None = None, source: Path = CHECKOUT) -> Bundle:
    """Build `source` as it is at the first call. Only a cold cache needs the network."""
    arch = arch or host_arch()
    with tempfile.TemporaryDirectory() as scratch:
        files = add_bytecode(read_wheel(build_wheel(Path(scratch), source)))
    for name, target in read_project(source)["scripts"].items():
        module, function = target.split(":")
        script = _SCRIPT.format(module=module, function=function)
        files[f"libexec/{name}"] = File(script.encode(), 0o755)
        files[f"bin/{name}"] = File(_LAUNCHER.encode(), 0o755)
    return Bundle(arch, runtime(arch), files)


def build_wheel(directory: Path, source: Path = CHECKOUT) -> Path:
    (wheel,) = WheelBuilder(str(source)).build(directory=str(directory), versions=["standard"])
    return Path(wheel)
