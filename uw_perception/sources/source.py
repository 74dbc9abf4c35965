"""Sources of frames, and decoding their frames on other threads, ahead of their use."""

from __future__ import annotations

import collections
import itertools
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from uw_perception.core.errors import FrameError, SourceError
from uw_perception.core.frames import Frame, Picture
from uw_perception.core.timeline import Timeline
from uw_perception.system.outputs import Inputs

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")

_NOTED_FRAMES = 5
_AHEAD_BYTES = 400_000_000  # sixteen 4K frames; sixteen photographs could take gigabytes


class Source(ABC):
    """Frames in order. Iterating again starts from the beginning.

    Attributes:
        name: What to call it in a report.
        count: How many frames to expect, if that is known.
        timed: Whether its times are real, rather than made up for still images.
        notes: Damage and the like, met so far, that a report must mention.
        repaired_stamps: How many of its stamps, so far, the `Timeline` could not use.
        inputs: What it reads, which no output may replace or join.
    """

    timed = True
    inputs = Inputs()
    repaired_stamps = 0

    def __init__(self, name: str, count: int | None) -> None:
        self.name = name
        self.count = count
        self.notes: list[str] = []

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]: ...

    def fetch(self, wanted: Collection[int]) -> Iterator[Frame]:
        """The frames with these indices again, in order."""
        return (frame for frame in itertools.islice(self, max(wanted, default=-1) + 1) if frame.index in wanted)

    def _in_time(
        self, items: Iterable[tuple[int | None, int | None, Item]], timeline: Timeline
    ) -> Iterator[tuple[int, Item]]:
        """Give a time to each `(stamp, arrival, item)`, and keep a note of the repairs up to date."""
        opening = f"Stamps of {self.name} were repaired, so that time always rises"
        for this, following in itertools.pairwise(itertools.chain(items, [None])):
            assert this is not None
            stamp, arrival, item = this
            time_ns = timeline.place(stamp, arrival, following[0] if following else None)
            if (repaired := timeline.repairs.total()) > self.repaired_stamps:
                self.repaired_stamps = repaired
                if repaired == 1:
                    log.warning("%s.", opening)
                others = [note for note in self.notes if not note.startswith(opening)]
                self.notes[:] = [f"{opening}: {timeline.summary()}.", *others]
            yield time_ns, item

    def note(self, *texts: str, level: int = logging.WARNING) -> None:
        for text in texts:
            if text not in self.notes:
                self.notes.append(text)
                log.log(level, "%s", text)


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int | None = None,
    size: Callable[[Result], int] = lambda _: 0,
) -> Iterator[Result]:
    """`map` on threads, in order, a few items ahead, and fewer while the `size` of results in bytes is large."""
    workers = workers or min(8, os.cpu_count() or 1)
    with ThreadPoolExecutor(workers) as pool:
        futures = (pool.submit(function, item) for item in items)
        pending = collections.deque(itertools.islice(futures, 2))
        while pending:
            result = pending.popleft().result()
            ahead = min(2 * workers, max(2, _AHEAD_BYTES // max(1, size(result))))
            pending.extend(itertools.islice(futures, min(2, max(0, ahead - len(pending)))))
            yield result


def usable_frames(
    source: Source, work: Callable[[Frame], Result], frames: Iterable[Frame] | None = None
) -> Iterator[tuple[Frame, Result]]:
    """Do `work` on each of the source's frames, or on `frames` from it. Broken ones are left out and noted."""

    def attempt(frame: Frame) -> tuple[Frame, Result | FrameError]:
        try:
            return frame, work(frame)
        except FrameError as error:
            return frame, error

    def size(outcome: tuple[Frame, object]) -> int:
        return outcome[1].pixels.nbytes if isinstance(outcome[1], Picture) else 0

    first_problem, broken, used = "", 0, 0
    for frame, result in map_ahead(attempt, source if frames is None else frames, size=size):
        if isinstance(result, FrameError):
            broken += 1
            first_problem = first_problem or str(result)
            if broken <= _NOTED_FRAMES:
                source.note(f"{frame.name} was skipped. {result}")
        else:
            used += 1
            yield frame, result
    if not used and (broken or frames is None):
        raise SourceError(f"{source.name} has no usable frames. {first_problem}".strip())
    if broken > _NOTED_FRAMES:
        source.note(f"{broken} broken frames were skipped in all.")
