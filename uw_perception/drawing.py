"""Draw boxes on pictures."""

from __future__ import annotations

import unicodedata
from typing import Any

import cv2
import numpy as np

from uw_perception.detections import Detections, Image
from uw_perception.pictures import Picture

Colour = tuple[int, int, int]

# BGR. Warm and bright, since the background is green or blue.
_PALETTE: list[Colour] = [
    (0, 215, 255), (255, 130, 255), (255, 255, 255), (60, 140, 255),
    (255, 230, 130), (170, 170, 255), (130, 255, 220), (255, 180, 190),
]  # fmt: skip
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def class_colour(class_id: int) -> Colour:
    return _PALETTE[class_id % len(_PALETTE)]


def resized(image: Image, long_side: int | None, *, enlarge: bool = False) -> Image:
    """A copy that is no larger than `long_side`, or with `enlarge` exactly that large."""
    height, width = image.shape[:2]
    scale = min(np.inf if enlarge else 1, (long_side or max(height, width)) / max(height, width))
    return np.asarray(cv2.resize(image, (max(1, round(width * scale)), max(1, round(height * scale)))), np.uint8)


def write_text(image: Image, text: str, left: int, y: int, colour: Colour, *, below: bool = False) -> None:
    """Black text on a patch of `colour` above or below `y`, moved as needed to stay inside the picture."""
    text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()  # OpenCV 4's font is ASCII
    size = max(0.4, max(image.shape) / 2200)
    weight = max(1, round(size * 1.4))
    (width, height), base = cv2.getTextSize(text, _FONT, size, weight)
    left = max(0, min(left, image.shape[1] - width - 2))
    bottom = min(y + height + base + 1, image.shape[0] - 1) if below else max(y, height + base + 1)
    cv2.rectangle(image, (left, bottom - height - base - 1), (left + width + 2, bottom), colour, -1)
    cv2.putText(image, text, (left + 1, bottom - base), _FONT, size, (0, 0, 0), weight, cv2.LINE_AA)


def draw_boxes(
    image: Image,
    detections: Detections,
    size_wh: tuple[int, int],
    *,
    colour: Colour | None = None,
    as_truth: bool = False,
    ids_only: bool = False,
) -> None:
    """Draw in place the boxes of a frame of `size_wh`. Truth is named below its box."""
    scale, thickness = image.shape[1] / size_wh[0], max(1, round(max(image.shape) / 600))
    rows = list(zip(detections, detections.class_ids.tolist(), detections.ids, strict=True))
    for (xyxy, score, label), class_id, track in reversed(rows):  # the best on top
        left, top, right, bottom = (round(value * scale) for value in xyxy)
        ink = colour or class_colour(class_id)
        cv2.rectangle(image, (left, top), (right, bottom), ink, thickness)
        text = track if ids_only else label if as_truth else f"{label}{track and ' #'}{track} {score:.2f}"
        write_text(image, text, left, bottom if as_truth else top, ink, below=as_truth)


def annotate(
    picture: Picture, detections: Detections, long_side: int | None = None, *, enlarge: bool = False, **style: Any
) -> Image:
    """A `resized` copy of the picture with its detections drawn, in the `style` of `draw_boxes`."""
    image = resized(picture.pixels, long_side, enlarge=enlarge)
    draw_boxes(image, detections, picture.size_wh, **style)
    return image
