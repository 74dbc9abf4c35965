"""The vehicle's position, from a bag's `NavSatFix` or `Odometry` topic."""

from __future__ import annotations

import array
import bisect
import contextlib
import math

from uw_perception.core.errors import FrameError
from uw_perception.core.frames import NANOSECONDS
from uw_perception.sources.bags.bag import Bag

FIX, ODOMETRY = "sensor_msgs/msg/NavSatFix", "nav_msgs/msg/Odometry"
MAX_GAP_SECONDS = 2


class Navigation:
    """The vehicle's position over time.

    Joined to frames by the time of recording, the one clock that a camera and a navigation system surely share.
    """

    def __init__(self, bag: Bag, topic: str) -> None:
        is_fix = bag.topics[topic].type == FIX
        self.topic, self.columns = topic, ("latitude", "longitude", "altitude") if is_fix else ("x", "y", "z")
        self._times, self._values = array.array("q"), array.array("d")
        for record in bag.records([topic]):
            with contextlib.suppress(FrameError):
                message = bag.message(record)
                values = [getattr(message if is_fix else message.pose.pose.position, name) for name in self.columns]
                usable = math.isfinite(values[0] + values[1]) and not (is_fix and message.status.status < 0)
                if usable and (not self._times or record.time_ns >= self._times[-1]):
                    self._times.append(record.time_ns)
                    self._values.extend(values)

    def at(self, time_ns: int) -> list[float | None]:
        """The nearest reading, or blanks if there is none within two seconds."""
        after = bisect.bisect(self._times, time_ns)
        near = [(abs(self._times[i] - time_ns), i) for i in (after - 1, after) if 0 <= i < len(self._times)]
        gap, index = min(near, default=(math.inf, 0))
        if gap > MAX_GAP_SECONDS * NANOSECONDS:
            return [None] * 3
        return [value if math.isfinite(value) else None for value in self._values[3 * index : 3 * index + 3]]


def find_navigation(bag: Bag, wanted: str | None) -> Navigation | None:
    """The named topic, or else the only fix, or else the only odometry."""
    fixes, odometry = (
        [name for name in bag.topics_of(kind) if bag.topics[name].count != 0] for kind in (FIX, ODOMETRY)
    )
    candidates = fixes + odometry if wanted else fixes or odometry
    return (
        Navigation(bag, bag.choose(wanted, candidates, "position", "--position-topic"))
        if wanted or candidates
        else None
    )
