"""End the process when the device hangs or keeps failing, so that the launch file starts a fresh one."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import time
from collections.abc import Callable, Iterator

from uw_perception.core.defaults import FAULT_STATUS
from uw_perception.core.errors import FrameError

STALL_SECONDS = 3.0
FAILURES, FAILING_SECONDS = 10, 3.0


class Watchdog:
    """Ends the process when detection hangs or keeps failing.

    faulthandler's timer does the ending, since it fires even while a hung call holds the GIL.
    """

    def __init__(self, timeout: float, log_fatal: Callable[[str], object]) -> None:
        self._timeout, self._log_fatal = timeout, log_fatal
        self._busy_since: float | None = None
        self._failures, self._failing_since = 0, 0.0
        self._checked_at = time.monotonic()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Time the block, and count its failures."""
        self._busy_since = time.monotonic()
        try:
            yield
            self._failures = 0
        except FrameError:
            raise
        except Exception as error:
            self._failing_since = self._failing_since if self._failures else time.monotonic()
            self._failures += 1
            if self._failures >= FAILURES and time.monotonic() - self._failing_since > FAILING_SECONDS:
                self._log_fatal(
                    f"Detection has failed {self._failures} times in a row ({error!r:.300}); ending the process."
                )
                os._exit(FAULT_STATUS)  # a clean-up would touch the broken device
            raise
        finally:
            self._busy_since = None

    def check(self) -> str | None:
        """Restart the timer unless a frame is stuck, and describe a long stall. Call this about once a second."""
        since, now = self._busy_since, time.monotonic()
        if since is None or since > self._checked_at:
            faulthandler.dump_traceback_later(self._timeout, exit=True)
        self._checked_at = now
        if since is not None and now - since > STALL_SECONDS:
            return f"The device has hung for {now - since:.0f} s; the process ends at {self._timeout:.0f} s."
        return None

    def stop(self) -> None:
        faulthandler.cancel_dump_traceback_later()
