"""All that the node keeps for one camera while it is configured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from vision_msgs.msg import Detection2DArray, LabelInfo

from uw_perception.core.detections import Detections
from uw_perception.core.errors import ConfigError
from uw_perception.localization.locator import Locator
from uw_perception.messages import topics
from uw_perception.messages.detections import detections_message, label_info_message
from uw_perception.messages.layouts import make_header, serialize
from uw_perception.pipeline.processor import FrameProcessor
from uw_perception.ros.context import absolute_topic
from uw_perception.ros.node.configuration import Configuration
from uw_perception.ros.node.diagnostics import CameraDiagnostics
from uw_perception.ros.node.image_outputs import ImageOutputs
from uw_perception.ros.node.outputs_3d import Outputs3d
from uw_perception.ros.settings import Settings

NO_SENSOR = "none"


class CameraPlan(NamedTuple):
    """A camera's image topic, its output namespace, and its depth or altimeter topic, if any."""

    topic: str
    namespace: str
    depth: str
    altimeter: str


class Camera:
    """One camera's publishers and tracks. `topic` is as the user gave it, and `name` is that after remapping."""

    def __init__(self, node: Node, configuration: Configuration, plan: CameraPlan, first_track_id: int) -> None:
        topic, namespace, depth, altimeter = plan
        self.topic, self.name, self.namespace = topic, node.resolve_topic_name(topic), namespace
        self.health = CameraDiagnostics()
        self.size_wh: tuple[int, int] | None = None
        self._node, self._configuration = node, configuration
        self.processor = FrameProcessor(configuration.detector, first_track_id=first_track_id)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._detections = node.create_publisher(Detection2DArray, topics.beside(namespace, topics.DETECTIONS), 10)
        self.output_name = self._detections.topic_name
        self._labels = node.create_publisher(LabelInfo, topics.beside(namespace, topics.LABEL_INFO), latched)
        self.pictures = ImageOutputs(node, namespace, configuration)
        self.outputs_3d = None
        if depth or altimeter:
            rectified = "image_rect" in self.name.removesuffix("/compressed").rpartition("/")[2]
            self.processor.locator = Locator(depth or altimeter, is_altimeter=not depth, rectified=rectified)
            self.outputs_3d = Outputs3d(node, namespace, self.name, self.processor)

    def follow_settings(self) -> FrameProcessor:
        """Bring the processor up to date with what serves, and return it."""
        processor, settings = self.processor, self._configuration.serving
        processor.detector, processor.merge = self._configuration.detector, settings.merge
        processor.tracking = settings.tracking
        if locator := processor.locator:
            locator.max_age = settings.altimeter_max_age if locator.is_altimeter else settings.depth_max_age
            locator.altimeter_offset = settings.altimeter_offset
        return processor

    def close(self) -> None:
        others = self.pictures.publishers + (self.outputs_3d.publishers if self.outputs_3d else [])
        for publisher in (self._detections, self._labels, *others):
            self._node.destroy_publisher(publisher)

    def publish_labels(self, names: Sequence[str], threshold: float) -> None:
        header = make_header(self._node.get_clock().now().nanoseconds, "")
        self._labels.publish(serialize(label_info_message(names, threshold, header)))

    def publish_detections(self, detections: Detections, header: Any) -> None:
        self._detections.publish(serialize(detections_message(detections, header)))


def _sensors(node: Node, settings: Settings, parameter: str) -> list[str]:
    names, cameras = getattr(settings, parameter), len(settings.image_topics)
    if names and len(names) != cameras:
        raise ConfigError(
            f"{parameter} has {len(names)} entries for {cameras} cameras. Write `{NO_SENSOR}` for a camera without."
        )
    return ["" if name == NO_SENSOR else absolute_topic(node, name) for name in names] or [""] * cameras


def camera_plan(node: Node, settings: Settings) -> list[CameraPlan]:
    """Each camera's topics, checked."""
    given = settings.image_topics
    chosen = [absolute_topic(node, name.rstrip("/")) if name.strip("/") else "/" for name in settings.output_namespaces]
    namespaces = topics.output_namespaces(
        [node.resolve_topic_name(absolute_topic(node, topic)) for topic in given], chosen
    )
    depths, altimeters = _sensors(node, settings, "depth_topics"), _sensors(node, settings, "altimeter_topics")
    if any(map(all, zip(depths, altimeters, strict=True))):
        raise ConfigError(f"A camera has both a depth topic and an altimeter. Write `{NO_SENSOR}` for one of them.")
    if any(altimeters) and not settings.looks_down:
        raise ConfigError(
            "An altimeter gives the range only of a camera that looks straight down. If it does, set looks_down:=true."
        )
    return list(map(CameraPlan, given, namespaces, depths, altimeters))
