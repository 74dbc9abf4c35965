"""One camera's counters, and the diagnostic status that follows from them. Times are from the steady clock."""

from __future__ import annotations

import collections
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

WINDOW_SECONDS = 3.0
_SAMPLES, _MAX_KINDS = 1024, 50


class CameraDiagnostics:
    """One camera's counters, rates and latency."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(("received", "processed", "dropped", "bad_frames", "errors"), 0)
        self._started = self.listening_since = time.monotonic()
        self._arrivals: collections.deque[float] = collections.deque(maxlen=_SAMPLES)
        self._results: collections.deque[tuple[float, float]] = collections.deque(maxlen=_SAMPLES)
        self._last_faults: dict[str, tuple[float, str]] = {}
        self._kinds: set[str] = set()

    def received(self, at: float) -> None:
        self.counts["received"] += 1
        self._arrivals.append(at)

    def processed(self, received_at: float) -> None:
        self.counts["processed"] += 1
        now = time.monotonic()
        self._results.append((now, now - received_at))

    def is_silent(self) -> bool:
        return time.monotonic() - (self._arrivals[-1] if self._arrivals else self.listening_since) > WINDOW_SECONDS

    def failed(self, counter: str, cause: str) -> bool:
        """Count a fault, and return whether it is the first of its kind."""
        self.counts[counter] += 1
        self._last_faults[counter] = time.monotonic(), cause
        kind = re.sub(r"\d+", "", cause)
        if kind in self._kinds or len(self._kinds) >= _MAX_KINDS:
            return False
        self._kinds.add(kind)
        return True

    def _verdict(
        self, now: float, working: bool, why_silent: Callable[[], str], problems: Sequence[str]
    ) -> tuple[bytes, str]:
        for counter, level in (("errors", DiagnosticStatus.ERROR), ("bad_frames", DiagnosticStatus.WARN)):
            when, cause = self._last_faults.get(counter, (-WINDOW_SECONDS, ""))
            if now - when < WINDOW_SECONDS:
                return level if working else DiagnosticStatus.ERROR, cause
        if self.is_silent():
            return DiagnosticStatus.WARN, why_silent()
        if problems:
            return DiagnosticStatus.WARN, "; ".join(problems)
        return DiagnosticStatus.OK, "Detecting" if self._arrivals else "Waiting for the first frame"

    def status(
        self, why_silent: Callable[[], str], problems: Sequence[str], details: Mapping[str, str]
    ) -> DiagnosticStatus:
        """The camera's status now. `problems` make it a warning, and `details` are added to its values."""
        now = time.monotonic()
        span = min(WINDOW_SECONDS, now - self._started)
        latencies = [latency for when, latency in self._results.copy() if now - when < span]
        level, message = self._verdict(now, bool(latencies), why_silent, problems)
        values = {
            "input_hz": f"{sum(now - when < span for when in self._arrivals.copy()) / span:.1f}",
            "output_hz": f"{len(latencies) / span:.1f}",
            "latency_ms": f"{statistics.median(latencies) * 1000:.1f}" if latencies else "",
            **{name: str(count) for name, count in self.counts.items()},
            **details,
        }
        return DiagnosticStatus(
            level=level, message=message, values=[KeyValue(key=k, value=v) for k, v in values.items()]
        )
