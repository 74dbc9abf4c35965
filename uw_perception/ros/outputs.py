"""One camera's publishers."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray, LabelInfo

from uw_perception.detections import Detections
from uw_perception.drawing import annotate
from uw_perception.messages import topics
from uw_perception.messages.detections import detections_message, label_info_message
from uw_perception.messages.headers import make_header
from uw_perception.messages.images import image_message
from uw_perception.messages.layouts import serialize
from uw_perception.pictures import Picture


class CameraOutputs:
    """All are reliable, which suits either kind of listener, and keep only the latest, which never blocks."""

    def __init__(self, node: Node, namespace: str) -> None:
        self._node = node
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._detections = node.create_publisher(Detection2DArray, f"{namespace}/{topics.DETECTIONS}", 10)
        self._annotated = node.create_publisher(Image, f"{namespace}/{topics.ANNOTATED}", 1)
        self._labels = node.create_publisher(LabelInfo, f"{namespace}/{topics.LABEL_INFO}", latched)
        self._annotation_due = 0.0

    def close(self) -> None:
        for publisher in (self._detections, self._annotated, self._labels):
            self._node.destroy_publisher(publisher)

    def publish_labels(self, names: Sequence[str], threshold: float) -> None:
        header = make_header(self._node.get_clock().now().nanoseconds, "")
        self._labels.publish(serialize(label_info_message(names, threshold, header)))

    def publish_detections(self, detections: Detections, header: Any) -> None:
        self._detections.publish(serialize(detections_message(detections, header)))

    def take_annotation_turn(self, rate: float) -> bool:
        """Whether someone listens and the rate allows another picture."""
        now, period = time.monotonic(), 1 / rate
        due = min(self._annotation_due, now + period)
        if now < due or not self._annotated.get_subscription_count():
            return False
        self._annotation_due = max(due, now - period / 2) + period  # a late frame does not lower the mean rate
        return True

    def publish_annotated(self, picture: Picture, detections: Detections, header: Any, long_side: int) -> None:
        self._annotated.publish(serialize(image_message(annotate(picture, detections, long_side), header)))
