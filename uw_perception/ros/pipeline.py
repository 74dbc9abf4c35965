"""The active node's work: from each camera's messages to its outputs."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node

from uw_perception.detections import Detections
from uw_perception.errors import FrameError
from uw_perception.inference.detector import Detector
from uw_perception.messages.images import decode_message
from uw_perception.pictures import Picture
from uw_perception.ros.health import Health
from uw_perception.ros.outputs import CameraOutputs
from uw_perception.ros.parameters import Settings
from uw_perception.ros.subscription import ImageSubscription
from uw_perception.ros.worker import NewestWins

MAX_LOGGED_FAULTS = 50


@dataclass(eq=False)
class Camera:
    topic: str  # as the user gave it, before remapping
    name: str
    outputs: CameraOutputs
    health: Health = field(default_factory=Health)
    logged_faults: set[str] = field(default_factory=set)
    logged_silence: str = ""


class Pipeline:
    """The executor's thread only queues frames; one thread detects for all cameras, and another draws."""

    def __init__(self, node: Node, detector: Detector, cameras: list[Camera], settings: Settings) -> None:
        self._log, self._detector, self._settings = node.get_logger(), detector, settings
        self._inference, self._drawing = NewestWins("uw-inference"), NewestWins("uw-drawing")
        self._inputs = {}
        for camera in cameras:
            camera.health = Health()
            on_image = functools.partial(self._on_image, camera)
            self._inputs[camera] = ImageSubscription(node, camera.topic, settings["reliability"], on_image)
        self.follow_publishers()

    def follow_publishers(self) -> None:
        for subscription in self._inputs.values():
            subscription.follow_publishers()

    def close(self) -> None:
        for subscription in self._inputs.values():
            subscription.close()
        self._inference.stop()
        self._drawing.stop()

    def _on_image(self, camera: Camera, message: Any) -> None:
        job = functools.partial(self._detect, camera, message, camera.health.received())
        camera.health.counts["dropped"] += self._inference.submit(camera, job)

    def _detect(self, camera: Camera, message: Any, received_at: float) -> None:
        with self._counting_faults(camera):
            picture = decode_message(message, self._detector.image_size)
            detections = self._detector(picture)
            camera.outputs.publish_detections(detections, message.header)
            camera.health.processed(received_at)
            if camera.outputs.take_annotation_turn(self._settings["annotated_rate"]):
                self._drawing.submit(camera, functools.partial(self._draw, camera, message, picture, detections))

    def _draw(self, camera: Camera, message: Any, picture: Picture, detections: Detections) -> None:
        with self._counting_faults(camera):
            size = self._settings["annotated_size"]
            if max(picture.pixels.shape) < min(size, max(picture.size_wh)):
                picture = decode_message(message, size)
            camera.outputs.publish_annotated(picture, detections, message.header, size)

    @contextlib.contextmanager
    def _counting_faults(self, camera: Camera) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever one frame does, the next must be served
            bad_frame = isinstance(error, FrameError)
            cause = f"Dropped a frame. {error}" if bad_frame else f"Detection failed: {error!r:.300}"
            camera.health.failed("bad_frames" if bad_frame else "errors", cause)
            kind = re.sub(r"\d+", "", cause)
            if kind not in camera.logged_faults and len(camera.logged_faults) < MAX_LOGGED_FAULTS:
                camera.logged_faults.add(kind)
                self._log.error(f"{camera.name}: {cause} Repeats are counted in /diagnostics, not logged.")

    def _why_silent(self, camera: Camera) -> str:
        cause = self._inputs[camera].why_silent()
        if (situation := f"{camera.health.counts['received']} {cause}") != camera.logged_silence:
            camera.logged_silence = situation
            self._log.warning(cause)
        return cause

    def statuses(self) -> Iterator[DiagnosticStatus]:
        model, backend = self._detector.model, self._detector.backend
        for camera, subscription in self._inputs.items():
            details = {
                "subscription": str(subscription),
                "backend": str(backend),
                "model": model.name,
                "model_sha256": model.sha256,
            }
            status = camera.health.status(functools.partial(self._why_silent, camera), backend.problems, details)
            status.name, status.hardware_id = camera.name, backend.device
            yield status
