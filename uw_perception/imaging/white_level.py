"""16-bit samples as 8-bit ones. Cameras put 10 to 16 bits in them, and do not say how many."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from uw_perception.core.errors import FrameError
from uw_perception.core.frames import Picture

Samples = NDArray[np.uint16]
Whiteness = Callable[[Samples], float]  # gives the sample that becomes 255
Load = Callable[[int | None], Picture]

RISE_PER_FRAME = 1.02
_BULK_PERCENT, _SAMPLE_STEP = 90, 7
_FAR_DARKER, _FAR_BRIGHTER = 16, 2


def own_white(samples: Samples) -> float:
    """The top of the fewest of 10, 12, 14 and 16 bits that hold a picture's brightest sample."""
    brightest = int(samples.max())
    return next(2**bits - 1 for bits in (10, 12, 14, 16) if brightest < 2**bits)


def to_8_bits(samples: NDArray[Any], white: Whiteness = own_white) -> NDArray[np.uint8]:
    """Scale samples to 8 bits."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind != "u" or samples.itemsize != 2:
        raise FrameError(f"Samples of type {samples.dtype} are not supported; use 8 or 16 bits.")
    samples = np.require(samples, np.uint16, ["C", "A"])
    return np.asarray(cv2.convertScaleAbs(samples, alpha=255 / white(samples)), np.uint8)


class SteadyWhite:
    """The white level of one camera's successive frames.

    It starts at `own_white`, and creeps up to any brighter sample, though never so slowly that a tenth of the picture
    is clipped. It starts again only for a picture of quite another brightness, as after a change of bit depth.
    """

    def __init__(self) -> None:
        self._white = 0.0

    def __call__(self, samples: Samples) -> float:
        brightest = int(samples.max())
        bulk = float(np.percentile(samples[::_SAMPLE_STEP, ::_SAMPLE_STEP], _BULK_PERCENT))
        if not self._white or brightest * _FAR_DARKER <= self._white or bulk > _FAR_BRIGHTER * self._white:
            self._white = own_white(samples)
        else:
            self._white = max(self._white, bulk, min(brightest, self._white * RISE_PER_FRAME))
        return self._white


class RecordedWhites:
    """A `SteadyWhite` for a recording, whose frames are decoded on several threads, and again later.

    On the first reading, frames are decoded at once and in order, until one turns out to have 8 bits.
    """

    def __init__(self) -> None:
        self._steady, self._is_deep = SteadyWhite(), True
        self._levels: dict[int, float] = {}

    def loader(self, index: int, decode: Callable[..., Picture]) -> Load:
        """How to load a frame that `decode(long_side, white=...)` decodes."""
        if self._is_deep and index not in self._levels:
            try:
                picture = decode(None, white=lambda samples: self._levels.setdefault(index, self._steady(samples)))
            except FrameError:
                return decode
            self._is_deep = index in self._levels
            if self._is_deep:
                return lambda _: picture
        return functools.partial(decode, white=lambda _: self._levels[index]) if index in self._levels else decode
