"""`Tiler`: decide whether a picture needs tiles, and detect in them.

Every picture is first seen whole. For a large one, `auto` then scouts: it detects in a few coarse cells, and takes
tiles if those show small animals that the whole view missed. The size of these animals sets the size of the tiles.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uw_perception.core.detections import Detections, box_areas, box_intersections
from uw_perception.core.frames import NANOSECONDS, Picture
from uw_perception.core.overlaps import overlaps, pairs_above
from uw_perception.core.tile_setting import AUTO, TILE_RANGE, fixed_tile
from uw_perception.inference.tiles import seams
from uw_perception.inference.tiles.grid import (
    OVERLAP,
    Network,
    Window,
    cell_windows,
    detect_in,
    tile_windows,
    window_around,
)
from uw_perception.inference.tiles.sizing import PROVENANCE_KEY, SMALL_SIDE, is_large, sides, small_side, tile_for
from uw_perception.networks.model_file import ModelFile

_VIDEO_PIXELS = 4096 * 2304
HOLD_NS = 2 * NANOSECONDS  # how long a choice for a camera's frames stands
_CELL = 3  # a scout's cell is at most this many times the network's input
_SEEN, _SURE, _CERTAIN = 0.25, 0.5, 0.7  # scores; they are fixed, so that the user's confidence changes no choice
_MIN_EVIDENCE = 2.0  # as many `_CERTAIN` animals that only the scout found
_MIN_GAIN = 0.15  # of the animals in the whole view
_UNSEEN_SIDE = 0.8  # where the scout's animals are near its limit, it has missed smaller ones
_MANY_SIGNS = 3
_CLOSE_UPS = 4  # of the best signs of small animals, where the scout's evidence falls short
_MIN_ZOOM = 1.5
_PLENTY = 3 * SMALL_SIDE  # the sides of a whole view's animals must add up to this, to speak for the picture
_REMEMBERED_SIZES = 64


class Shot(NamedTuple):
    """A picture to detect in.

    Attributes:
        time_ns: When a camera took it, or None for a still, which has nothing to do with the one before.
        in_full: Decodes it again with all its pixels, if `picture` has fewer and tiles need them.
    """

    picture: Picture
    time_ns: int | None = None
    in_full: Callable[[], Picture] | None = None


class Tiled(NamedTuple):
    """A picture's boxes, the side of its tiles or None if it had none, and the picture in the most detail decoded."""

    detections: Detections
    tile: int | None
    picture: Picture


class _View(enum.Enum):
    """What a picture shows when it is seen whole."""

    LARGE_ANIMALS = enum.auto()
    SMALL_ANIMALS = enum.auto()
    LITTLE = enum.auto()


@dataclass(frozen=True)
class _Choice:
    tile: int | None
    view: _View
    time_ns: int | None

    def stands(self, view: _View, time_ns: int | None) -> bool:
        """Whether it serves a later frame: one soon after, in which nothing speaks against it."""
        if time_ns is None or self.time_ns is None or not 0 <= time_ns - self.time_ns < HOLD_NS:
            return False
        return view == self.view or view != (_View.LARGE_ANIMALS if self.tile else _View.SMALL_ANIMALS)


@dataclass(frozen=True)
class Tiling:
    """The `tiles` setting, with what else decides where a model's tiles lie."""

    setting: str
    image_size: int
    trained_tile: int | None = None

    @classmethod
    def for_model(cls, model: ModelFile, setting: str, image_size: int) -> Tiling:
        tile = model.provenance.get(PROVENANCE_KEY)
        usable = type(tile) is int and TILE_RANGE[0] <= tile <= TILE_RANGE[1]
        return cls(setting, image_size, round(tile * image_size / model.image_size) if usable and tile else None)

    def chooses(self, size_wh: tuple[int, int]) -> bool:
        """Whether it is left to the content of a picture of this size."""
        trained = self.trained_tile is not None and max(size_wh) >= _MIN_ZOOM * self.trained_tile
        return self.setting == AUTO and (trained or is_large(size_wh, self.image_size))

    def applies(self, size_wh: tuple[int, int]) -> bool:
        """Whether a picture of this size may get tiles."""
        return self.chooses(size_wh) or fixed_tile(self.setting, size_wh) is not None

    def cells(self, size_wh: tuple[int, int]) -> list[Window]:
        """Where to scout. A model that was trained on tiles knows animals down to half their size there."""
        longest = min(math.ceil(max(size_wh) / 2), _CELL * self.image_size, 2 * (self.trained_tile or max(size_wh)))
        return cell_windows(size_wh, longest)

    def part_sizes(self, size_wh: tuple[int, int]) -> list[tuple[int, int]]:
        """The shapes in which parts of such a picture usually reach the network."""
        if tile := fixed_tile(self.setting, size_wh):
            return [tile_windows(size_wh, tile)[0][2:]]
        return [self.cells(size_wh)[0][2:], (self.image_size,) * 2] if self.chooses(size_wh) else []


def _is_photograph(size_wh: tuple[int, int]) -> bool:
    """Whether a picture is larger than 4K video. Finding its animals then matters more than speed."""
    return size_wh[0] * size_wh[1] > _VIDEO_PIXELS


def _evidence(found: Detections) -> float:
    """How many animals the whole view missed, where a doubtful one counts for a part of one."""
    return float(((found.scores[found.data["missed"]] - _SURE) / (_CERTAIN - _SURE)).clip(0, 1).sum())


def _has_many_signs(found: Detections) -> bool:
    """Whether there may be animals that are too small even for this view to be sure of."""
    return bool(np.count_nonzero(found.scores[found.data["missed"]] > _SEEN) >= _MANY_SIGNS)


class _Search:
    """The passes of the network over one picture."""

    def __init__(self, tiling: Tiling, network: Network, shot: Shot, whole: Detections) -> None:
        self._tiling, self._network, self._whole = tiling, network, whole
        self.picture, self._in_full = shot.picture, None if shot.picture.is_whole else shot.in_full
        self._size_wh = shot.picture.size_wh
        self._small = SMALL_SIDE * max(self._size_wh) / tiling.image_size  # in the picture's pixels

    def _detailed(self) -> Picture:
        if self._in_full:
            self.picture, self._in_full = self._in_full(), None
        return self.picture

    def view(self) -> _View:
        found = sides(self._whole)
        sure = found[self._whole.scores > _SURE]
        if np.count_nonzero(found < self._small) > max(2, 2 * int(np.count_nonzero(sure >= self._small))):
            return _View.SMALL_ANIMALS
        plenty = sure.sum() >= _PLENTY * self._small / SMALL_SIDE and np.median(sure) >= self._small
        return _View.LARGE_ANIMALS if plenty else _View.LITTLE

    def _look(self, windows: list[Window]) -> Detections:
        """The boxes in these windows. Their `missed` marks the small ones that the whole view lacks."""
        found = detect_in(self._network, self._detailed(), windows)[0]
        missed = sides(found) < self._small
        missed[pairs_above(found.xyxy, self._whole.xyxy[self._whole.scores > _SEEN], 0.3)[0]] = False
        for part, _, shared in overlaps(found.xyxy, self._whole.xyxy[self._whole.scores > _SURE]):
            missed[part[shared > box_areas(found.xyxy[part]) / 2]] = False  # such as what a window's edge cuts off
        return found.with_data(missed=missed)[found.scores > seams.WEAK]

    def glance(self) -> bool:
        """Whether the one cell with the most faint signs of small animals has any that the whole view missed."""
        cells, faint = self._tiling.cells(self._size_wh), self._whole[sides(self._whole) < self._small]
        signs = np.zeros(len(cells))
        cell, box, _ = pairs_above(np.array(cells, np.float32), faint.xyxy, 1e-12)
        np.add.at(signs, cell, faint.scores[box] * (faint.scores[box] > seams.WEAK))
        best = len(cells) - 1 - signs[::-1].argmax()  # of equals the last, as the seabed is at the bottom
        found = self._look([cells[best]])
        return _evidence(found) > 0 or _has_many_signs(found)

    def _tile_for(self, animal_side: float) -> int:
        """The tile for such animals, but no coarser than the scout that found them."""
        cell = max(self._tiling.cells(self._size_wh)[0][2:])
        halves = math.ceil(max(self._size_wh) / (2 - OVERLAP))  # two of these span the picture
        return min(tile_for(animal_side, self._tiling.image_size), halves, round(cell / (1 - OVERLAP)))

    def _close_ups(self, scouted: Detections) -> list[Window]:
        """Tiles around the best of the boxes that only the scout has."""
        signs, windows = scouted[scouted.data["missed"]], list[Window]()
        while len(signs) and len(windows) < _CLOSE_UPS:
            best = signs[int(signs.scores.argmax())]
            centre = best.xyxy.reshape(2, 2).mean(0).tolist()
            windows.append(window_around(centre, self._size_wh, self._tile_for(small_side(sides(best)))))
            signs = signs[box_intersections(np.array(windows[-1:], np.float32), signs.xyxy)[0] == 0]
        return windows

    def scout(self) -> int | None:
        """The tile that the picture needs, if any."""
        cells = self._tiling.cells(self._size_wh)
        found = self._look(cells)
        needed = max(_MIN_EVIDENCE, _MIN_GAIN * np.count_nonzero(self._whole.scores > _SURE))
        if _evidence(found) < needed:
            return self._from_close_by(found, needed)
        side = small_side(sides(found[found.scores > _SURE]))
        sees_all = side * self._tiling.image_size / max(cells[0][2:]) >= SMALL_SIDE
        return self._tile_for(side if sees_all else _UNSEEN_SIDE * side)

    def _from_close_by(self, scouted: Detections, needed: float) -> int | None:
        """Settle the scout's doubt with close-ups. In a photograph, one animal that they confirm will do."""
        is_photograph = _is_photograph(self._size_wh)
        if not (is_photograph or _has_many_signs(scouted)) or not (windows := self._close_ups(scouted)):
            return None
        found = self._look(windows)
        best = found.scores[found.data["missed"]].max(initial=0)
        has_animals = (self._whole.scores > _CERTAIN).any()  # or else tiles may add only false boxes
        confirmed = best > (_SURE if has_animals else _CERTAIN) if is_photograph else _evidence(found) >= needed
        return self._tile_for(small_side(sides(found[found.scores > _SURE]))) if confirmed else None

    def tiled(self, tile: int) -> Detections:
        windows = tile_windows(self._size_wh, tile)
        return seams.join(*detect_in(self._network, self._detailed(), windows), windows, self._whole)

    def finer(self, tile: int, found: Detections) -> int | None:
        """A smaller tile, if the animals that these show are still too small. A scout sees only the largest."""
        sure = sides(found[found.scores > _SURE])
        if not len(sure) or small_side(sure) * self._tiling.image_size / tile >= SMALL_SIDE:
            return None
        smaller = tile_for(small_side(sure), self._tiling.image_size)
        return smaller if smaller < tile else None


class Tiler:
    """Detects in tiles where they are needed. It remembers its last choice for each size, so a camera needs its own."""

    def __init__(self) -> None:
        self._tiling: Tiling | None = None
        self._last: dict[tuple[int, int], _Choice] = {}

    def __call__(self, tiling: Tiling, network: Network, shot: Shot, whole: Detections) -> Tiled:
        """Finish a picture that `tiling` applies to, given its boxes when seen whole, down to `seams.WEAK`."""
        search, size_wh = _Search(tiling, network, shot, whole), shot.picture.size_wh
        if tile := fixed_tile(tiling.setting, size_wh):
            return Tiled(search.tiled(tile), tile, search.picture)
        if tiling != self._tiling or len(self._last) > _REMEMBERED_SIZES:
            self._tiling, self._last = tiling, {}
        view, last = search.view(), self._last.get(size_wh)
        if last and last.stands(view, shot.time_ns):
            return Tiled(search.tiled(last.tile) if last.tile else whole, last.tile, search.picture)

        # Frames of video size must stay fast, so once one has needed no tiles, the next need a reason to be scouted.
        is_routine = last and not last.tile and not _is_photograph(size_wh)
        if not is_routine or (view != _View.LARGE_ANIMALS and search.glance()):
            tile = search.scout()
        found = search.tiled(tile) if tile else whole
        while tile and (smaller := search.finer(tile, found)):
            tile, found = smaller, search.tiled(smaller)
        self._last[size_wh] = _Choice(tile, view, shot.time_ns)
        return Tiled(found, tile, search.picture)
