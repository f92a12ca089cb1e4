"""Log lines for the two daemons."""

import logging

from kubedial.cli.terminal import printable


class _OneLine(logging.Formatter):
    """Keeps text from a node or a profile from posing as a log line of its own."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
