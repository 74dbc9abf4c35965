"""Publish a source as a camera."""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import rclpy
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage, Image

from uw_perception.core.errors import ConfigError
from uw_perception.core.frames import FRAME_ID, NANOSECONDS, Frame
from uw_perception.messages.layouts import make_header, serialize
from uw_perception.ros.context import absolute_topic, ros_context
from uw_perception.sources.camera_messages import camera_message
from uw_perception.sources.source import Source, usable_frames

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Playable = tuple[Frame, tuple[Any, tuple[int, int]]]  # a frame, its message and its size

DISCOVERY_SECONDS = 3.3  # a Fast DDS participant that misses our greeting announces itself only every three seconds
_MATCHING_SECONDS = 0.3
_MAX_BACKLOG_SECONDS = 0.1


def paced(frames: Iterable[tuple[Frame, Item]], rate: float | None) -> Iterator[tuple[Frame, Item]]:
    """Yield each frame when it is due: at `rate`, or by the source's own times. A slow source never causes a burst."""
    due, previous = 0.0, None
    for frame, item in frames:
        if previous is not None:
            due += 1 / rate if rate else max(0, frame.time_ns - previous) / NANOSECONDS
        now = time.monotonic()
        due = now if previous is None or now - due > _MAX_BACKLOG_SECONDS else due
        time.sleep(max(0.0, due - now))
        previous = frame.time_ns
        yield frame, item


class Player:
    """A reliable camera. A topic that ends in `/compressed` carries JPEG or PNG, and any other raw BGR."""

    def __init__(self, node: Node, topic: str) -> None:
        self._compressed = topic.endswith("/compressed")
        self._publisher = node.create_publisher(CompressedImage if self._compressed else Image, topic, 5)

    def has_listener(self) -> bool:
        return bool(self._publisher.get_subscription_count())

    def messages(self, source: Source, frames: Iterable[Frame] | None = None) -> Iterator[Playable]:
        return usable_frames(source, functools.partial(camera_message, compressed=self._compressed), frames)

    def publish(self, message: Any, stamp_ns: int) -> None:
        message.header = make_header(stamp_ns, FRAME_ID)
        self._publisher.publish(serialize(message))


def _require_alone(node: Node, topic: str, own_publishers: int) -> None:
    if node.count_publishers(topic) > own_publishers:
        raise ConfigError(
            f"{topic} already has a publisher, and recorded frames must not mix with a camera's. "
            "Choose another topic with --to."
        )


def replay(
    source: Source,
    topic: str,
    *,
    rate: float | None,
    loop: bool,
    clock: bool,
    wait: bool,
    ros_arguments: Sequence[str],
    on_frame: Callable[[], object],
) -> None:
    """Publish a source on a topic.

    Frames are stamped with the present time or, with `clock`, keep their stamps and drive /clock.
    """
    with ros_context(ros_arguments):
        node = rclpy.create_node("uw_replay")
        name = node.resolve_topic_name(absolute_topic(node, topic))
        deadline = time.monotonic() + DISCOVERY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.05)
            _require_alone(node, name, 0)
        player = Player(node, topic)
        ticks = node.create_publisher(Clock, "/clock", 1) if clock else None
        if wait and not player.has_listener():
            log.info("Waiting for a subscriber on %s.", name)
            while not player.has_listener():
                time.sleep(0.05)
        time.sleep(_MATCHING_SECONDS)  # the subscriber's side of the match may lag
        log.info("Playing %s on %s.", source.name, name)
        while True:
            for frame, (message, _) in paced(player.messages(source), rate):
                _require_alone(node, name, 1)
                if ticks is not None:
                    ticks.publish(Clock(clock=rclpy.time.Time(nanoseconds=frame.stamp_ns).to_msg()))
                player.publish(message, frame.stamp_ns if clock else time.time_ns())
                on_frame()
            time.sleep(1 / rate if loop and rate else _MATCHING_SECONDS)  # let the last frame arrive
            if not loop:
                return
