"""The one kind of failure that the sandbox reports."""

from kubedial.errors import KubedialError


class SandboxError(KubedialError):
    """The sandbox cannot do what was asked, a command in it failed, or a wait ran out."""

    def __str__(self) -> str:
        return f"{self.message}\n{self.fix}".strip()


def last_lines(output: str) -> str:
    """Return the end of a program's output, which is where it says why it failed."""
    return "\n".join(output.strip().splitlines()[-20:])
