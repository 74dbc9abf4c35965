"""Which pictures are large enough for tiles, and which tile suits their animals. Detecting and training share it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from uw_perception.core.detections import Detections, box_areas

PROVENANCE_KEY = "tiles"  # of a model that was trained on tiles: their side
LARGE_PIXELS = 2_500_000  # 1080p has 2.1 million
SMALL_SIDE = 19  # in the network's input: recall falls fast on animals below this
_WANTED_SIDE = 30  # in the network's input, for an animal at the lower quartile
_STEPS = (0.5, 0.625, 0.8, 1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 12, 16)  # tiles, as multiples of the input's size


def is_large(size_wh: tuple[int, int], image_size: int) -> bool:
    """Whether `auto` considers tiles for a picture."""
    return size_wh[0] * size_wh[1] > LARGE_PIXELS and max(size_wh) >= 2 * image_size


def sides(boxes: Detections) -> NDArray[np.float32]:
    """For each box, the side of a square of its area."""
    return np.sqrt(box_areas(boxes.xyxy))


def small_side(animal_sides: NDArray[np.float32]) -> float:
    """The side of the smaller animals, on which the choice of a tile rests."""
    return float(np.quantile(animal_sides, 0.25))


def tile_for(animal_side: float, image_size: int) -> int:
    """The largest tile in which the network sees an animal of this `small_side` well."""
    return round(image_size * max((step for step in _STEPS if step * _WANTED_SIDE <= animal_side), default=_STEPS[0]))
