"""Images, frames and their time stamps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
"""A picture of shape (height, width, 3) in BGR order."""
NANOSECONDS = 10**9


class Picture(NamedTuple):
    """A decoded frame, whose pixels may be fewer than the frame's. Boxes always refer to `size_wh`."""

    pixels: Image
    size_wh: tuple[int, int]

    @classmethod
    def of(cls, image: Image) -> Picture:
        return cls(image, (image.shape[1], image.shape[0]))

    @property
    def is_whole(self) -> bool:
        return self.pixels.shape[1::-1] == self.size_wh


@dataclass(frozen=True)
class Frame:
    """One picture, not yet decoded, so that decoding can run on other threads or be skipped.

    Attributes:
        index: Its place in the source, from 0, counting frames that turn out to be broken.
        stamp_ns: The header's stamp in a bag, and otherwise the time from the start.
        name: The file's path within the source; for a bag or video, `frame_name(index, stamp_ns)`.
        load: Decodes it, or raises `FrameError`. Given a long side, it may skip detail beyond that.
        time_ns: When to play it. In a bag this is the time of recording, which runs on where stamps are zero or jump.
        encoded: Returns JPEG or PNG bytes that decode to the same picture, or None if there are none at hand.
    """

    index: int
    stamp_ns: int
    name: str
    load: Callable[[int | None], Picture]
    time_ns: int
    encoded: Callable[[], bytes | None] = lambda: None


def frame_name(index: int, stamp_ns: int) -> str:
    """The name of a frame that has no file, from which its label can find it again."""
    return f"frame_{index:06d}_{stamp_ns}"
