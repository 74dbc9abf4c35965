"""The node in its own process, over real DDS."""

import os
import signal
import sys

import cv2
import numpy as np
import psutil
import pytest

pytest.importorskip("rclpy", reason="ROS is not installed")

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import GetState
from rcl_interfaces.srv import DescribeParameters
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from ros_bench import Feed, image_message, jpeg_message
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String
from support import CLASSES, matched_share, write_frames
from vision_msgs.msg import Detection2DArray, LabelInfo

from uw_perception import FrameProcessor
from uw_perception.messages.detections import detections_from_message
from uw_perception.ros.dds import loopback_profile
from uw_perception.ros.settings import PARAMETERS

OK, WARN, ERROR = range(3)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def camera(bench, message_type=Image, topic="camera/image_raw", qos=5):
    return bench.node.create_publisher(message_type, topic, qos)


def test_frames_of_any_shape_are_answered_in_their_own_pixels(bench, detector, dive):
    bench.start_node(use_sim_time="true")  # nothing publishes /clock
    publisher, heard = camera(bench), bench.listen(Detection2DArray, "camera/detections")
    for image in (cv2.resize(dive.image(0), (1920, 1080)), cv2.rotate(dive.image(0), cv2.ROTATE_90_CLOCKWISE)):
        answer = bench.answer(publisher, image_message(image[..., ::-1], "rgb8", padding=1), heard)
        expected = FrameProcessor(detector).process(image, 0)
        assert answer.header.frame_id == "optical"
        assert matched_share([expected], [detections_from_message(answer)], iou=0.99) == 1
    assert bench.answer(publisher, image_message(np.zeros((360, 640, 3), np.uint8)), heard).detections == []


def test_reliable_and_best_effort_viewers_get_the_annotated_image(bench, dive):
    bench.start_node()
    publisher, large = camera(bench), image_message(cv2.resize(dive.image(0), (1920, 1080)))
    for seen in [bench.listen(Image, "camera/detections/image", qos) for qos in (1, qos_profile_sensor_data)]:
        picture = bench.answer(publisher, large, seen)
        assert (picture.width, picture.height, picture.encoding) == (640, 360, "bgr8")
        assert picture.header.frame_id == "optical"


def test_a_late_listener_gets_the_classes(bench):
    bench.start_node()
    bench.status(lambda status: "model" in status)
    labels = bench.listen(LabelInfo, "camera/label_info", LATCHED)
    assert [(c.class_id, c.class_name) for c in bench.until(lambda: labels)[0].class_map] == list(enumerate(CLASSES))


def test_the_diagnostics_name_the_model_and_the_back_end(bench, detector, dive):
    bench.start_node()
    status = bench.status(lambda s: s["level"] == OK and float(s["output_hz"]) > 0, Feed(bench, dive.image(0)).send)
    assert (status["backend"], status["model_sha256"]) == (str(detector.backend), detector.model.sha256)
    assert str(detector.backend) in bench.log


def test_on_a_cpu_the_node_stays_small(bench, dive):
    process = bench.start_node(device="cpu")
    Feed(bench, cv2.resize(dive.image(0), (1920, 1080))).answer()
    assert psutil.Process(process.pid).memory_info().rss < 600e6


def test_ctrl_c_is_clean_even_if_it_arrives_twice(bench, dive):
    process = bench.start_node()
    Feed(bench, dive.image(0)).answer()
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 0 and "Traceback" not in bench.log


def test_no_1080p_frame_is_lost_and_under_overload_the_newest_wins(bench, dive):
    bench.start_node()
    publisher, heard = camera(bench), bench.listen(Detection2DArray, "camera/detections")
    large = image_message(cv2.resize(dive.image(0), (1920, 1080)))
    bench.answer(publisher, large, heard)
    for _ in range(20):
        stamp = bench.send(publisher, large)
        bench.until(lambda stamp=stamp: heard[-1].header.stamp.sec == stamp)
    heard.clear()
    small = image_message(dive.image(0)[:90, :160])
    last = [bench.send(publisher, small) for _ in range(300)][-1]
    bench.until(lambda: heard and heard[-1].header.stamp.sec == last)
    assert len(heard) < 150


def test_bad_frames_are_counted_and_logged_once(bench, dive):
    bench.start_node()
    publisher, heard, good = (
        camera(bench),
        bench.listen(Detection2DArray, "camera/detections"),
        image_message(dive.image(0)),
    )
    bench.answer(publisher, good, heard)
    short = image_message(dive.image(0), data=b"short")
    bench.status(
        lambda s: int(s["bad_frames"]) > 3 and "buffer has 5 bytes" in s["message"],
        lambda: bench.send(publisher, short),
    )
    depth = image_message(np.zeros((4, 4), np.uint16), "16UC1")
    bench.status(lambda s: s["level"] == ERROR and "depth" in s["message"], lambda: bench.send(publisher, depth))
    assert bench.answer(publisher, good, heard).detections
    assert bench.log.count("buffer has 5 bytes") == 1
    bench.status(lambda s: s["level"] == OK, lambda: bench.send(publisher, good))


def test_it_says_why_nothing_arrives_and_follows_the_camera(bench, dive):
    bench.start_node()
    heard = bench.listen(Detection2DArray, "camera/detections")
    camera(bench, topic="front/image")
    bench.status(lambda s: s["level"] == WARN and "no publisher" in s["message"] and "/front/image" in s["message"])
    assert "no publisher" in bench.log
    wrong = camera(bench, String)
    bench.status(lambda s: "carries std_msgs/msg/String" in s["message"])
    bench.node.destroy_publisher(wrong)
    small = dive.image(0)[:90, :160]
    for message, qos in [
        (image_message(small), 5),
        (image_message(small), qos_profile_sensor_data),
        (jpeg_message(small), 5),
    ]:
        publisher = camera(bench, type(message), qos=qos)
        bench.answer(publisher, message, heard)
        bench.status(lambda s, qos=qos: s["subscription"].endswith("reliable" if qos == 5 else "best effort"))
        if isinstance(message, CompressedImage):
            bench.status(lambda s: "nothing arrives" in s["message"])
        bench.node.destroy_publisher(publisher)


def test_a_forced_qos_mismatch_is_named(bench):
    bench.start_node(reliability="reliable")
    camera(bench, qos=qos_profile_sensor_data)
    assert bench.status(lambda s: "QoS mismatch" in s["message"])["level"] == WARN


def test_thresholds_change_live(bench, dive):
    bench.start_node()
    publisher, heard, image = (
        camera(bench),
        bench.listen(Detection2DArray, "camera/detections"),
        image_message(dive.image(0)),
    )
    labels = bench.listen(LabelInfo, "camera/label_info", LATCHED)
    assert len(bench.answer(publisher, image, heard).detections) > 3
    assert bench.set_parameter("confidence", 1).successful
    assert bench.answer(publisher, image, heard).detections == []
    bench.until(lambda: labels[-1].threshold == 1)
    assert bench.set_parameter("confidence", 0.3).successful and bench.set_parameter("classes", ["Echinus"]).successful
    for name, value, reason in [
        ("classes", "urchin", "no class"),
        ("confidence", 2.0, "range"),
        ("iou", "high", "type"),
        ("image_topics", "other", "unconfigured"),
    ]:
        result = bench.set_parameter(name, value)
        assert not result.successful and reason in result.reason
    assert set(detections_from_message(bench.answer(publisher, image, heard)).labels) == {"echinus"}
    descriptors = bench.call(DescribeParameters, "describe_parameters", names=list(PARAMETERS)).descriptors
    assert all(d.description for d in descriptors) and descriptors[list(PARAMETERS).index("iou")].floating_point_range


def test_lifecycle(bench, dive):
    change = bench.change_state
    bench.start_node(autostart="false", model="missing.pt")
    publisher, heard, image = (
        camera(bench),
        bench.listen(Detection2DArray, "camera/detections"),
        image_message(dive.image(0)),
    )
    assert not change(Transition.TRANSITION_ACTIVATE)
    assert not change(Transition.TRANSITION_CONFIGURE)
    bench.status(lambda s: s["level"] == ERROR and "missing.pt" in s["message"])
    assert bench.set_parameter("model", "dsw-yolov8n").successful
    for _ in range(2):
        assert change(Transition.TRANSITION_CONFIGURE) and change(Transition.TRANSITION_ACTIVATE)
        assert bench.answer(publisher, image, heard).detections
        assert change(Transition.TRANSITION_DEACTIVATE)
        bench.until(lambda: not publisher.get_subscription_count())
        assert change(Transition.TRANSITION_CLEANUP)
    assert bench.call(GetState, "get_state").current_state.label == "unconfigured"


def test_two_cameras_with_remapping(bench, dive):
    bench.start_node("front/image_raw:=bow/image", image_topics="front/image_raw,down/image_raw/compressed")
    assert bench.answer(
        camera(bench, topic="bow/image"), image_message(dive.image(0)), bench.listen(Detection2DArray, "bow/detections")
    ).detections
    down = camera(bench, CompressedImage, "down/image_raw/compressed")
    assert bench.answer(down, jpeg_message(dive.image(9)), bench.listen(Detection2DArray, "down/detections")).detections


def test_a_stalled_viewer_does_not_stop_detection(bench, dive):
    bench.start_node(annotated_rate=100, annotated_size=1920)
    publisher, heard = camera(bench), bench.listen(Detection2DArray, "camera/detections")
    code = (
        "import rclpy, sensor_msgs.msg as m; rclpy.init(); n = rclpy.create_node('viewer')\n"
        f"topic = '{bench.namespace}/camera/detections/image'\n"
        "n.create_subscription(m.Image, topic, lambda _: print('seen', flush=True), 1)\n"
        "rclpy.spin(n)"
    )
    viewer, image = bench.spawn(sys.executable, "-c", code), image_message(cv2.resize(dive.image(0), (1920, 1080)))
    bench.until(lambda: "seen" in bench.log, lambda: bench.send(publisher, image))
    viewer.send_signal(signal.SIGSTOP)
    for _ in range(15):
        assert bench.answer(publisher, image, heard).detections


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"model": "nope"}, "no such file"),
        ({"confidence": 7.0}, "confidence"),
        ({"image_topics": "a/x,a/y"}, "output_namespaces"),
        ({"image_topics": "'a b'"}, "not a valid topic"),
        ({"device": "cuda:99"}, "Cannot use the device"),
    ],
)
def test_a_configuration_error_ends_the_process_with_its_cause(bench, parameters, cause):
    assert bench.start_node(**parameters).wait(60) == 2
    assert cause in bench.log and "Traceback" not in bench.log


def test_replay_feeds_the_node_and_refuses_a_live_topic(bench, dive, tmp_path):
    folder = write_frames(tmp_path / "shots", dive, 5)
    heard = bench.listen(Image, "camera/image_raw")
    assert bench.start("replay", folder, "--clock").wait(60) == 0
    bench.until(lambda: len(heard) == 5)
    assert [image.header.stamp.nanosec for image in heard] == [n * 10**8 for n in range(5)]
    assert bytes(heard[3].data) == dive.image(3).tobytes()
    looping = bench.start("replay", folder, "--loop")
    bench.until(lambda: len(heard) > 5)
    camera(bench)
    assert looping.wait(60) == bench.start("replay", folder).wait(60) == 2
    assert bench.log.count("already has a publisher") == 2 and bench.log.count("Playing") == 2


def test_the_shipped_profile_carries_best_effort_1080p(bench, dive, tmp_path):
    cv2.imwrite(str(tmp_path / "large.jpg"), cv2.resize(dive.image(0), (1920, 1080)))
    heard = bench.listen(Image, "camera/image_raw", qos_profile_sensor_data)
    environment = os.environ | {"FASTRTPS_DEFAULT_PROFILES_FILE": loopback_profile(tmp_path)}
    bench.start("replay", tmp_path / "large.jpg", "--loop", "--rate", 10, env=environment)
    bench.until(lambda: len(heard) >= 20)
    gaps = np.diff([image.header.stamp.sec + image.header.stamp.nanosec / 1e9 for image in heard])
    assert np.median(gaps) < 0.19 and "Error" not in bench.log
