"""Place a camera's boxes in space, from its calibration and a depth image or an altimeter."""

from __future__ import annotations

import collections
import math
from typing import Any

import numpy as np

from uw_perception.core.detections import Detections
from uw_perception.core.errors import FrameError
from uw_perception.core.frames import NANOSECONDS
from uw_perception.core.timeline import JITTER_NS
from uw_perception.localization.camera_model import CameraModel, Doubles, box_depths
from uw_perception.messages.images import decode_depth
from uw_perception.messages.layouts import stamp_ns

_SAME_INSTANT_NS = 2_000_000
_KEPT_DEPTHS, _KEPT_RANGES = 8, 256


class Locator:
    """Keeps a camera's `CameraInfo` and its sensor's recent readings, as messages of rclpy or rosbags.

    One thread may add readings while another locates.

    Attributes:
        sensor: The name of the depth image topic or, if `is_altimeter`, of the `Range` topic.
        max_age: The most seconds between a picture's stamp and its reading's.
        altimeter_offset: Metres by which the camera is above the altimeter.
    """

    def __init__(self, sensor: str, *, is_altimeter: bool, rectified: bool, max_age: float = 0.1) -> None:
        self.sensor, self.is_altimeter, self._rectified = sensor, is_altimeter, rectified
        self.max_age, self.altimeter_offset = max_age, 0.0
        self.camera_info: Any = None
        self.readings: collections.deque[Any] = collections.deque(maxlen=_KEPT_RANGES if is_altimeter else _KEPT_DEPTHS)

    def add_reading(self, reading: Any) -> None:
        if self.readings and stamp_ns(reading.header) < stamp_ns(self.readings[-1].header) - JITTER_NS:
            self.readings.clear()  # time has jumped back
        self.readings.append(reading)

    def expects_reading(self, frame_ns: int) -> bool:
        """Whether the reading for a frame may still come. A depth image usually follows its picture."""
        latest = list(self.readings.copy())[-1:]
        return not self.is_altimeter and not any(stamp_ns(one.header) >= frame_ns - _SAME_INSTANT_NS for one in latest)

    def _nearest_reading(self, frame_ns: int) -> Any:
        def gap(reading: Any) -> float:
            return abs(stamp_ns(reading.header) - frame_ns) / NANOSECONDS

        reading = min(reversed(self.readings.copy()), key=gap, default=None)
        if reading is None or gap(reading) > self.max_age:
            limit = "altimeter_max_age" if self.is_altimeter else "depth_max_age"
            raise FrameError(f"{self.sensor} has no reading within {limit} ({self.max_age} s) of the image's stamp.")
        return reading

    def _depths(self, detections: Detections, size_wh: tuple[int, int], reading: Any) -> Doubles:
        if not self.is_altimeter:
            return box_depths(*decode_depth(reading), detections.xyxy, size_wh)
        height = reading.range + self.altimeter_offset
        in_range = reading.min_range <= reading.range <= (reading.max_range or math.inf) and reading.range > 0
        if not (in_range and 0 < height < math.inf):
            raise FrameError(f"The altimeter reads {reading.range:.2f} m, which is outside its range.")
        return np.full(len(detections), height)

    def locate(self, detections: Detections, size_wh: tuple[int, int], frame_ns: int) -> Detections:
        """The boxes that have a range, with `position` (N, 3) and `size` (N, 2) in metres in their `data`.

        Raises `FrameError` if there is no calibration, or no valid reading near the frame's stamp.
        """
        if self.camera_info is None:
            raise FrameError("There is no camera_info.")
        camera = CameraModel.from_camera_info(self.camera_info, size_wh, rectified=self._rectified)
        depths = self._depths(detections, size_wh, self._nearest_reading(frame_ns))
        measured = np.isfinite(depths)
        positions, sizes = camera.locate(detections.xyxy[measured], depths[measured])
        return detections[measured].with_data(position=positions, size=sizes)
