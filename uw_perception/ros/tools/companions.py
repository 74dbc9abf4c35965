"""Publish a bag's calibration, ranges, depth images and transforms beside its frames."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from uw_perception.core.errors import ConfigError
from uw_perception.core.frames import Frame
from uw_perception.messages import layouts, topics
from uw_perception.ros.context import absolute_topic, how_to_install, message_class
from uw_perception.sources.bags.camera import BagCamera
from uw_perception.sources.bags.companions import calibration_topic, companion_topics
from uw_perception.sources.bags.storage import Record

log = logging.getLogger(__name__)

_STATIC = "tf_static"


class Restamped(NamedTuple):
    """A frame, and the stamp that it is played with."""

    frame: Frame
    stamp_ns: int


def _new_stamp(stamp: int, record: Record, near: Sequence[Restamped]) -> int:
    """A stamp that stands to the nearest frame's as it did in the bag. Times of recording stand in for zeros."""
    if not stamp and any(one.frame.stamp_ns for one in near):
        return 0
    own = stamp or record.time_ns
    gaps = [(own - (one.frame.stamp_ns or one.frame.recorded_ns or 0), one.stamp_ns) for one in near]
    return max(0, sum(min(gaps, key=lambda pair: abs(pair[0]))))


class CompanionPlayer:
    """Publishes each topic under its recorded name, except the calibration, which goes beside `camera_topic`.

    A topic that something else publishes is held back, so that a recording never mixes with a vehicle's own data.
    """

    def __init__(self, node: Node, camera: BagCamera, camera_topic: str) -> None:
        self._node, self.publishers = node, dict[str, Any]()
        self.latched: set[str] = set()
        self._held_back: set[str] = set()
        calibration = calibration_topic(camera)
        for name in companion_topics(camera):
            type_name = camera.bag.topics[name].type
            target = topics.beside(topics.camera_namespace(camera_topic), topics.CAMERA_INFO)
            try:
                target = target if name == calibration else absolute_topic(node, name)
                if (kind := message_class(type_name)) is None:
                    raise ConfigError(f"Its type is not installed: {how_to_install(type_name)}")
            except ConfigError as error:
                log.warning("%s is not played. %s", name, error)
                continue
            qos = QoSProfile(depth=100 if type_name == layouts.TRANSFORMS else 10)
            if name == calibration or name.endswith(_STATIC):
                self.latched.add(name)
                qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
            self.publishers[name] = node.create_publisher(kind, target, qos)

    def look_for_rivals(self) -> None:
        for name, publisher in self.publishers.items():
            if name not in self._held_back and self._node.count_publishers(publisher.topic_name) > 1:
                log.warning("%s has another publisher, so the recorded one is not played.", publisher.topic_name)
                self._held_back.add(name)

    def publish(self, record: Record, message: Any, near: Sequence[Restamped]) -> None:
        """Publish a message, restamped to go with the frames `near` it, if any are given."""
        if record.topic in self._held_back:
            return
        for part in getattr(message, "transforms", [message]) if near else ():
            stamp = _new_stamp(layouts.stamp_ns(part.header), record, near)
            part.header = layouts.make_header(stamp, part.header.frame_id)
        self.publishers[record.topic].publish(layouts.serialize(message))
