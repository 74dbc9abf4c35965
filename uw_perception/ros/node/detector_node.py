"""The `uw_detector` lifecycle node. Configuring loads the model, and activating subscribes to the cameras."""

from __future__ import annotations

import contextlib
import logging
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.node import Node
from rclpy.parameter import Parameter

from uw_perception.core.defaults import FAULT_STATUS, USER_ERROR_STATUS
from uw_perception.core.errors import ConfigError, ModelError, UwPerceptionError
from uw_perception.ros.context import RosLogHandler, ros_context
from uw_perception.ros.dds import never_wait_for_the_network
from uw_perception.ros.node.camera import Camera, camera_plan
from uw_perception.ros.node.configuration import Configuration
from uw_perception.ros.node.dispatcher import Dispatcher
from uw_perception.ros.settings import PARAMETERS, ParameterSpec, Settings, misspellings, ros_value
from uw_perception.sources.live.address import parse_addresses, without_secrets

POLL_PERIOD_SECONDS = 0.1
DIAGNOSTICS_PERIOD_SECONDS = 1.0
REFUSAL_SECONDS = 30.0  # for which a refused model stays in the diagnostics


def _descriptor(parameter: ParameterSpec) -> ParameterDescriptor:
    # Dynamic typing lets `confidence:=1` and `image_topics:=/a` through; `ParameterSpec.parse` checks the type instead.
    descriptor = ParameterDescriptor(description=parameter.description, dynamic_typing=True)
    descriptor.additional_constraints = f"one of {', '.join(parameter.choices)}" if parameter.choices else ""
    if parameter.limits:
        low, high = parameter.limits
        if isinstance(parameter.default, float):
            descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
        else:
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
    return descriptor


def _declare_parameters(node: Node) -> Settings:
    """Declare every parameter, and return their checked values."""
    given = node._parameter_overrides  # rclpy has no public list of them
    urls = PARAMETERS["video_urls"].parse(given["video_urls"].value) if "video_urls" in given else ()
    parse_addresses(urls)  # a mistyped one may hold a password that would not be recognised
    if (shown := tuple(map(without_secrets, urls))) != urls:
        given["video_urls"] = Parameter("video_urls", value=ros_value(shown))  # parameters are published and recorded
    try:
        values = {
            name: parameter.parse(node.declare_parameter(name, parameter.default, _descriptor(parameter)).value)
            for name, parameter in PARAMETERS.items()
        }
    except ParameterException as error:
        raise ConfigError(str(error.args[0])) from error
    if others := [name for name in given if not node.has_parameter(name)]:  # they may be other nodes', so never fatal
        ignored = f"These are not parameters of this node, and have no effect: {', '.join(others)}."
        node.get_logger().warning(" ".join([ignored, *misspellings(given)]))
    values["video_urls"] = urls
    return Settings(**values)


def _explained(error: Exception) -> str:
    return str(error) if isinstance(error, UwPerceptionError) else repr(error)


class DetectorNode(LifecycleNode):  # type: ignore[misc]
    """The detector as a lifecycle node. `failure` is why the last transition failed, and `stopping` ends a load."""

    def __init__(self, stopping: threading.Event) -> None:
        super().__init__("uw_detector")
        self.failure: Exception | None = None
        self.configuration = Configuration(_declare_parameters(self))
        self._stopping = stopping
        self._cameras: list[Camera] = []
        self._next_track_ids: dict[str, int] = {}  # by output namespace; they outlast a clean-up
        self._dispatcher: Dispatcher | None = None
        self._labels: tuple[tuple[str, ...], float] | None = None
        self._refusal, self._refused_at = "", 0.0
        self.add_on_set_parameters_callback(self._on_set_parameters)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may never start
        self.create_timer(POLL_PERIOD_SECONDS, self._poll, clock=steady)
        self.create_timer(DIAGNOSTICS_PERIOD_SECONDS, self._publish_diagnostics, clock=steady)
        self._survive_invalid_transitions()

    def _survive_invalid_transitions(self) -> None:
        """Answer an invalid transition with a failure.

        rclpy raises out of the service, which ends the process, if a request is not valid in the current state.
        """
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

    def _transition(self, work: Callable[[], None], undo: Callable[[], None]) -> TransitionCallbackReturn:
        self.failure = None
        try:
            work()
        except Exception as error:  # rclpy would swallow it without a word
            self.failure = error
            if not self._stopping.is_set():
                self.get_logger().error(_explained(error))
            undo()
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def _configure(self) -> None:
        settings = self.configuration.requested
        plans = camera_plan(self, settings)
        self.configuration.load(self._stopping)
        for plan in plans:
            first_id = max(settings.first_track_id, self._next_track_ids.get(plan.namespace, 1))
            self._cameras.append(Camera(self, self.configuration, plan, first_id))
        self._publish_labels()

    def _start(self) -> None:
        self._dispatcher = Dispatcher(self, self.configuration, self._cameras)

    def _stop(self) -> None:
        if self._dispatcher is not None:
            self._dispatcher.close()
        self._dispatcher = None

    def _close_cameras(self) -> None:
        for camera in self._cameras:
            self._next_track_ids[camera.namespace] = camera.processor.tracker.next_id
            camera.close()

    def release(self) -> None:
        """Stop the threads, and drop the publishers and the model. What was requested stays."""
        self._stop()
        self._close_cameras()
        self._cameras, self._labels, self._refusal = [], None, ""
        self.configuration.unload()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._transition(self._configure, undo=self.release)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._transition(self._start, undo=self._stop)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._stop()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.release()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _publish_labels(self) -> None:
        labels = self.configuration.detector.class_names, self.configuration.serving.confidence
        if labels != self._labels:
            self._labels = labels
            for camera in self._cameras:
                camera.publish_labels(*labels)

    def _on_set_parameters(self, requested: list[Any]) -> SetParametersResult:
        ours = [parameter for parameter in requested if parameter.name in PARAMETERS]
        try:
            if unset := [parameter.name for parameter in ours if parameter.type_ == Parameter.Type.NOT_SET]:
                raise ConfigError(f"{unset[0]} cannot be deleted. For an empty list, set it to ''.")
            self.configuration.request({one.name: PARAMETERS[one.name].parse(one.value) for one in ours})
        except Exception as error:  # out of a service, it would end the process
            return SetParametersResult(successful=False, reason=_explained(error))
        return SetParametersResult(successful=True)

    def _converge(self) -> None:
        """Follow the requested model. If it is refused, the parameters go back to describing the one that serves."""
        before = self.configuration.serving
        try:
            self.configuration.converge({camera.size_wh for camera in self._cameras if camera.size_wh})
        except Exception as error:  # whatever is wrong with the new model, the old one still works
            name = self.configuration.detector.model.name
            self._refusal = f"The change of model was refused, and {name} stays in use. {_explained(error)}"
            self._refused_at = time.monotonic()
            self.get_logger().error(self._refusal)
            restored = before.values(*before.network, "classes")
            self.set_parameters_atomically([Parameter(key, value=ros_value(value)) for key, value in restored.items()])
        if self.configuration.serving.network != before.network:
            self._refusal = ""
        for camera in self._cameras:  # a silent one must not keep the old model alive
            camera.follow_settings()
        self._publish_labels()

    def _poll(self) -> None:
        if self._cameras:
            self._converge()
        if self._dispatcher is not None:
            self._dispatcher.follow_publishers()

    def _publish_diagnostics(self) -> None:
        if self._dispatcher is not None:
            recent = time.monotonic() - self._refused_at < REFUSAL_SECONDS
            statuses = list(self._dispatcher.statuses([self._refusal] if recent and self._refusal else []))
        else:
            level = DiagnosticStatus.ERROR if self.failure else DiagnosticStatus.WARN
            statuses = [DiagnosticStatus(level=level, name="lifecycle", message=str(self.failure or "Not active"))]
        for status in statuses:
            status.name = f"{self.get_name()}: {status.name}"
        report = DiagnosticArray(status=statuses)
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(report)


def run_node(arguments: Sequence[str], stopping: threading.Event) -> int:
    """Spin until `stopping` is set, and return the exit status. Only a mistake in the configuration is final."""
    cv2.setNumThreads(0)  # after each resize OpenCV's threads spin, on the cores that the network needs
    with contextlib.ExitStack() as cleanup:
        with tempfile.TemporaryDirectory() as folder:  # the profile is read when the first node is made
            never_wait_for_the_network(Path(folder))
            cleanup.enter_context(ros_context(arguments))
            node = DetectorNode(stopping)
        cleanup.callback(node.destroy_node)
        cleanup.callback(node.release)
        logging.getLogger("uw_perception").handlers = [RosLogHandler(node.get_logger())]
        if node.configuration.requested.autostart:
            for transition in (node.trigger_configure, node.trigger_activate):
                transition()
                if stopping.is_set():
                    return 0
                if node.failure is not None:
                    return USER_ERROR_STATUS if isinstance(node.failure, (ConfigError, ModelError)) else FAULT_STATUS
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        while not stopping.is_set():
            executor.spin_once()  # the node's timers return to Python, where signals are handled, ten times a second
    return 0
