"""From raw head outputs to boxes: threshold, decode the survivors, suppress."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from uw_perception.core import defaults
from uw_perception.core.errors import ConfigError

Floats = NDArray[np.float32]


class NotFiniteError(ArithmeticError):
    """The network's output holds NaN or infinity."""


@dataclass(frozen=True)
class Thresholds:
    """What a detection must pass. `classes` are names; none means all."""

    confidence: float = defaults.CONFIDENCE
    iou: float = defaults.IOU
    max_detections: int = defaults.MAX_DETECTIONS
    classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("confidence", "iou"):
            if not 0 <= getattr(self, name) <= 1:
                raise ConfigError(f"{name} must be between 0 and 1, not {getattr(self, name)}.")
        if self.max_detections < 1:
            raise ConfigError(f"max_detections must be at least 1, not {self.max_detections}.")

    def limit_reached(self, boxes: int) -> str | None:
        """What to tell the user if a frame had this many boxes before merging, and so may have lost some."""
        if boxes < self.max_detections:
            return None
        return (
            f"Some frames reached max_detections, {self.max_detections} boxes, and their weakest boxes were left out, "
            "so animals may be missing. Raise max_detections or the confidence."
        )


@functools.lru_cache(maxsize=64)
def anchor_table(canvas_hw: tuple[int, int], strides: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Each anchor's centre as (x, y, x, y), and its stride as (-s, -s, s, s): a box is centre + stride × distances."""
    centres, steps = [], []
    for stride in strides:
        y, x = (np.indices((canvas_hw[0] // stride, canvas_hw[1] // stride)).reshape(2, -1) + 0.5) * stride
        centres.append(np.stack([x, y, x, y], 1))
        steps.append(np.tile([-stride, -stride, stride, stride], (len(x), 1)))
    return np.concatenate(centres).astype(np.float32), np.concatenate(steps).astype(np.float32)


def _distances(box_logits: Floats) -> Floats:
    """Decode (N, 4 × bins) logits to each box's four distances from its anchor, in cells.

    (N, 4 × bins) to (N, 4) in cells: the mean of each side's distribution, or the value itself with one bin.
    """
    bins = box_logits.shape[1] // 4
    if bins == 1:
        return box_logits
    by_bin = np.ascontiguousarray(box_logits.reshape(-1, bins).T)  # numpy reduces a long first axis far faster
    weights = np.exp(by_bin - by_bin.max(0))
    mean = (weights * np.arange(bins, dtype=np.float32)[:, None]).sum(0) / weights.sum(0)
    return np.asarray(mean.reshape(-1, 4))


def confident_anchors(class_logits: Floats, confidence: float) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """The anchors whose best class scores above `confidence`, with that class and its score."""
    if not np.isfinite(class_logits).all():
        raise NotFiniteError
    bounded = min(max(confidence, 1e-30), 1 - 1e-16)
    hits = np.flatnonzero(class_logits > math.log(bounded / (1 - bounded))) // class_logits.shape[1]
    anchors = hits[np.diff(hits, prepend=-1) != 0]
    logits = class_logits[anchors]
    class_ids = logits.argmax(1)
    return anchors, class_ids, 1 / (1 + np.exp(-logits[np.arange(len(anchors)), class_ids]))


def decode_boxes(
    box_logits: Floats, anchors: NDArray[np.intp], canvas_hw: tuple[int, int], strides: tuple[int, ...]
) -> Floats:
    """The boxes of `anchors`, as xyxy in canvas pixels."""
    logits = box_logits[anchors]
    if not np.isfinite(logits).all():
        raise NotFiniteError
    centres, steps = anchor_table(canvas_hw, strides)
    return centres[anchors] + steps[anchors] * _distances(logits)


def nms(xyxy: Floats, scores: Floats, class_ids: NDArray[np.intp], iou: float) -> NDArray[np.intp]:
    """Per-class NMS: the rows to keep, by falling score."""
    xywh = xyxy.astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    kept = [np.empty(0, np.intp)]
    for class_id in set(class_ids.tolist()):
        rows = np.flatnonzero(class_ids == class_id)
        kept.append(rows[np.asarray(cv2.dnn.NMSBoxes(xywh[rows].tolist(), scores[rows].tolist(), 0, iou), np.intp)])
    rows = np.concatenate(kept)
    return rows[np.argsort(-scores[rows], kind="stable")]
