"""ROS 1 bags. They are walked from chunk to chunk, so that a missing or damaged index costs nothing."""

from __future__ import annotations

import contextlib
import io
import re
import struct
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from rosbags.rosbag1 import ReaderError
from rosbags.rosbag1.reader import Header, RecordType

from uw_perception.core.errors import SourceError
from uw_perception.sources.bags.chunks import Chunk, ChunkedStorage, Message, unpack
from uw_perception.sources.bags.storage import Schema

_LENGTH = struct.Struct("<I")
_LONGEST_HEADER = 1024  # the longest field is a topic's name
_COMPRESSION_FIELD = re.compile(rb"[\x0f\x10]\0\0\0compression=(?:none|bz2|lz4)")
_BEFORE_COMPRESSION = (4, 12, 17, 25)  # a chunk's header has its length, and then `op` and `size` in any order
_DAMAGE = (ReaderError, struct.error, ValueError)


class _Record(NamedTuple):
    """A record's type and header, and where its data starts and ends."""

    kind: RecordType
    header: Header
    start: int
    end: int


def _record(data: bytes, position: int, origin: int = 0) -> _Record:
    """The record at `position` in `data`, which itself starts at `origin`."""
    start = position + _LENGTH.size + _LENGTH.unpack_from(data, position)[0]
    if start - position > _LONGEST_HEADER:
        raise ValueError("A header is damaged.")
    header = Header.read(io.BytesIO(data[position:start]))
    size, start = _LENGTH.unpack_from(data, start)[0], origin + start + _LENGTH.size
    return _Record(RecordType(header.get_uint8("op")), header, start, start + size)


class Ros1File(ChunkedStorage):
    """A ROS 1 bag file."""

    MAGIC = b"#ROSBAG V2.0\n"

    def _learn(self, header: Header, data: bytes) -> None:
        if (connection := header.get_uint32("conn")) not in self._channels:
            details = Header.read(io.BytesIO(_LENGTH.pack(len(data)) + data))
            schema = Schema(details.get_string("type"), "ros1", details.get("message_definition", b""))
            self._channels[connection] = header.get_string("topic"), schema

    def _parse(self, data: bytes, chunk: Chunk) -> tuple[list[Message], bool]:
        messages: list[Message] = []
        position = 0
        try:
            _, header, start, _ = _record(data, 0)
            size, compression = header.get_uint32("size"), header.get_string("compression")
            data = unpack(data[start:], compression, size)
            # Both compressions end in a checksum. What comes out before it fails may be wrong.
            is_sound = compression == "none" or chunk.is_cut or len(data) == size
            while position < len(data):
                kind, header, start, position = _record(data, position)
                if position > len(data):
                    return messages, False
                if kind == RecordType.CONNECTION:
                    self._learn(header, data[start:position])
                elif kind == RecordType.MSGDATA and is_sound:
                    messages.append(Message(header.get_uint32("conn"), header.get_time("time"), data[start:position]))
        except _DAMAGE:
            return messages, False
        known = [message for message in messages if message.channel in self._channels or not chunk.messages]
        return known, is_sound and len(data) >= size and len(known) >= (chunk.messages or 0)

    def _record_at(self, file: BinaryIO, position: int) -> _Record | None:
        with contextlib.suppress(*_DAMAGE):
            return _record(self._read(file, position, _LONGEST_HEADER + _LENGTH.size), 0, position)
        return None

    def _next_chunk(self, file: BinaryIO, start: int) -> int:
        for found in self._search(file, _COMPRESSION_FIELD, start):
            for position in (found - before for before in _BEFORE_COMPRESSION if found - before >= start):
                if (record := self._record_at(file, position)) and record.kind == RecordType.CHUNK:
                    return position
        return self._size

    def _walk(self, file: BinaryIO, end: int) -> Iterator[tuple[Chunk, Counter[int] | None]]:
        """Each chunk before `end`, with the counts in the index records that follow it, if all those are sound."""
        position = self._next_chunk(file, len(self.MAGIC))
        first = self._record_at(file, len(self.MAGIC))
        if first and first.end < min(position, end) and (position < self._size or end < self._size):
            self._note_loss(first.end, min(position, end))
        while position < end and (record := self._record_at(file, position)):
            counts: Counter[int] = Counter()
            after = record.end
            with contextlib.suppress(*_DAMAGE):
                while (index := self._record_at(file, after)) and index.kind == RecordType.IDXDATA:
                    if index.end - index.start != 12 * (count := index.header.get_uint32("count")):
                        break
                    counts[index.header.get_uint32("conn")] += count
                    after = index.end
            if counts and (after == end or (index and index.kind == RecordType.CHUNK and after < end)):
                yield Chunk(position, record.end, set(counts), counts.total()), counts
                position = after
                continue
            # The chunk's own length may be wrong, or still zero, so it gets all that lies before the next one.
            following = min(self._next_chunk(file, record.start), end)
            is_cut = following == self._size and not counts
            yield Chunk(position, following, set(), is_cut=is_cut), None
            if counts and after < following < self._size:
                self._note_loss(after, following)
            position = following

    def _read_tail(self, file: BinaryIO, position: int) -> dict[int, Counter[int]]:
        """Learn the connections at the end of a closed bag, and return the counts that it gives for each chunk."""
        counts = {}
        with contextlib.suppress(*_DAMAGE):
            while (record := self._record_at(file, position)) and record.end <= self._size:
                data, position = self._read(file, record.start, record.end - record.start), record.end
                if record.kind == RecordType.CONNECTION:
                    self._learn(record.header, data)
                elif record.kind == RecordType.CHUNK_INFO:
                    counts[record.header.get_uint64("chunk_pos")] = Counter(dict(struct.iter_unpack("<II", data)))
                else:
                    break
        return counts

    def _index(self, file: BinaryIO) -> Counter[int]:
        tail = 0
        with contextlib.suppress(*_DAMAGE):
            if first := self._record_at(file, len(self.MAGIC)):
                if first.header.get("encryptor", b"").removesuffix(b"rosbag/NoEncryptor"):
                    raise SourceError(f"{self.name} is encrypted. Decrypt it with `rosbag decrypt`.")
                tail = first.header.get_uint64("index_pos")
        is_closed = (record := self._record_at(file, tail)) is not None and record.kind == RecordType.CONNECTION
        listed = self._read_tail(file, tail) if is_closed else {}
        total: Counter[int] = Counter()
        for chunk, counts in self._walk(file, tail if is_closed else self._size):
            self._chunks.append(chunk)
            if not counts or counts != listed.get(chunk.start, counts) or not counts.keys() <= self._channels.keys():
                chunk.messages = None
                counts = self._count(file, chunk)
            total += counts
        if not is_closed:
            self._note_cut_short()
        return total
