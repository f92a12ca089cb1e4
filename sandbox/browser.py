"""A real browser for the tests of the audit's page, driven over the DevTools pipe."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from sandbox.cache import cached
from sandbox.errors import SandboxError
from sandbox.packages import distribution, unpack
from sandbox.waiting import wait_for

_INSTALLED = ("chromium-headless-shell", "chromium", "google-chrome")
_FLAGS = (
    *("--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--disable-dev-shm-usage",
)
_FONTS = "<fontconfig><dir>{root}/usr/share/fonts</dir><cachedir>{scratch}</cachedir></fontconfig>"


class Page:
    """The browser's one tab."""

    def __init__(self, commands: IO[bytes], replies: IO[bytes], log: Path) -> None:
        self._commands, self._replies, self._log = commands, replies, log
        self._ids, self._unread = itertools.count(), b""
        self._session: dict[str, str] = {}
        self.events: list[dict[str, Any]] = []
        """What the page has done since it was opened: requests, dialogs, errors."""
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self._call(f"{domain}.enable")

    def open(self, path: Path, width: int = 1280, height: int = 900) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)
        self.events.clear()
        self._call("Page.navigate", url=path.as_uri())
        state = "location.href + document.readyState"
        wait_for(lambda: self.evaluate(state) == f"{path.as_uri()}complete", f"{path} to load")

    def evaluate(self, expression: str) -> Any:
        reply = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        if "exceptionDetails" in reply:
            raise SandboxError(f"{expression} failed: {reply['result'].get('description')}")
        return reply["result"].get("value")

    def texts(self, selector: str) -> list[str]:
        """The text of each visible element that matches."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return list(self.evaluate(f"{found}.filter(e => e.offsetParent).map(e => e.textContent)"))

    def click(self, selector: str) -> None:
        """With the mouse, so that an element which is hidden or covered takes no click."""
        box = self.evaluate(
            f"(e => (e.scrollIntoView({{block: 'center', inline: 'center'}}),"
            f" e.getBoundingClientRect().toJSON()))(document.querySelector({json.dumps(selector)}))"
        )
        middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self._call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **middle)

    def fill(self, selector: str, text: str) -> None:
        self.click(selector)
        self.evaluate("document.activeElement.select()")
        self._call("Input.insertText", text=text)

    def _call(self, method: str, **params: object) -> dict[str, Any]:
        number = next(self._ids)
        request = {"id": number, "method": method, "params": params, **self._session}
        self._commands.write(json.dumps(request).encode() + b"\0")
        while (message := self._next_message()).get("id") != number:
            self.events.append(message)
            if message.get("method") == "Page.javascriptDialogOpening":
                raise SandboxError(f"the page opened a dialog: {message['params']['message']}")
        if "error" in message:
            raise SandboxError(f"{method} failed: {message['error']}")
        return dict(message["result"])

    def _next_message(self) -> dict[str, Any]:
        while b"\0" not in self._unread:
            if not (chunk := self._replies.read(2**16)):
                raise SandboxError(f"the browser has ended: {self._log.read_text()[-2000:]}")
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return dict(json.loads(message))


@contextlib.contextmanager
def browser() -> Iterator[Page]:
    """The host's Chromium, or else Debian's, unpacked into the cache."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        log = Path(scratch, "log")
        argv = [*_program(Path(scratch)), *_FLAGS, f"--user-data-dir={scratch}"]
        if os.geteuid() == 0:
            argv.append("--no-sandbox")  # It will not start as root otherwise.
        # It takes commands on descriptor 3, and answers on 4.
        redirected = ["sh", "-c", 'exec "$@" 3<&0 4>&1 <&- >"$0" 2>&1', str(log), *argv]
        pipe = subprocess.PIPE
        with subprocess.Popen(redirected, stdin=pipe, stdout=pipe, bufsize=0) as process:
            assert process.stdin
            assert process.stdout
            try:
                yield Page(process.stdin, process.stdout, log)
            finally:
                process.terminate()


def _program(scratch: Path) -> list[str]:
    if installed := next(filter(None, map(shutil.which, _INSTALLED)), None):
        return [installed]
    wanted = ("chromium-headless-shell", "fonts-dejavu-core")
    root = cached(f"browser/{distribution()}", lambda folder: unpack(folder, wanted))
    (scratch / "fonts.conf").write_text(_FONTS.format(root=root, scratch=scratch))
    libraries = {str(each.parent) for each in root.glob("usr/lib/**/lib*.so*")}
    return [
        "env",
        f"LD_LIBRARY_PATH={os.pathsep.join(sorted(libraries))}",
        f"FONTCONFIG_FILE={scratch}/fonts.conf",
        f"{root}/usr/lib/chromium/chromium-headless-shell",
    ]
