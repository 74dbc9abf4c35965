"""`FrameProcessor`: detect, merge, track and locate."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from uw_perception.core.detections import Detections
from uw_perception.core.frames import Frame, Image, Picture
from uw_perception.core.timeline import Timeline
from uw_perception.inference.detector import Detector, as_picture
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


class FrameProcessor:
    """All that happens to one camera's frames, in the node and offline alike. Several may share a detector.

    `detector`, `merge` and `tracking` may be changed between frames. Set `locator` before calling `locate`.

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
        self.timeline, self.tracker = Timeline(), Tracker(first_track_id)
        self._merging, self._tracking, self._further = _Merging(), _Tracking(self.tracker), stages

    def _stages(self) -> list[Stage]:
        return [*[self._merging] * self.merge, *[self._tracking] * self.tracking, *self._further]

    @property
    def long_side(self) -> int | None:
        """How large a frame must be decoded to serve the detector and every stage. None means in full."""
        needs = [self.detector.image_size, *(stage.long_side for stage in self._stages())]
        return None if None in needs else max(filter(None, needs))

    def _finish(self, detections: Detections, picture: Picture, time_ns: int) -> Detections:
        self.limit_reached = self.detector.thresholds.limit_reached(len(detections))
        for stage in self._stages():
            detections = stage(detections, picture, time_ns)
        return detections

    def process(self, image: Image | Picture, stamp_ns: int, arrival_ns: int | None = None) -> Detections:
        """The detections of the camera's next frame. Tracks start afresh where the stamps do, as when a bag loops.

        `arrival_ns`, by any steady clock, stands in for stamps that are zero, repeated or stepped.
        """
        picture, time_ns = as_picture(image), self.timeline.place(stamp_ns, arrival_ns)
        if self.timeline.restarted:
            self.tracker.reset()
        elif self.timeline.resumed:
            self.tracker.undo_reset()
        return self._finish(self.detector(picture), picture, time_ns)

    def process_source(
        self, source: Source, frames: Iterable[Frame] | None = None
    ) -> Iterator[tuple[Frame, Picture, Detections]]:
        """Decode and process each usable frame of a source, or each of `frames` from it, in batches."""
        long_side = self.long_side
        decoded = usable_frames(source, lambda frame: frame.load(long_side), frames)
        while batch := _next_batch(decoded, self.detector.backend.batch_size):
            found = self.detector.detect_batch([picture for _, picture in batch])
            for (frame, picture), detections in zip(batch, found, strict=True):
                finished = self._finish(detections, picture, frame.time_ns)
                if self.limit_reached:
                    source.note(self.limit_reached)
                yield frame, picture, finished
            batch.clear()  # before the next one is gathered

    def locate(self, detections: Detections, size_wh: tuple[int, int], stamp_ns: int) -> Detections:
        """The last step, `Locator.locate`. It is called apart, so that 2D never waits for a range."""
        assert self.locator is not None
        return self.locator.locate(detections, size_wh, stamp_ns)
