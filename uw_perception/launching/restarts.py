"""Whether and when a program that has ended is started again."""

from __future__ import annotations

from uw_perception.options import USER_ERROR_STATUS

FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS = 1.0, 10.0
HEALTHY_SECONDS = 30.0


class Restarts:
    """The delay doubles while the program keeps ending soon after its start, as it does while a device is busy."""

    def __init__(self) -> None:
        self.count = 0
        self._delay = 0.0

    def delay_after(self, status: int, lived_seconds: float) -> float | None:
        """The seconds until the next start, or None after a clean end or a mistake in the configuration."""
        if status in (0, USER_ERROR_STATUS):
            return None
        self.count += 1
        doubled = 2 * self._delay if lived_seconds < HEALTHY_SECONDS else 0
        self._delay = min(max(doubled, FIRST_DELAY_SECONDS), LONGEST_DELAY_SECONDS)
        return self._delay
