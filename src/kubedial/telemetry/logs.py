"""Writes the daemons' logs as logfmt or JSON."""

import json
import logging
import re
from datetime import UTC, datetime

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_BARE = re.compile(r"[\w.,:/@+-]+", re.ASCII)


class _StructuredFormatter(logging.Formatter):
    """Formats a record and its `extra` fields as one line. No value can forge another line."""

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
    handler.setFormatter(_StructuredFormatter(as_json=log_format == "json"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
