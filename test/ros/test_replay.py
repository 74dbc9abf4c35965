"""A bag is played, and copied, as it was recorded."""

import numpy as np
import pytest
import yaml
from video_streams import PERIOD, START, encode, write_video_bag

from uw_perception import open_source
from uw_perception.localization.calibration_file import read_calibration
from uw_perception.messages import layouts
from uw_perception.messages.images import image_message
from uw_perception.messages.layouts import make_header, stamp_ns
from uw_perception.outputs.bag import bag_file
from uw_perception.outputs.writers import write_detections

FRAMES = 12
STEP = 3 * PERIOD


def transform(stamp, parent, child, x):
    types = {name.rpartition("/")[2]: kind for name, kind in layouts.typestore().types.items()}
    pose = types["Transform"](types["Vector3"](x, 0.0, 0.0), types["Quaternion"](0.0, 0.0, 0.0, 1.0))
    return types["TFMessage"]([types["TransformStamped"](make_header(stamp, parent), child, pose)])


def write_dive(folder, dive, zero_stamps=False):
    """In frame n the seabed is 2 + n/10 m away, and the vehicle at x = n. The calibration is sent only once."""
    matrix = {"data": [500, 0, 319.5, 0, 500, 179.5, 0, 0, 1]}
    content = {
        "image_width": 640,
        "image_height": 360,
        "camera_matrix": matrix,
        "distortion_coefficients": {"data": []},
    }
    (folder / "down.yaml").write_text(yaml.safe_dump(content))
    types = layouts.typestore().types
    with bag_file(folder / "dive.mcap") as add:
        add("/rov/down/camera_info", START - 10**10, read_calibration(str(folder / "down.yaml")))
        add("/tf_static", START - 10**10, transform(0, "base_link", "down_optical", 0.5))
        for number in range(FRAMES):
            time_ns = START + number * STEP
            stamp = 0 if zero_stamps else time_ns - 20_000_000
            header, depth = make_header(stamp, "down_optical"), np.full((90, 160), 2000 + 100 * number, np.uint16)
            add("/tf", time_ns - 2, transform(stamp, "odom", "base_link", float(number)))
            add(
                "/dvl/range",
                time_ns - 1,
                types[layouts.RANGE](make_header(stamp, "dvl"), 0, 0, 0, 50, 2 + number / 10, 0),
            )
            add("/rov/down/image_raw", time_ns, image_message(dive.image(number), header))
            add(
                "/rov/down/depth",
                time_ns + 1,
                types[layouts.IMAGE](header, 90, 160, "16UC1", 0, 320, depth.view(np.uint8).ravel()),
            )
    return folder / "dive.mcap"


@pytest.mark.parametrize(
    ("sensor", "options", "zero_stamps"),
    [
        ({"depth_topics": "/rov/down/depth"}, [], False),
        ({"depth_topics": "/rov/down/depth"}, ["--rate", 4], True),
        ({"altimeter_topics": "/dvl/range", "looks_down": "true"}, ["--clock"], False),
    ],
)
def test_the_node_places_objects_from_a_replayed_bag(bench, dive, tmp_path, sensor, options, zero_stamps):
    from rclpy.qos import DurabilityPolicy, QoSProfile
    from tf2_msgs.msg import TFMessage
    from vision_msgs.msg import Detection3DArray

    located, moves = bench.listen(Detection3DArray, "camera/detections_3d"), bench.listen(TFMessage, "/tf")
    bench.start_node(**sensor)
    bench.status(lambda status: "backend" in status)
    bench.start("replay", write_dive(tmp_path, dive, zero_stamps), "--loop", *options)
    bench.until(lambda: len(located) > FRAMES + 2)
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    (fixed,) = bench.until(lambda heard=bench.listen(TFMessage, "/tf_static", latched): heard)[0].transforms  # noqa: B008
    assert (fixed.child_frame_id, fixed.transform.translation.x) == ("down_optical", 0.5)
    poses = {stamp_ns(one.transforms[0].header): one.transforms[0].transform.translation.x for one in moves}
    for message in located[-FRAMES // 2 :]:
        stamp = stamp_ns(message.header)
        nearest = min(poses, key=lambda one, stamp=stamp: abs(one - stamp))
        assert abs(nearest - stamp) <= 2 and (stamp < START + 10**10) == ("--clock" in options)
        assert message.header.frame_id == "down_optical"
        assert message.detections[0].bbox.center.position.z == pytest.approx(
            2 + poses[nearest] / 10, abs=0.101 * ("--clock" in options) + 1e-4
        )


def test_recorded_transforms_never_mix_with_a_vehicle_s(bench, dive, tmp_path):
    from sensor_msgs.msg import Image, Range
    from tf2_msgs.msg import TFMessage

    bench.node.create_publisher(TFMessage, "/tf", 1)
    moves, ranges = bench.listen(TFMessage, "/tf"), bench.listen(Range, "/dvl/range")
    bench.listen(Image, "camera/image_raw")
    player = bench.start("replay", write_dive(tmp_path, dive))
    bench.until(lambda: player.poll() is not None and len(ranges) >= FRAMES)
    assert [round(10 * one.range) for one in ranges] == list(range(20, 20 + FRAMES)) and not moves
    assert "/tf has another publisher" in bench.log and player.returncode == 0


def test_detect_keeps_a_bag_s_topics_and_frames(detector, dive, tmp_path):
    source = open_source(write_dive(tmp_path, dive))
    write_detections(source, tmp_path / "out.mcap", detector)
    written = open_source(tmp_path / "out.mcap").bag
    assert written.topics.keys() == source.bag.topics.keys() | {"/rov/down/detections"}
    for topic in source.bag.topics:
        assert [one[:3] for one in written.records([topic])] == [one[:3] for one in source.bag.records([topic])]
    headers = [written.message(record).header for record in written.records(["/rov/down/detections"])]
    assert headers == [make_header(frame.stamp_ns, "down_optical") for frame in source]


def test_detect_keeps_compressed_video_as_it_is(detector, dive, tmp_path):
    packets = encode([dive.image(index) for index in range(12)], b_frames=2)
    source = open_source(write_video_bag(tmp_path / "dive.mcap", packets, topic="video/front/stream"))
    write_detections(source, tmp_path / "out.mcap", detector)
    written = open_source(tmp_path / "out.mcap").bag
    assert [bytes(written.message(one).data) for one in written.records([source.topic])] == [one for _, one in packets]
    assert written.topics["video/front/detections"].count == 12
