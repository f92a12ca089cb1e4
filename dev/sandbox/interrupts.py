"""Making sure that a signal leads to the clean-up, and cannot cut it short."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_Handler = Callable[[int, FrameType | None], object]


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C, where they would otherwise kill us on the spot."""
    fatal = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    with _handle_signals(fatal, signal.default_int_handler):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold signals back until the block has ended."""
    held: list[int] = []
    try:
        with _handle_signals(
            [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], lambda signum, _: held.append(signum)
        ):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@contextmanager
def _handle_signals(signals: list[signal.Signals], handler: _Handler) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        signals = []  # only the main thread gets them
    previous = {signum: signal.signal(signum, handler) for signum in signals}
    try:
        yield
    finally:
        for signum, restored in previous.items():
            signal.signal(signum, restored)
