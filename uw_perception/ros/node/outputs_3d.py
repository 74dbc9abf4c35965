"""One camera's 3D outputs. They are made beside the 2D path, which never waits for a range."""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Point, Pose, Vector3
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image, Range
from std_msgs.msg import ColorRGBA
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import Marker, MarkerArray

from uw_perception.core.detections import Detections
from uw_perception.core.drawing import class_colour
from uw_perception.core.errors import FrameError
from uw_perception.core.frames import NANOSECONDS
from uw_perception.localization.camera_model import CameraModel, Doubles, box_depths
from uw_perception.messages import topics
from uw_perception.messages.detections import detections_3d_message
from uw_perception.messages.images import decode_depth
from uw_perception.messages.layouts import serialize, stamp_ns
from uw_perception.ros.node.configuration import Configuration
from uw_perception.ros.node.diagnostics import WINDOW_SECONDS
from uw_perception.ros.node.subscription import FollowingSubscription

LIFETIME = Duration(sec=1)
_THICKNESS, _TEXT_HEIGHT = 0.01, 0.04
DEPTH_WAIT_SECONDS = 1.0
_SAME_INSTANT_NS = 2_000_000
_KEPT_DEPTHS, _KEPT_RANGES, _KEPT_FRAMES = 8, 256, 64


def marker_array(detections: Detections, centres: Doubles, sizes: Doubles, header: Any) -> MarkerArray:
    """A tile and a name for each object. They replace the last frame's, and expire if no other frame follows."""
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    rows = zip(
        detections.labels, detections.ids, detections.class_ids.tolist(), centres.tolist(), sizes.tolist(), strict=True
    )
    for number, (label, track, class_id, (x, y, z), (width, height)) in enumerate(rows):
        blue, green, red = (level / 255 for level in class_colour(class_id))
        common = {
            "header": header,
            "id": number,
            "lifetime": LIFETIME,
            "color": ColorRGBA(r=red, g=green, b=blue, a=0.8),
        }
        tile, above = (Pose(position=Point(x=x, y=y - rise, z=z)) for rise in (0.0, height / 2 + _TEXT_HEIGHT))
        markers += [
            Marker(ns="objects", type=Marker.CUBE, pose=tile, scale=Vector3(x=width, y=height, z=_THICKNESS), **common),
            Marker(
                ns="names",
                type=Marker.TEXT_VIEW_FACING,
                pose=above,
                scale=Vector3(z=_TEXT_HEIGHT),
                text=f"{label}{track and '#'}{track}",
                **common,
            ),
        ]
    return MarkerArray(markers=markers)


class _Waiting(NamedTuple):
    header: Any
    size_wh: tuple[int, int]
    detections: Detections
    since: float


class Outputs3d:
    """`camera` is the image topic; `sensor` is a depth image topic or, if `is_altimeter`, a `Range` topic."""

    def __init__(
        self, node: Node, namespace: str, configuration: Configuration, *, camera: str, sensor: str, is_altimeter: bool
    ) -> None:
        self._node, self._configuration, self._sensor, self._is_altimeter = node, configuration, sensor, is_altimeter
        self._info_topic = topics.beside(topics.camera_namespace(camera), topics.CAMERA_INFO)
        self._rectified = "image_rect" in camera.removesuffix("/compressed").rpartition("/")[2]
        self._located = node.create_publisher(Detection3DArray, topics.beside(namespace, topics.DETECTIONS_3D), 10)
        self._markers = node.create_publisher(MarkerArray, topics.beside(namespace, topics.MARKERS), 1)
        self.publishers = [self._located, self._markers]
        self._info: Any = None
        self._readings: collections.deque[Any] = collections.deque(
            maxlen=_KEPT_RANGES if is_altimeter else _KEPT_DEPTHS
        )
        self._waiting: collections.deque[_Waiting] = collections.deque(maxlen=_KEPT_FRAMES)
        self._problem = (-math.inf, "")

    def subscribe(self, on_reading: Callable[[], object]) -> list[FollowingSubscription]:
        def keep_info(info: Any) -> None:
            self._info = info

        def keep_reading(reading: Any) -> None:
            if self._readings and stamp_ns(reading.header) < stamp_ns(self._readings[-1].header):
                self._readings.clear()  # time has jumped back
            self._readings.append(reading)
            on_reading()

        self._readings.clear()
        self._waiting.clear()
        self._inputs = [
            FollowingSubscription(self._node, self._info_topic, [CameraInfo], keep_info, latched=True),
            FollowingSubscription(self._node, self._sensor, [Range if self._is_altimeter else Image], keep_reading),
        ]
        return self._inputs

    def problems(self) -> list[str]:
        when, cause = self._problem
        if time.monotonic() - when > WINDOW_SECONDS:
            return []
        silent = self._inputs[0] if self._info is None else None if self._readings else self._inputs[1]
        return [f"No 3D: {silent.why_silent() if silent else cause}"]

    def add(self, header: Any, size_wh: tuple[int, int], detections: Detections) -> None:
        if len(self._waiting) < _KEPT_FRAMES:  # only `publish_ready` takes frames out
            self._waiting.append(_Waiting(header, size_wh, detections, time.monotonic()))

    def publish_ready(self) -> None:
        """A depth image usually follows its picture, so each frame waits a moment for one that is no older."""
        while self._waiting:
            frame, readings = self._waiting[0], list(self._readings.copy())
            caught_up = readings and stamp_ns(readings[-1].header) >= stamp_ns(frame.header) - _SAME_INSTANT_NS
            if not (self._is_altimeter or caught_up or time.monotonic() - frame.since > DEPTH_WAIT_SECONDS):
                return
            self._waiting.popleft()
            try:
                self._publish(frame, readings)
            except FrameError as error:
                self._problem = time.monotonic(), str(error)

    def _depths(self, frame: _Waiting, readings: list[Any]) -> Doubles:
        limit = "altimeter_max_age" if self._is_altimeter else "depth_max_age"
        max_age = getattr(self._configuration.serving, limit)
        gaps = [abs(stamp_ns(reading.header) - stamp_ns(frame.header)) / NANOSECONDS for reading in reversed(readings)]
        if min(gaps, default=math.inf) > max_age:
            raise FrameError(
                f"{self._inputs[1].name} has no reading within {limit} ({max_age} s) of the image's stamp."
            )
        reading = readings[-1 - gaps.index(min(gaps))]
        if not self._is_altimeter:
            return box_depths(*decode_depth(reading), frame.detections.xyxy, frame.size_wh)
        height = reading.range + self._configuration.serving.altimeter_offset
        if not (
            reading.min_range <= reading.range <= (reading.max_range or math.inf)
            and reading.range > 0
            and 0 < height < math.inf
        ):
            raise FrameError(f"The altimeter reads {reading.range:.2f} m, which is outside its range.")
        return np.full(len(frame.detections), height)

    def _publish(self, frame: _Waiting, readings: list[Any]) -> None:
        if self._info is None:
            raise FrameError("There is no camera_info.")
        camera_model = CameraModel.from_camera_info(self._info, frame.size_wh, rectified=self._rectified)
        depths = self._depths(frame, readings)
        measured = np.isfinite(depths)
        detections = frame.detections[measured]
        centres, sizes = camera_model.locate(detections.xyxy, depths[measured])
        self._located.publish(serialize(detections_3d_message(detections, centres, sizes, frame.header)))
        if self._markers.get_subscription_count():
            self._markers.publish(marker_array(detections, centres, sizes, frame.header))
