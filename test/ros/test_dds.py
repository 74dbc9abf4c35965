"""How far ROS reaches."""

import os
from xml.etree import ElementTree

import pytest
from support import command, write_yolo

from uw_perception.core.errors import ConfigError
from uw_perception.ros import dds
from uw_perception.system.files import share_dir

SHIPPED = str(share_dir() / "config/fastdds.xml")


def texts(profile, tag):
    return [element.text for element in ElementTree.parse(profile).iterfind(f".//{{*}}{tag}")]


def test_the_shipped_profile_adds_no_way_onto_a_network():
    """To confine ROS, rmw_fastrtps turns the built-in transports off, and keeps those of the profile."""
    assert (texts(SHIPPED, "type"), texts(SHIPPED, "useBuiltinTransports")) == (["SHM"], ["true"])


def test_the_loopback_profile_has_no_other_network(tmp_path):
    profile = dds.loopback_profile(tmp_path)
    assert [texts(profile, tag) for tag in ("type", "address", "useBuiltinTransports")] == [
        ["SHM", "UDPv4"],
        ["127.0.0.1"],
        ["false"],
    ]


@pytest.mark.parametrize(
    ("settings", "applied"),
    [
        ({}, True),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"}, True),
        ({"FASTRTPS_DEFAULT_PROFILES_FILE": SHIPPED}, True),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, False),
        ({"ROS_LOCALHOST_ONLY": "1"}, False),
        ({"ROS_LOCALHOST_ONLY": "1", "FASTRTPS_DEFAULT_PROFILES_FILE": SHIPPED}, False),
        ({"FASTRTPS_DEFAULT_PROFILES_FILE": "mine.xml"}, False),
    ],
)
def test_sends_never_block_unless_the_user_has_set_dds_up(tmp_path, monkeypatch, settings, applied):
    environment = dict(settings)
    monkeypatch.setattr("os.environ", environment)
    dds.never_wait_for_the_network(tmp_path)
    assert (environment != settings) == applied
    if applied:
        profile = environment["FASTRTPS_DEFAULT_PROFILES_FILE"]
        assert (texts(profile, "non_blocking_send"), texts(profile, "segment_size")) == (["true"], ["4194304"])


@pytest.mark.parametrize(
    ("settings", "profile"),
    [
        ({}, SHIPPED),
        ({"ROS_LOCALHOST_ONLY": "1"}, SHIPPED),
        ({"FASTRTPS_DEFAULT_PROFILES_FILE": "mine.xml"}, "mine.xml"),
        ({"FASTDDS_BUILTIN_TRANSPORTS": "LARGE_DATA"}, None),
    ],
    ids=["default", "confined", "own profile", "own transports"],
)
def test_frames_get_room_unless_the_user_has_set_dds_up(monkeypatch, settings, profile):
    environment = dict(settings)
    monkeypatch.setattr("os.environ", environment)
    dds.make_room_for_frames()
    assert environment.get("FASTRTPS_DEFAULT_PROFILES_FILE") == profile


def test_going_private_leaves_no_way_to_the_vehicle(monkeypatch):
    vehicle = {"ROS_DOMAIN_ID": "60", "ROS_STATIC_PEERS": "topside", "ROS_DISCOVERY_SERVER": "topside:11811"}
    environment = vehicle | {"ROS_DISTRO": "humble", "ROS_LOCALHOST_ONLY": "0"}
    monkeypatch.setattr("os.environ", environment)
    dds.go_private()
    assert not vehicle.items() & environment.items()
    assert (environment["ROS_LOCALHOST_ONLY"], environment["ROS_AUTOMATIC_DISCOVERY_RANGE"]) == ("1", "LOCALHOST")


@pytest.mark.parametrize("middleware", ["rmw_zenoh_cpp", "rmw_cyclonedds_cpp"])
def test_another_middleware_is_refused_where_fast_dds_is_missing(middleware):
    with pytest.raises(ConfigError, match=f"with {middleware} they might reach the vehicle"):
        dds.require_private_middleware(middleware)


@pytest.mark.parametrize(
    ("middleware", "words", "printed"),
    [
        ("rmw_zenoh_cpp", "demo --frames 3", "answered"),
        ("rmw_cyclonedds_cpp", "evaluate data --live --rate 0 --out scores", "mAP50"),
    ],
)
def test_demo_and_live_scoring_leave_the_vehicles_middleware(ros, dive, tmp_path, middleware, words, printed):
    write_yolo(tmp_path / "data", dive, [0, 10])
    assert printed in command(*words.split(), cwd=tmp_path, env=os.environ | {"RMW_IMPLEMENTATION": middleware})
