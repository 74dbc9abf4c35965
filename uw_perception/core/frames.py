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
FRAME_ID = "camera"  # for sources that name none


class Picture(NamedTuple):
    """A decoded frame. Boxes always refer to `size_wh`, the size at which the frame is stored.

    `pixels` always have the true shape. They may be fewer than are stored or, where those are not square, more.
    """

    pixels: Image
    size_wh: tuple[int, int]

    @classmethod
    def of(cls, image: Image) -> Picture:
        return cls(image, (image.shape[1], image.shape[0]))

    @property
    def is_whole(self) -> bool:
        return self.pixels.shape[1] >= self.size_wh[0] and self.pixels.shape[0] >= self.size_wh[1]

    @property
    def shape_wh(self) -> tuple[int, int]:
        """A size with the true shape: `size_wh`, unless the stored pixels are not square."""
        (height, width), (stored_width, stored_height) = self.pixels.shape[:2], self.size_wh
        only_rounded = abs(width * stored_height - height * stored_width) <= max(self.size_wh)
        return self.size_wh if only_rounded else (width, height)


@dataclass(frozen=True)
class Frame:
    """One picture, not yet decoded, so that decoding can run on other threads or be skipped.

    Attributes:
        index: Its place in the source, from 0, counting frames that turn out to be broken. This identifies it.
        stamp_ns: The header's stamp in a bag, which may be zero or repeated, and otherwise the time from the start.
        name: The file's path within the source; for a bag or video, `frame_name(index, stamp_ns)`.
        load: Decodes it, or raises `FrameError`. Given a long side, it may skip detail beyond that.
        time_ns: Its place on the source's `Timeline`, which always rises.
        encoded: Returns JPEG or PNG bytes that decode to the same picture, or None if there are none at hand.
        recorded_ns: In a bag, the time of recording, which all of its topics share.
        frame_id: The camera's frame in tf.
    """

    index: int
    stamp_ns: int
    name: str
    load: Callable[[int | None], Picture]
    time_ns: int
    encoded: Callable[[], bytes | None] = lambda: None
    recorded_ns: int | None = None
    frame_id: str = FRAME_ID


def frame_name(index: int, stamp_ns: int) -> str:
    """The name of a frame that has no file, from which its label can find it again."""
    return f"frame_{index:06d}_{stamp_ns}"
