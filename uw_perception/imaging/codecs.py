"""JPEG, PNG and the like, to and from arrays."""

from __future__ import annotations

import io
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.Image import DecompressionBombError
from PIL.Image import open as open_image  # bound now: Ultralytics later replaces it with one that wants pip

from uw_perception.core.errors import FrameError
from uw_perception.core.frames import Image, Picture

MAX_PIXELS = 80_000_000  # 8K video has 33 million
_EXIF_ORIENTATION = 0x112
_REDUCED = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}


class Probe(NamedTuple):
    """What an image file's header says."""

    format: str
    stored_wh: tuple[int, int]
    orientation: int


def check_size(width: int, height: int) -> None:
    """Raise `FrameError` for an image that is empty or past the limit."""
    if not 0 < width * height <= MAX_PIXELS:
        raise FrameError(f"The image claims to be {width}×{height}; the limit is 1 to {MAX_PIXELS:,} pixels.")


def probe(data: Any) -> Probe:
    """Read the header only, so that an absurd size is refused before any memory is spent on it."""
    try:
        with open_image(io.BytesIO(data), formats=("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")) as opened:
            check_size(*opened.size)
            exif = opened.getexif() if "exif" in opened.info else {}
            kind = "JPEG" if opened.format == "MPO" else str(opened.format)
            return Probe(kind, opened.size, exif.get(_EXIF_ORIENTATION, 1))
    except DecompressionBombError as error:
        raise FrameError(f"The image claims more than the limit of {MAX_PIXELS:,} pixels.") from error
    except (ImportError, OSError, SyntaxError, ValueError) as error:
        raise FrameError("The data is not a JPEG, PNG, BMP, TIFF, WebP or PPM image.") from error


def to_8_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale samples to 8 bits.

    16-bit samples are taken to have the fewest of 10, 12, 14 and 16 bits that hold the frame's brightest.
    """
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind != "u" or samples.itemsize != 2:
        raise FrameError(f"Samples of type {samples.dtype} are not supported; use 8 or 16 bits.")
    samples = np.require(samples, np.uint16, ["C", "A"])
    brightest = int(samples.max())
    bits = next(bits for bits in (10, 12, 14, 16) if brightest < 2**bits)
    return np.asarray(cv2.convertScaleAbs(samples, alpha=255 / (2**bits - 1)), np.uint8)


def decode(data: Any, *, upright: bool, long_side: int | None = None) -> Picture:
    """Decode to BGR.

    Args:
        data: The file's bytes.
        upright: Apply the EXIF orientation.
        long_side: Lets a JPEG be decoded at 1/2, 1/4 or 1/8 size, several times faster, while it stays this large.
    """
    header = probe(data)
    flags, factor = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH, 1
    if long_side and header.format == "JPEG" and not upright:
        factor = next((n for n in _REDUCED if max(header.stored_wh) >= n * long_side), 1)
        flags = _REDUCED.get(factor, flags)
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION))
    except cv2.error:
        pixels = None
    if pixels is None:
        raise FrameError(f"The {header.format} data is damaged or cut short.")
    image = to_8_bits(pixels)
    return Picture.of(image) if factor == 1 else Picture(image, header.stored_wh)


def encode_jpeg(image: Image, quality: int = 90) -> bytes:
    """A BGR image as the bytes of a JPEG file."""
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
