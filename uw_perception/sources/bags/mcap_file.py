"""MCAP files. One whose index is missing or damaged is walked record by record."""

from __future__ import annotations

import io
import re
import struct
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode

from uw_perception.sources.bags.chunks import Chunk, ChunkedStorage, Message, unpack
from uw_perception.sources.bags.storage import Schema

_PREFIX = struct.Struct("<BQ")  # the opcode and the length
_MESSAGE = struct.Struct("<H4xQ8x")  # the channel and the time of recording
_FOOTER = struct.Struct("<BQQ8xI8s")  # the prefix, where the summary starts, its checksum and the magic
_CHUNK = re.compile(rb"\x06(.{8}).{16}(.{8})(.{4})(?:\x04\0\0\0(zstd)|\x03\0\0\0(lz4)|\0{4})(.{8})", re.DOTALL)
_CHUNK_OR_MESSAGE = re.compile(rb"[\x05\x06](?=.{4}\0{4})|\x06(?=\xff{8})", re.DOTALL)
_LONGEST_HEADER = 53
_UNKNOWN_LENGTH = 2**64 - 1
_FIRST_PRIVATE_OPCODE = 0x80
_BARE_RUN_BYTES = 2**20
_DAY_NS = 86_400 * 10**9
_DAMAGE = (McapError, struct.error, ValueError)


class _ChunkHeader(NamedTuple):
    length: int
    is_consistent: bool
    is_open: bool
    content_size: int
    checksum: int
    compression: str


def _chunk_header(data: bytes) -> _ChunkHeader | None:
    """The header at the start of `data`. BlueOS's writer leaves its lengths open until the chunk is complete."""
    if not (match := _CHUNK.match(data)):
        return None
    record_size, size, checksum, packed_size = (int.from_bytes(match[group], "little") for group in (1, 2, 3, 6))
    compression = (match[4] or match[5] or b"").decode()
    if packed_size == _UNKNOWN_LENGTH or (packed_size == 0 and record_size in (0, _UNKNOWN_LENGTH)):
        return _ChunkHeader(match.end(), False, True, 0, 0, compression)
    is_consistent = _PREFIX.size + record_size == match.end() + packed_size
    return _ChunkHeader(match.end(), is_consistent, False, size, checksum, compression)


def _split(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The opcode of each record in `data`, and where its body starts and ends."""
    end = 0
    while end < len(data):
        opcode, length = _PREFIX.unpack_from(data, end)
        start, end = end + _PREFIX.size, end + _PREFIX.size + length
        if end > len(data) or not opcode:
            raise ValueError("A record is damaged.")
        yield opcode, start, end


def _parsed(kind: Any, body: bytes) -> Any:
    return kind.read(ReadDataStream(io.BytesIO(body)))


class McapFile(ChunkedStorage):
    """An MCAP file, from ROS 2, BlueOS or any other recorder."""

    MAGIC = b"\x89MCAP0\r\n"

    def __init__(self, path: Path, name: str, note: Callable[[str], None]) -> None:
        super().__init__(path, name, note)
        self._schemas = {0: ("", b"")}

    def _learn(self, opcode: int, body: bytes) -> None:
        if opcode == Opcode.SCHEMA:
            schema = _parsed(records.Schema, body)
            self._schemas.setdefault(schema.id, (schema.name, schema.data))
        elif opcode == Opcode.CHANNEL:
            channel = _parsed(records.Channel, body)
            if channel.schema_id in self._schemas:
                name, definition = self._schemas[channel.schema_id]
                stored = Schema(name, channel.message_encoding, definition)
                self._channels.setdefault(channel.id, (channel.topic, stored))

    def _parse(self, data: bytes, chunk: Chunk) -> tuple[list[Message], bool]:
        is_whole = is_sound = True
        if not chunk.is_bare:
            if (header := _chunk_header(data)) is None:
                return [], False
            data = unpack(data[header.length :], header.compression, header.content_size)
            is_whole = len(data) >= header.content_size
            is_sound = header.checksum in (0, zlib.crc32(data)) if is_whole else chunk.is_cut
        messages = []
        try:
            # A channel may be defined nowhere else, so even a chunk that fails its checksum is searched for them.
            for opcode, start, end in _split(data):
                if opcode == Opcode.MESSAGE:
                    channel, time_ns = _MESSAGE.unpack_from(data, start)
                    messages.append(Message(channel, time_ns, data[start + _MESSAGE.size : end]))
                    continue
                try:
                    self._learn(opcode, data[start:end])
                except _DAMAGE:
                    is_whole = False
        except _DAMAGE:
            is_whole = False
        if not is_sound:
            chunk.is_cut = False
            return [], False
        return messages, is_whole and len(messages) >= (chunk.messages or 0)

    def _index(self, file: BinaryIO) -> Counter[int] | None:
        try:
            expected = self._read_summary(file)
        except _DAMAGE:
            expected, self._chunks, self._channels, self._schemas = None, [], {}, {0: ("", b"")}
        if self._chunks and all(chunk.channels and chunk.channels <= self._channels.keys() for chunk in self._chunks):
            return expected
        self._chunks = []
        counts: Counter[int] = Counter()
        for chunk in self._walk(file):
            self._chunks.append(chunk)
            counts += self._count(file, chunk)
        if expected and not self._damaged and (missing := (expected - counts).total()):
            self._note_damage(0, f"{missing:,} of its messages")
        return counts

    def _read_summary(self, file: BinaryIO) -> Counter[int] | None:
        """Use the index of a file that was closed, or raise `ValueError` if it has no sound one."""
        footer = self._read(file, self._size - _FOOTER.size, _FOOTER.size)
        opcode, _, start, checksum, magic = _FOOTER.unpack(footer)
        if opcode != Opcode.FOOTER or magic != self.MAGIC or not start:
            raise ValueError("There is no summary.")
        summary = self._read(file, start, self._size - _FOOTER.size - start)
        if checksum not in (0, zlib.crc32(summary + footer[: -4 - len(magic)])):
            raise ValueError("The summary is damaged.")
        counts = None
        for opcode, start, end in _split(summary):
            if opcode == Opcode.CHUNK_INDEX:
                index = _parsed(records.ChunkIndex, summary[start:end])
                channels, offset = set(index.message_index_offsets), index.chunk_start_offset
                messages = (index.message_index_length - 15 * len(channels)) // 16 if channels else None
                self._chunks.append(Chunk(offset, offset + index.chunk_length, channels, messages))
            elif opcode == Opcode.STATISTICS:
                counts = Counter(_parsed(records.Statistics, summary[start:end]).channel_message_counts) or None
            else:
                self._learn(opcode, summary[start:end])
        self._chunks.sort(key=lambda chunk: chunk.start)
        for chunk in self._chunks:
            chunk.channels = chunk.channels or set(self._channels)  # the index of messages is optional
        return counts

    def _record_at(self, file: BinaryIO, position: int) -> tuple[int, int, bytes] | None:
        """The opcode, end and first bytes of the record here, unless what is here cannot be a whole one."""
        head = self._read(file, position, _LONGEST_HEADER)
        if len(head) < _PREFIX.size:
            return None
        opcode, length = _PREFIX.unpack_from(head)
        if opcode == Opcode.CHUNK:
            is_sound = (header := _chunk_header(head)) is not None and header.is_consistent
        elif opcode == Opcode.MESSAGE:
            is_sound = length >= _MESSAGE.size
        elif opcode == Opcode.MESSAGE_INDEX:
            is_sound = length == 6 + int.from_bytes(head[11:15], "little")
        elif opcode == Opcode.DATA_END:
            is_sound = length == 4
        else:
            is_sound = Opcode.HEADER <= opcode <= Opcode.DATA_END or opcode >= _FIRST_PRIVATE_OPCODE
            if (header := _chunk_header(bytes([Opcode.CHUNK]) + head[1:])) and header.is_consistent:
                is_sound = False  # a chunk whose opcode is damaged
        end = position + _PREFIX.size + length
        return (opcode, end, head) if is_sound and end <= self._size else None

    def _resume(self, file: BinaryIO, start: int, times_ns: range) -> int:
        """Where the next chunk starts. In a file without chunks, a message recorded in `times_ns` will do."""
        for position in self._search(file, _CHUNK_OR_MESSAGE, start):
            head = self._read(file, position, _LONGEST_HEADER)
            if (header := _chunk_header(head)) and (header.is_open or (header.is_consistent and header.content_size)):
                return position
            if times_ns and head[0] == Opcode.MESSAGE and (record := self._record_at(file, position)):
                time_ns = _MESSAGE.unpack_from(head, _PREFIX.size)[1]
                if time_ns in times_ns and self._record_at(file, record[1]):
                    return position
        return self._size

    def _walk(self, file: BinaryIO) -> Iterator[Chunk]:
        """Find the chunks, and runs of messages outside any, stepping over damage."""
        position = trusted = len(self.MAGIC)
        run: Chunk | None = None
        bare_times_ns = range(0)
        is_closed = self._read(file, self._size - len(self.MAGIC), len(self.MAGIC)) == self.MAGIC
        while position < self._size:
            opcode, end, head = self._record_at(file, position) or (0, 0, b"")
            is_bare = opcode in (Opcode.SCHEMA, Opcode.CHANNEL, Opcode.MESSAGE)
            if run and (not is_bare or run.end - run.start > _BARE_RUN_BYTES):
                yield run
                run = None
            if opcode == Opcode.DATA_END:
                return
            if is_bare:
                run = Chunk(run.start if run else position, end, set(), is_bare=True)
            if opcode == Opcode.MESSAGE:
                time_ns = _MESSAGE.unpack_from(head, _PREFIX.size)[1]
                bare_times_ns = range(time_ns - _DAY_NS, time_ns + _DAY_NS)
            elif opcode == Opcode.CHUNK:
                yield Chunk(position, end, set())
            if opcode:
                trusted, position = end if opcode == Opcode.CHUNK else position + 1, end
                continue
            header = _chunk_header(self._read(file, position, _LONGEST_HEADER))
            # The last record's length may be what is wrong, so the search starts inside that record.
            end = self._resume(file, position + 1 if header else trusted, bare_times_ns)
            if end == position:
                end = self._resume(file, position + 1, bare_times_ns)
            if end == self._size and not (header or bare_times_ns or any(one.channels for one in self._chunks)):
                end = self._resume(file, position + 1, range(2**63))  # nothing has shown yet that it has no chunks
            is_cut = end == self._size and not is_closed
            if header:
                yield Chunk(position, end, set(), is_cut=is_cut)
            elif not is_cut:
                self._note_loss(min(position, end), max(position, end))
            position, trusted = end, end + 1
        if run:
            yield run
        if not is_closed:
            self._note_cut_short()
