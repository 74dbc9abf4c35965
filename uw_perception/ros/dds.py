"""The environment that decides how far ROS reaches. ROS reads it when it is imported and when it starts."""

from __future__ import annotations

import os
import random
from pathlib import Path

from uw_perception.core.errors import ConfigError
from uw_perception.system.files import share_dir

FAST_DDS = "rmw_fastrtps_cpp"
_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_WAYS_OUT = (
    *_PROFILE_VARIABLES,
    "FASTDDS_BUILTIN_TRANSPORTS",
    "FASTDDS_ENVIRONMENT_FILE",
    "ROS2_EASY_MODE",
    "ROS_DISCOVERY_SERVER",
    "ROS_LOCALHOST_ONLY",
    "ROS_STATIC_PEERS",
    "ROS_SUPER_CLIENT",
)


def _shipped_profile() -> Path:
    return share_dir() / "config" / "fastdds.xml"


def go_private() -> None:
    """Confine this process and its children to this computer, in a ROS domain that is not the vehicle's.

    This chooses Fast DDS if it is installed. Zenoh would ignore the confinement, and join the vehicle's router.
    """
    usual = os.environ.get("ROS_DOMAIN_ID")
    for name in _WAYS_OUT:
        os.environ.pop(name, None)
    os.environ["ROS_DOMAIN_ID"] = random.SystemRandom().choice([str(n) for n in range(50, 102) if str(n) != usual])
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ["SKIP_DEFAULT_XML_FILE"] = "1"  # Fast DDS's profile in the working folder
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    prefixes = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep))
    if any(Path(prefix, "share/ament_index/resource_index/packages", FAST_DDS).exists() for prefix in prefixes):
        os.environ["RMW_IMPLEMENTATION"] = FAST_DDS


def require_private_middleware(middleware: str) -> None:
    """Refuse a middleware that `go_private` is not known to confine."""
    if middleware != FAST_DDS:
        raise ConfigError(
            f"This plays recorded frames over ROS, and with {middleware} they might reach the vehicle. "
            "Install ros-$ROS_DISTRO-rmw-fastrtps-cpp, which is then used for this command alone."
        )


def _profile_with_udp(folder: Path, udp_options: str, segment_bytes: int = 64 * 2**20) -> str:
    """Write the shipped profile with a UDP transport in place of Fast DDS's own, and return its path."""
    udp = f"<transport_id>network</transport_id><type>UDPv4</type>{udp_options}"
    text = _shipped_profile().read_text()
    for old, new in {
        "</transport_descriptors>": f"<transport_descriptor>{udp}</transport_descriptor></transport_descriptors>",
        "</userTransports>": "<transport_id>network</transport_id></userTransports>",
        "<useBuiltinTransports>true": "<useBuiltinTransports>false",
        str(64 * 2**20): str(segment_bytes),
    }.items():
        text = text.replace(old, new)
    (folder / "fastdds.xml").write_text(text)
    return str(folder / "fastdds.xml")


def loopback_profile(folder: Path) -> str:
    """Write a Fast DDS profile for large frames on this computer alone, and return its path."""
    return _profile_with_udp(folder, "<interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>")


def _is_users_own(profile: str) -> bool:
    return not (os.path.isfile(profile) and Path(profile).read_bytes() == _shipped_profile().read_bytes())


def _has_users_settings() -> bool:
    profiles = filter(None, map(os.environ.get, _PROFILE_VARIABLES))
    own = any(map(_is_users_own, profiles)) or os.environ.get("FASTDDS_BUILTIN_TRANSPORTS")
    return bool(own) or any(Path().glob("DEFAULT_FAST*_PROFILES.xml"))


def make_room_for_frames() -> None:
    """Give this process the shipped Fast DDS profile, unless the user has DDS settings of their own.

    In the default shared-memory segment a raw frame overwrites the small messages sent just before it, such as its
    range, and they are sent again only a second or more later.
    """
    if not _has_users_settings():
        os.environ.update(dict.fromkeys(_PROFILE_VARIABLES, str(_shipped_profile())))


def never_wait_for_the_network(folder: Path) -> None:
    """Give this process a Fast DDS profile that drops what the network cannot take.

    By default Fast DDS blocks in `publish` while a slow tether is full, and with it every Python thread.

    The user's own DDS settings are left alone, and so is a ROS that is confined to this computer.
    """
    reach = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE")
    confined = os.environ.get("ROS_LOCALHOST_ONLY") == "1" or reach in ("LOCALHOST", "OFF")
    if not (confined or _has_users_settings()):
        # A smaller segment: our pictures are small, and so is a container's /dev/shm.
        path = _profile_with_udp(folder, "<non_blocking_send>true</non_blocking_send>", 4 * 2**20)
        os.environ.update(dict.fromkeys(_PROFILE_VARIABLES, path))
