"""Failures that an operator can act on. The CLI prints these without a traceback."""


class KubedialError(Exception):
    """The input is bad, or the work failed.

    The message says what is wrong and where; `fix` says what to do about it.
    """

    exit_code = 1

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class UsageError(KubedialError):
    """The command cannot run with these arguments, or on this machine."""

    exit_code = 2
