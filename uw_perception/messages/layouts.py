"""Message types and headers, and the layouts that rosbags or the ROS wheels lack.

Those layouts are the same from Humble to Lyrical.
"""

from __future__ import annotations

import functools
from typing import Any

from uw_perception.core.frames import NANOSECONDS

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
FOXGLOVE_IMAGE = "foxglove_msgs/msg/CompressedImage"
FOXGLOVE_VIDEO = "foxglove_msgs/msg/CompressedVideo"
FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
IMAGE_TYPES = (IMAGE, COMPRESSED_IMAGE, FOXGLOVE_IMAGE, FOXGLOVE_VIDEO, FFMPEG_PACKET)
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
RANGE = "sensor_msgs/msg/Range"
TRANSFORMS = "tf2_msgs/msg/TFMessage"
DETECTIONS = "vision_msgs/msg/Detection2DArray"
LABEL_INFO = "vision_msgs/msg/LabelInfo"

_HEADER = "std_msgs/Header header"
_RESULTS = "vision_msgs/ObjectHypothesisWithPose[] results"
_VISION_MSGS = {
    "Point2D": ["float64 x", "float64 y"],
    "Pose2D": ["vision_msgs/Point2D position", "float64 theta"],
    "BoundingBox2D": ["vision_msgs/Pose2D center", "float64 size_x", "float64 size_y"],
    "BoundingBox3D": ["geometry_msgs/Pose center", "geometry_msgs/Vector3 size"],
    "ObjectHypothesis": ["string class_id", "float64 score"],
    "ObjectHypothesisWithPose": ["vision_msgs/ObjectHypothesis hypothesis", "geometry_msgs/PoseWithCovariance pose"],
    "Detection2D": [_HEADER, _RESULTS, "vision_msgs/BoundingBox2D bbox", "string id"],
    "Detection3D": [_HEADER, _RESULTS, "vision_msgs/BoundingBox3D bbox", "string id"],
    "Detection2DArray": [_HEADER, "vision_msgs/Detection2D[] detections"],
    "Detection3DArray": [_HEADER, "vision_msgs/Detection3D[] detections"],
    "VisionClass": ["uint16 class_id", "string class_name"],
    "LabelInfo": [_HEADER, "vision_msgs/VisionClass[] class_map", "float32 threshold"],
}
_FOXGLOVE_FIELDS = ["builtin_interfaces/Time timestamp", "string frame_id", "uint8[] data", "string format"]
LAYOUTS = {f"vision_msgs/msg/{name}": fields for name, fields in _VISION_MSGS.items()} | {
    TRANSFORMS: ["geometry_msgs/TransformStamped[] transforms"],
    FOXGLOVE_IMAGE: _FOXGLOVE_FIELDS,
    FOXGLOVE_VIDEO: _FOXGLOVE_FIELDS,
    FFMPEG_PACKET: [
        _HEADER, "int32 width", "int32 height", "string encoding", "uint64 pts", "uint8 flags", "bool is_bigendian",
        "uint8[] data",
    ],
}  # fmt: skip


@functools.cache
def typestore() -> Any:
    """rosbags' ROS 2 types, with those of `LAYOUTS`."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS2_JAZZY)
    types: dict[str, Any] = {}
    for name, fields in LAYOUTS.items():
        types |= get_types_from_msg("\n".join(fields), name)
    store.register(types)
    return store


def serialize(message: Any) -> bytes:
    """One of `typestore`'s messages as CDR, which both a bag and an rclpy publisher take."""
    return bytes(typestore().serialize_cdr(message, message.__msgtype__))


def stamp_ns(header: Any) -> int:
    """A header's stamp in nanoseconds."""
    return int(header.stamp.sec) * NANOSECONDS + int(header.stamp.nanosec)


def header_of(message: Any) -> Any:
    """A camera message's header. Foxglove's messages have the same two fields, but no header."""
    if hasattr(message, "header"):
        return message.header
    return typestore().types["std_msgs/msg/Header"](message.timestamp, message.frame_id)


def make_header(stamp: int, frame_id: str) -> Any:
    """A rosbags header, from a stamp in nanoseconds."""
    types = typestore().types
    return types["std_msgs/msg/Header"](types["builtin_interfaces/msg/Time"](*divmod(stamp, NANOSECONDS)), frame_id)
