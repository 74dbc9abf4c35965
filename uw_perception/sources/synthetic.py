"""A synthetic dive with exact ground truth, for the demo, self-checks and tests. It is no measure of accuracy."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from uw_perception.core.detections import Detections
from uw_perception.core.frames import NANOSECONDS, Frame, Image, Picture, frame_name
from uw_perception.imaging.water import submerge_image
from uw_perception.sources.seabed import paint_seabed
from uw_perception.sources.source import Source

RATE = 30
_VIEW_WIDTH = 1280  # seabed pixels across a frame
_SPEED = 6  # seabed pixels a frame
_SWAY = 60


class SyntheticDive(Source):
    """A source of painted frames with exact labels.

    A camera looking straight down flies a swaying transect. An animal is labelled while half of it is in view.
    """

    def __init__(self, count: int = 300, size_wh: tuple[int, int] = (1280, 720), **seabed: Any) -> None:
        """`seabed` holds options of `paint_seabed`."""
        super().__init__("synthetic dive", count)
        self._count, self._size_wh = count, size_wh
        self._scale = size_wh[0] / _VIEW_WIDTH
        bed_wh = (_VIEW_WIDTH + 2 * _SWAY, math.ceil(size_wh[1] / self._scale) + _SPEED * count)
        bed, animals = paint_seabed(bed_wh, **seabed)
        self._bed = submerge_image(bed, metres=0.9, scattering=0.3, sigma=1.2)
        self._animals = dataclasses.replace(animals, track_ids=np.arange(len(animals)))

    def _origin(self, index: int) -> tuple[float, float]:
        """The seabed position of the frame's top left corner."""
        return _SWAY * (1 + math.sin(index / 25)), _SPEED * (self._count - 1 - index)

    def image(self, index: int) -> Image:
        shift = [(0.5 - corner) * self._scale - 0.5 for corner in self._origin(index)]
        matrix = np.array([[self._scale, 0, shift[0]], [0, self._scale, shift[1]]])
        return np.asarray(cv2.warpAffine(self._bed, matrix, self._size_wh, borderMode=cv2.BORDER_REPLICATE), np.uint8)

    def _load(self, index: int, _long_side: int | None) -> Picture:
        return Picture.of(self.image(index))

    def truth(self, index: int) -> Detections:
        """The animals in a frame, with their identities as `track_ids`."""
        whole = (self._animals.xyxy - self._origin(index) * 2) * self._scale
        seen = whole.clip(0, self._size_wh * 2)
        seen_area, area = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (seen, whole))
        return dataclasses.replace(self._animals, xyxy=seen.astype(np.float32))[seen_area >= area / 2]

    def __iter__(self) -> Iterator[Frame]:
        for index in range(self._count):
            stamp = index * NANOSECONDS // RATE
            load = functools.partial(self._load, index)
            yield Frame(index, stamp, f"synthetic_{frame_name(index, stamp)}", load, stamp)
