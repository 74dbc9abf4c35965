"""ROS 1 bags. rosbags reads indexed ones; one that was never closed is walked record by record."""

from __future__ import annotations

import functools
import io
from collections.abc import Collection, Iterator
from typing import BinaryIO

from rosbags.rosbag1 import Reader, ReaderError
from rosbags.rosbag1.reader import Header, RecordType, decompressors, read_bytes, read_uint32
from rosbags.typesys.msg import normalize_msgtype

from uw_perception.sources.bags.storage import Record, Schema, Storage, Topic


def _walk(stream: BinaryIO, end: int) -> Iterator[tuple[int, Header, BinaryIO]]:
    """Each record's type, header, and the stream at its data, which the caller may read."""
    while stream.tell() < end:
        header = Header.read(stream)
        start = stream.tell()
        kind, size = header.get_uint8("op"), read_uint32(stream)
        if kind != RecordType.CHUNK:
            stream.seek(start)
            yield kind, header, stream
            stream.seek(start + 4 + size)
        elif (compression := header.get_string("compression")) != "none":  # a plain chunk's records simply follow
            chunk = decompressors[compression](read_bytes(stream, size))
            yield from _walk(io.BytesIO(chunk), len(chunk))


class Ros1File(Storage):
    """A ROS 1 bag file."""

    @functools.cached_property
    def _indexed(self) -> bool:
        try:
            with Reader(self.path):
                return True
        except ReaderError:
            return False

    def _unindexed(self) -> Iterator[tuple[int, Header, BinaryIO]]:
        with self.path.open("rb") as file:
            if file.readline(16) != b"#ROSBAG V2.0\n":
                raise ReaderError("it is not a ROS 1 bag of version 2.0")
            yield from _walk(file, self.path.stat().st_size)
        raise ReaderError("it was never closed")

    def topics(self) -> Iterator[tuple[str, Topic]]:
        if self._indexed:
            with Reader(self.path) as reader:
                yield from ((c.topic, Topic(c.msgtype, c.msgcount)) for c in reader.connections)
            return
        for kind, header, stream in self._unindexed():
            if kind == RecordType.CONNECTION:
                details = Header.read(stream)
                type_name = normalize_msgtype(details.get_string("type"))
                yield header.get_string("topic"), Topic(type_name, None)

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        if self._indexed:
            with Reader(self.path) as reader:
                connections = [connection for connection in reader.connections if connection.topic in topics]
                yield from (
                    Record(c.topic, time_ns, data, Schema(c.msgtype, "ros1", c.msgdef.data.encode()))
                    for c, time_ns, data in reader.messages(connections)
                )
            return
        names, schemas = {}, {}
        for kind, header, stream in self._unindexed():
            if kind == RecordType.CONNECTION:
                names[header.get_uint32("conn")] = header.get_string("topic")
                details = Header.read(stream)
                schemas[header.get_uint32("conn")] = Schema(
                    details.get_string("type"), "ros1", details["message_definition"]
                )
            elif kind == RecordType.MSGDATA and (topic := names[header.get_uint32("conn")]) in topics:
                yield Record(
                    topic,
                    header.get_time("time"),
                    read_bytes(stream, read_uint32(stream)),
                    schemas[header.get_uint32("conn")],
                )
