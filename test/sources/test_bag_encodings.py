"""Messages come out as ROS 2's types, however they were stored."""

import base64
import json
import math
import struct

import numpy as np
import pytest
from bag_files import write_mcap
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from rosbags import rosbag1
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from uw_perception.core.errors import FrameError
from uw_perception.messages import layouts
from uw_perception.messages.detections import detections_from_message
from uw_perception.sources.bags.bag import Bag
from uw_perception.sources.bags.navigation import find_navigation

DATA = bytes(range(6))
CDR = b"\0\1\0\0"
CDR_HEADER = CDR + struct.pack("<iII4s", 5, 7, 4, b"eye")
ROS1_HEADER = struct.pack("<IIII3s", 99, 5, 7, 3, b"eye")
FOXGLOVE_CDR = CDR_HEADER + struct.pack("<I6s2xI5s", 6, DATA, 5, b"h264")
FOXGLOVE_TEXT = b"builtin_interfaces/Time timestamp\nstring frame_id # a comment\nuint8[] data\nstring format\n"
FOXGLOVE_JSON = {"timestamp": {"sec": 5, "nsec": 7}, "frame_id": "eye", "format": "h264"}
NOETIC = get_typestore(Stores.ROS1_NOETIC)


def first_message(path):
    """The first message, after it has been published and received."""
    bag = Bag(path, pytest.fail)
    record = next(bag.records(bag.topics))
    message, type_name = bag.message(record), bag.topics[record.topic].type
    assert type(message) is layouts.typestore().types[type_name]
    return layouts.typestore().deserialize_cdr(layouts.serialize(message), type_name)


def stored(tmp_path, name, encoding, data, definition=b""):
    return write_mcap(tmp_path / "a.mcap", [("/a", 1, data)], {"/a": (name, encoding, definition)})


def protobuf_video():
    files = descriptor_pb2.FileDescriptorSet()
    video, time = files.file.add(name="video.proto", package="foxglove", syntax="proto3"), files.file.add()
    timestamp_pb2.DESCRIPTOR.CopyToProto(time)
    video.dependency.append(time.name)
    fields, kinds = video.message_type.add(name="CompressedVideo").field, descriptor_pb2.FieldDescriptorProto
    fields.add(name="timestamp", number=1, type=kinds.TYPE_MESSAGE, type_name=".google.protobuf.Timestamp")
    for number, name in enumerate(["frame_id", "data", "format"], 2):
        fields.add(name=name, number=number, type=kinds.TYPE_BYTES if name == "data" else kinds.TYPE_STRING)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(time)
    pool.Add(video)
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("foxglove.CompressedVideo"))
    message = kind(timestamp={"seconds": 5, "nanos": 7}, frame_id="eye", data=DATA, format="h264")
    return message.SerializeToString(), files.SerializeToString()


@pytest.mark.parametrize(
    "form",
    [
        ("foxglove.CompressedVideo", "cdr", FOXGLOVE_CDR, FOXGLOVE_TEXT),
        ("foxglove.CompressedVideo", "cdr", FOXGLOVE_CDR, b"foxglove/Timestamp timestamp\n"),
        ("foxglove_msgs/msg/CompressedVideo", "cdr", FOXGLOVE_CDR),
        ("foxglove::CompressedVideo", "cdr", FOXGLOVE_CDR, b"module foxglove { struct CompressedVideo {}; };"),
        ("foxglove_msgs/CompressedVideo", "ros1", ROS1_HEADER[4:] + struct.pack("<I6sI4s", 6, DATA, 4, b"h264")),
        ("foxglove.CompressedVideo", "json", json.dumps(FOXGLOVE_JSON | {"data": list(DATA)}).encode()),
        (
            "foxglove.CompressedVideo",
            "json",
            json.dumps(FOXGLOVE_JSON | {"data": base64.b64encode(DATA).decode()}).encode(),
        ),
        ("foxglove.CompressedVideo", "protobuf", *protobuf_video()),
    ],
    ids=lambda form: f"{form[0]} {form[1]}",
)
def test_compressed_video(tmp_path, form):
    video = first_message(stored(tmp_path, *form))
    assert video.__msgtype__ == layouts.FOXGLOVE_VIDEO
    assert (video.timestamp.sec, video.timestamp.nanosec, video.frame_id) == (5, 7, "eye")
    assert (video.format, bytes(video.data)) == ("h264", DATA)


def test_foxgloves_raw_image_is_an_image(tmp_path):
    data = CDR_HEADER + struct.pack("<III5s3xII6s", 2, 1, 5, b"rgb8", 6, 6, DATA)
    image = first_message(stored(tmp_path, "foxglove_msgs/msg/RawImage", "cdr", data))
    assert (image.__msgtype__, layouts.stamp_ns(image.header), image.header.frame_id) == (
        layouts.IMAGE,
        5 * 10**9 + 7,
        "eye",
    )
    assert (image.width, image.height, image.encoding, image.step, bytes(image.data)) == (2, 1, "rgb8", 6, DATA)


@pytest.mark.parametrize("variance", [(), (0.25,)], ids=["Humble", "Jazzy"])
def test_a_range_with_no_definition(tmp_path, variance):
    data = CDR_HEADER + struct.pack(f"<B3x{4 + len(variance)}f", 0, 0.5, 0, 50, 2.5, *variance)
    reading = first_message(stored(tmp_path, "sensor_msgs/msg/Range", "cdr", data))
    assert (reading.max_range, reading.range, reading.variance) == (50, 2.5, sum(variance))


@pytest.mark.parametrize("defined", [True, False])
def test_a_ros1_calibration(tmp_path, defined):
    name = "sensor_msgs/msg/CameraInfo"
    data = ROS1_HEADER + struct.pack("<III9sI35d", 48, 64, 9, b"plumb_bob", 5, *range(35)) + bytes(25)
    definition = NOETIC.generate_msgdef(name)[0].encode() * defined
    info = first_message(stored(tmp_path, "sensor_msgs/CameraInfo", "ros1", data, definition))
    assert (info.header.frame_id, info.width, info.height, info.distortion_model) == ("eye", 64, 48, "plumb_bob")
    np.testing.assert_array_equal(np.concatenate([info.d, info.k, info.r, info.p]), range(35))


def test_ros1s_first_transform_message(tmp_path):
    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf/msg/tfMessage"))
    with rosbag1.Writer(tmp_path / "a.bag") as writer:
        data = struct.pack("<I", 1) + ROS1_HEADER + struct.pack("<I4s7d", 4, b"lens", 1, 2, 3, 0, 0, 0, 1)
        writer.write(writer.add_connection("/tf", "tf/msg/tfMessage", typestore=store), 1, data)
    message = first_message(tmp_path / "a.bag")
    (one,) = message.transforms
    assert message.__msgtype__ == "tf2_msgs/msg/TFMessage"
    assert (one.header.frame_id, one.child_frame_id, one.transform.translation.z) == ("eye", "lens", 3)


@pytest.mark.parametrize(
    "form",
    [
        (
            "depthai_ros_msgs/FFMPEGPacket",
            "ros1",
            ROS1_HEADER + struct.pack("<iiI4sQB?I6s", 64, 48, 4, b"h264", 0, 1, 0, 6, DATA),
        ),
        (
            "ffmpeg_image_transport_msgs/FFMPEGPacket",
            "ros1",
            ROS1_HEADER + struct.pack("<I6siiI4s", 6, DATA, 64, 48, 4, b"h264"),
            b"Header header\nuint8[] data\nint32 img_width\nint32 img_height\nstring encoding\n",
        ),
        (layouts.FFMPEG_PACKET, "cdr", CDR_HEADER + struct.pack("<I6s2xiiI5s3xQB", 6, DATA, 64, 48, 5, b"h264", 0, 1)),
    ],
    ids=["a driver's copy", "ROS 1", "early ROS 2"],
)
def test_other_layouts_of_ffmpeg_packets(tmp_path, form):
    packet = first_message(stored(tmp_path, *form))
    assert packet.__msgtype__ == layouts.FFMPEG_PACKET
    assert (packet.width, packet.height, packet.encoding, bytes(packet.data)) == (64, 48, "h264", DATA)


def test_the_encoding_belongs_to_the_channel(tmp_path):
    fix = {"header": {"stamp": {"secs": 5, "nsecs": 7}}, "latitude": 39, "longitude": -122.5, "altitude": None}
    schemas = {"/fix": ("sensor_msgs/NavSatFix", "json", b""), "/video": ("foxglove.CompressedVideo", "cdr", b"")}
    messages = [("/fix", 1, json.dumps(fix).encode()), ("/video", 2, FOXGLOVE_CDR)]
    bag = Bag(write_mcap(tmp_path / "a.mcap", messages, schemas), pytest.fail)
    position, video = map(bag.message, bag.records(bag.topics))
    assert math.isnan(position.altitude) and video.format == "h264"
    assert find_navigation(bag, None).at(1) == [39, -122.5, None]


def test_detections_before_vision_msgs_4_keep_their_layout(tmp_path):
    parts = [
        "Header header\nDetection2D[] detections",
        "MSG: vision_msgs/Detection2D\nObjectHypothesisWithPose[] results\nBoundingBox2D bbox",
        "MSG: vision_msgs/ObjectHypothesisWithPose\nint64 id\nfloat64 score",
        "MSG: vision_msgs/BoundingBox2D\ngeometry_msgs/Pose2D center\nfloat64 size_x\nfloat64 size_y",
    ]
    data = ROS1_HEADER + struct.pack("<IIq6d", 1, 1, 3, 0.5, 10, 20, 0, 4, 6)
    path = stored(tmp_path, "vision_msgs/Detection2DArray", "ros1", data, f"\n{'=' * 80}\n".join(parts).encode())
    bag = Bag(path, pytest.fail)
    detections = detections_from_message(bag.message(next(bag.records(["/a"]))))
    assert detections.xyxy.tolist() == [[8, 17, 12, 23]] and list(detections.labels) == ["3"]


@pytest.mark.parametrize(
    "form",
    [
        ("flatbuffer", FOXGLOVE_CDR),
        ("json", b"{}"),
        ("json", b"[" * 100_000),
        ("json", b'{"timestamp": {"sec": "noon"}}'),
        ("protobuf", b"\xff"),
        ("cdr", FOXGLOVE_CDR[:-9]),
        ("cdr", CDR, b"string[4000000000] data"),
    ],
    ids=lambda form: form[0],
)
def test_messages_that_cannot_be_read_name_their_encoding(tmp_path, form):
    with pytest.raises(FrameError, match=f"not a valid foxglove_msgs/msg/CompressedVideo in the encoding '{form[0]}'"):
        first_message(stored(tmp_path, "foxglove.CompressedVideo", *form))
