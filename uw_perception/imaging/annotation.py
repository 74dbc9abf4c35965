"""Resized and annotated copies of pictures."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from uw_perception.core.detections import Detections
from uw_perception.core.frames import Image, Picture


def resized(image: Image, long_side: int | None, *, enlarge: bool = False) -> Image:
    """A copy that is no larger than `long_side`, or with `enlarge` exactly that large."""
    height, width = image.shape[:2]
    scale = min(np.inf if enlarge else 1, (long_side or max(height, width)) / max(height, width))
    return np.asarray(cv2.resize(image, (max(1, round(width * scale)), max(1, round(height * scale)))), np.uint8)


def annotate(
    picture: Picture, detections: Detections, long_side: int | None = None, *, enlarge: bool = False, **style: Any
) -> Image:
    """A `resized` copy of the picture with its detections drawn, in the `style` of `Detections.draw_on`."""
    image = resized(picture.pixels, long_side, enlarge=enlarge)
    detections.draw_on(image, picture.size_wh, **style)
    return image
