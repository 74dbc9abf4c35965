"""The `uw_detector` lifecycle node. Configuring loads the model, and activating subscribes to the cameras."""

from __future__ import annotations

from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import InvalidTopicNameException
from rclpy.expand_topic_name import expand_topic_name
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.validate_topic_name import validate_topic_name

from uw_perception.errors import ConfigError, UwPerceptionError
from uw_perception.inference.detector import Detector
from uw_perception.messages.topics import output_namespaces
from uw_perception.node_parameters import PARAMETERS
from uw_perception.ros import parameters
from uw_perception.ros.outputs import CameraOutputs
from uw_perception.ros.pipeline import Camera, Pipeline

GRAPH_PERIOD_SECONDS = 0.1
DIAGNOSTICS_PERIOD_SECONDS = 1.0
_LOADING = ("device", "backend", "precision", "image_size", "confidence", "iou", "max_detections", "classes")


class DetectorNode(LifecycleNode):  # type: ignore[misc]
    """`failure` holds the reason why configuring last failed."""

    def __init__(self, **options: Any) -> None:
        super().__init__("uw_detector", **options)
        self.failure: Exception | None = None
        self.settings = parameters.declare(self)
        self._detector: Detector | None = None
        self._cameras: list[Camera] = []
        self._pipeline: Pipeline | None = None
        self.add_on_set_parameters_callback(self._on_set_parameters)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may never start
        self.create_timer(GRAPH_PERIOD_SECONDS, self._follow_publishers, clock=steady)
        self.create_timer(DIAGNOSTICS_PERIOD_SECONDS, self._publish_diagnostics, clock=steady)
        self._survive_invalid_transitions()

    def _survive_invalid_transitions(self) -> None:
        """rclpy raises out of the service, which ends the process, if a request is not valid in the current state."""
        change_state = self._service_change_state.callback

        def guarded(request: Any, response: Any) -> Any:
            transition = request.transition
            if transition.label or transition.id in [
                available[0] for available in self._state_machine.available_transitions
            ]:
                return change_state(request, response)
            response.success = False
            return response

        self._service_change_state.callback = guarded

    def _absolute(self, name: str) -> str:
        try:
            validate_topic_name(name)
        except InvalidTopicNameException as error:
            raise ConfigError(f"{name!r} is not a valid topic name: {' '.join(str(error).split())}") from error
        return str(expand_topic_name(name, self.get_name(), self.get_namespace()))

    def _configure(self) -> None:
        topics = self.settings["image_topics"]
        names = [self.resolve_topic_name(self._absolute(topic)) for topic in topics]
        chosen = [name.rstrip("/") and self._absolute(name.rstrip("/")) for name in self.settings["output_namespaces"]]
        namespaces = output_namespaces(names, chosen)
        self._detector = Detector.load(self.settings["model"], **{name: self.settings[name] for name in _LOADING})
        for topic, name, namespace in zip(topics, names, namespaces, strict=True):
            self._cameras.append(Camera(topic, name, CameraOutputs(self, namespace)))
        self._publish_labels()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.failure = None
        try:
            self._configure()
        except Exception as error:  # rclpy would swallow it without a word
            self.failure = error
            self.get_logger().error(str(error) if isinstance(error, UwPerceptionError) else repr(error))
            self.release()
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._detector is not None
        self._pipeline = Pipeline(self, self._detector, self._cameras, self.settings)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._stop()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.release()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _stop(self) -> None:
        if self._pipeline is not None:
            self._pipeline.close()
        self._pipeline = None

    def release(self) -> None:
        """Stop the threads, and drop the publishers and the model."""
        self._stop()
        for camera in self._cameras:
            camera.outputs.close()
        self._cameras, self._detector = [], None

    def _publish_labels(self) -> None:
        for camera in self._cameras:
            assert self._detector is not None
            camera.outputs.publish_labels(self._detector.class_names, self.settings["confidence"])

    def _on_set_parameters(self, requested: list[Any]) -> SetParametersResult:
        try:
            changes = {p.name: PARAMETERS[p.name].parse(p.value) for p in requested if p.name in PARAMETERS}
            if self._detector is not None:
                if fixed := [
                    name
                    for name, value in changes.items()
                    if not PARAMETERS[name].live and value != self.settings[name]
                ]:
                    raise ConfigError(
                        f"{fixed[0]} can change only while the node is unconfigured: deactivate and clean up first."
                    )
                self._detector.thresholds = parameters.thresholds(self.settings | changes)
        except ConfigError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.settings.update(changes)
        if "confidence" in changes:
            self._publish_labels()
        return SetParametersResult(successful=True)

    def _follow_publishers(self) -> None:
        if self._pipeline is not None:
            self._pipeline.follow_publishers()

    def _publish_diagnostics(self) -> None:
        if self._pipeline is not None:
            statuses = list(self._pipeline.statuses())
        else:
            level = DiagnosticStatus.ERROR if self.failure else DiagnosticStatus.WARN
            statuses = [DiagnosticStatus(level=level, name="lifecycle", message=str(self.failure or "Not active"))]
        for status in statuses:
            status.name = f"{self.get_name()}: {status.name}"
        report = DiagnosticArray(status=statuses)
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(report)
