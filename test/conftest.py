import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import uw_perception
from uw_perception.messages.layouts import make_header, typestore
from uw_perception.outputs.bag import bag_file
from uw_perception.ros.dds import go_private
from uw_perception.sources.camera_messages import camera_message
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.system.host import OFFLINE

os.environ.update(OFFLINE)  # for tests that import Ultralytics themselves
go_private()  # before any test imports ROS
sys.modules["openvino_telemetry"] = None  # for tests that reach OpenVINO through Ultralytics
_importable = [str(Path(__file__).parents[1]), str(Path(__file__).with_name("helpers")), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _importable))


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    os.environ["UW_PERCEPTION_CACHE"] = os.environ.get("UW_PERCEPTION_TEST_CACHE") or str(
        tmp_path_factory.mktemp("cache")
    )
    os.environ["ROS_LOG_DIR"] = str(tmp_path_factory.mktemp("ros-log"))


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("UW_PERCEPTION_TEST_DATA"):
        pytest.skip("UW_PERCEPTION_TEST_DATA is unset, so there are no real images")
    return Path(os.environ["UW_PERCEPTION_TEST_DATA"])


@pytest.fixture(scope="session")
def dive():
    from uw_perception.sources.synthetic import SyntheticDive

    return SyntheticDive(30, (640, 360))


@pytest.fixture(scope="session")
def detector(private_folders):
    return uw_perception.Detector.load()


@pytest.fixture(scope="session")
def ros(private_folders):
    """A running rclpy context that no other computer or ROS system can see."""
    pytest.importorskip("rclpy", reason="ROS is not installed")
    from uw_perception.ros.context import ros_context

    with ros_context():
        yield


@pytest.fixture
def bench(ros, detector, tmp_path):
    from ros_bench import Bench

    with Bench(tmp_path) as started:
        yield started


@pytest.fixture(scope="session")
def transect():
    return SyntheticDive(150, (640, 360))


@pytest.fixture(scope="session")
def dive_bag(tmp_path_factory, transect):
    """The transect, with satellite fixes that are lost after one second."""
    start = 1_700_000_000 * 10**9
    path, types = tmp_path_factory.mktemp("dive") / "dive_bag", typestore().types
    with bag_file(path) as add:
        for one in transect:
            image, _ = camera_message(replace(one, stamp_ns=start + one.stamp_ns), compressed=True)
            add("/camera/image_raw/compressed", start + one.stamp_ns, image)
            status = types["sensor_msgs/msg/NavSatStatus"](0 if one.index <= 30 else -1, 1)
            fix = types["sensor_msgs/msg/NavSatFix"](
                make_header(0, ""), status, 39 + one.index * 1e-6, -122.0, -9.0, np.zeros(9), 0
            )
            add("/fix", start + one.stamp_ns, fix)
    return path
