"""What the two daemons share: their logs, and their options."""

import json
import logging
import re
from collections.abc import Callable
from datetime import UTC, datetime

import click

from kubedial.cli.options.cluster import CommandT

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_BARE = re.compile(r"[\w.,:/@+-]+", re.ASCII)


class _Structured(logging.Formatter):
    """One line for each record, with its `extra` as fields. No text can pose as another line."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"time": time, "level": record.levelname.lower(), "msg": record.getMessage()}
        fields |= {key: value for key, value in vars(record).items() if key not in _BUILT_IN}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps(fields, default=str)
        texts = {key: str(value) for key, value in fields.items()}
        return " ".join(
            f"{k}={v if _BARE.fullmatch(v) else json.dumps(v)}" for k, v in texts.items()
        )


def log_to_stderr(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Structured(as_json=log_format == "json"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])


def daemon_options(default_address: str) -> Callable[[CommandT], CommandT]:
    """Adds the parameters `metrics_address` and `log_format`."""
    metrics = click.option(
        "--metrics-address",
        metavar="HOST:PORT",
        default=default_address,
        show_default=True,
        help="Where to serve /metrics, /healthz and /readyz, or off.",
    )
    logs = click.option(
        "--log-format",
        type=click.Choice(["logfmt", "json"]),
        default="logfmt",
        show_default=True,
        help="How each line of the log is written.",
    )
    return lambda command: metrics(logs(command))
