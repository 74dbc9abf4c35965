import os
import sys
from pathlib import Path

import cv2
import pytest

import uw_perception
from uw_perception.dds import go_private

go_private()  # before any test imports ROS
sys.modules["openvino_telemetry"] = None  # for tests that reach OpenVINO through Ultralytics
_importable = [*map(str, Path(__file__).parents[:2]), os.environ.get("PYTHONPATH")]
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
def real_images(data):
    return [cv2.imread(str(path)) for path in sorted((data / "urpc2020/images/valid").iterdir())[:20]]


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
    from uw_perception.ros.process import ros_context

    with ros_context():
        yield


@pytest.fixture
def bench(ros, detector, tmp_path):
    from ros_bench import Bench

    with Bench(tmp_path) as started:
        yield started
