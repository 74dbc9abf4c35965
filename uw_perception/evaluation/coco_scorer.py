"""COCO's average precision, from hotcoco, whose results equal pycocotools'."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from uw_perception.core.detections import Detections
from uw_perception.evaluation.runs import ScoredFrame

SCORER = "COCO bbox AP (hotcoco)"
SIZES = ("small", "medium", "large")
MAX_PER_CLASS = 100  # COCO scores only this many detections of a class in one frame
_CHUNK = 500


def _columns(per_frame: Sequence[Detections]) -> tuple[Any, Any, Any, Any]:
    """Frame numbers, xywh, scores and classes of all the boxes."""
    xywh = np.concatenate([boxes.xyxy for boxes in per_frame]).astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    return (
        np.repeat(np.arange(len(per_frame)), [len(boxes) for boxes in per_frame]),
        xywh,
        np.concatenate([boxes.scores for boxes in per_frame]),
        np.concatenate([boxes.class_ids for boxes in per_frame]),
    )


def _evaluator(frames: Sequence[ScoredFrame]) -> Any:
    images = [
        {"id": number, "width": frame.size_wh[0], "height": frame.size_wh[1]} for number, frame in enumerate(frames)
    ]
    categories = [{"id": number, "name": name} for number, name in enumerate(frames[0].truth.names)]
    objects, crowds = _columns([frame.truth for frame in frames]), _columns([frame.crowds for frame in frames])
    numbers, xywh, _, class_ids = (np.concatenate(pair) for pair in zip(objects, crowds, strict=True))
    is_crowd = np.arange(len(numbers)) >= len(objects[0])
    truth = hotcoco.COCO.from_arrays(images, categories, numbers, class_ids, xywh, iscrowd=is_crowd)
    return hotcoco.COCOeval(truth, truth.load_res(np.column_stack(_columns([frame.found for frame in frames]))), "bbox")


def precision_table(frames: Sequence[ScoredFrame]) -> NDArray[np.float64]:
    """Precision at (10 IoUs, 101 recalls, classes, 4 sizes: all and `SIZES`); NaN where there is no truth."""
    evaluator = _evaluator(frames)
    evaluator.evaluate()
    evaluator.accumulate()
    table = np.asarray(evaluator.eval["precision"])[..., -1]
    return np.where(table < 0, np.nan, table)


@dataclass(frozen=True)
class Matches:
    """How COCO judged one class's N detections, by falling score.

    Attributes:
        frames: (N,) the position of each one's frame.
        hits, false: (10, N) at each IoU, whether it found an object, and whether it counts against precision.
        objects: (frames,) how many labelled objects each frame has.
    """

    scores: NDArray[np.float64]
    frames: NDArray[np.intp]
    hits: NDArray[np.bool_]
    false: NDArray[np.bool_]
    objects: NDArray[np.intp]


def matches(frames: Sequence[ScoredFrame]) -> list[Matches]:
    """How COCO judges the detections of each class."""
    classes = len(frames[0].truth.names)
    nothing = (np.empty(0), np.empty(0, np.intp), np.empty((10, 0), bool), np.empty((10, 0), bool))
    parts: list[list[tuple[Any, ...]]] = [[nothing] for _ in range(classes)]
    for start in range(0, len(frames), _CHUNK):  # the library hands these over as Python lists, which are large
        evaluator = _evaluator(frames[start : start + _CHUNK])
        settings = evaluator.params
        settings.area_rng, settings.area_rng_lbl = [[0, 1e10]], ["all"]
        evaluator.params = settings
        evaluator.evaluate()
        for cell in sorted(filter(None, evaluator.eval_imgs), key=lambda cell: cell["image_id"]):
            if scores := cell["dtScores"]:
                matched, counted = np.array(cell["dtMatched"], bool), ~np.array(cell["dtIgnore"], bool)
                position = np.full(len(scores), start + cell["image_id"])
                parts[cell["category_id"]].append((np.array(scores), position, matched & counted, ~matched & counted))
    objects = np.array([np.bincount(frame.truth.class_ids, minlength=classes) for frame in frames])
    result = []
    for class_id, cells in enumerate(parts):
        scores, positions, hits, false = (np.concatenate(column, -1) for column in zip(*cells, strict=True))
        order = np.argsort(-scores, kind="stable")
        result.append(Matches(scores[order], positions[order], hits[:, order], false[:, order], objects[:, class_id]))
    return result
