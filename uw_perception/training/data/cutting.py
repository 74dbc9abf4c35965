"""Cut large pictures of small animals into tiles, as detecting does. The labels decide."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from uw_perception.core.frames import Picture
from uw_perception.core.tile_setting import AUTO, fixed_tile
from uw_perception.datasets.label import Label
from uw_perception.inference.tiles.grid import boxes_in, crop, tile_windows
from uw_perception.inference.tiles.sizing import SMALL_SIDE, is_large, sides, small_side, tile_for
from uw_perception.sources.source import Source, usable_frames
from uw_perception.training.data.samples import Sample, SampleStore

MIN_VISIBLE = 0.25  # of a box, for it to be labelled in a tile
MIN_EMPTY_TILES = 4  # of a training picture, which otherwise gives no more empty tiles than others
_MIN_ZOOM = 2

Size = tuple[int, int]


def tiles_by_size(samples: Sequence[Sample], image_size: int) -> dict[Size, int | None]:
    """For each size of large picture that has boxes, the tile that suits them, or None if they need none."""
    boxes = collections.defaultdict(list)
    for sample in samples:
        if len(sample.label.objects) and is_large(sample.size_wh, image_size):
            boxes[sample.size_wh].append(sides(sample.label.objects))
    tiles: dict[Size, int | None] = {}
    for size_wh, parts in boxes.items():
        side = small_side(np.concatenate(parts))
        tile, is_small = tile_for(side, image_size), side * image_size / max(size_wh) < SMALL_SIDE
        tiles[size_wh] = tile if is_small and _MIN_ZOOM * tile <= max(size_wh) else None
    return tiles


def tile_of(
    sample: Sample, setting: str, image_size: int, by_size: Mapping[Size, int | None], usual: int | None
) -> int | None:
    """A picture's tile: that of its size, or the `usual` one if no box tells. One of large animals stays whole."""
    if setting != AUTO:
        return fixed_tile(setting, sample.size_wh)
    objects, long_side = sample.label.objects, max(sample.size_wh)
    has_large_ones = len(objects) and small_side(sides(objects)) * image_size / long_side >= SMALL_SIDE
    if has_large_ones or not is_large(sample.size_wh, image_size):
        return None
    tile = by_size.get(sample.size_wh, usual)
    return tile if tile and tile < long_side else None


def _pieces(store: SampleStore, sample: Sample, picture: Picture, tile: int, *, training: bool) -> Iterator[Sample]:
    windows, whole = tile_windows(sample.size_wh, tile), sample.label
    objects = [boxes_in(whole.objects, window, MIN_VISIBLE) for window in windows]
    empty = [number for number, boxes in enumerate(objects) if not len(boxes)]
    wanted = max(MIN_EMPTY_TILES, len(windows) - len(empty)) if training else len(empty)
    spare = set(np.random.default_rng(sample.index).permutation(empty)[wanted:].tolist())
    for number, (window, boxes) in enumerate(zip(windows, objects, strict=True)):
        if number not in spare:
            part = crop(picture, window)
            label = Label(whole.origin, boxes, part.size_wh, whole.crowds and boxes_in(whole.crowds, window))
            stored_wh, offset = store.write(part.pixels)
            name = f"{sample.name}@{window[0]},{window[1]}"
            yield replace(
                sample, name=name, label=label, size_wh=part.size_wh, stored_wh=stored_wh, offset=offset, tile=tile
            )
    if training and (sides(whole.objects) > tile / 2).any():  # no tile may show all of such an animal
        yield sample


def cut(
    store: SampleStore, source: Source, samples: Sequence[Sample], tiles: Sequence[int | None], *, training: bool
) -> list[Sample]:
    """The samples, with each that has a tile replaced by its tiles. Those are decoded from the source again."""
    wanted = {sample.index: (sample, tile) for sample, tile in zip(samples, tiles, strict=True) if tile}
    pieces = {}
    for frame, picture in usable_frames(source, lambda one: one.load(None), source.fetch(wanted) if wanted else ()):
        sample, tile = wanted[frame.index]
        pieces[frame.index] = list(_pieces(store, sample, picture, tile, training=training))
    store.flush()
    return [piece for sample in samples for piece in pieces.get(sample.index, [sample])]


def commonest_tile(samples: Sequence[Sample]) -> int | None:
    """The side that most of the tiles among these samples have, if there are any."""
    counts = collections.Counter(sample.tile for sample in samples if sample.tile)
    return max(counts, key=counts.__getitem__, default=None)
