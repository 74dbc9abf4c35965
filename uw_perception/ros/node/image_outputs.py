"""The annotated image and its JPEG preview, each within its share of the tether."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image

from uw_perception.core.detections import Detections
from uw_perception.core.frames import Picture
from uw_perception.imaging.annotation import annotate
from uw_perception.imaging.codecs import encode_jpeg
from uw_perception.messages import topics
from uw_perception.messages.images import compressed_message, image_message
from uw_perception.messages.layouts import serialize
from uw_perception.ros.node.configuration import Configuration

PREVIEW_QUALITY = 60


class ImageOutputs:
    """Publishes a camera's annotated image and its JPEG preview.

    Both are reliable, which suits either kind of viewer, and keep only the latest, which never blocks.
    """

    def __init__(self, node: Node, namespace: str, configuration: Configuration) -> None:
        self._configuration = configuration
        self._annotated = node.create_publisher(Image, topics.beside(namespace, topics.ANNOTATED), 1)
        self._preview = node.create_publisher(CompressedImage, topics.beside(namespace, topics.PREVIEW), 1)
        self.publishers = [self._annotated, self._preview]
        self._annotated_at = self._preview_at = -float("inf")
        self._preview_bits = 0

    def _annotated_is_due(self) -> bool:
        due = time.monotonic() >= self._annotated_at + 1 / self._configuration.serving.annotated_rate
        return due and bool(self._annotated.get_subscription_count())

    def _preview_is_due(self) -> bool:
        settings = self._configuration.serving
        pause = max(1 / settings.preview_rate, self._preview_bits / (1000 * settings.preview_kbps))
        return time.monotonic() >= self._preview_at + pause and bool(self._preview.get_subscription_count())

    def is_due(self) -> bool:
        """Whether someone listens and the limits allow another picture."""
        return self._annotated_is_due() or self._preview_is_due()

    def publish(
        self, header: Any, load: Callable[[int | None], Picture], picture: Picture, detections: Detections
    ) -> None:
        """Draw and publish whichever pictures are due."""
        settings = self._configuration.serving
        if self._annotated_is_due():
            period, size = 1 / settings.annotated_rate, settings.annotated_size
            # A frame that comes a little late does not lower the mean rate.
            self._annotated_at = max(self._annotated_at + period, time.monotonic() - period / 2)
            if max(picture.pixels.shape) < min(size, max(picture.size_wh)):
                picture = load(size)
            self._annotated.publish(serialize(image_message(annotate(picture, detections, size), header)))
        if self._preview_is_due():
            jpeg = encode_jpeg(annotate(picture, detections, settings.preview_size), PREVIEW_QUALITY)
            data = serialize(compressed_message(jpeg, header))
            self._preview_at, self._preview_bits = time.monotonic(), 8 * len(data)
            self._preview.publish(data)
