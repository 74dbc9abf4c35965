"""Decode the JPEG previews on the topside computer, since Humble's rviz2 cannot show a compressed topic."""

from __future__ import annotations

import array
import functools
from collections.abc import Sequence
from typing import Any

import rclpy
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image

from uw_perception.core.errors import FrameError
from uw_perception.messages import topics
from uw_perception.messages.images import decode_message
from uw_perception.ros.context import ros_context


def _relay(node: Any, publisher: Any, preview: Any) -> None:
    try:
        pixels, (width, height) = decode_message(preview)
    except FrameError as error:
        node.get_logger().warning(f"Skipped a preview. {error}", throttle_duration_sec=10)
        return
    # Not `image_message`: that needs rosbags, which a topside computer with only the rosdep keys lacks.
    data = array.array("B", pixels.tobytes())
    publisher.publish(
        Image(header=preview.header, height=height, width=width, encoding="bgr8", step=3 * width, data=data)
    )


def view(namespaces: Sequence[str], ros_arguments: Sequence[str]) -> None:
    """Republish each namespace's JPEG preview as a raw image, until interrupted."""
    with ros_context(ros_arguments):
        node = rclpy.create_node("uw_viewer")
        for namespace in namespaces:
            publisher = node.create_publisher(Image, topics.beside(namespace, topics.DECODED_PREVIEW), 1)
            # Best effort, so that a bad tether is not loaded further with repeats.
            relay = functools.partial(_relay, node, publisher)
            node.create_subscription(
                CompressedImage, topics.beside(namespace, topics.PREVIEW), relay, qos_profile_sensor_data
            )
        while True:
            rclpy.spin_once(node, timeout_sec=0.2)
