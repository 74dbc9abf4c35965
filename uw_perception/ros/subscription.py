"""A subscription that adapts to whoever publishes the topic, and can say why nothing arrives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

from uw_perception.messages import layouts

_CLASSES = {layouts.IMAGE: Image, layouts.COMPRESSED_IMAGE: CompressedImage}


class ImageSubscription:
    """No fixed QoS will do: best effort loses most large frames, and reliable cannot hear a best-effort camera."""

    def __init__(self, node: Node, topic: str, reliability: str, callback: Callable[[Any], None]) -> None:
        self._node, self._topic, self._reliability, self._callback = node, topic, reliability, callback
        self._resolved = node.resolve_topic_name(topic)
        self._subscription: Any = None
        self._form: tuple[str, bool] | None = None

    def __str__(self) -> str:
        return f"{self._form[0]}, {'reliable' if self._form[1] else 'best effort'}" if self._form else "none"

    def _publishers(self) -> list[tuple[str, bool]]:
        """Each publisher's type, and whether it is reliable."""
        found = self._node.get_publishers_info_by_topic(self._resolved, no_mangle=False)
        return [(info.topic_type, info.qos_profile.reliability == ReliabilityPolicy.RELIABLE) for info in found]

    def follow_publishers(self) -> None:
        """Subscribe, or subscribe anew, if the camera's type or QoS calls for it. Call this often."""
        cameras = [publisher for publisher in self._publishers() if publisher[0] in _CLASSES]
        if not cameras:
            return
        types = [type_name for type_name, _ in cameras]
        type_name = self._form[0] if self._form and self._form[0] in types else types[0]
        reliable = (
            all(is_reliable for _, is_reliable in cameras)
            if self._reliability == "auto"
            else self._reliability == "reliable"
        )
        if (type_name, reliable) != self._form:
            self.close()
            qos = QoSProfile(
                depth=1, reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
            )
            self._subscription = self._node.create_subscription(_CLASSES[type_name], self._topic, self._callback, qos)
            self._form = type_name, reliable
            self._node.get_logger().info(f"Subscribed to {self._resolved} ({self}).")

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        self._subscription = self._form = None

    def _other_cameras(self) -> str:
        topics = [
            name
            for name, types in self._node.get_topic_names_and_types()
            if _CLASSES.keys() & types and name != self._resolved and "/detections/image" not in name
            if self._node.count_publishers(name)
        ]
        if topics:
            return f"Set image_topics to one of these image topics: {', '.join(sorted(topics))}."
        return "There are no other image topics. Is the camera running, with the same ROS_DOMAIN_ID?"

    def why_silent(self) -> str:
        publishers = self._publishers()
        if not publishers:
            return f"{self._resolved} has no publisher. {self._other_cameras()}"
        type_name = publishers[0][0]
        if not any(name in _CLASSES for name, _ in publishers):
            remedy = layouts.H264_REMEDY if layouts.is_video_packet(type_name) else self._other_cameras()
            return f"{self._resolved} carries {type_name}, not Image or CompressedImage. {remedy}"
        if self._form and self._form[1] and not any(reliable for _, reliable in publishers):
            return f"QoS mismatch: {self._resolved} is best effort, but reliability is set to reliable. Set it to auto."
        hint = (
            ""
            if self._form and self._form[1]
            else " Large best-effort frames get lost unless the camera uses config/fastdds.xml."
        )
        return f"{self._resolved} has a publisher, but no frames arrive. Is the camera streaming?{hint}"
