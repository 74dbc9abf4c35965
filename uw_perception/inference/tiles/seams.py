"""Join the boxes of a picture's tiles, and of the picture as a whole, so that an animal on a seam has one box.

Only boxes above `WEAK` change better ones, so filtering by confidence gives the same result before or after.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from uw_perception.core.detections import Detections, box_areas
from uw_perception.core.overlaps import Floats, Rows, overlaps, pairs_above
from uw_perception.inference.tiles.grid import OVERLAP, Window, concatenated

WEAK = 0.1  # the network must report boxes down to this score, whatever the user's confidence
_SURE = 0.5
_EDGE = 0.006  # of a tile's side: a box that ends this near to a seam is cut by it
_SAME_IOU = 0.5
_INSIDE = 0.8  # of a box's area

Mask = NDArray[np.bool_]


def _clipped(xyxy: Floats, windows: Floats) -> Floats:
    return np.asarray(xyxy.clip(windows[:, [0, 1, 0, 1]], windows[:, [2, 3, 2, 3]]))


def _pairs(a_xyxy: Floats, b_xyxy: Floats) -> tuple[Rows, Rows, Floats]:
    a, b, shared = (np.concatenate(column) for column in zip(*overlaps(a_xyxy, b_xyxy), strict=True))
    return a, b, shared


def _cut_sides(xyxy: Floats, windows: Floats, size_wh: tuple[int, int], margin: float) -> Mask:
    """(N, 4): whether each side of each box lies on an edge of its window that is no edge of the picture."""
    return np.asarray((np.abs(xyxy - windows) < margin) & (windows != (0, 0, *size_wh)))


def _better_seen_next_door(xyxy: Floats, cut: Mask, windows: Floats, grid: Floats, margin: float) -> Mask:
    """Whether each box lies wholly in the next tile beyond a side on which it is cut."""
    seen = np.zeros(len(xyxy), bool)
    for low, high in ((0, 2), (1, 3)):
        starts, ends = np.unique(grid[:, low]), np.unique(grid[:, high])
        place = np.searchsorted(starts, windows[:, low])
        seen |= cut[:, low] & (xyxy[:, high] < ends[np.maximum(place - 1, 0)] - margin)
        seen |= cut[:, high] & (xyxy[:, low] > starts[np.minimum(place + 1, len(starts) - 1)] + margin)
    return seen


def _with_pieces_joined(found: Detections) -> Detections:
    """Give each animal that seams have cut one box: an uncut one if a window has it, or else one around its pieces.

    Two windows show the same animal if their boxes agree in the part of the picture that both see.
    """
    window, is_piece = found.data["window"], found.data["cut"]
    pieces, strong = np.flatnonzero(is_piece), np.flatnonzero(found.scores > WEAK)
    a, b, shared = _pairs(found.xyxy[pieces], found.xyxy[strong])
    a, b = pieces[a], strong[b]
    both = box_areas(_clipped(found.xyxy[a], window[b])) + box_areas(_clipped(found.xyxy[b], window[a]))
    ious = shared / (both - shared)
    same = (ious > _SAME_IOU) & (found.class_ids[a] == found.class_ids[b]) & (window[a] != window[b]).any(1)
    order = np.flatnonzero(same)[np.argsort(-(ious * found.scores[b])[same], kind="stable")]

    xyxy, scores, owner = found.xyxy.copy(), found.scores.copy(), np.arange(len(found))
    for piece, other in zip(a[order].tolist(), b[order].tolist(), strict=True):
        keeper, joined = sorted((owner[other], owner[piece]), key=lambda row: bool(is_piece[row]))
        if keeper == joined or not is_piece[joined]:  # a piece never joins two animals that were each seen whole
            continue
        if is_piece[keeper]:
            xyxy[keeper, :2] = np.minimum(xyxy[keeper, :2], xyxy[joined, :2])
            xyxy[keeper, 2:] = np.maximum(xyxy[keeper, 2:], xyxy[joined, 2:])
        scores[keeper] = max(scores[keeper], scores[joined])
        owner[owner == joined] = keeper
    joined_to = np.bincount(owner, minlength=len(found))
    return replace(found, xyxy=xyxy, scores=scores).with_data(has_pieces=joined_to > 1)[joined_to > 0]


def _longest_sides(found: Detections) -> Floats:
    return np.asarray((found.xyxy[:, 2:] - found.xyxy[:, :2]).max(1))


def _without_guesses(found: Detections, tile: int) -> Detections:
    """Drop the whole view's doubtful boxes where a tile had room for such an animal, and saw no piece of one."""
    doubtful = found.data["whole"] & (found.scores <= _SURE) & ~found.data["has_pieces"]
    return found[~doubtful | (_longest_sides(found) > tile / 2)]


def _without_parts(found: Detections, tile: int) -> Detections:
    """Drop what the tiles make of the parts of a large animal: its cut pieces, and its arms or spines as animals."""
    sides, areas = _longest_sides(found), box_areas(found.xyxy)
    animals = np.flatnonzero((found.scores > _SURE) & ~found.data["cut"] & (sides > OVERLAP * tile))
    large, part, shared = _pairs(found.xyxy[animals], found.xyxy)
    large = animals[large]
    inside = (shared > _INSIDE * areas[part]) & (areas[part] < _SAME_IOU * areas[large]) & ~found.data["whole"][part]
    is_giant = found.data["whole"][large] & (sides[large] > tile / 2)
    alike = found.class_ids[large] == found.class_ids[part]
    is_part = np.where(found.data["cut"][part], alike | is_giant, alike & is_giant)
    return found[~np.isin(np.arange(len(found)), part[inside & is_part])]


def _without_repeats(found: Detections) -> Detections:
    """NMS between windows. Within one it has been done, at the user's IoU. The result is sorted by falling score."""
    found = found[np.argsort(-found.scores, kind="stable")]
    better, worse, _ = pairs_above(found.xyxy, found.xyxy, _SAME_IOU)
    window, kept = found.data["window"], np.ones(len(found), bool)
    repeats = (better < worse) & (found.class_ids[better] == found.class_ids[worse])
    repeats &= (window[better] != window[worse]).any(1)
    for first, second in sorted(zip(better[repeats].tolist(), worse[repeats].tolist(), strict=True)):
        if kept[first]:
            kept[second] = False
    return found[kept]


def join(tiled: Detections, numbers: Rows, windows: Sequence[Window], whole: Detections) -> Detections:
    """One picture's boxes, by falling score.

    Args:
        tiled: The tiles' boxes, in the picture's pixels.
        numbers: Each of those boxes' place in `windows`.
        windows: The picture's `tile_windows`.
        whole: The boxes of the picture seen whole, which supply the animals that are too large for the overlap.
    """
    grid, size_wh, tile = np.array(windows, np.float32), windows[-1][2:], max(windows[0][2:])
    cut = _cut_sides(tiled.xyxy, grid[numbers], size_wh, _EDGE * tile)
    useless = _better_seen_next_door(tiled.xyxy, cut, grid[numbers], grid, _EDGE * tile)
    useless |= cut.any(1) & (tiled.scores <= WEAK)
    whole = whole[_longest_sides(whole) > OVERLAP * tile]
    found = concatenated([tiled[~useless], whole]).with_data(
        window=np.vstack([grid[numbers[~useless]], np.full((len(whole), 4), (0, 0, *size_wh), np.float32)]),
        cut=np.pad(cut.any(1)[~useless], (0, len(whole))),
        whole=np.pad(np.ones(len(whole), bool), (int(np.count_nonzero(~useless)), 0)),
    )
    found = _without_guesses(_with_pieces_joined(found), tile)
    return replace(_without_repeats(_without_parts(found, tile)), data={})
