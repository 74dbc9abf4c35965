"""The random choices of augmentation, and what they do to the labels.

This runs on the host, where it costs a millisecond beside the device's work, and where the number of labels is known,
so that none is ever cut off to fit a shape. `transforms` then moves the pixels to match.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from uw_perception.imaging.water import ATTENUATION, VEIL
from uw_perception.training.augment import clutter
from uw_perception.training.data.samples import Sample
from uw_perception.training.recipe import Recipe

Floats = NDArray[np.float32]

TILES = 4
MIN_SIDE, MIN_VISIBLE = 2, 0.1
SPRITES = 4  # in each cluttered picture, unless they would hide an animal
MAX_HIDDEN = 0.3
_SMALLEST_SPRITE = 0.05  # of the canvas's long side, which the largest span
_GREY_SHARE = 0.25
_SIDES = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])  # of the mosaic's centre, in x and y


class AugmentationParameters(NamedTuple):
    """One batch of B pictures. The first `watered` go under water, and the last `mixed` have the first blended in.

    The last `turned` change their hue, and the last `cluttered` get sprites.

    Attributes:
        centres: (B, 2) where the four tiles meet; beyond the picture when it shows only the first.
        tiles: (B, 4, 3, 2) the gain and offset from picture to tile pixels, and the tile's size, each as x and y.
        colour: (B, 4) saturation, then the gains of red, green and blue.
        water: (watered, 8) absorption and veil in red, green and blue, then scattering and blur.
        mixing: (mixed,) the share of the blended picture.
        hue: (turned, 3, 3) a matrix for red, green and blue.
        sprites: (SPRITES, cluttered, 8) which sprite, its haze, and the 2×3 matrix from canvas pixels to its -1 to 1.
        known: (B, 4, classes) 0 where a tile may show a class without labels, else 1. It is empty if none may.
        labels: (N, 6) picture, class and box, padded with zeros.
    """

    centres: Floats
    tiles: Floats
    colour: Floats
    water: Floats
    mixing: Floats
    hue: Floats
    sprites: Floats
    known: Floats
    labels: Floats


def _visible(
    xyxy: NDArray[np.float64], canvas_wh: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    seen = xyxy.clip(0, np.tile(canvas_wh, 2))
    size = seen[:, 2:] - seen[:, :2]
    return seen, (size >= MIN_SIDE).all(1) & (size.prod(1) > MIN_VISIBLE * (xyxy[:, 2:] - xyxy[:, :2]).prod(1))


def _padded(labels: NDArray[np.float64]) -> NDArray[np.float64]:
    """The labels padded to one of a few lengths, each of which gets its own CUDA graph."""
    length = 32
    while length < len(labels):
        length = length * 3 // 2
    return np.pad(labels, [(0, length - len(labels)), (0, 0)])


def _water(rng: Generator, count: int) -> NDArray[np.float64]:
    absorption = rng.uniform(0, 2, (count, 1)) * ATTENUATION * rng.uniform(0.5, 1.5, (count, 3))
    veil = rng.uniform(0.6, 1.4, (count, 3)) * VEIL
    return np.hstack([absorption, veil, rng.uniform(0, [0.7, 1.5], (count, 2))])


def _hue(rng: Generator, count: int) -> NDArray[np.float64]:
    """Turns about the grey axis by any angle. Some take all colour away."""
    angle, coloured = rng.uniform(0, 2 * np.pi, (count, 1, 1)), rng.random((count, 1, 1)) > _GREY_SHARE
    across = np.cross(np.eye(3), np.full(3, 3**-0.5))
    return np.asarray(1 / 3 + coloured * (np.cos(angle) * (np.eye(3) - 1 / 3) + np.sin(angle) * across))


def _sprites(
    rng: Generator, pictures: range, labels: NDArray[np.float64], canvas_wh: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Scatter sprites over a batch's last pictures. One that would hide an animal is put outside the picture."""
    shape = (SPRITES, len(pictures))
    number, centre = rng.integers(clutter.COUNT, size=shape), rng.random((*shape, 2)) * canvas_wh
    sparse = number >= clutter.FIRST_SPARSE
    half = (_SMALLEST_SPRITE ** rng.random(shape)).clip(0.15 * sparse) * canvas_wh.max() / 2
    angle = rng.uniform(0, 2 * np.pi, shape) * (number < clutter.FIRST_UPRIGHT)
    cos, sin = np.cos(angle), np.sin(angle)
    own = labels[labels[:, 0] >= pictures.start]
    picture, low, high = own[:, 0].astype(int) - pictures.start, own[:, 2:4], own[:, 4:]
    reach = (half * (abs(cos) + abs(sin)))[:, picture, None]
    overlap = np.minimum(high, centre[:, picture] + reach) - np.maximum(low, centre[:, picture] - reach)
    layer, label = np.nonzero((overlap.clip(0).prod(2) > MAX_HIDDEN * (high - low).prod(1)) & ~sparse[:, picture])
    centre[layer, picture[label]] = -2 * canvas_wh.max()
    turn = np.stack([cos, sin, -sin, cos], 2).reshape(*shape, 2, 2) / half[..., None, None]
    matrix = np.concatenate([turn, -turn @ centre[..., None]], 3).reshape(*shape, 6)
    return np.dstack([number, rng.uniform(0, 0.6, shape) * ~sparse, matrix])


def draw_parameters(
    samples: Sequence[Sample],
    recipe: Recipe,
    rng: Generator,
    *,
    image_size: int,
    canvas_hw: tuple[int, int],
    mosaic: bool,
    partly_labelled: bool = False,
) -> AugmentationParameters:
    """Draw one batch's augmentation at random, and move its labels to match.

    `samples` holds four for each picture. Without `mosaic` only the first of each four shows, and none is mixed.
    """
    batch, canvas = len(samples) // TILES, np.array(canvas_hw[::-1], float)
    stored = np.array([sample.stored_wh for sample in samples], float).reshape(batch, TILES, 2)
    zoom = rng.uniform(*recipe.scale, (batch, 1)) * np.column_stack(
        [np.ones(batch), rng.uniform(*recipe.aspect, batch)]
    )
    extent = stored / stored.max(2, keepdims=True) * image_size * zoom[:, None]
    middle = canvas * (0.5 + rng.uniform(-recipe.translate, recipe.translate, (batch, 2)))
    if mosaic:
        centres = middle + rng.uniform(-0.5, 0.5, (batch, 2)) * canvas * zoom
        corner = centres[:, None] + (_SIDES - 1) * extent
    else:
        centres, corner = np.tile(canvas + 1, (batch, 1)), middle[:, None] - extent / 2
    flipped = rng.random((batch, TILES, 2)) < (recipe.flip_horizontal, recipe.flip_vertical)
    origin, span = corner + flipped * extent, np.where(flipped, -extent, extent)

    shown = [tile for tile in range(len(samples)) if mosaic or tile % TILES == 0]
    tile_of = np.repeat(shown, [len(samples[tile].fractions) for tile in shown])
    fractions = np.concatenate([samples[tile].fractions for tile in shown]).reshape(-1, 2, 2)
    corners = origin.reshape(-1, 1, 2)[tile_of] + span.reshape(-1, 1, 2)[tile_of] * fractions
    xyxy, kept = _visible(np.sort(corners, 1).reshape(-1, 4), canvas)
    class_ids = np.concatenate([samples[tile].label.objects.class_ids for tile in shown])
    labels = np.column_stack([tile_of // TILES, class_ids, xyxy])[kept]

    mixed = min(round(batch * recipe.mixup), batch // 2)
    if mosaic:
        blended = labels[labels[:, 0] < mixed]
        blended[:, 0] += batch - mixed
        labels = np.vstack([labels, blended])
    known = np.ones((batch, TILES, len(samples[0].label.objects.names) * partly_labelled))
    for tile, sample in enumerate(samples):
        known[tile // TILES, tile % TILES, list(sample.unknown) * partly_labelled] = 0
    if mosaic and mixed:
        known[-mixed:] *= known[:mixed].min(1, keepdims=True)
    gains = (1 + rng.uniform(-recipe.gain, recipe.gain, (batch, 1))) * (
        1 + rng.uniform(-recipe.tint, recipe.tint, (batch, 3))
    )
    parts = (
        centres,
        np.stack([stored / span, -origin * stored / span, stored], 2),
        np.hstack([1 + rng.uniform(-recipe.saturation, recipe.saturation, (batch, 1)), gains]),
        _water(rng, round(batch * recipe.water)),
        rng.beta(32, 32, mixed) * mosaic,
        _hue(rng, round(batch * recipe.hue)),
        _sprites(rng, range(batch - round(batch * recipe.clutter), batch), np.asarray(labels, np.float64), canvas),
        known,
        _padded(np.asarray(labels, np.float64)),
    )
    return AugmentationParameters(*(np.ascontiguousarray(part, np.float32) for part in parts))
