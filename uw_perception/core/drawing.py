"""The palette and the lettering of drawn boxes."""

from __future__ import annotations

import unicodedata

import cv2

from uw_perception.core.frames import Image

Colour = tuple[int, int, int]
# BGR. Warm and bright, since the background is green or blue.
_PALETTE: list[Colour] = [
    (0, 215, 255), (255, 130, 255), (255, 255, 255), (60, 140, 255),
    (255, 230, 130), (170, 170, 255), (130, 255, 220), (255, 180, 190),
]  # fmt: skip
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def class_colour(class_id: int) -> Colour:
    """The BGR colour in which a class is drawn."""
    return _PALETTE[class_id % len(_PALETTE)]


def write_text(image: Image, text: str, left: int, y: int, colour: Colour, *, below: bool = False) -> None:
    """Write black text on a patch of `colour` above or below `y`, moved as needed to stay inside the picture."""
    text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()  # OpenCV 4's font is ASCII
    size = max(0.4, max(image.shape) / 2200)
    weight = max(1, round(size * 1.4))
    (width, height), base = cv2.getTextSize(text, _FONT, size, weight)
    left = max(0, min(left, image.shape[1] - width - 2))
    bottom = min(y + height + base + 1, image.shape[0] - 1) if below else max(y, height + base + 1)
    cv2.rectangle(image, (left, bottom - height - base - 1), (left + width + 2, bottom), colour, -1)
    cv2.putText(image, text, (left + 1, bottom - base), _FONT, size, (0, 0, 0), weight, cv2.LINE_AA)
