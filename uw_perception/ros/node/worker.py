"""A thread that always takes the newest job."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Hashable


class LatestJobWorker:
    """A thread that does only the newest job of each key.

    A new job replaces its key's waiting one, and the key served longest ago goes next.

    In order of arrival, overload would always cost the same ones among synchronised cameras their frames.
    """

    def __init__(self, name: str) -> None:
        self._waiting: dict[Hashable, Callable[[], None]] = {}
        self._last_turn: dict[Hashable, int] = {}
        self._changed = threading.Condition()
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, key: Hashable, job: Callable[[], None]) -> bool:
        """Queue a job, which must not raise. Returns whether it displaced one."""
        with self._changed:
            displaced = key in self._waiting
            self._waiting[key] = job
            self._changed.notify()
        return displaced

    def stop(self) -> None:
        """Drop what is waiting, and wait for the job in hand."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        for turn in itertools.count(1):
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._stopping)
                if self._stopping:
                    return
                key = min(self._waiting, key=lambda one: self._last_turn.get(one, 0))
                job, self._last_turn[key] = self._waiting.pop(key), turn
            job()
