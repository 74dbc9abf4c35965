"""One camera's 3D outputs. They are made beside the 2D path, which never waits for a range."""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from builtin_interfaces.msg import Duration, Time
from geometry_msgs.msg import Point, Pose, Vector3
from rclpy.node import Node
from std_msgs.msg import ColorRGBA, Header
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import Marker, MarkerArray

from uw_perception.core.detections import Detections
from uw_perception.core.drawing import class_colour
from uw_perception.core.errors import FrameError
from uw_perception.messages import topics
from uw_perception.messages.detections import detections_3d_message
from uw_perception.messages.layouts import CAMERA_INFO, IMAGE, RANGE, serialize, stamp_ns
from uw_perception.pipeline.processor import FrameProcessor
from uw_perception.ros.node.diagnostics import WINDOW_SECONDS
from uw_perception.ros.node.subscription import FollowingSubscription

LIFETIME = Duration(sec=1)
_THICKNESS, _TEXT_HEIGHT = 0.01, 0.04
DEPTH_WAIT_SECONDS = 1.0
_KEPT_FRAMES = 64


def marker_array(detections: Detections, header: Any) -> MarkerArray:
    """A tile and a name for each object. They replace the last frame's, and expire if no other frame follows."""
    ros_header = Header(stamp=Time(sec=header.stamp.sec, nanosec=header.stamp.nanosec), frame_id=header.frame_id)
    markers = [Marker(header=ros_header, action=Marker.DELETEALL)]
    centres, sizes = detections.data["position"], detections.data["size"]
    rows = zip(
        detections.labels, detections.ids, detections.class_ids.tolist(), centres.tolist(), sizes.tolist(), strict=True
    )
    for number, (label, track, class_id, (x, y, z), (width, height)) in enumerate(rows):
        blue, green, red = (level / 255 for level in class_colour(class_id))
        common = {
            "header": ros_header,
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
    """Publishes where the objects of the image topic `camera` are, as its processor locates them."""

    def __init__(self, node: Node, namespace: str, camera: str, processor: FrameProcessor) -> None:
        assert processor.locator is not None
        self._node, self._processor, self._locator = node, processor, processor.locator
        self._info_topic = topics.beside(topics.camera_namespace(camera), topics.CAMERA_INFO)
        self._located = node.create_publisher(Detection3DArray, topics.beside(namespace, topics.DETECTIONS_3D), 10)
        self._markers = node.create_publisher(MarkerArray, topics.beside(namespace, topics.MARKERS), 1)
        self.publishers = [self._located, self._markers]
        self._waiting: collections.deque[_Waiting] = collections.deque(maxlen=_KEPT_FRAMES)
        self._problem = (-math.inf, "")

    def subscribe(self, on_reading: Callable[[], object]) -> list[FollowingSubscription]:
        """Subscribe to the calibration and the sensor. `on_reading` is called after each of the sensor's messages."""

        def keep_info(info: Any) -> None:
            self._locator.camera_info = info

        def keep_reading(reading: Any) -> None:
            self._locator.add_reading(reading)
            on_reading()

        self._locator.readings.clear()
        self._waiting.clear()
        self._inputs = [
            FollowingSubscription(self._node, self._info_topic, [CAMERA_INFO], keep_info, latched=True),
            FollowingSubscription(
                self._node, self._locator.sensor, [RANGE if self._locator.is_altimeter else IMAGE], keep_reading
            ),
        ]
        return self._inputs

    def problems(self) -> list[str]:
        """Why recent frames got no 3D message, if any did not."""
        when, cause = self._problem
        if time.monotonic() - when > WINDOW_SECONDS:
            return []
        heard = self._locator.camera_info is not None, bool(self._locator.readings)
        silent = next((topic for topic, was_heard in zip(self._inputs, heard, strict=True) if not was_heard), None)
        return [f"No 3D: {silent.why_silent() if silent else cause}"]

    def add(self, header: Any, size_wh: tuple[int, int], detections: Detections) -> None:
        if len(self._waiting) < _KEPT_FRAMES:  # only `publish_ready` takes frames out
            self._waiting.append(_Waiting(header, size_wh, detections, time.monotonic()))

    def publish_ready(self) -> None:
        """Publish the frames whose reading has come, or has been waited for long enough."""
        while self._waiting:
            header, size_wh, detections, since = self._waiting[0]
            if self._locator.expects_reading(stamp_ns(header)) and time.monotonic() - since <= DEPTH_WAIT_SECONDS:
                return
            self._waiting.popleft()
            try:
                located = self._processor.locate(detections, size_wh, stamp_ns(header))
            except FrameError as error:
                self._problem = time.monotonic(), str(error)
                continue
            self._located.publish(serialize(detections_3d_message(located, header)))
            if self._markers.get_subscription_count():
                self._markers.publish(marker_array(located, header))
