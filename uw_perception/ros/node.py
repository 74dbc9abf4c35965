"""The `uw_detector` lifecycle node. Configuring loads the model, and activating subscribes to the cameras."""

from __future__ import annotations

import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

from uw_perception.errors import ConfigError, UwPerceptionError
from uw_perception.inference.detector import Detector
from uw_perception.inference.hardware import free_device_memory
from uw_perception.networks.model_file import is_ultralytics_file, open_model
from uw_perception.node_parameters import PARAMETERS
from uw_perception.ros import parameters
from uw_perception.ros.camera import Camera, camera_plan
from uw_perception.ros.model_change import MODEL_SETTINGS, ModelChange, load_detector
from uw_perception.ros.pipeline import Pipeline

POLL_PERIOD_SECONDS = 0.1
DIAGNOSTICS_PERIOD_SECONDS = 1.0
REFUSAL_SECONDS = 30.0  # for which a refused model stays in the diagnostics


class DetectorNode(LifecycleNode):  # type: ignore[misc]
    """`failure` holds the reason why configuring last failed."""

    def __init__(self, **options: Any) -> None:
        super().__init__("uw_detector", **options)
        self.failure: Exception | None = None
        self.settings = parameters.declare(self)
        self._detector: Detector | None = None
        self._cameras: list[Camera] = []
        self._pipeline: Pipeline | None = None
        self._change: ModelChange | None = None
        self._change_problem, self._refused_at = "", 0.0
        self.add_on_set_parameters_callback(self._on_set_parameters)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may never start
        self.create_timer(POLL_PERIOD_SECONDS, self._poll, clock=steady)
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

    def _configure(self) -> None:
        plan = camera_plan(self, self.settings)
        self._detector = load_detector(self.settings)
        for entry in plan:
            self._cameras.append(Camera(self, self.settings, *entry))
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
            camera.close()
        self._cameras, self._detector, self._change, self._change_problem = [], None, None, ""
        free_device_memory()

    def _publish_labels(self) -> None:
        for camera in self._cameras:
            assert self._detector is not None
            camera.publish_labels(self._detector.class_names, self.settings["confidence"])

    def _apply(self, changes: parameters.Settings) -> None:
        assert self._detector is not None
        if fixed := [name for name in changes if not PARAMETERS[name].live]:
            raise ConfigError(
                f"{fixed[0]} can change only while the node is unconfigured: deactivate and clean up first."
            )
        wanted = self.settings | changes
        if changes.keys() & MODEL_SETTINGS:
            if self._change is not None:
                raise ConfigError(f"{self._change.wanted['model']} is still loading. Try again when it is done.")
            if not is_ultralytics_file(wanted["model"]):  # what takes no time to check is refused at once
                open_model(wanted["model"])
            self._change = ModelChange(wanted, filter(None, (camera.size_wh for camera in self._cameras)))
            wanted["classes"] = self._detector.thresholds.classes  # they may be the new model's
        self._detector.thresholds = parameters.thresholds(wanted)
        self.settings.update({name: value for name, value in changes.items() if name not in MODEL_SETTINGS})
        if "confidence" in changes:
            self._publish_labels()

    def _on_set_parameters(self, requested: list[Any]) -> SetParametersResult:
        try:
            values = {p.name: PARAMETERS[p.name].parse(p.value) for p in requested if p.name in PARAMETERS}
            if self._detector is None:
                self.settings.update(values)
            else:
                self._apply({name: value for name, value in values.items() if value != self.settings[name]})
        except UwPerceptionError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _finish_change(self, change: ModelChange) -> None:
        """Put the new model in, or keep the old one. Either way the parameters then describe the one that serves."""
        try:
            if not isinstance(change.outcome, Detector):
                raise ConfigError(str(change.outcome))
            change.outcome.thresholds = parameters.thresholds(self.settings)
        except ConfigError as error:
            assert self._detector is not None
            self._change_problem = f"The new model was refused, and {self._detector.model.name} serves on. {error}"
            self._refused_at = time.monotonic()
            self.get_logger().error(self._change_problem)
            self.settings["classes"] = self._detector.thresholds.classes
        else:
            self._detector, self._change_problem = change.outcome, ""
            if self._pipeline is not None:
                self._pipeline.detector = self._detector
            self.settings.update(change.wanted)
            self._publish_labels()
        self._change = None
        serving = {name: self.settings[name] for name in MODEL_SETTINGS} | {
            "classes": ",".join(self.settings["classes"])
        }
        self.set_parameters([Parameter(name, value=value) for name, value in serving.items()])
        free_device_memory()

    def _poll(self) -> None:
        if self._change is not None and self._change.outcome is not None:
            self._finish_change(self._change)
        if self._pipeline is not None:
            self._pipeline.follow_publishers()

    def _publish_diagnostics(self) -> None:
        if self._pipeline is not None:
            recent = time.monotonic() - self._refused_at < REFUSAL_SECONDS
            statuses = list(self._pipeline.statuses([self._change_problem] if recent and self._change_problem else []))
        else:
            level = DiagnosticStatus.ERROR if self.failure else DiagnosticStatus.WARN
            statuses = [DiagnosticStatus(level=level, name="lifecycle", message=str(self.failure or "Not active"))]
        for status in statuses:
            status.name = f"{self.get_name()}: {status.name}"
        report = DiagnosticArray(status=statuses)
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(report)
