"""Lists what the bundles and the image are made of, in the format CycloneDX."""

import email
import re
from collections.abc import Iterator, Sequence
from typing import Any

from bundling import image, runtime
from bundling.bundle import Bundle
from bundling.project import PROJECT


def build(bundles: Sequence[Bundle]) -> dict[str, Any]:
    found = {each["purl"]: each for bundle in bundles for each in _list_components(bundle)}
    own = _describe("pypi", PROJECT["name"], PROJECT["version"]) | {"type": "application"}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"component": own | {"licenses": [{"expression": PROJECT["license"]}]}},
        "components": [found[purl] for purl in sorted(found)],
    }


def _list_components(bundle: Bundle) -> Iterator[dict[str, Any]]:
    for spec in (*runtime.CONDA_PACKAGES, *image.list_system_packages(bundle.arch)):
        name, _, version = spec.split()[0].partition("==")
        yield _describe("conda", name, version)
    for path, file in bundle.runtime.items():
        if path.endswith(".dist-info/METADATA"):
            metadata = email.message_from_bytes(file.content)
            name = re.sub(r"[-_.]+", "-", metadata["Name"]).lower()
            yield _describe("pypi", name, metadata["Version"])


def _describe(index: str, name: str, version: str) -> dict[str, Any]:
    purl = f"pkg:{index}/{name}@{version}" + "?channel=conda-forge" * (index == "conda")
    return {"type": "library", "name": name, "version": version, "purl": purl}
