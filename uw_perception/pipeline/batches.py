"""Run a detector over a whole source."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from uw_perception.core.detections import Detections
from uw_perception.core.frames import Frame, Picture
from uw_perception.inference.detector import Detector
from uw_perception.sources.source import Source, usable_frames

_BATCH_BYTES = 100_000_000  # sixteen 1080p frames; sixteen photographs could take gigabytes


def _next_batch(decoded: Iterator[tuple[Frame, Picture]], size: int) -> list[tuple[Frame, Picture]]:
    batch = []
    for pair in itertools.islice(decoded, size):
        batch.append(pair)
        if sum(picture.pixels.nbytes for _, picture in batch) > _BATCH_BYTES:
            break
    return batch


def detect_source(
    detector: Detector, source: Source, frames: Iterable[Frame] | None = None
) -> Iterator[tuple[Frame, Picture, Detections]]:
    """Each usable frame, or each of `frames`, decoded just as the node would, with its detections."""
    decoded = usable_frames(source, lambda frame: frame.load(detector.image_size), frames)
    while batch := _next_batch(decoded, detector.backend.batch_size):
        found = detector.detect_batch([picture for _, picture in batch])
        for (frame, picture), detections in zip(batch, found, strict=True):
            yield frame, picture, detections
        batch.clear()  # before the next one is gathered
