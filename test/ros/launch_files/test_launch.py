"""The colcon install and, where there is one, the real `ros2 launch`."""

import importlib.util
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support import write_frames

from uw_perception.system.files import share_dir


@pytest.fixture
def installed():
    """The environment after sourcing the workspace that scripts/test built."""
    if not (prefix := os.environ.get("UW_PERCEPTION_COLCON_INSTALL")):
        pytest.skip("there is no colcon build; run scripts/test")
    others = os.pathsep.join(p for p in os.environ["PYTHONPATH"].split(os.pathsep) if Path(p) != share_dir())
    listing = subprocess.check_output(
        ["bash", "-c", 'source "$0/local_setup.bash" && env -0', prefix],
        env=os.environ | {"PYTHONPATH": others},
        text=True,
    )
    return dict(entry.split("=", 1) for entry in listing.split("\0") if entry)


def test_the_colcon_install_finds_its_models(bench, installed, tmp_path):
    prefix = Path(installed["UW_PERCEPTION_COLCON_INSTALL"], "uw_perception")
    assert (prefix / "share/uw_perception/launch/detector.launch.py").is_file()
    bench.spawn(
        prefix / "lib/uw_perception/detector",
        "--ros-args",
        "-r",
        f"__ns:={bench.namespace}",
        env=installed,
        cwd=tmp_path,
    )
    assert bench.status(lambda status: "model" in status)["model"] == "dsw-yolov8n"


needs_launch = pytest.mark.skipif(
    not (importlib.util.find_spec("launch_ros") and shutil.which("ros2")), reason="ros2 launch is not installed"
)


@needs_launch
def test_ros2_launch(bench, installed, dive, tmp_path):
    from vision_msgs.msg import Detection2DArray

    (tmp_path / "params.yaml").write_text(
        "/**:\n  ros__parameters:\n    image_topics: [down/image]\n    classes: echinus\n    confidence: 0.99\n"
    )
    arguments = {
        "namespace": bench.namespace,
        "params_file": "params.yaml",
        "confidence": 0.3,
        "use_sim_time": "true",
        "loop": "true",
        "source": write_frames(tmp_path / "my dive", dive, 5),
    }
    heard = bench.listen(Detection2DArray, "down/detections")
    words = [f"{name}:={value}" for name, value in arguments.items()]
    process = bench.spawn(
        "ros2",
        "launch",
        "uw_perception",
        "detector.launch.py",
        *words,
        env=installed,
        cwd=tmp_path,
        start_new_session=True,
    )
    assert {d.results[0].hypothesis.class_id for d in bench.until(lambda: heard)[0].detections} == {"echinus"}
    next(child for child in psutil.Process(process.pid).children() if "__node:=uw_detector" in child.cmdline()).kill()
    bench.spin(0.5)
    heard.clear()
    bench.until(lambda: heard)  # from the respawned node
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == 0
    assert bench.log.count("finished cleanly") == 2 and "Traceback" not in bench.log


@needs_launch
@pytest.mark.parametrize(
    ("argument", "cause", "starts"),
    [("model:=absent", "no such file", 2), ("image_topic:=/a", "Write image_topics", 0), ("node_name:=1", "name", 0)],
)
def test_a_mistake_ends_the_launch_with_a_failing_status(bench, installed, argument, cause, starts):
    words = ["uw_perception", "detector.launch.py", "source:=synthetic", f"namespace:={bench.namespace}", argument]
    assert bench.spawn("ros2", "launch", *words, env=installed).wait(60) == 1
    assert bench.log.count("process started") == starts and cause in bench.log


PARENT = """
from ament_index_python import get_package_share_directory
from launch import LaunchDescription
from launch.actions import *
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import PushRosNamespace, SetParameter, SetRemap

def detector(**arguments):
    path = get_package_share_directory("uw_perception") + "/launch/detector.launch.py"
    return IncludeLaunchDescription(path, launch_arguments=arguments.items())

def generate_launch_description():
    thrusters = ExecuteProcess(cmd=["sleep", "600"], name="thrusters")
    later = DeclareLaunchArgument("params_file", default_value="the parent's own")
    return LaunchDescription([thrusters, {actions}, later, LogInfo(msg=LaunchConfiguration("params_file"))])
"""


class Vehicle:
    """A parent launch file with thrusters of its own."""

    def __init__(self, bench, installed, folder, actions, *arguments):
        (folder / "vehicle.launch.py").write_text(PARENT.format(actions=actions))
        self.bench = bench
        self.launch = bench.spawn("ros2", "launch", folder / "vehicle.launch.py", *arguments, env=installed, cwd=folder)

    def running(self, program):
        children = psutil.Process(self.launch.pid).children()
        return [child for child in children if child.status() != psutil.STATUS_ZOMBIE and child.name() == program]

    def assert_only_the_thrusters_run(self):
        self.bench.until(lambda: "The rest of the launch goes on" in self.bench.log)
        self.bench.until(lambda: len(psutil.Process(self.launch.pid).children()) == 1)
        self.bench.spin(1.5)
        assert len(self.running("sleep")) == len(psutil.Process(self.launch.pid).children()) == 1


@needs_launch
@pytest.mark.parametrize(
    "mistake",
    [
        "model='absent'",
        "confidence='high'",
        "params_file='absent.yaml'",
        "node_name='a b'",
        "source='absent.mp4'",
        "image_topics='a/x,a/y'",
    ],
)
def test_an_included_mistake_ends_only_what_the_file_started(bench, installed, tmp_path, mistake):
    actions = f"detector(**dict(namespace='{bench.namespace}', source='synthetic', loop='true') | dict({mistake}))"
    Vehicle(bench, installed, tmp_path, actions).assert_only_the_thrusters_run()


@needs_launch
def test_a_restarted_node_keeps_its_group(bench, installed, dive, tmp_path):
    from lifecycle_msgs.msg import Transition
    from ros_bench import Feed

    actions = f"""GroupAction([
        PushRosNamespace('{bench.namespace}'), SetRemap('camera/image_raw', 'bow/image_raw'),
        SetParameter('autostart', False), SetParameter('depth_topic', 'sonar'), SetEnvironmentVariable('DIVE', '7'),
        detector(rviz='true')])"""
    vehicle = Vehicle(bench, installed, tmp_path, actions, "image_topic:=/sonar", "log_level:=verbose")
    feed, ids = Feed(bench, dive.image(0), "bow"), []
    for _ in range(3):
        assert bench.status(lambda status: True)["message"] == "Not active"
        assert bench.change_state(Transition.TRANSITION_CONFIGURE) and bench.change_state(
            Transition.TRANSITION_ACTIVATE
        )
        ids += [detection.id for detection in feed.answer().detections]
        (node,) = vehicle.running("detector")
        assert node.environ()["DIVE"] == "7"
        node.kill()
        bench.spin(0.9)
    assert len(set(ids)) == len(ids) > 3 and vehicle.running("sleep") and "the parent's own" in bench.log


@needs_launch
def test_the_manuals_scoped_include_keeps_a_parents_model_and_device_out(bench, installed, dive, tmp_path):
    from ros_bench import Feed

    example = (share_dir() / "docs/launch.md").read_text().split("```python\n")[1].split("```")[0]
    (tmp_path / "example.launch.py").write_text(example.replace('"rov"', f'"{bench.namespace}"'))
    actions = "IncludeLaunchDescription('example.launch.py')"
    Vehicle(bench, installed, tmp_path, actions, "model:=bluerov2", "device:=/dev/ttyUSB0")
    feed = Feed(bench, dive.image(0), "front")
    assert feed.answer().detections
    assert bench.status(lambda status: "model" in status)["model"] == "dsw-yolov8n"


@needs_launch
def test_node_name_log_level_and_no_respawn(bench, installed, tmp_path):
    actions = f"detector(namespace='{bench.namespace}', node_name='bow', log_level='WARN', respawn='false')"
    vehicle = Vehicle(bench, installed, tmp_path, actions)
    assert bench.status(lambda status: "backend" in status)["name"].startswith("bow: ")
    vehicle.running("detector")[0].kill()
    vehicle.assert_only_the_thrusters_run()
    assert "runs with" not in bench.log


@needs_launch
def test_view_launch_decodes_the_preview(bench, installed, dive):
    from ros_bench import jpeg_message
    from sensor_msgs.msg import CompressedImage, Image

    words = [f"namespace:={bench.namespace}", "image_topics:=front/image_raw", "rviz:=false"]
    bench.spawn("ros2", "launch", "uw_perception", "view.launch.py", *words, env=installed)
    preview = bench.node.create_publisher(CompressedImage, "front/detections/image/compressed", 1)
    assert (
        bench.answer(preview, jpeg_message(dive.image(0)), bench.listen(Image, "front/detections/preview")).width == 640
    )
