"""What the launch files start, without launch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from uw_perception.core.errors import ConfigError
from uw_perception.ros.launch_files.params_files import parameters_for, read_sections
from uw_perception.ros.launch_files.plans import (
    DETECTOR_ARGUMENTS,
    PARAMETER_ARGUMENTS,
    Restarts,
    Scope,
    detector_programs,
    is_included,
    view_programs,
)
from uw_perception.system.files import share_dir


def scope(included=False, **given):
    return Scope(
        {name: default for name, (default, _) in (PARAMETER_ARGUMENTS | DETECTOR_ARGUMENTS).items()} | given, included
    )


def parameters(program, node="/uw_detector"):
    values = parameters_for(node, map(read_sections, program.params_files))
    return {name: value for name, value in values.items() if (name, value) != ("first_track_id", 1)}


def params_file(folder, sections):
    path = folder / "params.yaml"
    path.write_text(yaml.safe_dump({name: {"ros__parameters": one} for name, one in sections.items()}, sort_keys=False))
    return str(path)


def played_topic(**given):
    return detector_programs(scope(source="synthetic", **given))[1].arguments[2]


def test_only_given_arguments_become_parameters():
    (node,) = detector_programs(
        scope(model="123", confidence="1", iou="", image_topics="[/a/x, '/b/y']", autostart="False")
    )
    assert parameters(node) == {"model": "123", "confidence": 1.0, "image_topics": "/a/x,/b/y", "autostart": False}


@pytest.mark.parametrize("included", [False, True])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"confidence": "high"}, "confidence"),
        ({"confidence": "{"}, "confidence"),
        ({"image_topics": "a/left,a/right"}, "both publish a/detections"),
        ({"params_file": "absent.yaml"}, "Cannot read"),
    ],
)
def test_wrong_values_are_explained(given, message, included):
    with pytest.raises(ConfigError, match=message):
        detector_programs(scope(included, **given))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"image_topic": "/a"}, "Write image_topics"),
        ({"log_level": "verbose"}, "log_level must be one of"),
        ({"rviz": "my.rviz"}, "rviz must be one of"),
        ({"params_file": {"thrusters": {"count": 8}}}, "no section for /uw_detector"),
    ],
)
def test_what_may_be_a_parents_own_is_fatal_only_without_a_parent(tmp_path, given, message):
    given = {key: params_file(tmp_path, value) if key == "params_file" else value for key, value in given.items()}
    with pytest.raises(ConfigError, match=message):
        detector_programs(scope(**given))
    included = scope(True, **given)
    (node,) = detector_programs(included)
    assert parameters(node) == {} and len(included.warnings) == 1 and message in included.warnings[0]


def test_a_misspelling_is_fatal_in_the_nodes_own_section_and_not_in_a_shared_one(tmp_path):
    assert detector_programs(scope(params_file=params_file(tmp_path, {"/**": {"depth_topic": "sonar"}})))
    with pytest.raises(ConfigError, match="Write depth_topics"):
        detector_programs(scope(params_file=params_file(tmp_path, {"/**/uw_detector": {"depth_topic": "sonar"}})))


@pytest.mark.parametrize(
    ("words", "included"),
    [
        ("ros2 launch uw_perception detector.launch.py model:=a", False),
        (f"ros2 launch -d {share_dir()}/launch/../launch/detector.launch.py", False),
        ("ros2 launch bluerov detector.launch.py", True),
        ("ros2 launch vehicle.launch.py package:=uw_perception", True),
    ],
)
def test_a_launch_file_knows_whether_it_is_included(words, included):
    assert is_included(str(share_dir() / "launch/detector.launch.py"), words.split()) is included


@pytest.mark.parametrize("section", ["/**", "/rov/**", "/rov/*", "/*/bow", "/**/bow", "/rov/bow", "rov/bow"])
def test_every_form_of_section_applies(tmp_path, section):
    file = params_file(tmp_path, {section: {"image_topics": ["down/image"]}, "/auv/**": {"image_topics": "other"}})
    assert played_topic(params_file=file, namespace="rov", node_name="bow") == "down/image"
    assert played_topic(params_file=file, ros_namespace="/rov", node_name="bow") == "down/image"


def test_topics_come_from_the_arguments_then_the_file_then_the_parent_then_the_default(tmp_path):
    given = {}
    assert played_topic(params_file=str(share_dir() / "config/detector.yaml")) == "camera/image_raw"
    for topic, more in {
        "parent/image": {"global_params": [("image_topics", "parent/image")]},
        "file/image": {"params_file": params_file(tmp_path, {"/**": {"image_topics": "file/image"}})},
        "given/image": {"image_topics": "given/image"},
    }.items():
        given |= more
        assert played_topic(**given) == topic


ROS_PARAMETERS = """
import json, sys, rclpy
rclpy.init(args=sys.argv)
node = rclpy.create_node("uw_detector", namespace="/rov", automatically_declare_parameters_from_overrides=True)
print(json.dumps({name: node.get_parameter(name).value for name in sys.argv[1].split(",")}))
"""


@pytest.mark.parametrize("sections", [("/**", "/rov/uw_detector"), ("/rov/uw_detector", "/**")])
def test_ros_itself_lets_the_arguments_override_every_section(ros, tmp_path, sections):
    in_file = {"use_sim_time": True, "model": "file", "confidence": 0.9, "classes": "file"}
    file = params_file(tmp_path, {name: in_file | {"device": name} for name in sections})
    given = {"use_sim_time": "false", "model": "1e3 é'\"", "confidence": "0.00001", "classes": "n"}
    (node,) = detector_programs(scope(params_file=file, namespace="rov", **given))
    files = [word for path in node.params_files for word in ("--params-file", path)]
    command = [sys.executable, "-c", ROS_PARAMETERS, ",".join([*given, "device"]), "--ros-args", *files]
    expected = given | {"use_sim_time": False, "confidence": 1e-5, "device": sections[-1]}
    assert json.loads(subprocess.check_output(command)) == expected
    assert parameters(node, "/rov/uw_detector")["device"] == sections[-1]


def test_name_log_level_and_respawn():
    (default,), (chosen,) = map(detector_programs, [scope(), scope(node_name="bow", log_level="WARN", respawn="False")])
    assert (default.name, default.arguments, bool(default.before_restart)) == ("uw_detector", [], True)
    assert (chosen.name, chosen.arguments, chosen.before_restart) == (
        "bow",
        ["--ros-args", "--log-level", "warn"],
        None,
    )


def test_a_restart_keeps_the_parameters_and_moves_the_track_ids_on():
    (node,) = detector_programs(scope(model="yolov8n", first_track_id="5"))
    node.before_restart(2)
    assert parameters(node) == {"model": "yolov8n", "first_track_id": 20_000_005}


def test_only_faults_are_retried_and_ever_more_slowly():
    restarts = Restarts()
    assert [restarts.delay_after(status, 100) for status in (0, 2)] == [None, None]
    assert [restarts.delay_after(status, 3) for status in (1, -9, -11, 1, 1, 1)] == [1, 2, 4, 8, 10, 10]
    assert (restarts.delay_after(1, 3600), restarts.count) == (1, 7)


def test_the_player_drives_the_clock_only_when_asked():
    _, player = detector_programs(scope(source="dive", source_topic="/a", use_sim_time="True", loop="1"))
    assert player.arguments == ["dive", "--to", "camera/image_raw", "--loop", "--clock", "--topic=/a"]
    assert detector_programs(scope(source="dive"))[1].arguments == ["dive", "--to", "camera/image_raw"]


def test_rviz_follows_the_topics_and_is_not_essential():
    decoder, rviz = view_programs(scope(image_topics="/a/image/compressed,image", rviz="true", fixed_frame="base_link"))
    manager = yaml.safe_load(Path(rviz.arguments[1]).read_text())["Visualization Manager"]
    assert [display["Topic"]["Value"] for display in manager["Displays"]] == [
        "/a/detections/preview",
        "/a/detections/markers",
        "detections/preview",
        "detections/markers",
    ]
    assert manager["Global Options"]["Fixed Frame"] == "base_link"
    assert (decoder.arguments, decoder.essential, rviz.essential) == (["/a", "."], True, False)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ["camera", "camera2"]),
        ({"image_topics": "/camera/image_raw"}, ["/camera", "camera2", "camera3"]),
        ({"output_namespaces": "bow,down"}, ["bow", "down"]),
        ({"output_namespaces": "topic,bow,down"}, ["topic", "bow", "down"]),
    ],
)
def test_streams_follow_the_topics_and_replace_the_default_one(given, expected):
    assert view_programs(scope(video_urls="udp://0.0.0.0:5600,/dev/video0", **given))[0].arguments == expected


def test_no_message_or_command_line_shows_a_password(tmp_path):
    url = "rtsp://pilot:hush@camera/front"
    (node,) = detector_programs(scope(video_urls=url))
    assert parameters(node) == {"video_urls": url} and "hush" not in str(node)
    (tmp_path / "broken.yaml").write_text(f"/**:\n  ros__parameters:\n    video_urls: ['{url}\n")
    for given in ({"video_urls": f"[{url}"}, {"video_urls": f"[[{url}]]"}, {"params_file": tmp_path / "broken.yaml"}):
        with pytest.raises(ConfigError) as refusal:
            detector_programs(scope(**given))
        assert "hush" not in str(refusal.value)


def test_the_plans_need_no_package_but_pyyaml():
    code = "import sys, uw_perception.ros.launch_files.plans\n"
    code += "print({'numpy', 'cv2', 'psutil', 'rclpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
