"""Annotated H.264 video that keeps each frame's time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from uw_perception.core.detections import Detections
from uw_perception.core.frames import Frame, Image, Picture
from uw_perception.outputs.pictures import full_annotated
from uw_perception.outputs.writers import Write

_TICK = Fraction(1, 1000)


def _fitted(image: Image, width: int, height: int) -> Image:
    """A frame scaled and padded to the video's one size."""
    if image.shape[:2] == (height, width):
        return image
    scale = min(width / image.shape[1], height / image.shape[0])
    return np.asarray(cv2.warpAffine(image, np.eye(2, 3) * scale, (width, height)), np.uint8)


@contextmanager
def writer(path: Path, _class_names: Sequence[str]) -> Iterator[Write]:
    """Write annotated frames as a video."""
    with av.open(str(path.absolute()), "w") as container:
        stream: Any = container.add_stream("libx264", options={"preset": "ultrafast", "crf": "23"})
        codec = stream.codec_context
        codec.time_base, codec.thread_type = _TICK, "AUTO"
        start_ns, tick = None, -1

        def write(frame: Frame, picture: Picture, detections: Detections) -> None:
            nonlocal start_ns, tick
            image = full_annotated(frame, picture, detections)
            if start_ns is None:
                start_ns = frame.time_ns
                codec.height, codec.width = (side + side % 2 for side in image.shape[:2])
            tick = max(tick + 1, round((frame.time_ns - start_ns) / 1e6))
            yuv: Any = cv2.cvtColor(_fitted(image, codec.width, codec.height), cv2.COLOR_BGR2YUV_I420)
            encoded = av.VideoFrame.from_ndarray(yuv, format="yuv420p")
            encoded.pts, encoded.time_base = tick, _TICK
            container.mux(stream.encode(encoded))

        yield write
        container.mux(stream.encode())
