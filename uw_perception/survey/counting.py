"""Follow a dive's detections into individuals, and count them."""

from __future__ import annotations

import collections
import math
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uw_perception.core.defaults import MIN_FRAMES
from uw_perception.core.detections import Detections
from uw_perception.core.frames import NANOSECONDS, Frame, Image, Picture
from uw_perception.imaging.annotation import resized
from uw_perception.imaging.codecs import encode_jpeg
from uw_perception.tracking.tracker import CONFIDENT

MIN_SECONDS = 0.5
CROP_SIZE = 128
_RETIRING_FRAMES = 50


class FrameRef(NamedTuple):
    """What identifies a frame, without its pixels."""

    index: int  # type: ignore[assignment]
    stamp_ns: int
    time_ns: int
    name: str
    recorded_ns: int | None


@dataclass(slots=True)
class Individual:
    """A track. Its class is the one that its scores add up to most for."""

    best: FrameRef
    votes: dict[int, float] = field(default_factory=dict)
    frames: int = 0
    score: float = 0.0
    crop: Image | bytes = b""  # pixels while the track lives, then JPEG

    @property
    def class_id(self) -> int:
        return max(self.votes, key=self.votes.__getitem__)


@dataclass
class ClassCount:
    """A class's number of individuals, and its MaxN with the frame and the boxes that show it."""

    individuals: int = 0
    max_n: int = 0
    moment: FrameRef | None = None
    boxes: Detections | None = None


def _crop(picture: Picture, xyxy: list[float]) -> Image:
    x1, y1, x2, y2 = np.multiply(xyxy, np.divide(picture.pixels.shape[1::-1] * 2, picture.size_wh * 2)).tolist()
    margin = 0.15 * max(x2 - x1, y2 - y1) + 2
    region = picture.pixels[max(0, int(y1 - margin)) : int(y2 + margin), max(0, int(x1 - margin)) : int(x2 + margin)]
    return resized(region, CROP_SIZE)


class Census:
    """Gathers tracked boxes into individuals. `live_ids` gives the tracks that may still go on.

    Without `min_frames`, a track needs five frames or, where frames are sparse, enough of them to last half a second.
    It never needs more frames than there are.

    Whether a track is an individual is known only later, so the boxes wait in a file in `scratch`, not in memory.
    """

    def __init__(
        self, names: tuple[str, ...], min_frames: int | None, scratch: Path, live_ids: Callable[[], set[int]]
    ) -> None:
        self.names, self._given_frames = names, min_frames
        self._times: collections.deque[int] = collections.deque(maxlen=_RETIRING_FRAMES)
        self.individuals: dict[int, Individual] = {}
        self.frames = self.flickers = 0
        self._live: dict[int, Individual] = {}
        self._live_ids = live_ids
        self._spool = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 - lives as long as the survey
        weakref.finalize(self, self._spool.close)

    @property
    def min_frames(self) -> int:
        """The frames that a track needs, at the latest frames' rate."""
        if self._given_frames or len(self._times) < 2:
            return self._given_frames or 1
        return min(
            MIN_FRAMES, self.frames, math.ceil(MIN_SECONDS * NANOSECONDS / np.median(np.diff(self._times)) - 0.01) or 1
        )

    def add(self, frame: Frame, picture: Picture, found: Detections) -> None:
        """Take the next frame's tracked boxes."""
        moment = FrameRef(frame.index, frame.stamp_ns, frame.time_ns, frame.name, frame.recorded_ns)
        assert found.track_ids is not None
        pickle.dump(
            (moment, np.column_stack([found.xyxy, found.scores, found.class_ids, found.track_ids])), self._spool
        )
        for (xyxy, score, _), class_id, number in zip(
            found, found.class_ids.tolist(), found.track_ids.tolist(), strict=True
        ):
            track = self._live.get(number) or self._live.setdefault(number, Individual(moment))
            track.votes[class_id] = track.votes.get(class_id, 0) + score
            track.frames += 1
            if score > track.score:
                track.best, track.score, track.crop = moment, score, _crop(picture, xyxy)
        self.frames += 1
        self._times.append(frame.time_ns)
        if self.frames % _RETIRING_FRAMES == 0:
            self._retire(self._live.keys() - self._live_ids())

    def _retire(self, numbers: set[int]) -> None:
        min_frames = self.min_frames
        for number in numbers:
            track = self._live.pop(number)
            if track.frames >= min_frames and track.score >= CONFIDENT and not isinstance(track.crop, bytes):
                track.crop = encode_jpeg(track.crop, 80)
                self.individuals[number] = track
            else:
                self.flickers += 1

    def sightings(self) -> Iterator[tuple[FrameRef, Detections, Detections]]:
        """Ends the survey. Yields each frame's boxes, and those of them that are individuals, in their final class."""
        self._retire(set(self._live))
        self._spool.seek(0)
        class_of = {number: individual.class_id for number, individual in self.individuals.items()}
        for moment, rows in (pickle.load(self._spool) for _ in range(self.frames)):
            boxes, numbers = Detections.of(rows[:, :4], rows[:, 5], self.names, rows[:, 4]), rows[:, 6].astype(np.intp)
            final = np.array([class_of.get(number, -1) for number in numbers.tolist()], np.intp)
            everything = replace(boxes, track_ids=np.where(final >= 0, numbers, -1))
            yield moment, everything, replace(everything, class_ids=final)[final >= 0]

    def counts(self) -> tuple[list[ClassCount], NDArray[np.int64], NDArray[np.int32]]:
        """Each class's counts; and the times (frames,) and the numbers in view (frames, classes) behind them."""
        counts = [ClassCount() for _ in self.names]
        times, in_view = np.empty(self.frames, np.int64), np.empty((self.frames, len(self.names)), np.int32)
        for position, (moment, _, counted) in enumerate(self.sightings()):
            times[position] = moment.time_ns
            in_view[position] = np.bincount(counted.class_ids, minlength=len(self.names))
            for class_id in set(counted.class_ids.tolist()):
                if (number := int(in_view[position, class_id])) > counts[class_id].max_n:
                    counts[class_id] = ClassCount(0, number, moment, counted[counted.class_ids == class_id])
        for individual in self.individuals.values():
            counts[individual.class_id].individuals += 1
        return counts, times, in_view
