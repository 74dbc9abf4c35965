"""`FrameProcessor`: detect, merge, track and locate."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from uw_perception.core.detections import Detections
from uw_perception.core.errors import FrameError
from uw_perception.core.frames import Frame, Image, Picture
from uw_perception.core.timeline import Timeline
from uw_perception.inference.detector import Detector, as_picture
from uw_perception.inference.tiles.tally import TileTally
from uw_perception.inference.tiles.tiler import Shot, Tiled, Tiler
from uw_perception.localization.locator import Locator
from uw_perception.pipeline.merge import distinct
from uw_perception.sources.source import Source, usable_frames
from uw_perception.tracking.tracker import Tracker

_BATCH_BYTES = 100_000_000  # sixteen 1080p frames; sixteen photographs could take gigabytes


class Stage(Protocol):
    """A step after detection. `time_ns` is the frame's place on the `Timeline`, and so always rises."""

    @property
    def long_side(self) -> int | None:
        """The fewest pixels that it needs along a picture's long side: 0 for none, and None for all."""

    def __call__(self, detections: Detections, picture: Picture, time_ns: int) -> Detections: ...


class _Merging:
    long_side = 0

    def __call__(self, detections: Detections, picture: Picture, time_ns: int) -> Detections:
        return detections[distinct(detections)] if len(detections) > 1 else detections


class _Tracking:
    long_side = 0

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._size_wh: tuple[int, int] | None = None

    def __call__(self, detections: Detections, picture: Picture, time_ns: int) -> Detections:
        if self._size_wh and picture.size_wh != self._size_wh:
            self._tracker.rescale(self._size_wh, picture.size_wh)
        self._size_wh = picture.size_wh
        return self._tracker.update(detections, time_ns)


def _next_batch(decoded: Iterator[tuple[Frame, Picture]], size: int) -> list[tuple[Frame, Picture]]:
    batch = []
    for pair in itertools.islice(decoded, size):
        batch.append(pair)
        if sum(picture.pixels.nbytes for _, picture in batch) > _BATCH_BYTES:
            break
    return batch


def _in_full(frame: Frame, reduced: Picture) -> Picture:
    try:
        return frame.load(None)
    except FrameError:  # one frame must not end a run, and this one was good enough a moment ago
        return reduced


class FrameProcessor:
    """All that happens to one camera's frames, in the node and offline alike. Several may share a detector.

    `detector`, `merge` and `tracking` may be changed between frames. Set `locator` before calling `locate`.
    `tile` is the side of the last frame's tiles, or None if it had none, and `tiles` counts them all.

    Args:
        merge: Keep one box for each animal.
        tracking: Fill `track_ids`, counting from `first_track_id`.
        stages: Further steps, which follow those.
    """

    def __init__(
        self,
        detector: Detector,
        *,
        merge: bool = True,
        tracking: bool = True,
        first_track_id: int = 1,
        stages: Sequence[Stage] = (),
    ) -> None:
        self.detector, self.merge, self.tracking = detector, merge, tracking
        self.locator: Locator | None = None
        self.limit_reached: str | None = None  # says so if the last frame lost boxes to `max_detections`
        self.tile: int | None = None
        self.tiles, self._tiler = TileTally(), Tiler()
        self.timeline, self.tracker = Timeline(), Tracker(first_track_id)
        self._merging, self._tracking, self._further = _Merging(), _Tracking(self.tracker), stages

    def _stages(self) -> list[Stage]:
        return [*[self._merging] * self.merge, *[self._tracking] * self.tracking, *self._further]

    @property
    def long_side(self) -> int | None:
        """How large a frame must be decoded to serve the detector and every stage. None means in full.

        Under `tiles="auto"`, the few frames that turn out to need more are decoded again.
        """
        detector = None if self.detector.tiling.setting.isdecimal() else self.detector.image_size
        needs = [detector, *(stage.long_side for stage in self._stages())]
        return None if None in needs else max(filter(None, needs))

    @property
    def tile_notes(self) -> list[str]:
        """A sentence on the tiles that the frames so far got, or none if no frame was large enough for tiles."""
        return self.tiles.sentences(self.detector.tiling.setting)

    def note_tiles(self, source: Source) -> None:
        """Add `tile_notes` to the source's notes, which the commands print and their reports show."""
        source.note(*self.tile_notes, level=logging.INFO)

    def _finish(self, found: Tiled, time_ns: int) -> Detections:
        detections, self.tile, picture = found
        if self.detector.tiling.applies(picture.size_wh):
            self.tiles.counts[self.tile] += 1
        self.limit_reached = self.detector.thresholds.limit_reached(len(detections))
        for stage in self._stages():
            detections = stage(detections, picture, time_ns)
        return detections

    def process(
        self,
        image: Image | Picture,
        stamp_ns: int,
        arrival_ns: int | None = None,
        *,
        in_full: Callable[[], Picture] | None = None,
    ) -> Detections:
        """The detections of the camera's next frame. Tracks start afresh where the stamps do, as when a bag loops.

        `arrival_ns`, by any steady clock, stands in for stamps that are zero, repeated or stepped. `in_full` decodes
        a picture that was reduced to `long_side` again, should tiles need all its pixels.
        """
        picture, time_ns = as_picture(image), self.timeline.place(stamp_ns, arrival_ns)
        if self.timeline.restarted:
            self.tracker.reset()
        elif self.timeline.resumed:
            self.tracker.undo_reset()
        (found,) = self.detector.detect_shots([Shot(picture, time_ns, in_full)], self._tiler)
        return self._finish(found, time_ns)

    def process_source(
        self, source: Source, frames: Iterable[Frame] | None = None
    ) -> Iterator[tuple[Frame, Picture, Detections]]:
        """Decode and process each usable frame of a source, or each of `frames` from it, in batches."""
        long_side = self.long_side
        decoded = usable_frames(source, lambda frame: frame.load(long_side), frames)
        while batch := _next_batch(decoded, self.detector.backend.batch_size):
            shots = [
                Shot(picture, frame.time_ns if source.timed else None, functools.partial(_in_full, frame, picture))
                for frame, picture in batch
            ]
            for (frame, _), found in zip(batch, self.detector.detect_shots(shots, self._tiler), strict=True):
                finished = self._finish(found, frame.time_ns)
                if self.limit_reached:
                    source.note(self.limit_reached)
                yield frame, found.picture, finished
            del batch, shots  # before the next ones are gathered

    def locate(self, detections: Detections, size_wh: tuple[int, int], stamp_ns: int) -> Detections:
        """The last step, `Locator.locate`. It is called apart, so that 2D never waits for a range."""
        assert self.locator is not None
        return self.locator.locate(detections, size_wh, stamp_ns)
