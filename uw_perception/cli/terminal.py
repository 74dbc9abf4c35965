"""The terminal: progress bars and log lines, which go to standard error, and what Ctrl-C and SIGTERM do."""

from __future__ import annotations

import collections
import io
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        text = ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        if sys.stderr.isatty():
            tqdm.write(text, sys.stderr)
        else:
            print(text, file=sys.stderr, flush=True)


def log_to_terminal() -> None:
    """Send the package's log to standard error, around any progress bar."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not end the work
    log = logging.getLogger("uw_perception")
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO)


class _WholeLines:
    """A stream for a progress bar in a log file, which gets each state as a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def progress(items: Iterable[Any] | None, total: int | None, description: str | None = None, **options: Any) -> Any:
    """A tqdm bar. In a log file it appears only for long work, and is redrawn rarely."""
    from tqdm import tqdm

    delay, interval = (0, 0.2) if sys.stderr.isatty() else (10, 10)
    options["file"] = sys.stderr if sys.stderr.isatty() else _WholeLines()
    return tqdm(
        items,
        description,
        total,
        unit="frame",
        delay=delay,
        mininterval=interval,
        maxinterval=60,
        leave=False,
        **options,
    )


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as `2 frames`."""
    return f"{number} {noun}{'s' * (number != 1)}"


def tally(counts: collections.Counter[str]) -> str:
    """The number of detections in all, and by class."""
    listed = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    return counted(counts.total(), "detection") + (f" ({listed})" if listed else "")


def _on_first_signal(action: Callable[[], None]) -> None:
    def handle(_signal: int, _frame: object) -> None:
        # Under `ros2 launch`, one Ctrl-C arrives twice, and the second must not break the clean-up.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        action()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


def interrupt_on_signals() -> None:
    """Make Ctrl-C and SIGTERM raise `KeyboardInterrupt`."""

    def interrupt() -> None:
        raise KeyboardInterrupt

    _on_first_signal(interrupt)


def stop_on_signals() -> threading.Event:
    """Make Ctrl-C and SIGTERM set the returned flag.

    An exception could land in an import, a finalizer or a half-made transition.
    """
    stopping = threading.Event()
    _on_first_signal(stopping.set)
    return stopping
