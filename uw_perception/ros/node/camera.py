"""All that the node keeps for one camera while it is configured."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from vision_msgs.msg import Detection2DArray, LabelInfo

from uw_perception.core.detections import Detections
from uw_perception.core.errors import ConfigError
from uw_perception.core.frames import FRAME_ID
from uw_perception.localization.calibration_file import read_calibration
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
from uw_perception.sources.live.address import StreamAddress, parse_addresses

NO_SENSOR = "none"


class CameraPlan(NamedTuple):
    """A camera's image topic, its output namespace, and its depth or altimeter topic, if any.

    A live `stream` has a `frame_id` and perhaps a `CameraInfo` too. Its topic is the one that republishes it.
    """

    topic: str
    namespace: str
    depth: str
    altimeter: str
    stream: StreamAddress | None = None
    frame_id: str = ""
    calibration: Any = None


class Camera:
    """One camera's publishers and tracks. `name` is its topic after remapping, or its stream's address."""

    def __init__(self, node: Node, configuration: Configuration, plan: CameraPlan, first_track_id: int) -> None:
        namespace, depth, altimeter = plan.namespace, plan.depth, plan.altimeter
        topic = node.resolve_topic_name(plan.topic)
        self.plan, self.name, self.namespace = plan, str(plan.stream or topic), namespace
        self.health = CameraDiagnostics()
        self.size_wh: tuple[int, int] | None = None
        self._node, self._configuration = node, configuration
        self.processor = FrameProcessor(configuration.detector, first_track_id=first_track_id)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._detections = node.create_publisher(Detection2DArray, topics.beside(namespace, topics.DETECTIONS), 10)
        self.output_name = self._detections.topic_name
        self._labels = node.create_publisher(LabelInfo, topics.beside(namespace, topics.LABEL_INFO), latched)
        self.pictures = ImageOutputs(node, namespace, configuration)
        self.outputs_3d = self.stream_outputs = None
        if plan.stream:
            from uw_perception.ros.node.stream_outputs import StreamOutputs

            self.stream_outputs = StreamOutputs(node, namespace, plan.calibration)
        if depth or altimeter:
            rectified = "image_rect" in topics.without_transport(topic).rpartition("/")[2]
            self.processor.locator = Locator(depth or altimeter, is_altimeter=not depth, rectified=rectified)
            self.outputs_3d = Outputs3d(node, namespace, topic, self.processor)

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
        others = [
            one for part in (self.pictures, self.outputs_3d, self.stream_outputs) if part for one in part.publishers
        ]
        for publisher in (self._detections, self._labels, *others):
            self._node.destroy_publisher(publisher)

    def publish_labels(self, names: Sequence[str], threshold: float) -> None:
        header = make_header(self._node.get_clock().now().nanoseconds, "")
        self._labels.publish(serialize(label_info_message(names, threshold, header)))

    def publish_detections(self, detections: Detections, header: Any) -> None:
        self._detections.publish(serialize(detections_message(detections, header)))


def _one_each(settings: Settings, parameter: str, cameras: int, what: str = "cameras") -> list[str]:
    """A list parameter's entry for each camera, which is empty for one that has none."""
    entries = getattr(settings, parameter)
    if entries and len(entries) != cameras:
        raise ConfigError(
            f"{parameter} has {len(entries)} entries for {cameras} {what}. Write `{NO_SENSOR}` for a camera without."
        )
    return ["" if entry == NO_SENSOR else entry for entry in entries] or [""] * cameras


def _with_streams(plans: list[CameraPlan], settings: Settings) -> list[CameraPlan]:
    """Complete the plans of the last cameras, which are those of `video_urls`."""
    streams = parse_addresses(settings.video_urls)
    frame_ids, files = (
        _one_each(settings, name, len(streams), "video_urls") for name in ("video_frame_ids", "video_calibrations")
    )
    first = len(plans) - len(streams)
    return plans[:first] + [
        plan._replace(
            topic=topics.beside(plan.namespace, topics.VIDEO),
            stream=stream,
            frame_id=frame_id or posixpath.basename(plan.namespace) or FRAME_ID,
            calibration=read_calibration(file) if file else None,
        )
        for plan, stream, frame_id, file in zip(plans[first:], streams, frame_ids, files, strict=True)
    ]


def camera_plan(node: Node, settings: Settings) -> list[CameraPlan]:
    """Each camera's topics, checked."""
    given = topics.camera_topics(settings.image_topics, len(settings.video_urls), settings.output_namespaces)
    chosen = [absolute_topic(node, name.rstrip("/")) if name.strip("/") else "/" for name in settings.output_namespaces]
    namespaces = topics.output_namespaces(
        [node.resolve_topic_name(absolute_topic(node, topic)) for topic in given], chosen
    )
    depths, altimeters = (
        [topic and absolute_topic(node, topic) for topic in _one_each(settings, name, len(given))]
        for name in ("depth_topics", "altimeter_topics")
    )
    if any(map(all, zip(depths, altimeters, strict=True))):
        raise ConfigError(f"A camera has both a depth topic and an altimeter. Write `{NO_SENSOR}` for one of them.")
    if any(altimeters) and not settings.looks_down:
        raise ConfigError(
            "An altimeter gives the range only of a camera that looks straight down. If it does, set looks_down:=true."
        )
    return _with_streams(list(map(CameraPlan, given, namespaces, depths, altimeters)), settings)
