"""Records what the host uses, on a thread of its own, so that it can never delay a trial."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from kubedial.agent.decide.use_history import READING_INTERVAL, UseHistory, add_reading
from kubedial.agent.node.host_meter import HostMeter
from kubedial.agent.storage import atomic_files
from kubedial.api.host_use import HostUse
from kubedial.engine.effective import Effective

log = logging.getLogger(__name__)

HISTORY_FILE = "meta/host-use.json"
_LARGEST_FILE = 256 * 1024


class UseRecorder:
    def __init__(self, store: Path, meter: HostMeter, publish: Callable[[HostUse], None]) -> None:
        self._file, self._meter, self._publish = store / HISTORY_FILE, meter, publish
        self._history = _load(self._file)
        self._problem = ""
        if self._history.reported:
            publish(self._history.reported)

    def start(self, get_config: Callable[[], Effective]) -> None:
        threading.Thread(target=self._run, args=(get_config,), name="host-use", daemon=True).start()

    def _run(self, get_config: Callable[[], Effective]) -> None:
        while True:
            try:
                self.record(get_config())
            except Exception as error:  # The history only serves advice, so nothing may end here.
                if str(error) != self._problem:
                    self._problem = str(error)
                    log.warning("cannot record what the host uses", extra={"error": str(error)})
            time.sleep(READING_INTERVAL)

    def record(self, config: Effective) -> None:
        """Take one reading. Raises OSError if the history cannot be saved, and keeps it even so."""
        if (reading := self._meter.read(config)) is None:
            return
        history = self._history = add_reading(self._history, reading)
        if history.reported:
            self._publish(history.reported)
        # Only the store makes its own directories, which must be closed to other users.
        if history.should_be_saved and self._file.parent.is_dir():
            atomic_files.write(self._file, msgspec.json.encode(history))


def _load(file: Path) -> UseHistory:
    """Return the saved history, or an empty one if the file is missing or damaged."""
    try:
        if not file.is_file():
            return UseHistory()
        with file.open("rb") as opened:
            return msgspec.json.decode(opened.read(_LARGEST_FILE), type=UseHistory)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        log.warning("the history of the host's use begins anew", extra={"error": str(error)})
        return UseHistory()
