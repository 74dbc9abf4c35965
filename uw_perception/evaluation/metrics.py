"""Every figure of one run, in the form of `metrics.json`, with intervals from a block bootstrap."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uw_perception.core.detections import Detections, box_areas
from uw_perception.core.frames import NANOSECONDS
from uw_perception.core.overlaps import overlaps, pairs_above
from uw_perception.evaluation import coco_scorer
from uw_perception.evaluation.coco_scorer import Matches
from uw_perception.evaluation.empty_frames import EmptyFrames
from uw_perception.evaluation.runs import COCO_PER_CLASS, Run, ScoredFrame

RESAMPLES = 400
MIN_BLOCKS, MAX_BLOCKS = 5, 50
BLOCK_SECONDS = 5
_RECALLS = np.linspace(0, 1, 101)
_AT_ONCE = 25
FEW_BOXES = 50
_NO_MATCHES = np.empty(0), np.empty(0, bool), np.empty(0, bool)


def block_count(frames: int, seconds: float | None) -> int:
    """The number of blocks to resample: about √frames, and fewer if they would last under five seconds."""
    wanted = min(round(math.sqrt(frames)), MAX_BLOCKS, int(seconds / BLOCK_SECONDS) if seconds else MAX_BLOCKS)
    return min(frames, max(wanted, MIN_BLOCKS))


def draw_blocks(blocks: int) -> NDArray[np.float64]:
    """How often each resample draws each block. It is seeded, so that detectors are compared on the same draws."""
    return np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), RESAMPLES).astype(np.float64)


def _class_ap(match: Matches, iou: int, block_of: NDArray[np.intp], draws: NDArray[np.float64]) -> NDArray[np.float64]:
    """AP under each row of `draws`. Precision peaks only at hits, so only those ranks are looked at."""
    blocks, hits, false = block_of[match.frames], match.hits[iou], match.false[iou]
    objects = draws @ np.bincount(block_of, match.objects)
    # For each hit, the false detections ranked above it, block by block.
    count, width = int(hits.sum()), draws.shape[1]
    cells = np.bincount(np.cumsum(hits)[false] * width + blocks[false], minlength=(count + 1) * width)
    false_above = cells.reshape(-1, width)[:count].cumsum(0).T.astype(np.float64)
    result = np.full(len(draws), np.nan)
    for start in range(0, len(draws), _AT_ONCE):
        some = draws[start : start + _AT_ONCE]
        found = some[:, blocks[hits]].cumsum(1)
        precision = found / np.maximum(found + some @ false_above, 1)
        envelope = np.pad(np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1], [(0, 0), (0, 1)])
        for row, total in enumerate(objects[start : start + _AT_ONCE]):
            if total:
                result[start + row] = envelope[row, np.searchsorted(found[row] / total, _RECALLS)].mean()
    return result


def resampled_map(classes: Sequence[Matches], draws: NDArray[np.float64]) -> NDArray[np.float64]:
    """mAP50 and mAP50-95 of each resample, (resamples, 2), over the classes that it has; NaN if it has none."""
    frames = len(classes[0].objects)
    block_of = np.arange(frames) * draws.shape[1] // frames
    ap = np.array([[_class_ap(match, iou, block_of, draws) for iou in range(10)] for match in classes])
    by_iou = np.ma.masked_invalid(ap).mean(0).filled(np.nan)
    return np.stack([by_iou[0], by_iou.mean(0)], 1)


def interval(samples: NDArray[np.float64] | None, column: int) -> list[float] | None:
    """The central 95% of one column of the resamples."""
    return None if samples is None else list(np.nanpercentile(samples[:, column], [2.5, 97.5]).tolist())


@dataclass(frozen=True)
class Scores:
    """Every figure of one run.

    `summary` is plain data; the arrays are for the report.

    Attributes:
        curves: (101 recalls, classes) precision at IoU 0.5.
        misses, false: (frames,) errors at the working threshold.
        confusion: (classes + 1, classes + 1) truth by detection; the last row and column are the background.
        resamples: From `resampled_map`, or None with too few frames.
    """

    run: Run
    summary: dict[str, Any]
    curves: NDArray[np.float64]
    misses: NDArray[np.intp]
    false: NDArray[np.intp]
    confusion: NDArray[np.intp]
    resamples: NDArray[np.float64] | None


def _mean(values: NDArray[np.float64]) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))


def mean_ap(table: NDArray[np.float64]) -> dict[str, Any]:
    """mAP50 and mAP50-95 of a `precision_table`."""
    return {"map50": _mean(table[0, ..., 0]), "map50_95": _mean(table[..., 0])}


def _operating_point(classes: Sequence[Matches], confidence: float) -> dict[str, Any]:
    """Precision and recall at IoU 0.5 above `confidence`, and the threshold at which F1 is highest."""
    columns = zip(_NO_MATCHES, *((m.scores, m.hits[0], m.false[0]) for m in classes), strict=True)
    scores, hits, false = map(np.concatenate, columns)
    objects, above = sum(int(match.objects.sum()) for match in classes), scores > confidence
    right, wrong = int(hits[above].sum()), int(false[above].sum())
    result = {
        "precision": right / (right + wrong) if right + wrong else None,
        "recall": right / objects if objects else None,
    }
    if not hits.any():
        return result | {"best_f1": None, "best_f1_threshold": None}
    order = np.argsort(-scores)
    found, ranked = hits[order].cumsum(), scores[order]
    f1 = 2 * found / (found + false[order].cumsum() + objects)
    best = int((f1 * (np.diff(ranked, append=-np.inf) < 0)).argmax())  # a threshold cannot part equal scores
    next_score = ranked[best + 1] if best + 1 < len(ranked) else max(0.0, ranked[best] - 0.002)
    return result | {"best_f1": float(f1[best]), "best_f1_threshold": float(ranked[best] + next_score) / 2}


def _in_crowds(found: Detections, crowds: Detections) -> NDArray[np.bool_]:
    """Which boxes lie half or more in a crowd of their class."""
    inside, areas = np.zeros(len(found), bool), box_areas(found.xyxy)
    for rows, crowd, shared in overlaps(found.xyxy, crowds.xyxy) if len(crowds) else ():
        inside[rows[(shared >= 0.5 * areas[rows]) & (found.class_ids[rows] == crowds.class_ids[crowd])]] = True
    return inside


def confusion_matrix(frames: Sequence[ScoredFrame], confidence: float) -> NDArray[np.intp]:
    """Count the published boxes above `confidence` by true and by detected class.

    Each detection, best first, takes the free object that it overlaps most, of its own class if it can. One that
    finds none of its class in a crowd of that class is neither right nor wrong.
    """
    background = len(frames[0].truth.names)
    matrix = np.zeros((background + 1, background + 1), np.intp)
    for frame in frames:
        found = frame.published_above(confidence)
        found, true_ids = found[np.argsort(-found.scores, kind="stable")], frame.truth.class_ids
        rows, objects, ious = pairs_above(found.xyxy, frame.truth.xyxy, 0.5)
        confused, excused = found.class_ids[rows] != true_ids[objects], _in_crowds(found, frame.crowds)
        order = np.lexsort((-objects, -ious, rows, confused))  # of two equal overlaps, COCO takes the later object
        order = order[~(confused & excused[rows])[order]]
        free, placed = np.ones(len(true_ids), bool), np.zeros(len(found), bool)
        for row, taken in zip(rows[order].tolist(), objects[order].tolist(), strict=True):
            if free[taken] and not placed[row]:
                free[taken], placed[row] = False, True
                matrix[true_ids[taken], found.class_ids[row]] += 1
        np.add.at(matrix[background], found.class_ids[~placed & ~excused], 1)
        np.add.at(matrix[:, background], true_ids[free], 1)
    return matrix


def score(run: Run, *, confidence: float, timed: bool) -> Scores:
    """Work out every figure of a run.

    Average precision counts unmerged boxes, as COCO does. The other figures count all that the node would publish.
    """
    frames, names = run.frames, run.frames[0].truth.names
    table, classes = coco_scorer.precision_table(frames), coco_scorer.published_matches(frames)
    blocks = block_count(len(frames), (frames[-1].time_ns - frames[0].time_ns) / NANOSECONDS if timed else None)
    resamples, notes, unlimited = None, list(run.notes), coco_scorer.is_unlimited(frames)
    if not run.has_objects:
        notes.append("No frame has an object of the scored classes, so there is no mAP or recall.")
    elif blocks >= MIN_BLOCKS:
        resamples = resampled_map(coco_scorer.matches(frames), draw_blocks(blocks))
    if unlimited:
        notes.append(
            f"Some frames are crowded, so mAP is not held to COCO's {COCO_PER_CLASS} boxes of a class a frame."
        )
    per_class = {
        name: {
            "boxes": (boxes := int(match.objects.sum())),
            "too_few_boxes": boxes < FEW_BOXES,
            "ap50": _mean(table[0, :, index, 0]),
            "ap50_95": _mean(table[:, :, index, 0]),
            **_operating_point([match], confidence),
        }
        for index, (name, match) in enumerate(zip(names, classes, strict=True))
    }
    summary = {
        "name": run.name,
        "frames": len(frames),
        **mean_ap(table),
        "map50_interval": interval(resamples, 0),
        "map50_95_interval": interval(resamples, 1),
        "blocks": blocks,
        "map_boxes_per_class": None if unlimited else COCO_PER_CLASS,
        "ap_by_size": {size: _mean(table[..., index]) for index, size in enumerate(coco_scorer.SIZES, 1)},
        "confidence": confidence,
        **_operating_point(classes, confidence),
        "merged": any("distinct" in frame.found.data for frame in frames),
        "empty_frames": asdict(EmptyFrames.of(run, confidence)),
        "classes": per_class,
        **run.details,
        "notes": notes,
    }

    def per_frame(flags: str) -> Any:
        chosen = (m.frames[getattr(m, flags)[0] & (m.scores > confidence)] for m in classes)
        return np.bincount(np.concatenate([np.empty(0, np.intp), *chosen]), minlength=len(frames))

    misses = np.array([len(frame.truth) for frame in frames]) - per_frame("hits")
    return Scores(
        run, summary, table[0, ..., 0], misses, per_frame("false"), confusion_matrix(frames, confidence), resamples
    )


def difference(first: Scores, other: Scores) -> dict[str, Any]:
    """`other` minus `first`, with intervals from the same resamples of the same frames."""
    paired = None if first.resamples is None or other.resamples is None else other.resamples - first.resamples
    result: dict[str, Any] = {"name": other.run.name, "minus": first.run.name}
    for column, key in enumerate(("map50", "map50_95")):
        result |= {key: other.summary[key] - first.summary[key], f"{key}_interval": interval(paired, column)}
    return result
