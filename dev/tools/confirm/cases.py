"""The cases in cases.txt: a drop-in and flags, with what a kubelet is expected to do."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kubedial.engine import tables
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.loading.config_file import API_VERSION, KIND
from kubedial.engine.release import Release

_HEADER = f"apiVersion: {API_VERSION}, kind: {KIND}"
_BASE = "staticPodPath: /etc/kubernetes/manifests"

_PROVIDER_FLAGS = (
    "--image-credential-provider-config=/case/files/providers "
    "--image-credential-provider-bin-dir=/case/files/bin"
)


class Case(NamedTuple):
    rule: str
    stops: bool
    releases: str
    host: str
    """How the node is prepared. Empty if the verdict is the same on any host."""
    fields: str
    flags: tuple[str, ...]
    command: str = ""
    """A shell command that writes the case's other files. `files.sh` has its functions."""

    def __str__(self) -> str:
        host = self.host and f"@{self.host}"
        return " ".join(filter(None, (host, self.fields, *self.flags, self.command)))

    def applies_to(self, release: Release) -> bool:
        return tables.covers(self.releases, release)

    def layers(self) -> Layers:
        drop_in = File("/case/conf.d/case.conf", _document(self.fields))
        return Layers(
            config=File("/case/config.yaml", _document(_BASE)),
            drop_ins=DropInFolder("/case/conf.d", (drop_in,)),
            flags=self.flags,
        )


def _document(fields: str) -> bytes:
    # Without the `---`, the kubelet would hold it to strict JSON.
    return f"---\n{{{_HEADER}, {fields}}}\n".encode()


def all_cases() -> Iterator[Case]:
    rule = ""
    for line in Path(__file__).with_name("cases.txt").read_text().splitlines():
        if line.startswith("["):
            rule = line.strip("[]")
        elif line and not line.startswith("#"):
            verdict, releases, rest = line.split(None, 2)
            host, _, rest = rest[1:].partition(" ") if rest.startswith("@") else ("", "", rest)
            rest, _, command = rest.partition("$ ")
            fields, _, flags = rest.replace("PROVIDERS", _PROVIDER_FLAGS).partition("-- ")
            stops = {"stops": True, "starts": False}[verdict]
            yield Case(rule, stops, releases, host, fields.strip(), tuple(flags.split()), command)
