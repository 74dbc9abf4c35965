"""A camera's frames, from a topic or a live stream, as pictures or as compressed video."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from rclpy.node import Node

from uw_perception.core.frames import Picture
from uw_perception.imaging.white_level import SteadyWhite
from uw_perception.messages.images import decode_message
from uw_perception.messages.layouts import IMAGE_TYPES, header_of, make_header
from uw_perception.messages.video import video_packet
from uw_perception.ros.node.camera import Camera
from uw_perception.ros.node.diagnostics import WINDOW_SECONDS
from uw_perception.ros.node.subscription import FollowingSubscription

if TYPE_CHECKING:
    from uw_perception.imaging.video_decoder import VideoPacket
    from uw_perception.ros.node.decoding import DecodingThread

_FAULTS = {
    "damaged_frames": "Frames are damaged, and are patched until the next key frame",
    "decoder_overruns": "The decoder cannot keep up, and skips to key frames",
    "lost_packets": "Packets are being lost",
    "foreign_packets": "A second camera sends to this port, and is ignored",
}
_SMALL_BUFFER = "The receive buffer is small: run `sudo sysctl net.core.rmem_max=4194304`, and start again"


class Received(NamedTuple):
    """A frame that is not yet converted to BGR, and when it arrived, in seconds of the steady clock."""

    header: Any
    load: Callable[[int | None], Picture]
    at: float


class CameraInput:
    """Hands one camera's frames to `on_frame`, from any thread. Only a camera that sends video gets a decoder."""

    def __init__(self, node: Node, camera: Camera, reliability: str, on_frame: Callable[[Received], None]) -> None:
        self._node, self._camera, self._on_frame = node, camera, on_frame
        self._decoding: DecodingThread | None = None
        self._white = SteadyWhite()
        self._counted: dict[str, int] = {}
        self._faulty_at: dict[str, float] = {}
        self.subscription = self._stream = None
        if (address := camera.plan.stream) is None:
            self.subscription = FollowingSubscription(
                node, camera.plan.topic, IMAGE_TYPES, self._on_message, reliability=reliability
            )
        else:
            from uw_perception.sources.live.stream import LiveStream

            self._stream = LiveStream(address, self._on_stream)

    def close(self) -> None:
        for part in (self.subscription, self._stream):
            if part is not None:
                part.close()
        if self._decoding is not None:
            self._decoding.close()

    def _decode(self, packet: VideoPacket, header: Any) -> None:
        if self._decoding is None:
            from uw_perception.ros.node.decoding import DecodingThread

            self._decoding = DecodingThread(lambda header, load, at: self._on_frame(Received(header, load, at)))
        self._decoding.add(packet, header)

    def _on_message(self, message: Any) -> None:
        if packet := video_packet(message):
            self._decode(packet, header_of(message))
        else:
            load = functools.partial(decode_message, message, white=self._white)
            self._on_frame(Received(header_of(message), load, time.monotonic()))

    def _on_stream(self, packet: VideoPacket | None) -> None:
        if packet is not None:
            header = make_header(self._node.get_clock().now().nanoseconds, self._camera.plan.frame_id)
            self._decode(packet, header)
            if self._camera.stream_outputs:
                self._camera.stream_outputs.publish(packet, header)
        elif self._decoding is not None:
            self._decoding.mark_outage()

    def why_silent(self) -> str:
        """The likely reason why no frame comes, with its remedy."""
        if self._stream and self._stream.waiting_for:
            return self._stream.waiting_for
        if self.subscription and not (self._decoding and self._decoding.is_fed()):
            return self.subscription.why_silent()
        return f"Video arrives on {self._camera.name}, and is waiting for a key frame with its parameter sets."

    def counts(self) -> dict[str, int]:
        """The counts of `_FAULTS` that apply to this camera."""
        counts: dict[str, int] = {}
        if self._decoding is not None:
            counts |= {"damaged_frames": self._decoding.damaged, "decoder_overruns": self._decoding.overruns}
        if self._stream is not None and self._stream.rtp.heard:
            counts |= {"lost_packets": self._stream.rtp.lost, "foreign_packets": self._stream.rtp.ignored}
        return counts

    def problems(self) -> list[str]:
        """What has spoilt the video lately. Call this about once a second."""
        now, counts = time.monotonic(), self.counts()
        self._faulty_at |= {name: now for name, count in counts.items() if count > self._counted.get(name, 0)}
        self._counted = counts
        recent = [name for name, when in self._faulty_at.items() if now - when < WINDOW_SECONDS]
        small = "lost_packets" in recent and self._stream is not None and self._stream.has_small_buffer
        return [_FAULTS[name] for name in recent] + [_SMALL_BUFFER] * small
