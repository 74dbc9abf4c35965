"""Start ROS in a process that handles large images, and check the topic names that a user gives."""

from __future__ import annotations

import contextlib
import functools
import importlib
import logging
from collections.abc import Iterator, Sequence

import rclpy
from rclpy.exceptions import InvalidTopicNameException
from rclpy.expand_topic_name import expand_topic_name
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from rclpy.validate_topic_name import validate_topic_name

from uw_perception.core.errors import ConfigError
from uw_perception.sources.live.address import without_secrets
from uw_perception.system.hardware import reuse_large_buffers


def middleware() -> str:
    """The name of the RMW implementation in use."""
    return str(rclpy.utilities.get_rmw_implementation_identifier())


@functools.cache
def message_class(type_name: str) -> type | None:
    """rclpy's class for a type such as `sensor_msgs/msg/Image`, or None if its package is not installed."""
    module, _, name = type_name.replace("/", ".").rpartition(".")
    try:
        return getattr(importlib.import_module(module), name, None)
    except ImportError:
        return None


def how_to_install(type_name: str) -> str:
    """The command that installs a message type's package."""
    return f"sudo apt install ros-$ROS_DISTRO-{type_name.partition('/')[0].replace('_', '-')}"


@contextlib.contextmanager
def ros_context(arguments: Sequence[str] = ()) -> Iterator[None]:
    """Start rclpy without its signal handlers, which shut ROS down under threads that are still publishing."""
    reuse_large_buffers()
    try:
        rclpy.init(args=["uw_perception", *arguments], signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        remedy = "\nAfter --ros-args, write each parameter as -p NAME:=VALUE." if arguments else ""
        raise ConfigError(without_secrets(f"ROS cannot start: {error}{remedy}")) from None
    try:
        yield
    finally:
        rclpy.try_shutdown()


class RosLogHandler(logging.Handler):
    """Passes the package's log on to a node's, and so to /rosout."""

    def __init__(self, logger: rclpy.impl.rcutils_logger.RcutilsLogger) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:  # rclpy binds one severity to each calling line
            self._logger.warning(record.getMessage())
        else:
            self._logger.info(record.getMessage())


def absolute_topic(node: Node, name: str) -> str:
    """`name` in the node's namespace, before remapping."""
    try:
        validate_topic_name(name)
    except InvalidTopicNameException as error:
        raise ConfigError(f"{name!r} is not a valid topic name: {' '.join(str(error).split())}") from error
    return str(expand_topic_name(name, node.get_name(), node.get_namespace()))
