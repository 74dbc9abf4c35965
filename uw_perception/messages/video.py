"""Compressed video in `CompressedVideo`, `FFMPEGPacket` and `CompressedImage`, rclpy's or rosbags'."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from uw_perception.messages.images import encoding_of
from uw_perception.messages.layouts import FOXGLOVE_VIDEO, typestore

if TYPE_CHECKING:
    from uw_perception.imaging.video_decoder import VideoPacket

# FFMPEGPacket names the codec or its encoder, such as `libx264` or `hevc_nvenc`, and then perhaps the pixel formats.
_CODEC_NAMES = {
    "h264": re.compile(r"[hx]\.?264|avc"),
    "hevc": re.compile(r"[hx]\.?265|hevc"),
    "vp9": re.compile("vp9"),
    "av1": re.compile("av1"),
}


def video_codec(message: Any) -> str | None:
    """FFmpeg's name for the video in a camera's message, or None if the message holds a picture."""
    text = "" if hasattr(message, "step") else encoding_of(message).lower()
    return next((codec for codec, pattern in _CODEC_NAMES.items() if pattern.search(text)), None)


def video_packet(message: Any) -> VideoPacket | None:
    """The video in a camera's message, or None if the message holds a picture."""
    if (codec := video_codec(message)) is None:
        return None
    from uw_perception.imaging.video_decoder import VideoPacket

    return VideoPacket(codec, bytes(message.data))


def video_message(packet: VideoPacket, header: Any, type_name: str) -> Any:
    """A packet as a `CompressedVideo` or a `CompressedImage`."""
    kind, data = typestore().types[type_name], np.frombuffer(packet.data, np.uint8)
    text = {"hevc": "h265", "mjpeg": "jpeg"}.get(packet.codec, packet.codec)
    return kind(header.stamp, header.frame_id, data, text) if type_name == FOXGLOVE_VIDEO else kind(header, text, data)
