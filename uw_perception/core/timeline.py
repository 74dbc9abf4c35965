"""A time that always rises, from stamps that may not."""

from __future__ import annotations

import collections
import statistics

from uw_perception.core.frames import NANOSECONDS

NOMINAL_PERIOD_NS = NANOSECONDS // 30
JITTER_NS = NANOSECONDS // 2  # a stamp that is further out than this is a step of its clock
_LONGEST_FIRST_PERIOD_NS = 3600 * NANOSECONDS
_KEPT_PERIODS = 15

MISSING, REPEATED, EARLY, STEPPED = "missing or zero", "repeated", "out of order", "at a step of the clock"


class Timeline:
    """Places one camera's frames in time, one after another.

    Stamps that rise keep their exact spacing. Where they do not, the frames' arrivals stand in or, failing those, the
    camera's usual period. A leap forward is believed unless the arrivals or the following stamp contradict it.

    Attributes:
        repairs: How many stamps were repaired, by cause.
        restarted: Whether the last frame went back to the beginning, or far back, as when a bag loops.
        resumed: Whether the last frame showed that the restart before it was only one stray stamp.
    """

    def __init__(self) -> None:
        self.repairs: collections.Counter[str] = collections.Counter()
        self.restarted = self.resumed = False
        self._time: int | None = None
        self._offset = 0  # from a stamp to its time
        self._first_stamp = self._stamp = 0
        self._arrival: int | None = None
        self._frames_since_stamp = self._frames_since_start = 0
        self._periods: collections.deque[int] = collections.deque(maxlen=_KEPT_PERIODS)

    def place(self, stamp_ns: int | None, arrival_ns: int | None = None, following_ns: int | None = None) -> int:
        """The time of the next frame. The first frame's is its arrival, or else its stamp.

        Args:
            arrival_ns: When it was received or recorded, by any clock.
            following_ns: The stamp of the frame after it, where that is known already.
        """
        elapsed = None if arrival_ns is None or self._arrival is None else arrival_ns - self._arrival
        self._arrival = arrival_ns
        if self._time is None:
            self._first_stamp = self._stamp = stamp_ns or 0
            self._time = self._stamp if arrival_ns is None else arrival_ns
            self._offset = self._time - self._stamp
            return self._time
        self._frames_since_stamp += 1
        self._frames_since_start += 1
        self.resumed = self.restarted and 0 < (stamp_ns or 0) + self._offset - self._time < self._tolerance()
        self.restarted = stamp_ns is not None and self._starts_again(self._time, stamp_ns)
        if self.restarted:
            self._first_stamp, self._frames_since_start = stamp_ns or 0, 0
        step, fault = self._step(self._time, stamp_ns, elapsed, following_ns)
        if fault:
            self.repairs = self.repairs + collections.Counter([fault])  # another thread may be reading it
        self._time += step
        return self._time

    def _starts_again(self, time: int, stamp: int) -> bool:
        if stamp == 0 != self._first_stamp or stamp >= self._stamp or stamp + self._offset > time:
            return False
        return self._stamp - stamp > self._tolerance() or (stamp <= self._first_stamp and self._frames_since_start > 3)

    def _period(self) -> int:
        return statistics.median_low(self._periods) if self._periods else NOMINAL_PERIOD_NS

    def _tolerance(self) -> int:
        return max(JITTER_NS, 2 * self._period())

    def _step(self, time: int, stamp: int | None, elapsed: int | None, following: int | None) -> tuple[int, str]:
        """The nanoseconds from the last frame to this one, and what was wrong with its stamp."""
        period, tolerance = self._period(), self._tolerance()
        expected = elapsed if elapsed is not None and elapsed > 0 else period
        if stamp is None or (stamp == 0 and not self.restarted):
            return expected, MISSING
        if stamp == self._stamp:
            return expected, REPEATED
        previous, rise, step = self._stamp, stamp - self._stamp, stamp + self._offset - time
        if following is not None and previous < following < stamp - tolerance:
            return expected, EARLY
        longest = float("inf")
        if elapsed is not None:
            longest = max(expected, period) + tolerance if self._periods else expected + _LONGEST_FIRST_PERIOD_NS
        if 0 < rise <= max(longest, _LONGEST_FIRST_PERIOD_NS):
            self._periods.append(max(1, rise // self._frames_since_stamp))
        self._stamp, self._frames_since_stamp = stamp, 0
        if 0 < step <= longest:
            return step, ""
        if -tolerance < step <= 0 and not self.restarted:  # go slowly until the stamps have caught up
            return max(1, min(expected, period) // 2), EARLY if rise < 0 else ""
        if 0 < rise <= longest:  # the last stamp was no outlier: the clock has stayed where it stepped to
            self._offset = time + rise - stamp
            return rise, ""
        return expected, STEPPED

    def summary(self) -> str:
        """What was repaired, as a phrase such as `3 repeated, 1 out of order`."""
        return ", ".join(f"{count} {cause}" for cause, count in self.repairs.items())
