"""COCO's average precision, from hotcoco, whose results equal pycocotools'.

COCO scores 100 detections of a class in a frame. A set with a crowded frame is scored without that limit.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from uw_perception.core.detections import Detections
from uw_perception.core.overlaps import Rows, overlaps, pairs_above
from uw_perception.evaluation.runs import COCO_PER_CLASS, ScoredFrame, is_crowded

SCORER = "COCO bbox AP (hotcoco)"
SIZES = ("small", "medium", "large")
_IOUS = np.linspace(0.5, 0.95, 10)
_NO_LIMIT = 2**31 - 1
_CHUNK_BOXES = 50_000
_PIECE_OBJECTS = 64


def is_unlimited(frames: Sequence[ScoredFrame]) -> bool:
    """Whether mAP counts any number of detections in a frame. Only the labels decide, so detectors can be compared."""
    return any(is_crowded(frame.truth) for frame in frames)


def _pieces(truth: Detections, found: Detections) -> tuple[Rows, Rows]:
    """Deal a frame's objects and detections into numbered pieces, so that no possible match spans two.

    The library compares all of an image's boxes with each other, which takes gigabytes for 10,000 objects.
    """
    detection, candidate, _ = pairs_above(found.xyxy, truth.xyxy, 0.99 * _IOUS[0])
    partner = np.full(len(found), -1)
    partner[detection] = candidate
    groups = list(range(len(truth)))

    def root(member: int) -> int:
        while groups[member] != member:
            groups[member] = groups[groups[member]]
            member = groups[member]
        return member

    for link in np.unique(partner[detection] * len(truth) + candidate).tolist():
        first, second = map(root, divmod(link, len(truth)))
        groups[first] = second
    roots = np.array([root(member) for member in range(len(truth))])
    of_objects = np.searchsorted(np.sort(roots), roots) // _PIECE_OBJECTS
    return of_objects, np.where(partner >= 0, of_objects[partner], of_objects.max() + 1)


def _as_images(frame: ScoredFrame, found: Detections, split: bool) -> list[tuple[Detections, Rows]]:
    """A frame's objects, crowds and detections, each with the number of its piece."""
    if not split or len(frame.truth) <= _PIECE_OBJECTS:
        return [(boxes, np.zeros(len(boxes), np.intp)) for boxes in (frame.truth, frame.crowds, found)]
    of_objects, of_found = _pieces(frame.truth, found)
    touching = [np.stack([of_found[rows], crowd]) for rows, crowd, _ in overlaps(found.xyxy, frame.crowds.xyxy)]
    of_crowds, crowds = np.unique(np.hstack(touching), axis=1)
    return [(frame.truth, of_objects), (frame.crowds[crowds], of_crowds), (found, of_found)]


def _columns(per_frame: Sequence[tuple[Detections, Rows]], first_images: Rows) -> tuple[Any, Any, Any]:
    """Image numbers, classes and xywh of all the boxes."""
    xywh = np.concatenate([boxes.xyxy for boxes, _ in per_frame]).astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    images = np.concatenate([first + pieces for first, (_, pieces) in zip(first_images, per_frame, strict=False)])
    return images, np.concatenate([boxes.class_ids for boxes, _ in per_frame]), xywh


def _evaluated(frames: Sequence[ScoredFrame], found: Sequence[Detections], unlimited: bool, **changes: Any) -> Any:
    """The library's evaluator, after it has matched the boxes with these changes to its settings.

    Each score is replaced by its place among all of `found`, counted from the worst, so that equal scores rank as
    COCO ranks them however the frames are split.
    """
    parts = [_as_images(frame, boxes, unlimited) for frame, boxes in zip(frames, found, strict=True)]
    first_images = np.cumsum([0, *(1 + max(pieces.max(initial=0) for _, pieces in part) for part in parts)])
    objects, crowds, (images, class_ids, xywh) = (_columns(kind, first_images) for kind in zip(*parts, strict=True))
    labels = [np.concatenate(pair) for pair in zip(objects, crowds, strict=True)]
    truth = hotcoco.COCO.from_arrays(
        [{"id": number, "width": 1, "height": 1} for number in range(first_images[-1])],  # only masks need a size
        [{"id": number, "name": name} for number, name in enumerate(frames[0].truth.names)],
        *labels,
        iscrowd=np.arange(len(labels[0])) >= len(objects[0]),
    )
    places = np.argsort(_from_worst(found))
    evaluator = hotcoco.COCOeval(truth, truth.load_res(np.column_stack([images, xywh, places, class_ids])), "bbox")
    settings = evaluator.params
    for name, value in {"max_dets": [_NO_LIMIT if unlimited else COCO_PER_CLASS], **changes}.items():
        setattr(settings, name, value)
    evaluator.params = settings
    evaluator.evaluate()
    return evaluator


def _from_worst(found: Sequence[Detections]) -> Rows:
    return np.argsort(-np.concatenate([boxes.scores for boxes in found]), kind="stable")[::-1]


def precision_table(frames: Sequence[ScoredFrame]) -> NDArray[np.float64]:
    """Precision at (10 IoUs, 101 recalls, classes, 4 sizes: all and `SIZES`); NaN where there is no truth."""
    if not any(len(frame.truth) for frame in frames):
        return np.full((len(_IOUS), 101, len(frames[0].truth.names), 1 + len(SIZES)), np.nan)
    evaluator = _evaluated(frames, [frame.ranked for frame in frames], is_unlimited(frames))
    evaluator.accumulate()
    table = np.asarray(evaluator.eval["precision"])[..., -1]
    return np.where(table < 0, np.nan, table)


@dataclass(frozen=True)
class Matches:
    """How COCO judged one class's N detections, by falling score.

    Attributes:
        frames: (N,) the position of each one's frame.
        hits, false: (IoUs, N) at each IoU, whether it found an object, and whether it counts against precision.
        objects: (frames,) how many labelled objects each frame has.
    """

    scores: NDArray[np.float64]
    frames: NDArray[np.intp]
    hits: NDArray[np.bool_]
    false: NDArray[np.bool_]
    objects: NDArray[np.intp]


def _chunks(found: Sequence[Detections]) -> Iterator[slice]:
    """Runs of frames to match at once. The library hands its matches over as Python lists, which are large."""
    _, starts = np.unique(np.cumsum([len(boxes) for boxes in found]) // _CHUNK_BOXES, return_index=True)
    return itertools.starmap(slice, itertools.pairwise([*starts.tolist(), len(found)]))


def _matches(
    frames: Sequence[ScoredFrame], found: Sequence[Detections], ious: list[float], unlimited: bool
) -> list[Matches]:
    classes = len(frames[0].truth.names)
    scores = np.concatenate([boxes.scores for boxes in found]).astype(np.float64)
    class_ids = np.concatenate([boxes.class_ids for boxes in found])
    positions = np.repeat(np.arange(len(found)), [len(boxes) for boxes in found])
    matched, counted = np.zeros((2, len(ious), len(scores)), bool)
    for chunk in _chunks(found):
        rows = np.searchsorted(positions, chunk.start) + _from_worst(found[chunk])
        if len(rows):
            settings = {"iou_thrs": ious, "area_rng": [[0, 1e10]], "area_rng_lbl": ["all"]}
            for cell in _evaluated(frames[chunk], found[chunk], unlimited, **settings).eval_imgs:
                if cell and cell["dtScores"]:
                    own = rows[np.array(cell["dtScores"], np.intp)]
                    matched[:, own], counted[:, own] = cell["dtMatched"], np.logical_not(cell["dtIgnore"])
    objects = np.array([np.bincount(frame.truth.class_ids, minlength=classes) for frame in frames])
    order, hits, false = np.argsort(-scores, kind="stable"), matched & counted, ~matched & counted
    order = order[counted[:, order].any(0)]
    result = []
    for class_id in range(classes):
        own = order[class_ids[order] == class_id]
        result.append(Matches(scores[own], positions[own], hits[:, own], false[:, own], objects[:, class_id]))
    return result


def matches(frames: Sequence[ScoredFrame]) -> list[Matches]:
    """How mAP judges the detections of each class, at each of COCO's ten IoUs."""
    return _matches(frames, [frame.ranked for frame in frames], _IOUS.tolist(), is_unlimited(frames))


def published_matches(frames: Sequence[ScoredFrame]) -> list[Matches]:
    """How the published boxes of each class fare at IoU 0.5, however many there are."""
    return _matches(frames, [frame.published for frame in frames], [0.5], unlimited=True)
