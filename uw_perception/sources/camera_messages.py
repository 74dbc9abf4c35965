"""A frame as a camera would send it."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from uw_perception.core.frames import Frame
from uw_perception.imaging.codecs import encode_jpeg, probe
from uw_perception.messages.images import compressed_message, image_message
from uw_perception.messages.layouts import make_header

_JPEG_QUALITY = 95


def sent_size(message: Any) -> tuple[int, int]:
    """The size of the picture in a `camera_message`, which has square pixels."""
    return (message.width, message.height) if hasattr(message, "step") else probe(message.data).stored_wh


def camera_message(
    frame: Frame, *, compressed: bool, size_wh: tuple[int, int] | None = None
) -> tuple[Any, tuple[int, int]]:
    """The message, and the frame's size before resizing to `size_wh`. JPEG and PNG data pass through untouched."""
    header = make_header(frame.stamp_ns, frame.frame_id)
    if compressed and (data := frame.encoded()) and size_wh in (None, stored_wh := probe(data).stored_wh):
        return compressed_message(data, header), stored_wh
    image, source_wh = frame.load(None)
    if size_wh not in (None, image.shape[1::-1]):
        image = np.asarray(cv2.resize(image, size_wh), np.uint8)
    message = (
        compressed_message(encode_jpeg(image, _JPEG_QUALITY), header) if compressed else image_message(image, header)
    )
    return message, source_wh
