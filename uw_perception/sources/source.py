"""What every source yields."""

from __future__ import annotations

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from uw_perception.pictures import Picture

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Frame:
    """One picture, not yet decoded, so that decoding can run on other threads or be skipped.

    Attributes:
        index: Its place in the source, from 0, counting frames that turn out to be broken.
        stamp_ns: The header's stamp in a bag, and otherwise the time from the start.
        name: The file's path within the source; for a bag or video, `frame_name(index, stamp_ns)`.
        load: Decodes it, or raises `FrameError`. Given a long side, it may skip detail beyond that.
        time_ns: When to play it. In a bag this is the time of recording, which runs on where stamps are zero or jump.
        encoded: Returns JPEG or PNG bytes that decode to the same picture, or None if there are none at hand.
    """

    index: int
    stamp_ns: int
    name: str
    load: Callable[[int | None], Picture]
    time_ns: int
    encoded: Callable[[], bytes | None] = lambda: None


def frame_name(index: int, stamp_ns: int) -> str:
    return f"frame_{index:06d}_{stamp_ns}"


class Source(ABC):
    """Frames in order. Iterating again starts from the beginning.

    Attributes:
        name: What to call it in a report.
        count: How many frames to expect, if that is known.
        timed: Whether its times are real, rather than made up for still images.
        notes: Damage and the like, met so far, that a report must mention.
    """

    timed = True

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
