"""Run the node as a process."""

from __future__ import annotations

import contextlib
import logging
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import cv2
from rclpy.executors import SingleThreadedExecutor

from uw_perception.core.defaults import FAULT_STATUS, USER_ERROR_STATUS
from uw_perception.core.errors import ConfigError, ModelError
from uw_perception.ros.context import RosLogHandler, ros_context
from uw_perception.ros.dds import never_wait_for_the_network
from uw_perception.ros.node.detector_node import DetectorNode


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
