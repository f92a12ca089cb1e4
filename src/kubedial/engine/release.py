"""Kubelet releases, by minor version: patch releases load configuration alike."""

import re
from typing import NamedTuple, Self

from kubedial.errors import UsageError

_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})(?:[.+-]\S*)?")


class Release(NamedTuple):
    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `1.34`, or a version as a kubelet prints it, such as `v1.34.3-eks-1a2b`."""
        match = _VERSION.fullmatch(text.strip())
        if not match:
            raise UsageError(f"{text!r} is not a kubelet version", "Write it as 1.34 or v1.34.3.")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"
