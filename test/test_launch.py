import importlib.util
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import yaml
from support import write_frames

from uw_perception.errors import ConfigError
from uw_perception.files import share_dir
from uw_perception.launching import camera_topics, check_command_line, given_parameters, write_rviz_config


def test_only_given_arguments_become_parameters():
    texts = {"model": "123", "confidence": "1", "iou": "", "image_topics": "[/a/x, '/b/y']", "autostart": "False"}
    assert given_parameters(texts) == {
        "model": "123",
        "confidence": 1.0,
        "image_topics": "/a/x,/b/y",
        "autostart": False,
    }
    with pytest.raises(ConfigError, match="confidence"):
        given_parameters({"confidence": "high"})


def test_a_misspelt_argument_is_refused_and_another_nodes_is_not():
    check_command_line(["device_id:=2", "model:=yolov8n", "image_topic:=/a", "image_topics:=/b"])
    with pytest.raises(ConfigError, match="Write image_topics"):
        check_command_line(["image_topic:=/a"])


def test_topics_come_from_the_arguments_then_the_file_then_the_default(tmp_path):
    file = tmp_path / "params.yaml"
    file.write_text(
        "rov:\n  uw_detector:\n    ros__parameters:\n      image_topics: [/front/image/compressed, down/image]\n"
    )
    assert (
        camera_topics({}, "", "")
        == camera_topics({}, str(share_dir() / "config/detector.yaml"), "rov")
        == (["camera/image_raw"], ["camera"])
    )
    assert camera_topics({}, str(file), "rov")[1] == ["/front", "down"]
    assert camera_topics({"image_topics": "/image"}, str(file), "/rov")[1] == ["/"]
    assert camera_topics({"image_topics": "image"}, "", "rov")[1] == ["."]
    with pytest.raises(ConfigError, match="both publish a/detections"):
        camera_topics({"image_topics": "a/left,a/right"}, "", "")
    with pytest.raises(ConfigError, match="no section for /auv/uw_detector"):
        camera_topics({}, str(file), "auv")


def test_rviz_follows_the_topics():
    manager = yaml.safe_load(Path(write_rviz_config(["/a", "."], "picture", "base_link")).read_text())[
        "Visualization Manager"
    ]
    assert [display["Topic"]["Value"] for display in manager["Displays"]] == [
        "/a/picture",
        "/a/detections/markers",
        "picture",
        "detections/markers",
    ]
    assert manager["Global Options"]["Fixed Frame"] == "base_link"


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
def test_a_configuration_error_is_not_respawned(bench, installed):
    bench.spawn("ros2", "launch", "uw_perception", "detector.launch.py", "model:=absent", env=installed).wait(60)
    assert bench.log.count("process started") == 1 and "no such file" in bench.log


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
