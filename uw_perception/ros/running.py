"""Run the node as a process."""

from __future__ import annotations

import contextlib
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import cv2
from rclpy.executors import SingleThreadedExecutor

from uw_perception.errors import UwPerceptionError
from uw_perception.options import USER_ERROR_STATUS
from uw_perception.ros.node import DetectorNode
from uw_perception.ros.process import RosLogHandler, never_wait_for_the_network, ros_context


def run_node(arguments: Sequence[str]) -> int:
    """Spin until interrupted, and return the exit status."""
    cv2.setNumThreads(0)  # after each resize OpenCV's threads spin, on the cores that the network needs
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as cleanup:
        with tempfile.TemporaryDirectory() as folder:  # the profile is read when the first node is made
            never_wait_for_the_network(Path(folder))
            cleanup.enter_context(ros_context(arguments))
            node = DetectorNode()
        cleanup.callback(node.destroy_node)
        cleanup.callback(node.release)
        logging.getLogger("uw_perception").handlers = [RosLogHandler(node.get_logger())]
        if node.settings["autostart"]:
            node.trigger_configure()
            if node.failure is not None:
                return USER_ERROR_STATUS if isinstance(node.failure, UwPerceptionError) else 1
            node.trigger_activate()
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        executor.spin()  # the node's timers return to Python, where signals are handled, ten times a second
    return 0
