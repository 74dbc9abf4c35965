"""Set a process up for ROS and large images."""

from __future__ import annotations

import contextlib
import logging
import os
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import rclpy
from rclpy.signals import SignalHandlerOptions

from uw_perception.errors import ConfigError
from uw_perception.files import share_dir
from uw_perception.memory import reuse_large_buffers


def middleware() -> str:
    return str(rclpy.utilities.get_rmw_implementation_identifier())


def go_private() -> None:
    """Confine this process and its children to this computer, in a ROS domain that is not the vehicle's."""
    usual = os.environ.get("ROS_DOMAIN_ID")
    for name in (
        "ROS_STATIC_PEERS",
        "ROS_DISCOVERY_SERVER",
        "FASTRTPS_DEFAULT_PROFILES_FILE",
        "FASTDDS_DEFAULT_PROFILES_FILE",
        "CYCLONEDDS_URI",
    ):
        os.environ.pop(name, None)
    os.environ["ROS_DOMAIN_ID"] = random.SystemRandom().choice([str(n) for n in range(50, 102) if str(n) != usual])
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"


def loopback_profile(folder: Path) -> str:
    """Write the shipped Fast DDS profile, with UDP confined to this computer, and return its path."""
    udp, path = "<type>UDPv4</type>", folder / "fastdds.xml"
    confined = f"{udp}<interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>"
    path.write_text((share_dir() / "config" / "fastdds.xml").read_text().replace(udp, confined))
    return str(path)


@contextlib.contextmanager
def ros_context(arguments: Sequence[str] = ()) -> Iterator[None]:
    """rclpy without its signal handlers, which shut ROS down under threads that are still publishing."""
    reuse_large_buffers(largest=32 * 2**20, spare=256 * 2**20)  # a 4K frame has 25 MB
    try:
        rclpy.init(args=["uw_perception", *arguments], signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise ConfigError(f"ROS cannot start: {error}") from error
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
