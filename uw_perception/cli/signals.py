"""What Ctrl-C and SIGTERM do to a command."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable


def _on_first_signal(action: Callable[[], None]) -> None:
    def handle(_signal: int, _frame: object) -> None:
        # Under `ros2 launch`, one Ctrl-C arrives twice, and the second must not break the clean-up.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        action()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


def interrupt_on_signals() -> None:
    """Raise `KeyboardInterrupt`."""

    def interrupt() -> None:
        raise KeyboardInterrupt

    _on_first_signal(interrupt)


def stop_on_signals() -> threading.Event:
    """Set the returned flag instead. An exception could land in an import, a finalizer or a half-made transition."""
    stopping = threading.Event()
    _on_first_signal(stopping.set)
    return stopping
