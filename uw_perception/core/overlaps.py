"""The pairs of boxes that overlap, found without comparing each box of a crowded frame with every other."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from uw_perception.core.detections import box_areas, box_intersections

Rows = NDArray[np.intp]
Floats = NDArray[np.float32]

_BLOCK = 256  # boxes compared at once, which bounds the memory


def strips(a_xyxy: Floats, b_xyxy: Floats) -> Iterator[tuple[Rows, Rows]]:
    """Yield the rows of `a` a few at a time, from the left, each time with the rows of `b` that may overlap them."""
    if len(a_xyxy) <= _BLOCK:
        yield np.arange(len(a_xyxy)), np.arange(len(b_xyxy))
        return
    from_left = np.argsort(a_xyxy[:, 0])
    for start in range(0, len(from_left), _BLOCK):
        strip = from_left[start : start + _BLOCK]
        yield strip, np.flatnonzero((b_xyxy[:, 2] > a_xyxy[strip, 0].min()) & (b_xyxy[:, 0] < a_xyxy[strip, 2].max()))


def overlaps(a_xyxy: Floats, b_xyxy: Floats) -> Iterator[tuple[Rows, Rows, Floats]]:
    """Yield the rows in `a` and in `b` of the pairs that share an area, and that area, in one or more parts."""
    for strip, near in strips(a_xyxy, b_xyxy):
        shared = box_intersections(a_xyxy[strip], b_xyxy[near])
        a, b = (shared > 0).nonzero()
        yield strip[a], near[b], shared[a, b]


def pairs_above(a_xyxy: Floats, b_xyxy: Floats, iou: float) -> tuple[Rows, Rows, Floats]:
    """The rows in `a` and in `b` of the pairs whose IoU is at least `iou`, which must be positive, and their IoU."""
    a_areas, b_areas, parts = box_areas(a_xyxy), box_areas(b_xyxy), []
    for a, b, shared in overlaps(a_xyxy, b_xyxy):
        ious = shared / (a_areas[a] + b_areas[b] - shared)
        parts.append((a[ious >= iou], b[ious >= iou], ious[ious >= iou]))
    a, b, ious = (np.concatenate(column) for column in zip(*parts, strict=True))
    return a, b, np.asarray(ious, np.float32)
