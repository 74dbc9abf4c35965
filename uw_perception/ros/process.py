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

_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")


def middleware() -> str:
    return str(rclpy.utilities.get_rmw_implementation_identifier())


def go_private() -> None:
    """Confine this process and its children to this computer, in a ROS domain that is not the vehicle's."""
    usual = os.environ.get("ROS_DOMAIN_ID")
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", *_PROFILE_VARIABLES, "CYCLONEDDS_URI"):
        os.environ.pop(name, None)
    os.environ["ROS_DOMAIN_ID"] = random.SystemRandom().choice([str(n) for n in range(50, 102) if str(n) != usual])
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"


def _profile(folder: Path, old: str, new: str) -> str:
    path = folder / "fastdds.xml"
    path.write_text((share_dir() / "config" / "fastdds.xml").read_text().replace(old, new))
    return str(path)


def loopback_profile(folder: Path) -> str:
    """Write the shipped Fast DDS profile, with UDP confined to this computer, and return its path."""
    udp = "<type>UDPv4</type>"
    return _profile(folder, udp, f"{udp}<interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>")


def never_wait_for_the_network(folder: Path) -> None:
    """By default Fast DDS blocks in `publish` while a slow tether is full, and with it every Python thread.

    The user's own DDS settings are left alone, and so is a ROS that is confined to this computer.
    """
    own = any(os.environ.get(name) for name in (*_PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"))
    reach = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE")
    confined = os.environ.get("ROS_LOCALHOST_ONLY") == "1" or reach in ("LOCALHOST", "OFF")
    if not (own or confined or any(Path().glob("DEFAULT_FAST*_PROFILES.xml"))):
        # A smaller segment: our pictures are small, and so is a container's /dev/shm.
        path = _profile(folder, str(64 * 2**20), str(4 * 2**20))
        os.environ.update(dict.fromkeys(_PROFILE_VARIABLES, path))


@contextlib.contextmanager
def ros_context(arguments: Sequence[str] = ()) -> Iterator[None]:
    """rclpy without its signal handlers, which shut ROS down under threads that are still publishing."""
    reuse_large_buffers()
    try:
        rclpy.init(args=["uw_perception", *arguments], signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        remedy = "\nAfter --ros-args, write each parameter as -p NAME:=VALUE." if arguments else ""
        raise ConfigError(f"ROS cannot start: {error}{remedy}") from error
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
