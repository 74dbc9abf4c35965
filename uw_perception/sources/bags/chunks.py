"""Files that hold their messages in chunks, as MCAP and ROS 1 bags do. Damage in one chunk costs only that chunk.

The libraries for both formats give up at the first damage, and allocate whatever a damaged length asks for.
"""

from __future__ import annotations

import bz2
import contextlib
import functools
import io
import re
from abc import abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import lz4.frame
import zstandard

from uw_perception.sources.bags.encodings import camera_schema
from uw_perception.sources.bags.storage import Placed, Record, Schema, Storage, Topic

MAX_CHUNK_BYTES = 2**30  # recorders write about 1 MB, or one message if that is larger
_BLOCK = 2**20
_PIECE, _LARGEST_PIECE = 2**12, 2**26
_LONGEST_PATTERN = 256
_CACHED_CHUNKS = 3
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {"lz4": lz4.frame.LZ4FrameDecompressor, "bz2": bz2.BZ2Decompressor}


@dataclass
class Chunk:
    """Where a chunk lies in its file.

    Attributes:
        channels: Those that have messages in it.
        messages: How many it should hold, if that is known.
        is_cut: The file ends inside it, so that what it lacks is no damage of its own.
        is_bare: It is a run of records with no chunk's header, from a recorder that makes no chunks.
    """

    start: int
    end: int
    channels: set[int]
    messages: int | None = None
    is_cut: bool = False
    is_bare: bool = False


class Message(NamedTuple):
    """A message in a chunk."""

    channel: int
    time_ns: int
    data: bytes


def _pieces(data: bytes, compression: str) -> Iterator[bytes]:
    """Unpack in pieces, since an error loses the piece in hand, and a few bytes can stand for gigabytes."""
    if compression == "zstd":  # its stream_reader would hold back the end of a stream that is cut short
        zstd, view = zstandard.ZstdDecompressor().decompressobj(), memoryview(data)
        for start in range(0, len(data), _PIECE):
            yield zstd.decompress(view[start : start + _PIECE])
            if zstd.eof:
                return
    else:
        decompressor, size = _DECOMPRESSORS[compression](), _PIECE
        while not decompressor.eof and (piece := decompressor.decompress(data, size)):
            yield piece
            data, size = b"", min(2 * size, _LARGEST_PIECE)


def unpack(data: bytes, compression: str, size: int) -> bytes:
    """As much of a chunk's content as can be unpacked, up to its `size`, which is 0 if that is not known."""
    size = min(size or MAX_CHUNK_BYTES, MAX_CHUNK_BYTES)
    if compression != "zstd" and compression not in _DECOMPRESSORS:
        return data[:size]
    if compression == "zstd" and size < _LARGEST_PIECE:  # a sound chunk is unpacked faster in one step
        with contextlib.suppress(zstandard.ZstdError):
            if len(whole := zstandard.ZstdDecompressor().stream_reader(data).read(size + 1)) == size:
                return whole
    content = io.BytesIO()
    try:
        for piece in _pieces(data, compression):
            if content.write(piece) and content.tell() > size:
                break
    except (OSError, RuntimeError, zstandard.ZstdError):
        size -= 1  # a checksum fails only after all the content is out, which must not then pass as whole
    content.truncate(size)
    return content.getvalue()


class ChunkedStorage(Storage):
    """A file of chunks. A format finds them and their channels, and parses one."""

    def __init__(self, path: Path, name: str, note: Callable[[str], None]) -> None:
        super().__init__(path, name, note)
        self._chunks: list[Chunk] = []
        self._channels: dict[int, tuple[str, Schema]] = {}
        self._gaps: list[int] = []  # where indexing met damage
        # Topics that are read side by side need the same chunks at about the same time.
        self._cached = functools.lru_cache(_CACHED_CHUNKS)(self._by_topic)

    @abstractmethod
    def _index(self, file: BinaryIO) -> Counter[int] | None:
        """Fill `_chunks` and `_channels`, and return each channel's number of messages if that is known."""

    @abstractmethod
    def _parse(self, data: bytes, chunk: Chunk) -> tuple[list[Message], bool]:
        """A chunk's sound messages, and whether that is all of them. The channels that it defines are learnt."""

    def _read(self, file: BinaryIO, start: int, size: int) -> bytes:
        size = min(size, self._size - start, MAX_CHUNK_BYTES)
        if size <= 0 or start < 0:
            return b""
        file.seek(start)
        if len(data := file.read(size)) < size:
            self.check_unchanged()
        return data

    def _search(self, file: BinaryIO, pattern: re.Pattern[bytes], start: int) -> Iterator[int]:
        """Where `pattern` occurs from `start` on."""
        size = _PIECE
        while start < self._size:
            for match in pattern.finditer(self._read(file, start, size + _LONGEST_PATTERN)):
                if match.start() < size:
                    yield start + match.start()
            start, size = start + size, min(2 * size, _BLOCK)

    def _note_loss(self, start: int, end: int, messages: int | None = None) -> None:
        amount = f"{messages:,} messages" if messages and messages > 1 else f"up to {end - start:,} bytes"
        self._note_damage(start, f"{amount}, {100 * start // self._size}% of the way through the file,")

    def _messages(self, file: BinaryIO, chunk: Chunk) -> list[Message]:
        messages, is_whole = self._parse(self._read(file, chunk.start, chunk.end - chunk.start), chunk)
        if not is_whole and not chunk.is_cut:
            self._note_loss(chunk.start, chunk.end, chunk.messages and chunk.messages - len(messages))
        return messages

    def _count(self, file: BinaryIO, chunk: Chunk) -> Counter[int]:
        """Read a chunk that no index describes."""
        counts = Counter(message.channel for message in self._messages(file, chunk))
        chunk.channels = set(counts)
        return counts

    def _recover_channels(self, file: BinaryIO, counts: Counter[int]) -> None:
        """A file that was never closed names each topic once. If that is lost, a camera is known by its messages."""
        orphans = {channel for channel in counts if channel not in self._channels}
        untried = set(orphans)
        for chunk in self._chunks:
            for channel, _, data in () if untried.isdisjoint(chunk.channels) else self._messages(file, chunk):
                if channel in untried and counts[channel] > 1 and (schema := camera_schema(data)):
                    self._channels[channel] = f"/recovered_{channel}/image", schema
                    self._note(f"{self.name} has lost the name of a camera's topic, now /recovered_{channel}/image.")
                untried.discard(channel)
        if lost := sum(counts[channel] for channel in orphans if channel not in self._channels):
            self._note(f"{self.name} is damaged where it names topics, whose {lost:,} messages could not be read.")

    def topics(self) -> Iterator[tuple[str, Topic]]:
        with self.path.open("rb") as file:
            counts = self._index(file)
            if counts:
                self._recover_channels(file, counts)
        self._gaps = sorted(self._damaged)
        for channel, (name, schema) in list(self._channels.items()):
            yield name, Topic(schema.name, None if counts is None else counts[channel])

    def span_ns(self) -> tuple[int, int] | None:
        with self.path.open("rb") as file:
            first, last = (
                next(filter(None, (self._messages(file, chunk) for chunk in chunks)), None)
                for chunks in (self._chunks, self._chunks[::-1])
            )
        return (first[0].time_ns, last[-1].time_ns) if first and last else None

    def _by_topic(self, number: int) -> dict[str, list[Placed]]:
        with self.path.open("rb") as file:
            messages = self._messages(file, self._chunks[number])
        found = defaultdict(list)
        for place, (channel, time_ns, data) in enumerate(messages):
            if channel in self._channels:
                topic, schema = self._channels[channel]
                found[topic].append(((number, place), Record(topic, time_ns, data, schema)))
        return found

    def _topic_records(self, topic: str) -> Iterator[Placed]:
        channels = {channel for channel, (name, _) in self._channels.items() if name == topic}
        gaps = deque(self._gaps)
        try:
            for number, chunk in enumerate(self._chunks):
                while gaps and gaps[0] < chunk.start:
                    self._note(self._damaged[gaps.popleft()])
                if not channels.isdisjoint(chunk.channels):
                    yield from self._cached(number).get(topic, ())
        finally:
            self._cached.cache_clear()
