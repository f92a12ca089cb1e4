"""Asks a server that speaks Prometheus's HTTP API. No message shows its address or a credential."""

import contextlib
import json
import math
import re
import ssl
import time
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import urllib3

from kubedial.api.checks import CheckReason
from kubedial.api.meta import clipped
from kubedial.api.queries import Answer, Query, Sample
from kubedial.errors import UsageError

MAX_ANSWER_MIB = 8

_LONGEST_QUOTATION = 300
_HEADER = re.compile(r"([-\w]+):\s*([ -~]+)", re.ASCII)
_Point = tuple[float, str]


class _Series(msgspec.Struct):
    metric: dict[str, str] = {}
    value: _Point | None = None
    values: list[_Point] = []


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class _Reply(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error_type: str = ""
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


class _NoResultError(Exception):
    def __init__(self, message: str, reason: CheckReason = CheckReason.NO_ANSWER) -> None:
        self.problem = reason, message


def check_url(url: str) -> None:
    """Raise unless this is a plain address. The error does not repeat it, as it may be secret."""
    if re.search(r"[@?#]", url):
        fix = "Give only the address. Pass credentials as a token or as headers, such as "
        raise UsageError("--prometheus-url has a login or parameters", f"{fix}Authorization.")
    with contextlib.suppress(urllib3.exceptions.LocationParseError):
        parts = urllib3.util.parse_url(url)
        if parts.scheme in ("http", "https") and parts.host:
            return
    fix = "Write it as http://prometheus.monitoring:9090, without /api/v1."
    raise UsageError("--prometheus-url is not an http or https address", fix)


@dataclass(frozen=True)
class Prometheus:
    """The files are read for each request, so they may be rotated, or appear later."""

    url: str
    token_file: str | None = None
    ca_file: str | None = None
    headers_file: str | None = None
    timeout: float = 30

    def ask(self, query: Query, now: datetime) -> Answer:
        """Return the answer, which says so if there is no result. Threads may share this."""
        form = {"query": query.text, "timeout": f"{self.timeout:g}"}
        form |= {"time": str(query.at.timestamp())} if query.at else {}
        try:
            headers = self._read_headers()
            # A POST, because the names of thousands of nodes do not fit into a URL.
            status, body = self._send("POST", "query", urllib.parse.urlencode(form), headers)
            return _summarize(_read_result(status, body, headers), now)
        except _NoResultError as error:
            return Answer(now, problem=error.problem)
        except (ValueError, RecursionError):
            message = "the answer is not Prometheus's. Check --prometheus-url"
            return Answer(now, problem=(CheckReason.NO_ANSWER, message))

    def list_alerts(self) -> set[str] | None:
        """Return the names of the alerting rules, or None if the server does not tell."""
        try:
            _, body = self._send("GET", "rules?type=alert", None, self._read_headers())
            groups = json.loads(body)["data"]["groups"]
            return {rule["name"] for group in groups for rule in group["rules"]}
        except (_NoResultError, ValueError, LookupError, TypeError, RecursionError):
            return None

    def _read_headers(self) -> dict[str, str]:
        headers = {}
        lines = _read_file(self.headers_file).splitlines() if self.headers_file else []
        for number, line in enumerate(map(str.strip, lines), 1):
            if header := _HEADER.fullmatch(line):
                headers[header[1].title()] = header[2]
            elif line and not line.startswith("#"):
                raise _NoResultError(f"line {number} of {self.headers_file} is not `Name: value`")
        if self.token_file:
            token = _read_file(self.token_file).strip()
            if not re.fullmatch(r"[!-~]+", token):
                raise _NoResultError(f"{self.token_file} must hold a token and nothing else")
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def _send(
        self, method: str, path: str, form: str | None, headers: dict[str, str]
    ) -> tuple[int, bytes]:
        deadline, body = time.monotonic() + self.timeout, bytearray()
        ours = {"User-Agent": "kubedial", "Content-Type": "application/x-www-form-urlencoded"}
        try:
            with urllib3.PoolManager(ca_certs=self.ca_file) as pool:
                response = pool.urlopen(
                    method,
                    f"{self.url.rstrip('/')}/api/v1/{path}",
                    body=form,
                    headers=ours | headers,
                    timeout=urllib3.Timeout(total=self.timeout),
                    retries=False,
                    redirect=False,  # It would take the credentials to another server.
                    preload_content=False,
                )
                with contextlib.closing(response):
                    while chunk := response.read1(2**16, decode_content=False):
                        body += chunk
                        self._require_limits(len(body), deadline)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise _NoResultError(f"cannot reach Prometheus: {self._explain(error)}") from None
        return response.status, bytes(body)

    def _require_limits(self, size: int, deadline: float) -> None:
        if size > MAX_ANSWER_MIB * 2**20:
            message = f"the answer exceeds {MAX_ANSWER_MIB} MiB. Aggregate it, as with max(...)"
            raise _NoResultError(message, CheckReason.QUERY_REFUSED)
        if time.monotonic() > deadline:
            raise TimeoutError

    def _explain(self, error: BaseException) -> str:
        """Return the root cause in the system's words. urllib3's own would quote the address."""
        while deeper := error.__cause__ or error.__context__:
            error = deeper
        match error:
            case ssl.SSLCertVerificationError():
                return f"its certificate is not trusted: {error.verify_message.rstrip('.')}"
            case TimeoutError():
                return f"no answer within {self.timeout:g} s"
            case FileNotFoundError() | PermissionError() if self.ca_file:
                return f"cannot read {self.ca_file}: {error.strerror}"
        return getattr(error, "strerror", None) or "the connection was cut"


def _read_file(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise _NoResultError(f"cannot read {path}: {error.strerror}") from None


def _read_result(status: int, body: bytes, headers: dict[str, str]) -> list[_Series]:
    def quote(text: str) -> str:
        for value in headers.values():  # A proxy may repeat the request in its complaint.
            text = text.replace(value.split()[-1], "...")
        return _make_printable(text)

    if 300 <= status < 400:
        raise _NoResultError("Prometheus redirects. Set --prometheus-url to the final address")
    if status in (401, 403):
        raise _NoResultError(f"Prometheus refuses the credentials, with HTTP {status}")
    try:
        reply = msgspec.json.decode(body, type=_Reply)
    except ValueError:
        if status == 200:
            raise
        advice = ". Check --prometheus-url" if status == 404 else ""
        raise _NoResultError(f"Prometheus answers with HTTP {status}{advice}") from None
    if reply.error_type == "bad_data":
        message = f"Prometheus refuses the query: {quote(reply.error)}"
        raise _NoResultError(message, CheckReason.QUERY_REFUSED)
    if status != 200 or reply.status != "success" or reply.data is None:
        raise _NoResultError(f"Prometheus cannot run the query: {quote(reply.error)}")
    # The other warnings say that a store did not answer, and its data may be what would fail.
    gaps = [each for each in reply.warnings or () if not each.startswith("PromQL ")]
    if gaps or reply.is_partial:
        raise _NoResultError(f"the answer is incomplete: {quote(gaps[0] if gaps else 'partial')}")
    if reply.data.result_type == "string":
        raise _NoResultError("the query returns text, not numbers", CheckReason.QUERY_REFUSED)
    if reply.data.result_type == "scalar":
        return [_Series(value=msgspec.json.decode(reply.data.result, type=_Point))]
    found: Any = msgspec.json.decode(reply.data.result, type=list[_Series] | None)
    return found or []


def _summarize(result: list[_Series], now: datetime) -> Answer:
    points = list(_list_points(result))
    numbers = [each for each in points if not math.isnan(each[0])]
    chosen = (
        min(numbers, key=lambda each: each[0], default=None),
        max(numbers, key=lambda each: each[0], default=None),
        next((each for each in points if math.isnan(each[0])), None),
    )
    low, high, nan = (Sample(e[0], _format_labels(e[1])) if e else None for e in chosen)
    return Answer(now, low, high, nan)


def _list_points(result: list[_Series]) -> Iterator[tuple[float, dict[str, str]]]:
    for series in result:
        # A native histogram has neither of the two, and is no number.
        for _, text in [series.value] if series.value else series.values or [(0, "NaN")]:
            yield float(text), series.metric


def _format_labels(labels: dict[str, str]) -> str:
    pairs = [f"{key}={json.dumps(value)}" for key, value in labels.items() if key != "__name__"]
    return _make_printable(f"{{{','.join(pairs)}}}") if pairs else ""


def _make_printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in clipped(text, _LONGEST_QUOTATION))
