"""The node on compressed video: from topics, and from live streams."""

import socket

import cv2
import numpy as np
import pytest
import yaml
from stream_servers import HOST, RtspServer, Sender, datagrams, endless, free_port
from support import matched_share
from video_streams import PERIOD, START, encode, packet_message

from uw_perception import open_source
from uw_perception.messages import layouts
from uw_perception.messages.detections import detections_from_message
from uw_perception.outputs.bag import bag_file

pytest.importorskip("rclpy", reason="ROS is not installed")

from rcl_interfaces.msg import ParameterEvent
from sensor_msgs.msg import CameraInfo, Range
from vision_msgs.msg import Detection2DArray, Detection3DArray
from visualization_msgs.msg import MarkerArray

from uw_perception.ros.context import message_class

CALIBRATION = {
    "image_width": 640,
    "image_height": 360,
    "camera_matrix": {"rows": 3, "cols": 3, "data": [500, 0, 319.5, 0, 500, 179.5, 0, 0, 1]},
    "distortion_coefficients": {"rows": 1, "cols": 5, "data": [0] * 5},
}


def installed(type_name):
    return message_class(type_name) or pytest.skip(f"{type_name} is not installed")


def without_package(folder, monkeypatch, package):
    """Hide a package from the processes that are started from now on."""
    (folder / f"{package}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")


@pytest.mark.parametrize(
    ("type_name", "text", "codec", "topic"),
    [
        (layouts.FOXGLOVE_VIDEO, "h264", "h264", "camera/video"),
        (layouts.FFMPEG_PACKET, "hevc_nvenc", "hevc", "camera/image_raw/ffmpeg"),
        (layouts.COMPRESSED_IMAGE, "h264", "h264", "camera/image_raw/compressed"),
    ],
)
def test_a_burst_of_packets_is_all_decoded_from_mid_stream(bench, detector, dive, type_name, text, codec, topic):
    publisher = bench.node.create_publisher(installed(type_name), topic, 100)
    heard, images = bench.listen(Detection2DArray, "camera/detections"), [dive.image(index) for index in range(30)]
    packets = [
        layouts.serialize(packet_message(type_name, text, data, START + number * PERIOD))
        for number, data in encode(images, codec, gop=15)
    ]
    bench.start_node(image_topics=topic)
    bench.status(lambda status: "waiting for a key frame" in status["message"], lambda: publisher.publish(packets[3]))
    for packet in packets[4:]:
        publisher.publish(packet)
    bench.until(lambda: heard and layouts.stamp_ns(heard[-1].header) == START + 29 * PERIOD)
    assert {message.header.frame_id for message in heard} == {"front_optical"}
    assert matched_share([detector(images[29])], [detections_from_message(heard[-1])]) == 1
    status = bench.status(lambda status: "received" in status)
    assert (status["received"], status["damaged_frames"]) == ("15", "0")


def test_a_video_type_that_is_not_installed_is_named(bench, tmp_path, monkeypatch):
    bench.node.create_publisher(installed(layouts.FOXGLOVE_VIDEO), "camera/video", 1)
    without_package(tmp_path, monkeypatch, "foxglove_msgs")
    bench.start_node(image_topics="camera/video")
    assert "ros-$ROS_DISTRO-foxglove-msgs" in bench.status(lambda status: "carries" in status["message"])["message"]


def test_a_stream_that_starts_late_loses_packets_drops_out_and_changes_size(bench, detector, dive):
    port, image, rng = free_port(), dive.image(0), np.random.default_rng(0)
    heard, expected = bench.listen(Detection2DArray, "camera/detections"), detector(image)

    def sees(scale):
        heard.clear()
        wanted = [expected.scaled((1, 1), (scale, scale))]
        bench.until(lambda: heard and matched_share(wanted, [detections_from_message(heard[-1])]) == 1)

    bench.start_node(video_urls=f"udp://{HOST}:{port}")
    status = bench.status(lambda status: "Nothing arrives" in status["message"])
    assert status["name"] == f"uw_detector: udp://{HOST}:{port}" and status["level"] == 1
    with Sender(port, endless(datagrams([image] * 10))) as sender:
        sees(1)
        assert heard[-1].header.frame_id == "camera"
        sender.is_lost = lambda: rng.random() < 0.05
        bench.status(lambda status: "Packets are being lost" in status["message"] and float(status["output_hz"]) > 0)
        sender.is_lost = lambda: True
        bench.status(lambda status: "Nothing arrives" in status["message"])
        sender.is_lost = lambda: False
        sees(1)
    with Sender(port, endless(datagrams([cv2.resize(image, (1280, 720))] * 10, "hevc"))):
        sees(2)
    assert bench.processes[0].poll() is None and "Traceback" not in bench.log


@pytest.mark.parametrize("type_name", [layouts.FOXGLOVE_VIDEO, layouts.COMPRESSED_IMAGE])
def test_what_is_republished_is_a_recording_of_the_stream(bench, dive, tmp_path, monkeypatch, type_name):
    if type_name == layouts.COMPRESSED_IMAGE:
        without_package(tmp_path, monkeypatch, "foxglove_msgs")
    port, images, recorded = free_port(), [dive.image(index) for index in range(10)], []
    bench.node.create_subscription(installed(type_name), "camera/video", recorded.append, 100, raw=True)
    heard = bench.listen(Detection2DArray, "camera/detections")
    bench.start_node(video_urls=f"udp://{HOST}:{port}", video_frame_ids="bow")
    with Sender(port, endless(datagrams(images))):
        bench.until(lambda: len(recorded) > 40 and len(heard) > 20)
    bench.spin(0.5)
    with bag_file(tmp_path / "dive.mcap") as add:
        for number, data in enumerate(recorded):
            add("/camera/video", START + number * PERIOD, layouts.typestore().deserialize_cdr(data, type_name))
    frames = list(open_source(tmp_path / "dive.mcap"))
    assert len(frames) > 30 and {frame.frame_id for frame in frames} == {"bow"}
    assert layouts.stamp_ns(heard[-1].header) in {frame.stamp_ns for frame in frames}
    assert cv2.PSNR(frames[3].load(None).pixels, images[3]) > 35
    coded = sum(len(data) for _, data in encode(images)) / len(images)
    assert sum(map(len, recorded[-30:])) / 30 == pytest.approx(coded, abs=100)


def test_two_streams_one_with_a_password_and_one_with_3d(bench, dive, tmp_path):
    rtsp, udp, frames = free_port(socket.SOCK_STREAM), free_port(), datagrams([dive.image(0)] * 10)
    (tmp_path / "down.yaml").write_text(yaml.safe_dump(CALIBRATION))
    front, down = (bench.listen(Detection2DArray, f"{name}/detections") for name in ("camera", "camera2"))
    located, events = (
        bench.listen(Detection3DArray, "camera2/detections_3d"),
        bench.listen(ParameterEvent, "/parameter_events"),
    )
    infos, markers = (
        bench.listen(CameraInfo, "camera2/camera_info"),
        bench.listen(MarkerArray, "camera2/detections/markers"),
    )
    altimeter = bench.node.create_publisher(Range, "altitude", 10)

    def ping():
        reading = Range(range=2.0, max_range=50.0)
        reading.header.stamp = bench.node.get_clock().now().to_msg()
        altimeter.publish(reading)

    bench.start_node(
        video_urls=f"rtsp://pilot:hush@{HOST}:{rtsp}/front,udp://{HOST}:{udp}",
        video_calibrations=f"none,{tmp_path / 'down.yaml'}",
        altimeter_topics="none,altitude",
        looks_down="true",
    )
    status = bench.status(lambda status: "refused" in status["message"])
    with RtspServer(rtsp, frames, "pilot:hush"), Sender(udp, endless(frames)):
        bench.until(lambda: front and down and located and markers, ping)
    (seen,) = (message for message in down if message.header == located[0].header)
    centre, position = seen.detections[0].bbox.center.position, located[0].detections[0].bbox.center.position
    assert (position.x, position.y, position.z) == pytest.approx(
        ((centre.x - 320) / 250, (centre.y - 180) / 250, 2), abs=1e-3
    )
    assert {seen.header.frame_id, infos[0].header.frame_id, markers[0].markers[0].header.frame_id} == {"camera2"}
    assert "hush" not in f"{bench.log} {status} {events} {bench.get_parameters('video_urls')}"
