"""Tracks as VIAME's CSV, in the form that the DIVE annotator shows rightly.

DIVE draws the boxes of frame number n on the picture at n ÷ fps seconds, and gives a track the score of its last row.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uw_perception import __version__
from uw_perception.core.detections import Detections
from uw_perception.core.frames import NANOSECONDS
from uw_perception.datasets.frame_times import numbers_at
from uw_perception.outputs.tables import csv_file
from uw_perception.sources.source import Source
from uw_perception.sources.video import Video

_COLUMNS = (
    "# 1: track id",
    "2: time or image",
    "3: frame",
    "4: x1",
    "5: y1",
    "6: x2",
    "7: y2",
    "8: confidence",
    "9: length",
    "10: class",
    "11: score",
)
_LOWEST_FPS = 1.0  # that DIVE plays


def _camera_rate(seconds: NDArray[np.float64]) -> float:
    """The rate at which frames came, had none been dropped."""
    intervals = np.diff(np.unique(seconds))
    if not len(intervals):
        return _LOWEST_FPS
    periods = np.maximum(1, np.rint(intervals / np.median(intervals))).sum()
    return round(float(periods / intervals.sum()), 6)


def frame_numbers(source: Source, times_ns: NDArray[np.int64]) -> tuple[float, NDArray[np.int64]]:
    """A rate, and the number that each of a timed source's frames has at that rate.

    The numbers are the indices if the rate is steady. Frames of a video that come faster than it declares share one.
    """
    is_video = isinstance(source, Video)
    seconds = (times_ns - (0 if is_video else times_ns[0])) / NANOSECONDS
    # DIVE reads a video's rate from the file. At the least bit below that, it shows every frame's successor.
    rate = (isinstance(source, Video) and source.rate) or _camera_rate(seconds)
    fps = max(_LOWEST_FPS, rate)
    return fps, numbers_at(seconds, fps, is_video=is_video, is_slower=fps > rate)


@contextmanager
def viame_file(
    path: Path, fps: float | None, track_scores: Mapping[int, float]
) -> Iterator[Callable[[int, str, Detections], None]]:
    """Write tracks, yielding `add(frame number, time or image name, tracked boxes)`. Still images have no `fps`.

    Of frames that share a number, each track's last box is written.
    """
    with csv_file(path, _COLUMNS) as add_row:
        rate = [f"fps: {fps:.0f}" if fps.is_integer() else f"fps: {fps!r}"] if fps else []
        add_row(["# metadata", *rate, f"exported_by: uw_perception {__version__}"])
        waiting: dict[int, list[object]] = {}
        waiting_frame = -1

        def flush() -> None:
            for row in waiting.values():
                add_row(row)
            waiting.clear()

        def add(frame: int, when: str, boxes: Detections) -> None:
            nonlocal waiting_frame
            if frame != waiting_frame:
                flush()
            waiting_frame = frame
            assert boxes.track_ids is not None
            for (xyxy, score, label), track in zip(boxes, boxes.track_ids.tolist(), strict=True):
                corners, own_score = (round(value, 2) for value in xyxy), round(track_scores[track], 4)
                waiting[track] = [track, when, frame, *corners, round(score, 4), -1, label, own_score]

        yield add
        flush()
