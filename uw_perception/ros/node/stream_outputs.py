"""What a camera's driver would publish for a live stream: its packets, and its calibration."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage

from uw_perception.imaging.video_decoder import NAL_CODECS, ParameterSets, VideoPacket
from uw_perception.messages import layouts, topics
from uw_perception.messages.video import video_message
from uw_perception.ros.context import message_class
from uw_perception.ros.node.subscription import PACKET_DEPTH


class StreamOutputs:
    """Republishes a stream while someone listens, so that a dive is recorded at the stream's own bit rate.

    The packets go as `CompressedVideo`, which Foxglove plays, or else, without foxglove_msgs, as `CompressedImage`.
    """

    def __init__(self, node: Node, namespace: str, calibration: Any | None) -> None:
        self._calibration, self._sets = calibration, ParameterSets()
        foxglove = message_class(layouts.FOXGLOVE_VIDEO)
        self._type = layouts.FOXGLOVE_VIDEO if foxglove else layouts.COMPRESSED_IMAGE
        video = topics.beside(namespace, topics.VIDEO)
        self.publishers = [node.create_publisher(foxglove or CompressedImage, video, PACKET_DEPTH)]
        if calibration is not None:
            self.publishers.append(node.create_publisher(CameraInfo, topics.beside(namespace, topics.CAMERA_INFO), 10))

    def publish(self, packet: VideoPacket, header: Any) -> None:
        whole = self._sets.complete(packet)
        video, *infos = self.publishers
        if whole and whole.data and whole.codec in (*NAL_CODECS, "mjpeg") and video.get_subscription_count():
            video.publish(layouts.serialize(video_message(whole, header, self._type)))
        if self._calibration and infos[0].get_subscription_count():
            infos[0].publish(layouts.serialize(replace(self._calibration, header=header)))
