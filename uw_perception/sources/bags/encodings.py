"""A bag's messages as the ROS 2 types of `typestore`, whether they were stored as CDR, ROS 1, JSON or Protobuf."""

from __future__ import annotations

import base64
import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from uw_perception.messages.layouts import (
    COMPRESSED_IMAGE,
    FFMPEG_PACKET,
    FOXGLOVE_IMAGE,
    FOXGLOVE_VIDEO,
    IMAGE,
    LAYOUTS,
    typestore,
)
from uw_perception.sources.bags.storage import Schema

Decoder = Callable[[bytes], Any]

MAX_FIXED_ARRAY = 4096  # rosbags generates code for each element; a covariance has 36
_FLOATS = ("float32", "float64")
_RAW_IMAGE = "foxglove_msgs/msg/RawImage"
_EQUIVALENTS = {
    _RAW_IMAGE: IMAGE,
    "foxglove_msgs/msg/CameraCalibration": "sensor_msgs/msg/CameraInfo",
    "foxglove_msgs/msg/LocationFix": "sensor_msgs/msg/NavSatFix",
    "tf/msg/tfMessage": "tf2_msgs/msg/TFMessage",
}
# Layouts to try, after today's, in a bag that holds no definitions.
_OTHER_LAYOUTS = {
    "sensor_msgs/msg/Range": [  # before Iron
        "std_msgs/Header header", "uint8 radiation_type", "float32 field_of_view", "float32 min_range",
        "float32 max_range", "float32 range",
    ],
    FFMPEG_PACKET: [  # before its first release for ROS 2
        "std_msgs/Header header", "uint8[] data", "int32 width", "int32 height", "string encoding", "uint64 pts",
        "uint8 flags",
    ],
    _RAW_IMAGE: [
        "builtin_interfaces/Time timestamp", "string frame_id", "uint32 width", "uint32 height", "string encoding",
        "uint32 step", "uint8[] data",
    ],
    "tf/msg/tfMessage": ["geometry_msgs/TransformStamped[] transforms"],
}  # fmt: skip
_CAMERA_FORMATS = {
    IMAGE: r"^(rgb|bgr|mono|bayer|yuv|yuyv|uyvy|nv\d|8uc)",
    COMPRESSED_IMAGE: r"jpe?g|png|26[45]|hevc",
    FOXGLOVE_VIDEO: r"26[45]|hevc",
    FOXGLOVE_IMAGE: r"jpe?g|png",
    FFMPEG_PACKET: r"26[45]|hevc",
}
_SYNONYMS = {
    "stamp": ("timestamp",),
    "sec": ("secs", "seconds"),
    "nanosec": ("nsec", "nsecs", "nanos"),
    "frame_id": ("frameId",),
    "width": ("img_width",),
    "height": ("img_height",),
}


def _ros2_spelling(name: str) -> str:
    parts = re.split(r"[./]|::", name)
    if len(parts) < 2 or parts[1:-1] not in ([], ["msg"]):
        return name
    if parts[-1] == "FFMPEGPacket":  # camera drivers carry copies of it
        return FFMPEG_PACKET
    return f"{'foxglove_msgs' if parts[0] == 'foxglove' else parts[0]}/msg/{parts[-1]}"


@functools.lru_cache(1024)
def ros2_type(name: str) -> str:
    """The ROS 2 type in which messages of this name are given: `sensor_msgs/msg/Image` for `foxglove.RawImage`."""
    name = _ros2_spelling(name)
    return _EQUIVALENTS.get(name, name)


def _field(message: Any, name: str) -> Any:
    """A field of a decoded message by any of its names, or None. ROS 1 wrote a calibration's matrices in capitals."""
    for key in (name, name.upper(), *_SYNONYMS.get(name, ())):
        if (value := message.get(key) if isinstance(message, dict) else getattr(message, key, None)) is not None:
            return value
    return None


def _dtype(name: str) -> np.dtype[Any]:
    return np.dtype({"byte": "uint8", "char": "uint8"}.get(name, name))


def _converted_value(value: Any, description: Any) -> Any:
    node, detail = description
    if node == Nodetype.NAME:
        return _converted(value, detail)
    if node == Nodetype.BASE:
        return str(value or "") if detail[0] == "string" else _dtype(detail[0]).type(value or 0).item()
    item, length = detail
    if value is None or (node == Nodetype.ARRAY and not len(value)):
        value = [0] * length if node == Nodetype.ARRAY else []
    if item[0] == Nodetype.NAME or item[1][0] == "string":
        values: Any = [_converted_value(one, item) for one in value]
    elif isinstance(value, str | bytes):
        values = np.frombuffer(base64.b64decode(value) if isinstance(value, str) else value, _dtype(item[1][0]))
    else:
        values = np.asarray(value, _dtype(item[1][0])).ravel()
    if node == Nodetype.ARRAY and len(values) != length:
        raise ValueError(f"An array has {len(values)} values, not {length}.")
    return values


def _converted(message: Any, type_name: str) -> Any:
    """A message of any layout as one of `typestore`'s, field by field. What it lacks is zero or empty."""
    store = typestore()
    values = []
    for name, description in store.fielddefs[type_name][1]:
        value = _field(message, name)
        if value is None and name == "header":
            value = message  # Foxglove's messages hold the stamp and the frame id themselves
        elif value is None and isinstance(message, dict) and name in message and description[1][0] in _FLOATS:
            value = np.nan  # which JSON can only write as null
        values.append(_converted_value(value, description))
    return store.types[type_name](*values)


def _with_parts(name: str, known: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a type and of every type inside it."""
    found: dict[str, Any] = {}
    pending = [name]
    while pending:
        if (name := pending.pop()) in found:
            continue
        found[name] = [], list(known[name][1])
        for _, (node, detail) in found[name][1]:
            if node == Nodetype.ARRAY and detail[1] > MAX_FIXED_ARRAY:
                raise ValueError(f"{name} has an array of {detail[1]} values.")
            inner_node, inner = (node, detail) if node in (Nodetype.BASE, Nodetype.NAME) else detail[0]
            pending += [inner] * (inner_node == Nodetype.NAME)
    return found


def _ros_decoder(name: str, definition: str, *, ros1: bool) -> Decoder:
    """Decodes by a definition, which may leave out the standard types inside it, as BlueOS's do."""
    known = dict((get_typestore(Stores.ROS1_NOETIC) if ros1 else typestore()).fielddefs)
    if definition:
        known |= get_types_from_msg(definition, name)
    types, store = _with_parts(name, known), typestore()
    if ros1 or name not in store.fielddefs or types != _with_parts(name, store.fielddefs):
        store = get_typestore(Stores.EMPTY)
        store.register(types)
    return functools.partial(store.deserialize_ros1 if ros1 else store.deserialize_cdr, typename=name)


def _ros_decoders(schema: Schema) -> Iterator[Decoder]:
    """The bag's own definition first, and then the layouts that the type is known to have had."""
    name = _ros2_spelling(schema.name)
    definitions = [schema.definition.decode(errors="replace")] * bool(schema.definition)
    definitions += ["\n".join(LAYOUTS.get(name, ()))] + ["\n".join(_OTHER_LAYOUTS.get(name, ()))] * (
        name in _OTHER_LAYOUTS
    )
    for definition in definitions:
        with contextlib.suppress(Exception):  # a definition that is damaged, in another language or incomplete
            yield _ros_decoder(name, definition, ros1=schema.encoding == "ros1")


def _protobuf_decoder(schema: Schema) -> Decoder:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    pool = descriptor_pool.DescriptorPool()
    files = {file.name: file for file in descriptor_pb2.FileDescriptorSet.FromString(schema.definition).file}

    def add(name: str) -> None:
        if (file := files.pop(name, None)) is not None:
            for dependency in file.dependency:
                add(dependency)
            pool.Add(file)

    for name in list(files):
        add(name)
    decode: Decoder = message_factory.GetMessageClass(pool.FindMessageTypeByName(schema.name)).FromString
    return decode


@functools.lru_cache(256)
def _decoders(schema: Schema) -> list[Decoder]:
    if schema.encoding == "json":
        return [json.loads]
    if schema.encoding == "protobuf":
        return [_protobuf_decoder(schema)]
    return list(_ros_decoders(schema)) if schema.encoding in ("cdr", "ros1") else []


def deserialize(data: bytes, schema: Schema) -> Any:
    """A message as its `ros2_type`. Damage makes the libraries raise anything.

    A type that `typestore` lacks stays as it was decoded. So do the old layouts of vision_msgs, whose fields differ
    in meaning.
    """
    problem: Exception = ValueError(f"Messages of this type and of the encoding {schema.encoding!r} are unknown.")
    for decode in _decoders(schema):
        try:
            message = decode(data)
            break
        except Exception as error:
            problem = error
    else:
        raise problem
    type_name = ros2_type(schema.name)
    wanted = typestore().types.get(type_name)
    if wanted in (None, type(message)) or (type_name.startswith("vision_msgs/") and hasattr(message, "__msgtype__")):
        return message
    if all(_field(message, name) is None for name, _ in typestore().fielddefs[type_name][1]):
        raise ValueError("It has none of the type's fields.")
    return _converted(message, type_name)


def camera_schema(data: bytes) -> Schema | None:
    """The schema of a camera's message whose channel is lost, if it fits one, down to the name of its format."""
    for name, formats in _CAMERA_FORMATS.items():
        for schema in (Schema(name, "cdr"), Schema(name, "ros1")):
            with contextlib.suppress(Exception):
                message = deserialize(data, schema)
                if re.search(formats, _field(message, "format") or message.encoding, re.IGNORECASE):
                    return schema
    return None
