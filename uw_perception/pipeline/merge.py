"""Give each animal one box. NMS leaves a second one where the model is unsure of the class, or boxes a part."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from uw_perception.core.detections import Detections, box_areas, box_intersections

MAX_IOU = 0.5
MAX_SHARE_INSIDE = 0.8  # of the smaller box
MIN_AREA_RATIO = 0.25  # a much smaller animal of another class may well sit on a large one
_BLOCK = 256  # rows compared at once, which bounds the memory


def distinct(detections: Detections) -> NDArray[np.bool_]:
    """Which boxes repeat no better one.

    Only a better box can remove another, so raising the confidence afterwards gives what raising it first would.
    """
    order = np.argsort(-detections.scores, kind="stable")
    xyxy, class_ids = detections.xyxy[order], detections.class_ids[order]
    areas, kept = box_areas(xyxy), np.ones(len(order), bool)
    for start in range(0, len(order), _BLOCK):
        rows = slice(start, start + _BLOCK)
        shared = box_intersections(xyxy[rows], xyxy[start:])
        better, worse = np.triu(shared > 0, 1).nonzero()
        shared, better, worse = shared[better, worse], better + start, worse + start
        smaller, larger = np.minimum(areas[better], areas[worse]), np.maximum(areas[better], areas[worse])
        comparable = (class_ids[better] == class_ids[worse]) | (smaller > MIN_AREA_RATIO * larger)
        repeats = (shared > MAX_IOU * (smaller + larger - shared)) | (
            comparable & (shared > MAX_SHARE_INSIDE * smaller)
        )
        for first, second in zip(better[repeats].tolist(), worse[repeats].tolist(), strict=True):
            if kept[first]:
                kept[second] = False
    return kept[np.argsort(order)]
