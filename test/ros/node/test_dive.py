"""What a dive asks of the node, over real DDS: cameras, tracks, 3D, the tether, model changes and faults."""

import functools
import queue
import sys
import threading
import time

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS is not installed")

from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from ros_bench import Feed, image_message
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, Range
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from uw_perception.ros.node.dispatcher import LatestJobWorker

OK, WARN, ERROR = range(3)


def test_a_flooding_camera_starves_no_other(bench, dive):
    bench.start_node(image_topics="fast/image_raw,slow/image_raw")
    fast, slow = (
        Feed(bench, dive.image(0)[:90, :160], "fast"),
        Feed(bench, cv2.resize(dive.image(0), (640, 480)), "slow"),
    )
    fast.answer(), slow.answer()
    for _ in range(10):
        stamp = slow.send()
        bench.until(
            lambda stamp=stamp: slow.heard[-1].header.stamp.sec == stamp, lambda: [fast.send() for _ in range(50)]
        )
    assert int(bench.status(lambda s: "fast" in s["name"])["dropped"]) > 0


# The real node, whose build for a portrait frame lasts until a file appears.
SLOW_BUILD = """
import os, sys, time
from uw_perception.cli.main import main
from uw_perception.inference.backends.openvino_cpu import OpenVinoBackend
build = OpenVinoBackend.runner
def runner(self, shape):
    while shape[1] > shape[2] and not os.path.exists(sys.argv[2]):
        print("building", flush=True)
        time.sleep(0.1)
    return build(self, shape)
OpenVinoBackend.runner = runner
words = f"node --ros-args -p device:=cpu -p image_topics:=a/image_raw,b/image_raw -r {sys.argv[1]}"
sys.exit(main(words.split()))
"""


def test_synchronised_cameras_share_an_overload_equally():
    worker, started, finish = LatestJobWorker("test"), queue.Queue(), threading.Semaphore(0)

    def detect(camera):
        started.put(camera)
        finish.acquire(timeout=10)

    worker.submit("first", functools.partial(detect, "first"))
    started.get(timeout=10)
    served = []
    for _ in range(8):
        for camera in "abcd":
            worker.submit(camera, functools.partial(detect, camera))
        for _ in range(3):
            finish.release()
            served.append(started.get(timeout=10))
    finish.release(2)
    worker.stop()
    assert [served.count(camera) for camera in "abcd"] == [6] * 4


def test_a_new_shape_holds_no_other_camera_up(bench, dive, tmp_path):
    pytest.importorskip("openvino")
    bench.spawn(sys.executable, "-c", SLOW_BUILD, f"__ns:={bench.namespace}", tmp_path / "built")
    wide, tall = Feed(bench, dive.image(0), "a"), Feed(bench, dive.image(0)[:, :200], "b")
    bench.until(lambda: "building" in bench.log, tall.send)
    last = tall.send()
    assert wide.answer().detections and not tall.heard
    (tmp_path / "built").touch()
    assert [message.header.stamp.sec for message in bench.until(lambda: tall.heard)] == [last]


def test_ids_hold_until_time_jumps_back(bench, dive):
    bench.start_node()
    feed = Feed(bench, dive.image(0))
    feed.answer()

    def ids(index, sec, nanosec):
        message = image_message(dive.image(index))
        message.header.stamp.sec, message.header.stamp.nanosec = sec, nanosec
        feed.publisher.publish(message)
        bench.until(lambda: feed.heard[-1].header.stamp == message.header.stamp)
        return {detection.id for detection in feed.heard[-1].detections}

    first, second, late = ids(0, 1000, 10**8), ids(2, 1000, 2 * 10**8), ids(1, 1000, 15 * 10**7)
    assert len(first & second & late) >= 0.7 * len(first) > 0
    again = ids(0, 1, 1)
    assert again and not again & (first | second | late)
    assert bench.set_parameter("tracking", False).successful and ids(0, 1, 2) == {""}


def calibrate(bench, width=640, height=360):
    """Published once, before the node listens, as some drivers do."""
    publisher = bench.node.create_publisher(
        CameraInfo, "camera/camera_info", QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    )
    publisher.publish(CameraInfo(width=width, height=height, k=[500.0, 0.0, 319.5, 0.0, 500.0, 179.5, 0.0, 0.0, 1.0]))
    return publisher


def assert_located(flat, located, depth):
    assert [d.id for d in located.detections] == [d.id for d in flat.detections] != [] and located.header == flat.header
    for box, solid in ((a.bbox, b.bbox) for a, b in zip(flat.detections, located.detections, strict=True)):
        expected = (
            np.array([box.center.position.x - 320, box.center.position.y - 180, 500, box.size_x, box.size_y])
            * depth
            / 500
        )
        position = solid.center.position
        np.testing.assert_allclose(
            [position.x, position.y, position.z, solid.size.x, solid.size.y], expected, atol=1e-4
        )


def test_3d_from_depth_that_comes_late_or_not_at_all(bench, dive):
    bench.start_node(depth_topics="camera/depth")
    feed, depths, info = (
        Feed(bench, dive.image(0)),
        bench.node.create_publisher(Image, "camera/depth", 5),
        calibrate(bench),
    )
    located, markers = (
        bench.listen(Detection3DArray, "camera/detections_3d"),
        bench.listen(MarkerArray, "camera/detections/markers"),
    )
    assert feed.answer().detections
    bench.status(lambda s: s["level"] == WARN and "No 3D" in s["message"] and "depth" in s["message"], feed.send)
    assert not located

    def with_depth(metres):
        stamp = feed.send()
        flat = bench.until(lambda: [m for m in feed.heard if m.header.stamp.sec == stamp])[0]
        depth = image_message(np.full((360, 640), metres, np.float32), "32FC1")
        depth.header.stamp.sec = stamp
        depths.publish(depth)
        return flat, bench.until(lambda: [m for m in located if m.header.stamp.sec == stamp])[0]

    assert_located(*with_depth(2.0), 2.0)
    shown = bench.until(lambda: markers)[0].markers[1:]
    assert shown and all(marker.lifetime.sec and marker.header.frame_id == "optical" for marker in shown)
    assert with_depth(np.nan)[1].detections == []
    bench.node.destroy_publisher(info)
    calibrate(bench, 1280, 720)
    bench.status(lambda s: "is for 1280×720" in s["message"], feed.send)


def test_3d_from_an_altimeter(bench, dive):
    assert bench.start_node(altimeter_topics="ping").wait(60) == 2 and "looks_down" in bench.log
    bench.start_node(altimeter_topics="ping", looks_down="true", altimeter_offset=0.25, altimeter_max_age=1.5)
    feed, located = Feed(bench, dive.image(0)), bench.listen(Detection3DArray, "camera/detections_3d")
    ping = bench.node.create_publisher(Range, "ping", qos_profile_sensor_data)
    calibrate(bench)

    def sound(metres):
        bench.send(ping, Range(range=metres, min_range=0.3, max_range=50.0))
        bench.spin(0.02)
        feed.send()

    solid = bench.until(lambda: located, lambda: sound(1.25))[0]
    assert_located(bench.until(lambda: [m for m in feed.heard if m.header == solid.header])[0], solid, 1.5)
    bench.status(lambda s: "outside its range" in s["message"], lambda: sound(float("inf")))
    located.clear()
    bench.status(lambda s: "altimeter_max_age" in s["message"], feed.send)
    assert not located


def test_the_preview_keeps_to_its_bit_rate_and_decodes_topside(bench, dive):
    bench.start_node(preview_kbps=200)
    bench.start("view")
    feed = Feed(bench, cv2.resize(dive.image(0), (1280, 720)))
    previews, decoded = (
        bench.listen(CompressedImage, "camera/detections/image/compressed"),
        bench.listen(Image, "camera/detections/preview"),
    )
    assert (bench.until(lambda: decoded, feed.send)[0].width, decoded[0].height) == (480, 270)
    bench.spin(0.5)
    previews.clear()
    started = time.monotonic()
    bench.until(lambda: len(previews) >= 6, feed.send)
    assert sum(8 * len(preview.data) for preview in previews[:-1]) / (time.monotonic() - started) <= 200_000


# The real node, on a device that fails when a frame's first pixel is 1, and hangs holding the GIL when it is 2.
FAULTY = """
import ctypes, sys
from uw_perception import Detector
from uw_perception.cli.main import main
working = Detector.detect_shots
def detect_shots(self, shots, *rest):
    if shots[0].picture.pixels[0, 0, 0] == 1:
        raise RuntimeError("CUDA error: launch failure")
    if shots[0].picture.pixels[0, 0, 0] == 2:
        ctypes.PyDLL(None).sleep(600)
    return working(self, shots, *rest)
Detector.detect_shots = detect_shots
sys.exit(main(["node", "--ros-args", "-p", "hang_timeout:=5", "-r", sys.argv[1]]))
"""


@pytest.fixture
def faulty(bench, dive):
    process, feed = bench.spawn(sys.executable, "-c", FAULTY, f"__ns:={bench.namespace}"), Feed(bench, dive.image(0))
    feed.answer()
    return process, feed


def test_a_passing_fault_is_reported_and_a_lasting_one_ends_the_process(bench, faulty):
    process, feed = faulty
    feed.message.data[0] = 1
    feed.send()
    assert bench.status(lambda s: "launch failure" in s["message"])["level"] == ERROR
    feed.message.data[0] = 0
    bench.status(lambda s: s["level"] == OK, feed.send)
    feed.message.data[0] = 1
    assert bench.until(process.poll, feed.send) == 1 and "ending the process" in bench.log


def test_a_hung_device_ends_the_process(bench, faulty):
    process, feed = faulty
    bench.spin(6)  # being idle for longer than the limit is no hang
    feed.message.data[0] = 2
    assert process.poll() is None and bench.until(process.poll, feed.send) == 1 and "Timeout" in bench.log
