"""The README's commands for a vehicle, run as they are written."""

import ast
import json
import os
import platform
import re
import shutil
from importlib import metadata
from xml.etree import ElementTree

import numpy as np
import pytest
from support import command, write_yolo
from vehicle_stand_in import (
    JETPACK_TORCH,
    JETPACK_TORCHVISION,
    ROOT,
    Vehicle,
    copy_of_checkout,
    find_python_3_10,
    write_distribution,
)

from uw_perception.ros.launch_files.plans import DETECTOR_ARGUMENTS, PARAMETER_ARGUMENTS

pytestmark = pytest.mark.timeout(1200)

COMMANDS = re.search(r"On a vehicle.*?```bash\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1].splitlines()
CLONE = "ws/src/uw_perception"
EXECUTABLES = "ws/install/uw_perception/lib/uw_perception"


def sourced(*words):
    return ["bash", "-c", 'source ~/ws/install/setup.bash && exec "$@"', "bash", *words]


def installed(folder):
    return {one.name.lower(): one.version for one in metadata.distributions(path=[str(folder)])}


def own_packages(venv):
    return installed(venv / "lib/python3.10/site-packages")


@pytest.fixture(scope="module")
def vehicle(tmp_path_factory, private_folders):
    if not os.environ.get("UW_PERCEPTION_TEST_INSTALL"):
        pytest.skip("UW_PERCEPTION_TEST_INSTALL is unset, and this test downloads packages")
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("ROS has wheels for Linux on x86_64 only")
    if not (python := find_python_3_10()):
        pytest.skip("neither the PATH nor pyenv has a Python 3.10")
    vehicle = Vehicle(tmp_path_factory.mktemp("vehicle"), python)
    vehicle.install_system()
    vehicle.install_ros()
    copy_of_checkout(vehicle.home / CLONE)
    system = installed(vehicle.system)
    runnable = [line for line in COMMANDS if not line.startswith(("rosdep ", "ros2 launch "))]
    vehicle.run("bash", "-e", "-c", "\n".join(runnable))
    assert installed(vehicle.system) == system
    yield vehicle
    shutil.rmtree(vehicle.home)


@pytest.fixture(scope="module")
def expected_scores(vehicle, dive, tmp_path_factory):
    """Score with this Python. That also prepares the model for the vehicle, whose torch cannot run."""
    disguise = tmp_path_factory.mktemp("disguise")
    write_distribution(disguise, "torch", JETPACK_TORCH)  # cached models are filed under torch's version
    path = os.pathsep.join([str(disguise), os.environ["PYTHONPATH"]])
    data, out = write_yolo(vehicle.home / "data", dive, range(0, 30, 5)), vehicle.home / "expected"
    environment = os.environ | {"PYTHONPATH": path, "UW_PERCEPTION_CACHE": vehicle.environment()["UW_PERCEPTION_CACHE"]}
    command("evaluate", data, "--backend", "onnxruntime", "--out", out, env=environment)
    return json.loads((out / "metrics.json").read_text())["models"][0]


def test_rosdep_installs_what_the_code_and_the_manual_use():
    keys = {key.text for key in ElementTree.parse(ROOT / "package.xml").iter("exec_depend")}
    files = [*ROOT.glob("uw_perception/**/*.py"), *ROOT.glob("launch/*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    ros = re.compile(r"rclpy|launch|launch_ros|\w+_(msgs|srvs|interfaces)")
    imported = {name for module in modules if ros.fullmatch(name := module.partition(".")[0])}
    assert {"rclpy", "vision_msgs", "launch_ros"} <= imported <= keys
    assert {"python3-venv", "ros2launch", "rosbag2_storage_mcap"} <= keys
    assert not [key for key in keys if re.search("torch|ultralytics|-pip$", key)]


def test_the_environment_keeps_the_vehicles_torch_and_numpy_1(vehicle):
    probe = "import numpy, sys, importlib.metadata as m; print(numpy.__version__, *map(m.version, sys.argv[1:]))"
    printed = vehicle.run(f"{CLONE}/.venv/bin/python", "-c", probe, "torch", "torchvision", "sympy")
    assert printed.split() == ["1.26.4", JETPACK_TORCH, JETPACK_TORCHVISION, "1.13.1"]
    own = own_packages(vehicle.home / CLONE / ".venv")
    assert not {"torch", "torchvision", "triton", "empy", "mypy", "ruff", "pytest-timeout"} & own.keys()
    tested = (ROOT / "requirements/constraints-numpy1.txt").read_text().split()
    untested = {name for name, version in own.items() if f"{re.sub('[_.]', '-', name)}=={version}" not in tested}
    assert untested == {"sympy", "opencv-python-headless"}


def test_the_launch_line_names_an_installed_file_and_its_arguments(vehicle):
    _, _, package, file, *arguments = next(line for line in COMMANDS if line.startswith("ros2 launch ")).split()
    prefix = vehicle.home / "ws/install" / package
    assert str(prefix) in vehicle.run(*sourced("printenv", "AMENT_PREFIX_PATH")).split(os.pathsep)
    assert (prefix / "share" / package / "launch" / file).is_file()
    assert (
        set() < {argument.partition(":=")[0] for argument in arguments} <= {*DETECTOR_ARGUMENTS, *PARAMETER_ARGUMENTS}
    )


def test_the_built_evaluate_scores_as_this_python_does(vehicle, expected_scores):
    vehicle.run(*sourced(f"{EXECUTABLES}/evaluate", "data", "--backend", "onnxruntime", "--out", "scores"))
    (scores,) = json.loads((vehicle.home / "scores/metrics.json").read_text())["models"]
    assert scores["map50"] > 0.6
    assert scores["map50_95"] == pytest.approx(expected_scores["map50_95"], abs=0.01)


def test_the_built_detector_answers_a_camera(vehicle, expected_scores, bench, dive):
    from ros_bench import image_message
    from sensor_msgs.msg import Image
    from vision_msgs.msg import Detection2DArray

    words = ["--ros-args", "-r", f"__ns:={bench.namespace}", "-p", "backend:=onnxruntime"]
    bench.spawn(*sourced(vehicle.home / EXECUTABLES / "detector", *words), env=vehicle.environment())
    camera, image = bench.node.create_publisher(Image, "camera/image_raw", 5), dive.image(0)
    answer = bench.answer(camera, image_message(image), bench.listen(Detection2DArray, "camera/detections"))
    boxes = [one.bbox for one in answer.detections]
    centres = np.array([(box.center.position.x, box.center.position.y) for box in boxes]).reshape(-1, 1, 2)
    animals = dive.truth(0).xyxy
    inside = ((animals[:, :2] < centres) & (centres < animals[:, 2:])).all(2)
    assert inside.any(0).mean() > 0.6


def test_a_wheelhouse_gives_the_same_environment_with_no_index(vehicle):
    setup, at_sea = f"{CLONE}/scripts/setup", vehicle.home / "at_sea"
    vehicle.run(setup, "--make-wheelhouse", "wheelhouse")
    vehicle.run(setup, "--wheelhouse", "wheelhouse", UW_PERCEPTION_VENV=str(at_sea), PIP_FIND_LINKS="")
    assert own_packages(at_sea) == own_packages(vehicle.home / CLONE / ".venv")
