"""Give each animal one box. NMS leaves a second one where the model is unsure of the class, or boxes a part."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from uw_perception.core.detections import Detections, box_areas
from uw_perception.core.overlaps import overlaps

MAX_IOU = 0.5
MAX_SHARE_INSIDE = 0.8  # of the smaller box
MIN_AREA_RATIO = 0.25  # a much smaller animal of another class may well sit on a large one


def distinct(detections: Detections) -> NDArray[np.bool_]:
    """Which boxes repeat no better one.

    Only a better box can remove another, so raising the confidence afterwards gives what raising it first would.
    """
    order = np.argsort(-detections.scores, kind="stable")
    xyxy, class_ids = detections.xyxy[order], detections.class_ids[order]
    areas, pairs = box_areas(xyxy), list[tuple[int, int]]()
    for better, worse, shared in overlaps(xyxy, xyxy):
        once = better < worse
        better, worse, shared = better[once], worse[once], shared[once]
        smaller, larger = np.minimum(areas[better], areas[worse]), np.maximum(areas[better], areas[worse])
        comparable = (class_ids[better] == class_ids[worse]) | (smaller > MIN_AREA_RATIO * larger)
        repeats = (shared > MAX_IOU * (smaller + larger - shared)) | (
            comparable & (shared > MAX_SHARE_INSIDE * smaller)
        )
        pairs += zip(better[repeats].tolist(), worse[repeats].tolist(), strict=True)
    kept = np.ones(len(order), bool)
    for first, second in sorted(pairs):
        if kept[first]:
            kept[second] = False
    return kept[np.argsort(order)]
