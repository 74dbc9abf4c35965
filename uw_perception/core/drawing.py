"""The palette and the lettering of drawn boxes."""

from __future__ import annotations

import functools

import cv2
import numpy as np

from uw_perception.core.frames import Image

Colour = tuple[int, int, int]
# BGR. Warm and bright, since the background is green or blue.
_PALETTE: list[Colour] = [
    (0, 215, 255), (255, 130, 255), (255, 255, 255), (60, 140, 255),
    (255, 230, 130), (170, 170, 255), (130, 255, 220), (255, 180, 190),
]  # fmt: skip
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_PIXELS_PER_SIZE = 27  # as large as OpenCV's letters
_MIN_PIXELS = 14  # smaller Chinese characters cannot be read
_LARGEST_SIDE = 1920


def class_colour(class_id: int) -> Colour:
    """The BGR colour in which a class is drawn."""
    return _PALETTE[class_id % len(_PALETTE)]


def drawing_side(image: Image) -> int:
    """The length by which lines and letters grow. Beyond 1080p they do not, or they would bury small animals."""
    return min(max(image.shape), _LARGEST_SIDE)


@functools.lru_cache(maxsize=512)
def _patch(text: str, pixels: int, colour: Colour) -> Image:
    """Black text in any script on `colour`."""
    from uw_perception.core.lettering import text_mask

    mask = np.pad(text_mask(text, pixels), [(0, 0), (1, 1)])
    shades = (np.arange(255, -1, -1)[:, None] * colour // 255).astype(np.uint8)
    return shades.take(mask, 0)


def _corner(image: Image, size_wh: tuple[int, int], left: int, y: int, below: bool) -> tuple[int, int]:
    """The top left corner of a patch that has its bottom or top row at `y`, or as near as the picture allows."""
    width, height = size_wh
    top = min(y, image.shape[0] - height) if below else max(y - height + 1, 0)
    return max(0, min(left, image.shape[1] - width + 1)), top


def write_text(image: Image, text: str, left: int, y: int, colour: Colour, *, below: bool = False) -> None:
    """Write black text on a patch of `colour` above or below `y`, moved as needed to stay inside the picture."""
    size = max(0.4, drawing_side(image) / 2200)
    if text.isascii():  # which is all that OpenCV 4's font has
        weight = max(1, round(size * 1.4))
        (width, height), base = cv2.getTextSize(text, _FONT, size, weight)
        left, top = _corner(image, (width + 3, height + base + 2), left, y, below)
        cv2.rectangle(image, (left, top), (left + width + 2, top + height + base + 1), colour, -1)
        cv2.putText(image, text, (left + 1, top + height + 1), _FONT, size, (0, 0, 0), weight, cv2.LINE_AA)
    else:
        patch = _patch(text, max(_MIN_PIXELS, round(size * _PIXELS_PER_SIZE)), tuple(colour))
        left, top = _corner(image, (patch.shape[1], len(patch)), left, y, below)
        area = image[max(top, 0) : max(top + len(patch), 0), left : left + patch.shape[1]]
        area[:] = patch[max(-top, 0) :][: area.shape[0], : area.shape[1]]
