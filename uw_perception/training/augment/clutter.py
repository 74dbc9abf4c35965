"""Drawn things that a vehicle's camera sees and that are no animals: gear, litter, lamps, snow and burnt-in text.

Labelled sets seldom show them, so a model that has not been shown them takes them for its nearest class.
"""

from __future__ import annotations

import functools
import string
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Sprite = NDArray[np.float32]  # RGBA from 0 to 1, with the colour multiplied by the opacity

SIDE, EACH = 160, 96
_WORDS = ("DEPTH", "ALT", "HDG", "TEMP", "REC", "CAM", "DIVE", "LAT", "LON", "m", "N", "E")
_Y, _X = (np.indices((SIDE, SIDE), np.float32) + 0.5) * 2 / SIDE - 1


def _paint(rng: Generator) -> tuple[float, ...]:
    """An opaque colour, most often near a grey, as metal and mud are."""
    grey = rng.choice([rng.uniform(0, 0.15), rng.uniform(), rng.uniform(0.8, 1)])
    return (*(grey + (rng.random(3) - grey) * rng.random() ** 2).tolist(), 1.0)


def _points(rng: Generator, count: int, margin: int = 12) -> NDArray[np.int32]:
    return rng.integers(margin, SIDE - margin, (count, 2), np.int32)


def _field(rng: Generator, cells: int) -> NDArray[np.float32]:
    coarse = rng.standard_normal((cells, cells), np.float32)
    return np.asarray(cv2.resize(coarse, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC), np.float32)


def _lit(sprite: Sprite, rng: Generator) -> None:
    """Round a flat shape off, light it from one side, and stain it."""
    height = np.sqrt(cv2.distanceTransform((sprite[..., 3] > 0.5).astype(np.uint8), cv2.DIST_L2, 3))
    height += _field(rng, int(rng.integers(6, 30))) * rng.uniform(0, 0.5)
    slope = np.tensordot(rng.normal(0, 1, 2), np.gradient(cv2.GaussianBlur(height, (0, 0), 1.5)), 1)
    light = 1 + slope + 0.2 * rng.random() * (_field(rng, 5) + _field(rng, 60))
    sprite[..., :3] = sprite[..., :3] * light[..., None] + ((slope - 0.3).clip(0) * sprite[..., 3])[..., None]


def _hardware(sprite: Sprite, rng: Generator) -> None:
    """Plates, arms and pipes, with bolts and holes."""
    for _ in range(rng.integers(1, 6)):
        start, end = _points(rng, 2, 22)
        if rng.random() < 0.5:
            cv2.line(sprite, start.tolist(), end.tolist(), _paint(rng), int(rng.integers(4, 40)))
        else:
            cv2.fillConvexPoly(sprite, cv2.convexHull(_points(rng, int(rng.integers(3, 7)))), _paint(rng))
        radius, paint = int(rng.integers(2, 14)), _paint(rng)
        for x, y in np.linspace(start, end, rng.integers(0, 6)).astype(int).tolist():
            cv2.circle(sprite, (x, y), radius, paint, int(rng.choice([-1, 2, 4])))
    _lit(sprite, rng)


def _rope(sprite: Sprite, rng: Generator) -> None:
    """A cable, a laid rope, or a tangle of line."""
    width, paints, lay = int(rng.integers(1, 8)), (_paint(rng), _paint(rng)), rng.choice([3, 6, 400])
    along = np.linspace(0, 1, 400)[:, None]
    for _ in range(rng.integers(1, 4)):
        waves = np.sin(along[..., None] * rng.uniform(1, 9, (2, 2)) + rng.uniform(0, 7, (2, 2))).mean(2)
        for step, point in enumerate((SIDE / 2 + waves * (SIDE / 2 - 9)).astype(int).tolist()):
            cv2.circle(sprite, point, width, paints[step // lay % 2], -1)
    _lit(sprite, rng)


def _net(sprite: Sprite, rng: Generator) -> None:
    """Netting, or the mesh of a basket."""
    pitch, sag = rng.uniform(0.08, 0.4), _field(rng, 4) * rng.uniform(0, 0.1)
    threads = np.minimum((_X + sag) / pitch % 1, (_Y + sag.T) / pitch % 1) < rng.uniform(0.1, 0.6)
    sprite[threads & (np.hypot(_X, _Y) + 0.15 * _field(rng, 5) < 0.8)] = _paint(rng)
    _lit(sprite, rng)


def _container(sprite: Sprite, rng: Generator) -> None:
    """A bottle or a can, with its label."""
    length, width, neck = rng.uniform(0.6, 0.95), rng.uniform(0.15, 0.5), float(rng.choice([0.35, 1]))
    body = (abs(_X) < length) & (abs(_Y) < width * np.interp(_X, [0.2, 0.55], [1, neck]))
    sprite[body] = _paint(rng)
    for middle in rng.uniform(-length, length, rng.integers(0, 4)):
        sprite[body & (abs(_X - middle) < rng.uniform(0.03, 0.3))] = _paint(rng)
    _lit(sprite, rng)


def _bag(sprite: Sprite, rng: Generator) -> None:
    """A crumpled sheet, some of which lets light through."""
    corners = _points(rng, int(rng.integers(5, 14)))
    corners = corners[np.arctan2(*(corners - corners.mean(0)).T).argsort()]
    paint = np.array(_paint(rng))
    cv2.fillPoly(sprite, [corners], paint.tolist())
    for _ in range(rng.integers(2, 12)):
        fold = corners[rng.choice(len(corners), 3, replace=False)]
        cv2.fillPoly(sprite, [fold], (paint * [*[rng.uniform(0.6, 1.3)] * 3, 1]).tolist())
    _lit(sprite, rng)
    sprite *= min(1, rng.uniform(0.5, 1.5))


def _lamp(sprite: Sprite, rng: Generator) -> None:
    """A lamp's glare, sometimes with rays."""
    radius, angle = np.hypot(_X, _Y * rng.uniform(1, 2)), np.arctan2(_Y, _X)
    rays = 1 + rng.choice([0, 0.4]) * np.cos(angle * rng.integers(4, 12))
    glow = (rng.uniform(0.05, 0.3) * rays / (radius + 0.01)) * (1 - radius).clip(0)
    sprite[:] = glow[..., None] * [*rng.uniform(0.6, 1, 3), 1]


def _open_water(sprite: Sprite, rng: Generator) -> None:
    """Black or evenly lit water, with a lamp or snow in it, or nothing."""
    for draw in (_lamp, _snow):
        if rng.random() < 0.4:
            draw(sprite, rng)
    light = rng.choice([0, 0.1, 0.7]) * (1 + 0.15 * _field(rng, 3))
    sprite[..., :3] += light[..., None] * rng.random(3) * (0.4, 1, 1)
    sprite[..., 3] = 1


def _snow(sprite: Sprite, rng: Generator) -> None:
    """Marine snow and bubbles, sharp or out of focus, still or streaked."""
    streak, largest = rng.integers(-8, 9, 2) * rng.integers(2), rng.integers(2, 8)
    for point in _points(rng, int(rng.integers(4, 60))):
        width = 1 + int(largest * rng.random() ** 4)
        cv2.line(sprite, point.tolist(), (point + streak).tolist(), [rng.uniform(0.3, 1)] * 4, width)


def _laser(sprite: Sprite, rng: Generator) -> None:
    """The dots of a scaling laser, with or without their beams."""
    colour, beams = ((1, 0.15, 0.1, 1), (0.2, 1, 0.3, 1))[rng.integers(2)], rng.integers(2)
    for x, y in _points(rng, int(rng.integers(1, 5)), 30).tolist():
        cv2.line(sprite, (x, y), (x, y + (SIDE - y) * int(beams)), [0.4 * value for value in colour], 1)
        cv2.circle(sprite, (x, y), int(rng.integers(1, 5)), colour, -1)


def _text(sprite: Sprite, rng: Generator) -> None:
    """Burnt-in readings, sometimes outlined."""
    font, size = int(rng.integers(5)), rng.uniform(0.35, 1.1)
    colour = ((1, 1, 1, 1), (1, 1, 0.1, 1), (0.2, 1, 0.2, 1), _paint(rng))[rng.integers(4)]
    ink = np.zeros((SIDE, SIDE), np.uint8)
    for row in range(rng.integers(1, 4)):
        line = "".join([rng.choice(_WORDS + ("",) * 8), *rng.choice(list(string.digits * 2 + " :./-*+"), 12)])
        cv2.putText(ink, line, (2, round(60 + 34 * size * row)), font, size, 255, int(rng.integers(1, 3)), cv2.LINE_AA)
    sprite[:] = ink[..., None] / 255 * colour
    sprite[..., 3] = cv2.dilate(ink, np.ones((rng.choice([1, 3, 15]),) * 2, np.uint8)) / 255


_SOLID = (_hardware, _hardware, _rope, _net, _container, _bag, _lamp, _open_water)
_KINDS: tuple[Callable[[Sprite, Generator], None], ...] = (*_SOLID, _snow, _laser, _text)

COUNT = len(_KINDS) * EACH
FIRST_SPARSE = len(_SOLID) * EACH  # an animal can be seen through those from here on
FIRST_UPRIGHT = COUNT - EACH


@functools.cache
def draw_sprites() -> NDArray[np.uint8]:
    """(COUNT, 4, SIDE, SIDE) RGBA, the same in every run."""
    rng, sprites = np.random.default_rng(0), np.empty((COUNT, 4, SIDE, SIDE), np.uint8)
    for number in range(COUNT):
        sprite = np.zeros((SIDE, SIDE, 4), np.float32)
        _KINDS[number // EACH](sprite, rng)
        soft = cv2.GaussianBlur(sprite.clip(0, 1), (0, 0), 0.4 + 2 * rng.random() ** 3)
        sprites[number] = (np.minimum(soft, soft[..., 3:]) * 255).round().transpose(2, 0, 1)
    return sprites
