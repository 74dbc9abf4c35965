"""Paint a synthetic seabed with animals on it."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from uw_perception.core.detections import Detections
from uw_perception.core.frames import Image

Sprite = NDArray[np.uint8]  # BGRA
_SIDE = 192
_CENTRE = _SIDE / 2


def _noise(rng: Generator, size_hw: tuple[int, int], grain: int) -> NDArray[np.float32]:
    coarse = rng.standard_normal((size_hw[0] // grain + 2, size_hw[1] // grain + 2), np.float32)
    return np.asarray(cv2.resize(coarse, size_hw[::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def _at(radius: float, angle: float) -> tuple[int, int]:
    return round(_CENTRE + radius * np.cos(angle)), round(_CENTRE + radius * np.sin(angle))


def _holothurian(sprite: Sprite, rng: Generator) -> None:
    heading, bend = rng.uniform(0, np.pi), rng.uniform(-18, 18)
    along, across = np.array([np.cos(heading), np.sin(heading)]), np.array([-np.sin(heading), np.cos(heading)])

    def spine(t: float, side: float = 0) -> list[int]:
        return [round(v) for v in _CENTRE + along * 62 * t + across * (bend * (t * t - 0.5) + side)]

    for t in np.linspace(-1, 1, 40):
        cv2.circle(sprite, spine(t), round(23 - 9 * t * t), (62, 76, 100, 255), -1)
    for t in np.linspace(-1.05, 1.05, 9):
        for side in (-17, -6, 6, 17):
            root = t + rng.normal(0, 0.05)
            cv2.line(sprite, spine(root, side), spine(root * 1.05, side * 1.6), (160, 185, 200, 255), 4)


def _echinus(sprite: Sprite, rng: Generator) -> None:
    for angle in rng.uniform(0, 2 * np.pi, 170):
        cv2.line(sprite, _at(0, 0), _at(rng.uniform(45, 66), angle), (26, 20, 24, 255), 2)
    cv2.circle(sprite, _at(0, 0), 40, (20, 14, 18, 255), -1)


def _scallop(sprite: Sprite, rng: Generator) -> None:
    centre, tilt = _at(0, 0), rng.uniform(-20, 20)
    cv2.ellipse(sprite, (centre[0], centre[1] + 8), (56, 46), tilt, 20, 160, (50, 60, 66, 255), -1)
    cv2.ellipse(sprite, centre, (56, 46), tilt, 0, 360, (150, 168, 180, 255), -1)
    for angle in np.radians(np.linspace(10, 170, 13) + tilt):
        cv2.line(sprite, _at(40, np.radians(tilt - 90)), _at(44, angle), (136, 154, 168, 255), 2)
    cv2.ellipse(sprite, centre, (54, 44), tilt, 15, 165, (215, 228, 235, 255), 4)


def _starfish(sprite: Sprite, rng: Generator) -> None:
    angles = np.linspace(0, 2 * np.pi, 100)
    turn = rng.uniform(0, 2 * np.pi)
    outline = [_at(62 - 29 * abs(np.sin(2.5 * angle)) ** 0.8, angle + turn) for angle in angles]
    cv2.fillPoly(sprite, [np.array(outline)], (185, 125, 70, 255))
    for _ in range(26):
        arm = turn + rng.integers(5) * 2 * np.pi / 5 + rng.normal(0, 0.2)
        cv2.circle(sprite, _at(abs(rng.normal(0, 14)), arm), 4, (70, 130, 250, 255), -1)


_PAINTERS: dict[str, Callable[[Sprite, Generator], None]] = {
    "holothurian": _holothurian,
    "echinus": _echinus,
    "scallop": _scallop,
    "starfish": _starfish,
}
CLASS_NAMES = tuple(_PAINTERS)


def _sand(rng: Generator, size_hw: tuple[int, int]) -> Image:
    shade = 1 + sum(
        _noise(rng, size_hw, grain) * depth for grain, depth in [(220, 0.08), (40, 0.04), (9, 0.04), (3, 0.05)]
    )
    sand = np.asarray(
        cv2.merge([cv2.convertScaleAbs(np.asarray(shade), alpha=level) for level in (125, 142, 152)]), np.uint8
    )
    for x, y, size, tilt, level in rng.random((size_hw[0] * size_hw[1] // 2500, 5)):
        axes = (1 + int(size**4 * 7), 1 + int(size**4 * 4))
        colour = [85 + 110 * level + tint for tint in (0, 12, 18)]
        cv2.ellipse(sand, (int(x * size_hw[1]), int(y * size_hw[0])), axes, tilt * 180, 0, 360, colour, -1)
    return sand


def _place(bed: Image, sprite: Sprite, left: int, top: int) -> list[int]:
    """Blend the sprite and its shadow in, and return its exact box."""
    side = len(sprite)
    patch = bed[top : top + side, left : left + side]
    alpha = sprite[..., 3:].astype(np.float32) / 255
    shadow = cv2.GaussianBlur(np.roll(alpha, side // 30, 0), (0, 0), side / 30)[..., None]
    patch[:] = (patch * (1 - 0.45 * shadow) * (1 - alpha) + sprite[..., :3]).clip(0, 255)
    x, y, width, height = cv2.boundingRect((sprite[..., 3] > 63).astype(np.uint8))
    return [left + x, top + y, left + x + width, top + y + height]


def paint_seabed(
    size_wh: tuple[int, int], *, spacing: int = 220, seed: int = 0, occupied: float = 0.5, smallest: float = 0.45
) -> tuple[Image, Detections]:
    """The seabed in clear water, with an animal in the share `occupied` of the squares of side `spacing`.

    An animal's sprite spans from `smallest` to a quarter more of its square.
    """
    rng = np.random.default_rng(seed)
    bed = _sand(rng, size_wh[::-1])
    boxes, class_ids = [], []
    for top in range(0, size_wh[1] - spacing + 1, spacing):
        for left in range(0, size_wh[0] - spacing + 1, spacing):
            if rng.random() < 1 - occupied:
                continue
            class_ids.append(int(rng.integers(len(CLASS_NAMES))))
            sprite = np.zeros((_SIDE, _SIDE, 4), np.uint8)
            _PAINTERS[CLASS_NAMES[class_ids[-1]]](sprite, rng)
            side = round(spacing * rng.uniform(smallest, smallest + 0.25))
            small = np.asarray(cv2.resize(sprite, (side, side), interpolation=cv2.INTER_AREA), np.uint8)
            dx, dy = rng.integers(0, spacing - side, 2).tolist()
            boxes.append(_place(bed, small, left + dx, top + dy))
    return bed, Detections.of(boxes, class_ids, CLASS_NAMES)
