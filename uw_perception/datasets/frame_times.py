"""The times of all of a recording's frames, for labels that cannot be joined one frame at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from uw_perception.core.frames import NANOSECONDS
from uw_perception.sources.source import Source

_ROUNDING_SECONDS = 0.002  # Matroska keeps times in milliseconds
_TICK_SECONDS = 1 / 90_000  # by which DIVE seeks past a frame's time


@dataclass(frozen=True, slots=True)
class FrameTimes:
    """A frame without its picture."""

    index: int
    stamp_ns: int
    time_ns: int
    recorded_ns: int | None


def scan(source: Source) -> list[FrameTimes]:
    """The times of all frames, which takes a pass over the source."""
    return [FrameTimes(frame.index, frame.stamp_ns, frame.time_ns, frame.recorded_ns) for frame in source]


def numbers_at(
    seconds: NDArray[np.float64], rate: float, *, is_video: bool, is_slower: bool = False
) -> NDArray[np.int64]:
    """The number that each frame has at a recording's own rate: its index, unless frames were dropped or came early.

    Frames of a video that come faster than the rate share a number, as DIVE can show only the last of them.
    `is_slower` says that the rate is above the recording's own.
    """
    nearest, positions = np.rint(seconds * rate).astype(np.int64), np.arange(len(seconds))
    if is_video and (is_slower or not np.diff(nearest).all()):  # the first number at which each frame has appeared
        return np.ceil((seconds - _TICK_SECONDS) * rate).astype(np.int64)
    return np.asarray(np.maximum.accumulate(nearest - positions) + positions)


def sampled_frames(frames: Sequence[FrameTimes], rate: float) -> dict[int, int]:
    """By index, the number of each frame that DIVE shows when it steps through a recording at this rate."""
    indices = [frame.index for frame in frames]
    if len(frames) < 2:
        return dict(zip(indices, indices, strict=True))
    seconds = np.array([frame.time_ns - frames[0].time_ns for frame in frames]) / NANOSECONDS
    own_rate = (len(frames) - 1) / seconds[-1]
    if abs(rate / own_rate - 1) < 0.002 and np.abs(seconds * own_rate - indices).max() < 0.25:  # such as 30 for 29.97
        return dict(zip(indices, indices, strict=True))
    if rate < 0.98 * own_rate:  # it shows the first frame at or after each step
        steps = np.floor((seconds + _ROUNDING_SECONDS) * rate).astype(np.int64)
        return {indices[row]: int(steps[row]) for row in np.flatnonzero(np.diff(steps, prepend=-1)).tolist()}
    numbers = numbers_at(seconds, rate, is_video=frames[0].recorded_ns is None)
    return {index: number for number, index in dict(zip(numbers.tolist(), indices, strict=True)).items()}
