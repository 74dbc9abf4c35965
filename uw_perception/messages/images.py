"""`Image` and `CompressedImage`, rclpy's or rosbags', to and from BGR arrays."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from uw_perception.core.errors import FrameError
from uw_perception.core.frames import Image, Picture
from uw_perception.imaging import codecs
from uw_perception.imaging.white_level import Whiteness, own_white, to_8_bits
from uw_perception.messages.layouts import COMPRESSED_IMAGE, IMAGE, typestore

# OpenCV names a Bayer pattern by its second row, and ROS by its first.
_FAMILIES = {
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    "mono": (1, cv2.COLOR_GRAY2BGR),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
}
# Encoding: bytes a sample, samples a pixel, conversion.
_PACKED = {f"{family}{8 * size}": (size, *rest) for family, rest in _FAMILIES.items() for size in (1, 2)}
_PACKED |= {"uyvy": (1, 2, cv2.COLOR_YUV2BGR_UYVY), "yuyv": (1, 2, cv2.COLOR_YUV2BGR_YUY2)}
_ALIASES = {
    "8uc1": "mono8", "8uc3": "bgr8", "8uc4": "bgra8", "16uc3": "bgr16", "16uc4": "bgra16",
    "yuv422": "uyvy", "yuv422_yuy2": "yuyv",
}  # fmt: skip
_SEMI_PLANAR = {"nv12": cv2.COLOR_YUV2BGR_NV12, "nv21": cv2.COLOR_YUV2BGR_NV21, "nv24": None}
_DEPTH = ("16uc1", "32fc1", "64fc1")
_DEPTH_UNITS = {"16uc1": ("u2", 0.001), "mono16": ("u2", 0.001), "32fc1": ("f4", 1.0)}
# Limited-range BT.601, as in OpenCV's other YUV conversions.
_YUV_GAINS = np.array([[1.164, 2.018, 0], [1.164, -0.391, -0.813], [1.164, 0, 1.596]])
_YUV_TO_BGR = np.column_stack([_YUV_GAINS, _YUV_GAINS @ (-16, -128, -128)])


def encoding_of(message: Any) -> str:
    """What a camera's message says of its data, in a field whose name depends on its type."""
    return str(message.format if hasattr(message, "format") else message.encoding)


def is_depth(message: Any) -> bool:
    """Whether an image message holds ranges rather than a picture."""
    text = encoding_of(message).lower()
    return text.partition(";")[0].strip() in _DEPTH or "compresseddepth" in text


def _rows(data: NDArray[np.uint8], count: int, row_bytes: int, step: int) -> NDArray[np.uint8]:
    """A (count, row_bytes) view that leaves out each row's padding."""
    if step < row_bytes:
        raise FrameError(f"The step is {step} bytes, but a row needs {row_bytes}.")
    if len(data) < step * (count - 1) + row_bytes:
        raise FrameError(f"The buffer has {len(data)} bytes, but {count} rows of {step} need {step * count}.")
    return np.ndarray((count, row_bytes), np.uint8, data.data, strides=(step, 1))


def _semi_planar(data: NDArray[np.uint8], encoding: str, width: int, height: int, step: int) -> Any:
    conversion = _SEMI_PLANAR[encoding]
    rows = height * 3 if conversion is None else height * 3 // 2
    if len(data) == rows * width:
        step = width  # drivers disagree on whether the step counts the colour plane
    if conversion is not None:
        if width % 2 or height % 2:
            raise FrameError(f"An {encoding} image must have an even size, not {width}×{height}.")
        return cv2.cvtColor(_rows(data, rows, width, step), conversion)
    luma = _rows(data, height, width, step)
    chroma = _rows(data[height * step :], height, 2 * width, 2 * step).reshape(height, width, 2)
    return cv2.transform(np.dstack([luma, chroma]), _YUV_TO_BGR)


def _raw(message: Any, white: Whiteness) -> Any:
    encoding = message.encoding.strip().lower()
    encoding = _ALIASES.get(encoding, encoding)
    width, height = message.width, message.height
    if encoding not in _PACKED and encoding not in _SEMI_PLANAR:
        raise FrameError(f"The encoding {message.encoding!r:.40} is unknown. Publish RGB, BGR, mono, Bayer or YUV.")
    codecs.check_size(width, height)
    data = np.frombuffer(message.data, np.uint8)
    if encoding in _SEMI_PLANAR:
        return _semi_planar(data, encoding, width, height, message.step or width)
    size, channels, conversion = _PACKED[encoding]
    if channels == 2 and width % 2:
        raise FrameError(f"A {encoding} image must have an even width, not {width}.")
    row_bytes = width * channels * size
    rows: NDArray[Any] = _rows(data, height, row_bytes, message.step or row_bytes)
    if size == 2:
        rows = to_8_bits(np.ascontiguousarray(rows).view(">u2" if message.is_bigendian else "<u2"), white)
    pixels = rows.reshape(height, width, channels)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def _compressed(message: Any, long_side: int | None, white: Whiteness) -> Picture:
    source, _, codec = (part.strip() for part in encoding_of(message).lower().partition(";"))
    if source.startswith("bayer_") and source in _PACKED and "bgr" not in codec:  # the mosaic was compressed as grey
        mosaic = codecs.decode(message.data, upright=False, white=white).pixels[..., 0]
        return Picture.of(np.asarray(cv2.cvtColor(mosaic, _PACKED[source][2] or 0), np.uint8))
    return codecs.decode(message.data, upright=False, long_side=long_side, white=white)


def decode_message(message: Any, long_side: int | None = None, white: Whiteness = own_white) -> Picture:
    """The picture in a message, which may be a view of its data. See `codecs.decode` for the options."""
    if is_depth(message):
        raise FrameError(
            f"This is a depth image ({encoding_of(message)}), not a camera picture. Choose the colour topic."
        )
    try:
        return Picture.of(_raw(message, white)) if hasattr(message, "step") else _compressed(message, long_side, white)
    except cv2.error as error:
        raise FrameError(f"OpenCV cannot convert the image: {error.err}") from error


def decode_depth(message: Any) -> tuple[NDArray[Any], float]:
    """A depth `Image`'s samples, and the metres in one unit of them."""
    if (encoding := message.encoding.lower()) not in _DEPTH_UNITS:
        raise FrameError(f"A depth image must be 16UC1 or 32FC1, not {message.encoding!r:.40}.")
    codecs.check_size(message.width, message.height)
    code, unit = _DEPTH_UNITS[encoding]
    dtype = np.dtype((">" if message.is_bigendian else "<") + code)
    rows = _rows(np.frombuffer(message.data, np.uint8), message.height, message.width * dtype.itemsize, message.step)
    return np.ascontiguousarray(rows).view(dtype), unit


def image_message(image: Image, header: Any) -> Any:
    """A BGR image as a `bgr8` message."""
    height, width = image.shape[:2]
    return typestore().types[IMAGE](header, height, width, "bgr8", 0, 3 * width, np.ascontiguousarray(image).ravel())


def compressed_message(data: bytes, header: Any) -> Any:
    """Wrap a JPEG or PNG file's bytes."""
    codec = "png" if data.startswith(b"\x89PNG") else "jpeg"
    return typestore().types[COMPRESSED_IMAGE](header, f"bgr8; {codec} compressed bgr8", np.frombuffer(data, np.uint8))
