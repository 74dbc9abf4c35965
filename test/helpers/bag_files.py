"""Small bags in every form, written by rosbags and mcap."""

from mcap.writer import CompressionType, Writer
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from support import picture

from uw_perception.messages.images import image_message
from uw_perception.messages.layouts import IMAGE, make_header, serialize, typestore

COUNT = 40
SQLITE, MCAP = rosbag2.StoragePlugin.SQLITE3, rosbag2.StoragePlugin.MCAP


def write_ros2(path, storage=MCAP, compression=None, topics=("/cam/image",), indices=range(COUNT)):
    writer = rosbag2.Writer(path, version=8, storage_plugin=storage)
    if compression:
        writer.set_compression(compression, rosbag2.CompressionFormat.ZSTD)
    with writer:
        for topic in topics:
            connection = writer.add_connection(topic, IMAGE, typestore=typestore())
            for index in indices:
                message = image_message(picture(index), make_header(index, "eye"))
                writer.write(connection, index + 1000, serialize(message))
    return path


def write_ros1(path, compression=None):
    store, writer = get_typestore(Stores.ROS1_NOETIC), rosbag1.Writer(path)
    if compression:
        writer.set_compression(compression)
    with writer:
        connection = writer.add_connection("/cam/image", IMAGE, typestore=store)
        for index in range(COUNT):
            header = store.types["std_msgs/msg/Header"](index, make_header(index, "").stamp, "eye")
            writer.write(connection, index + 1000, store.serialize_ros1(image_message(picture(index), header), IMAGE))
    return path


def write_mcap(path, messages, schemas=None, compression="zstd", **options):
    """Write `(topic, time, data)`. `schemas` gives topics their `(type, encoding, definition)`."""
    with path.open("wb") as file:
        writer, channels = Writer(file, compression=CompressionType[compression.upper()], **options), {}
        writer.start()
        for topic, time_ns, data in messages:
            if topic not in channels:
                name, encoding, definition = (schemas or {}).get(topic, (IMAGE, "cdr", b""))
                channels[topic] = writer.register_channel(topic, encoding, writer.register_schema(name, "", definition))
            writer.add_message(channels[topic], time_ns, bytes(data), time_ns)
        writer.finish()
    return path
