"""A subscription that adapts to whoever publishes the topic, and can say why nothing arrives."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from uw_perception.messages import layouts, topics
from uw_perception.ros.context import how_to_install, message_class

PACKET_DEPTH = 100  # each packet of a video and each range is needed, while of pictures only the newest is
_QUEUED_TYPES = (layouts.COMPRESSED_IMAGE, layouts.FOXGLOVE_VIDEO, layouts.FFMPEG_PACKET, layouts.RANGE)


class _Form(NamedTuple):
    type_name: str
    reliable: bool
    latched: bool


class FollowingSubscription:
    """A subscription whose type and QoS follow the topic's publishers.

    No fixed QoS will do: best effort loses most large frames, and reliable cannot hear a best-effort camera.

    With `latched`, a message that was published once, before this subscribed, is heard too.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        types: Sequence[str],
        callback: Callable[[Any], None],
        *,
        reliability: str = "auto",
        latched: bool = False,
    ) -> None:
        self._node, self._topic, self._callback = node, topic, callback
        self._reliability, self._latched = reliability, latched
        self._types = types
        self.name = node.resolve_topic_name(topic)
        self.since = time.monotonic()  # when it last subscribed, or began to wait for a publisher
        self._subscription: Any = None
        self._form: _Form | None = None

    def __str__(self) -> str:
        return (
            f"{self._form.type_name}, {'reliable' if self._form.reliable else 'best effort'}" if self._form else "none"
        )

    def _publishers(self) -> list[_Form]:
        return [
            _Form(
                one.topic_type,
                one.qos_profile.reliability == ReliabilityPolicy.RELIABLE,
                one.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL,
            )
            for one in self._node.get_publishers_info_by_topic(self.name)
        ]

    def _can_hear(self, type_name: str) -> bool:
        return type_name in self._types and message_class(type_name) is not None

    def follow_publishers(self) -> None:
        """Subscribe, or subscribe anew, if the publishers' type or QoS calls for it. Call this often."""
        offers = [offer for offer in self._publishers() if self._can_hear(offer.type_name)]
        if not offers:
            return
        types = [offer.type_name for offer in offers]
        form = _Form(
            self._form.type_name if self._form and self._form.type_name in types else types[0],
            all(offer.reliable for offer in offers) if self._reliability == "auto" else self._reliability == "reliable",
            self._latched and all(offer.latched for offer in offers),
        )
        if form != self._form:
            self.close()
            qos = QoSProfile(
                depth=PACKET_DEPTH if form.type_name in _QUEUED_TYPES else 1,
                reliability=ReliabilityPolicy.RELIABLE if form.reliable else ReliabilityPolicy.BEST_EFFORT,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if form.latched else DurabilityPolicy.VOLATILE,
            )
            self._subscription = self._node.create_subscription(
                message_class(form.type_name), self._topic, self._callback, qos
            )
            self._form, self.since = form, time.monotonic()
            self._node.get_logger().info(f"Subscribed to {self.name} ({self}).")

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        self._subscription = self._form = None

    def _alternatives(self) -> str:
        names = [
            name
            for name, types in self._node.get_topic_names_and_types()
            if any(map(self._can_hear, types)) and name != self.name and f"/{topics.DETECTIONS}/" not in name
            if self._node.count_publishers(name)
        ]
        if names:
            return f"These topics would do: {', '.join(sorted(names))}."
        return "No other topic would do either. Is the driver running, with the same ROS_DOMAIN_ID?"

    def why_silent(self) -> str:
        """The likely reason why nothing arrives, with its remedy."""
        offers = self._publishers()
        if not offers:
            return f"{self.name} has no publisher. {self._alternatives()}"
        if not any(self._can_hear(offer.type_name) for offer in offers):
            carried = f"{self.name} carries {offers[0].type_name}"
            if offers[0].type_name in self._types:
                return f"{carried}, which is not installed here: {how_to_install(offers[0].type_name)}"
            return f"{carried}, not {' or '.join(self._types[:2])}. {self._alternatives()}"
        if self._form and self._form.reliable and not any(offer.reliable for offer in offers):
            return f"QoS mismatch: {self.name} is best effort, but reliability is set to reliable. Set it to auto."
        lossy = self._form is not None and self._form[:2] == (layouts.IMAGE, False)
        hint = " Large best-effort frames get lost unless the camera uses config/fastdds.xml." * lossy
        return f"{self.name} has a publisher, but nothing arrives. Is it streaming?{hint}"
