"""Where a picture's tiles lie. A window is a part of a picture: left, top, right and bottom, in its stored pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from uw_perception.core.detections import Detections, box_areas
from uw_perception.core.frames import Picture

Window = tuple[int, int, int, int]
Network = Callable[[Sequence[Picture]], list[Detections]]  # detects in each picture as a whole

OVERLAP = 0.15  # of a tile's side, at least


def _windows(size_wh: tuple[int, int], part_wh: Sequence[int], counts: Sequence[int]) -> list[Window]:
    lefts, tops = (
        np.linspace(0, side - part, count).round().astype(int).tolist()
        for side, part, count in zip(size_wh, part_wh, counts, strict=True)
    )
    return [(left, top, left + part_wh[0], top + part_wh[1]) for top, left in itertools.product(tops, lefts)]


def tile_windows(size_wh: tuple[int, int], tile: int) -> list[Window]:
    """Overlapping tiles of one size that cover the picture evenly, row by row. They are square if it has room."""
    counts = [1 + max(0, math.ceil((side - tile) / (tile * (1 - OVERLAP)))) for side in size_wh]
    return _windows(size_wh, [min(tile, side) for side in size_wh], counts)


def cell_windows(size_wh: tuple[int, int], longest: int) -> list[Window]:
    """Equal parts that cover the picture without overlap.

    Unless it is a long strip, they have its proportions, and so run in the network that is loaded for it.
    """
    counts = [math.ceil(side / longest) for side in size_wh]
    if max(size_wh) <= 2 * min(size_wh):
        counts = [max(counts)] * 2
    return _windows(size_wh, [math.ceil(side / count) for side, count in zip(size_wh, counts, strict=True)], counts)


def window_around(centre_xy: Sequence[float], size_wh: tuple[int, int], tile: int) -> Window:
    """The tile that has this point as near to its middle as the picture allows."""
    width, height = (min(tile, side) for side in size_wh)
    left = min(max(0, round(centre_xy[0] - width / 2)), size_wh[0] - width)
    top = min(max(0, round(centre_xy[1] - height / 2)), size_wh[1] - height)
    return left, top, left + width, top + height


def crop(picture: Picture, window: Window) -> Picture:
    """A part of the picture, which shares its pixels."""
    scales = np.divide(picture.pixels.shape[1::-1], picture.size_wh)
    size_wh = window[2] - window[0], window[3] - window[1]
    left, top = (scales * window[:2]).astype(int)
    width, height = np.maximum((scales * size_wh).astype(int), 1)
    return Picture(picture.pixels[top : top + height, left : left + width], size_wh)


def boxes_in(boxes: Detections, window: Window, min_share: float = 0) -> Detections:
    """The boxes of which over `min_share` lies in the window, clipped to it and in its pixels."""
    corner = np.array(window[:2] * 2, np.float32)
    xyxy = boxes.xyxy.clip(corner, np.array(window[2:] * 2, np.float32)) - corner
    return replace(boxes, xyxy=xyxy)[box_areas(xyxy) > min_share * box_areas(boxes.xyxy)]


def detect_in(network: Network, picture: Picture, windows: Sequence[Window]) -> tuple[Detections, NDArray[np.intp]]:
    """All that is found in the windows, in the picture's pixels, and the number of each box's window."""
    parts = network([crop(picture, window) for window in windows])
    numbers = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    found = concatenated(parts)
    return replace(found, xyxy=found.xyxy + np.array(windows, np.float32)[numbers][:, [0, 1, 0, 1]]), numbers


def concatenated(parts: Sequence[Detections]) -> Detections:
    """The boxes of one model's several results, in their order."""
    xyxy, scores, class_ids = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("xyxy", "scores", "class_ids")
    )
    return Detections(xyxy, scores, class_ids, parts[0].names)
