"""PyAV's decoded frames as pictures."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

import numpy as np
from av.video.reformatter import VideoReformatter

from uw_perception.core.frames import Picture
from uw_perception.imaging.codecs import check_size

_WIDEST_PIXEL = 4


class _Converters(threading.local):
    """A colour converter for each thread: setting one up for every frame takes longer than the conversion."""

    def __init__(self) -> None:
        self.own = VideoReformatter()


_converters = _Converters()


class VideoFrame(NamedTuple):
    """A decoded frame that is still YUV, with its pixels' width over their height, if the stream gives that."""

    planes: Any
    pixel_aspect: Any

    def load(self, _long_side: int | None = None) -> Picture:
        """The picture, upright. Pixels that are not square are stretched to the true shape."""
        width, height = self.planes.width, self.planes.height
        check_size(width, height)
        aspect = float(self.pixel_aspect or 1)
        aspect = aspect if 1 / _WIDEST_PIXEL <= aspect <= _WIDEST_PIXEL else 1
        true_wh = round(width * max(1, aspect)), round(height / min(1, aspect))
        pixels = _converters.own.reformat(self.planes, *true_wh, format="bgr24").to_ndarray()
        turns = round(self.planes.rotation / 90)
        return Picture(np.ascontiguousarray(np.rot90(pixels, turns)), (height, width) if turns % 2 else (width, height))
