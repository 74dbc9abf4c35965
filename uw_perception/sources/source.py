"""Sources of frames, and decoding their frames on other threads, ahead of their use."""

from __future__ import annotations

import collections
import itertools
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from uw_perception.core.errors import FrameError, SourceError
from uw_perception.core.frames import Frame
from uw_perception.system.outputs import Inputs

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")

_NOTED_FRAMES = 5


class Source(ABC):
    """Frames in order. Iterating again starts from the beginning.

    Attributes:
        name: What to call it in a report.
        count: How many frames to expect, if that is known.
        timed: Whether its times are real, rather than made up for still images.
        notes: Damage and the like, met so far, that a report must mention.
        inputs: What it reads, which no output may replace or join.
    """

    timed = True
    inputs = Inputs()

    def __init__(self, name: str, count: int | None) -> None:
        self.name = name
        self.count = count
        self.notes: list[str] = []

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]: ...

    def fetch(self, wanted: Mapping[int, int]) -> Iterator[Frame]:
        """Some frames again, in order. `wanted` maps each one's index to its stamp."""
        return (frame for frame in itertools.islice(self, max(wanted, default=-1) + 1) if frame.index in wanted)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            log.warning("%s", text)


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """`map` on threads, in order, never more than a few items ahead."""
    workers = workers or min(8, os.cpu_count() or 1)
    with ThreadPoolExecutor(workers) as pool:
        futures = (pool.submit(function, item) for item in items)
        pending = collections.deque(itertools.islice(futures, 2 * workers))
        while pending:
            pending.extend(itertools.islice(futures, 1))
            yield pending.popleft().result()


def usable_frames(
    source: Source, work: Callable[[Frame], Result], frames: Iterable[Frame] | None = None
) -> Iterator[tuple[Frame, Result]]:
    """Do `work` on each of the source's frames, or on `frames` from it. Broken ones are left out and noted."""

    def attempt(frame: Frame) -> tuple[Frame, Result | FrameError]:
        try:
            return frame, work(frame)
        except FrameError as error:
            return frame, error

    first_problem, broken, used = "", 0, 0
    for frame, result in map_ahead(attempt, source if frames is None else frames):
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
