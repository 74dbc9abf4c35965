"""How much mAP would vary on another dive like this one.

Neighbouring frames show the same animals, so whole blocks of them are drawn, not single frames.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from uw_perception.evaluation.coco_scorer import Matches

RESAMPLES = 400
MIN_BLOCKS, MAX_BLOCKS = 5, 50
BLOCK_SECONDS = 5
_RECALLS = np.linspace(0, 1, 101)
_AT_ONCE = 25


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
