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
from uw_perception.core.frames import NANOSECONDS, Frame
from uw_perception.messages.layouts import make_header, serialize
from uw_perception.ros.context import absolute_topic, ros_context
from uw_perception.ros.dds import make_room_for_frames
from uw_perception.ros.tools.companions import CompanionPlayer, Restamped
from uw_perception.sources.bags.camera import BagCamera
from uw_perception.sources.bags.companions import RecordCursor
from uw_perception.sources.camera_messages import camera_message
from uw_perception.sources.source import Source, usable_frames

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Playable = tuple[Frame, tuple[Any, tuple[int, int]]]  # a frame, its message and its size

DISCOVERY_SECONDS = 3.3  # a Fast DDS participant that misses our greeting announces itself only every three seconds
_MATCHING_SECONDS = 0.3
_MAX_BACKLOG_NS = NANOSECONDS // 10
_LEAD_NS = NANOSECONDS // 2  # of what was recorded before the first frame and after the last, this much is played


def _sleep_until(due_ns: float) -> None:
    time.sleep(max(0, due_ns - time.monotonic_ns()) / NANOSECONDS)


def _scheduled(frames: Iterable[tuple[Frame, Item]], rate: float | None) -> Iterator[tuple[int, Frame, Item]]:
    """Each frame with the steady time at which it is due. A slow source never causes a burst."""
    due, previous = 0, None
    for frame, item in frames:
        if previous is not None:
            due += round(NANOSECONDS / rate) if rate else frame.time_ns - previous
        now = time.monotonic_ns()
        due = now if previous is None or now - due > _MAX_BACKLOG_NS else due
        previous = frame.time_ns
        yield due, frame, item


def paced(frames: Iterable[tuple[Frame, Item]], rate: float | None) -> Iterator[tuple[Frame, Item]]:
    """Yield each frame when it is due: at `rate`, or by the source's own times."""
    for due, frame, item in _scheduled(frames, rate):
        _sleep_until(due)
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
        message.header = make_header(stamp_ns, message.header.frame_id)
        self._publisher.publish(serialize(message))


def _require_alone(node: Node, topic: str, own_publishers: int) -> None:
    if node.count_publishers(topic) > own_publishers:
        raise ConfigError(
            f"{topic} already has a publisher, and recorded frames must not mix with a camera's. "
            "Choose another topic with --to."
        )


def _with_companions(
    frames: Iterable[tuple[int, Restamped, Item]], source: BagCamera, player: CompanionPlayer, restamp: bool
) -> Iterator[tuple[int, Restamped, Item]]:
    """Pass the frames on, each after playing what was recorded since the one before it."""
    cursor, near, last_due = RecordCursor(source.bag, list(player.publishers)), list[Restamped](), 0

    def play(until_ns: int, since_ns: int, due: int) -> None:
        for record, message in cursor.until(until_ns):
            share = (record.time_ns - since_ns) / max(1, until_ns - since_ns)
            if share >= 0 or len(near) > 1 or record.topic in player.latched:
                _sleep_until(last_due + (due - last_due) * min(1, share))
                player.publish(record, message, near if restamp else ())

    for due, this, item in frames:
        recorded = this.frame.recorded_ns or 0
        before = (near[-1].frame.recorded_ns or 0) if near else recorded - _LEAD_NS
        near, last_due = [*near[-1:], this], last_due or due
        player.look_for_rivals()
        play(recorded, min(before, recorded), due)
        last_due = due
        yield due, this, item
    if near:
        play(recorded + _LEAD_NS, recorded, last_due + _LEAD_NS)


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

    Frames are stamped with the present time or, with `clock`, keep their stamps and drive /clock. A bag's calibration,
    ranges, depth images and transforms are played beside them, and their stamps move with the frames'.
    """
    make_room_for_frames()
    with ros_context(ros_arguments):
        node = rclpy.create_node("uw_replay")
        name = node.resolve_topic_name(absolute_topic(node, topic))
        deadline = time.monotonic() + DISCOVERY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.05)
            _require_alone(node, name, 0)
        player = Player(node, topic)
        companions = CompanionPlayer(node, source, name) if isinstance(source, BagCamera) else None
        ticks = node.create_publisher(Clock, "/clock", 1) if clock else None
        if wait and not player.has_listener():
            log.info("Waiting for a subscriber on %s.", name)
            while not player.has_listener():
                time.sleep(0.05)
        time.sleep(_MATCHING_SECONDS)  # the subscriber's side of the match may lag
        log.info("Playing %s on %s.", source.name, name)
        while True:
            to_present = time.time_ns() - time.monotonic_ns()
            frames: Iterable[tuple[int, Restamped, Any]] = (
                (due, Restamped(frame, frame.stamp_ns if clock else due + to_present), message)
                for due, frame, (message, _) in _scheduled(player.messages(source), rate)
            )
            if companions and companions.publishers and isinstance(source, BagCamera):
                frames = _with_companions(frames, source, companions, restamp=not clock)
            for due, (frame, stamp), message in frames:
                _sleep_until(due)
                _require_alone(node, name, 1)
                if ticks is not None:
                    ticks.publish(Clock(clock=rclpy.time.Time(nanoseconds=stamp or frame.time_ns).to_msg()))
                player.publish(message, stamp)
                on_frame()
            time.sleep(1 / rate if loop and rate else _MATCHING_SECONDS)  # let the last frame arrive
            if not loop:
                return
