"""Decode compressed video packet by packet, from a bag, a topic or a stream, and from wherever it is joined."""

from __future__ import annotations

import itertools
import re
from typing import Any, Generic, NamedTuple, TypeVar

import av
import av.logging
from av.video.frame import PictureType

from uw_perception.imaging.codecs import MAX_PIXELS
from uw_perception.imaging.video_frames import VideoFrame

Tag = TypeVar("Tag")

START_CODE = b"\0\0\0\1"
_NAL_START = re.compile(rb"\x00\x00\x01(.)", re.DOTALL)
_DECODERS = {"av1": "libdav1d"}  # FFmpeg's own needs hardware
_MOST_REORDERED = 64
_MOST_HEADER_BYTES = 2**16


class VideoPacket(NamedTuple):
    """One frame's coded data. `codec` is FFmpeg's name; `layout` is the width, height and format of raw video."""

    codec: str
    data: bytes
    layout: tuple[int, int, str] | None = None


class _Syntax(NamedTuple):
    """Where a NAL unit's first byte holds its type, and what the types mean."""

    shift: int
    mask: int
    slices: range
    key_slices: range
    parameter_sets: range


NAL_CODECS = {
    "h264": _Syntax(0, 0x1F, range(1, 6), range(5, 6), range(7, 9)),
    "hevc": _Syntax(1, 0x3F, range(32), range(16, 22), range(32, 35)),
}


def _with_start_codes(data: bytes) -> bytes:
    """NAL units that each follow their length, as in MP4, in Annex B's form. Anything else is returned as it is."""
    units, at = [], 0
    while at + 4 < len(data) and (size := int.from_bytes(data[at : at + 4], "big")) > 1:
        units.append((at + 4, at := at + 4 + size))
    return b"".join(START_CODE + data[start:end] for start, end in units) if at == len(data) else data


class ParameterSets:
    """Repeats an H.264 or H.265 stream's parameter sets before each key frame, so that decoding can start at any."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], bytes] = {}
        self._held = b""

    def complete(self, packet: VideoPacket) -> VideoPacket | None:
        """The packet with all that it needs, or None if it holds no picture; its content then goes with the next."""
        if (syntax := NAL_CODECS.get(packet.codec)) is None:
            return packet
        data, own = self._held + _with_start_codes(packet.data), dict[tuple[str, int], bytes]()
        kind = -1
        for start, following in itertools.pairwise(itertools.chain(_NAL_START.finditer(data), [None])):
            assert start is not None
            if (kind := start[1][0] >> syntax.shift & syntax.mask) in syntax.slices:
                break
            if kind in syntax.parameter_sets:
                unit = data[start.start(1) : following.start() if following else None].rstrip(b"\0")
                own[packet.codec, kind] = own.get((packet.codec, kind), b"") + START_CODE + unit
        self._known |= own
        if kind not in syntax.slices:
            self._held = b"".join(own.values())[:_MOST_HEADER_BYTES]
            return None
        self._held, needed = b"", [(packet.codec, number) for number in syntax.parameter_sets]
        if kind in syntax.key_slices and len(own) < len(needed):
            data = b"".join(self._known.get(key, b"") for key in needed) + data
        return packet._replace(data=data)


class VideoDecoder(Generic[Tag]):
    """One camera's decoder. Frames come in the order of display, each with the tag that its packet was given.

    Nothing comes before a key frame. After it, what a lost packet held is filled in from neighbouring frames.

    Args:
        parallel: Decode several frames at once, which is faster but holds each back for a few packets.

    Attributes:
        waiting: Whether no key frame has come yet.
        skipped: The packets that came while it was waiting.
        damaged: The frames that were filled in, or could not be decoded.
    """

    def __init__(self, *, parallel: bool) -> None:
        av.logging.set_level(None)  # some torchvisions turn it on, and threads that log deadlock with closing
        self.parallel, self.skipped, self.damaged = parallel, 0, 0
        self._sets, self._numbers = ParameterSets(), itertools.count()
        self.restart()

    def restart(self) -> None:
        """Wait for a key frame again. After a gap, the frames before it would be smeared over a stale picture."""
        self._context: Any = None
        self._form: object = None
        self._tags: dict[int, Tag] = {}
        self.waiting = True

    def _open(self, packet: VideoPacket) -> None:
        context: Any = av.CodecContext.create(_DECODERS.get(packet.codec, packet.codec), "r")
        context.options = {"max_pixels": str(MAX_PIXELS)}
        context.thread_type, context.thread_count = ("AUTO", 0) if self.parallel else ("NONE", 1)
        if packet.layout:
            context.width, context.height, context.pix_fmt = packet.layout
        self._context, self._form = context, (packet.codec, packet.layout)

    def _frames(self, packet: Any) -> list[tuple[Tag, VideoFrame]]:
        try:
            decoded = self._context.decode(packet)
        except av.FFmpegError:
            self.damaged += not self.waiting
            return []
        frames = []
        for planes in decoded:
            if self.waiting and (planes.key_frame or planes.pict_type == PictureType.I):
                self.waiting = False
                self.skipped -= sum(number >= (planes.pts or 0) for number in self._tags)
            if not self.waiting and planes.pts in self._tags:
                self.damaged += planes.is_corrupt
                frames.append((self._tags.pop(planes.pts), VideoFrame(planes, self._context.sample_aspect_ratio)))
        return frames

    def decode(self, packet: VideoPacket, tag: Tag) -> list[tuple[Tag, VideoFrame]]:
        """Take the next packet, and return the frames that are ready."""
        if not packet.data or (whole := self._sets.complete(packet)) is None:
            return []
        frames = []
        if (packet.codec, packet.layout) != self._form:
            frames = self.finish()
            try:
                self._open(packet)
            except ValueError:  # FFmpeg has no such decoder or pixel format
                self.damaged += 1
                return frames
        coded = av.Packet(whole.data)
        coded.pts = number = next(self._numbers)
        self._tags[number] = tag
        self._tags.pop(number - _MOST_REORDERED, None)
        self.skipped += self.waiting
        return frames + self._frames(coded)

    def finish(self) -> list[tuple[Tag, VideoFrame]]:
        """The frames that were held back. Then it waits for a key frame."""
        frames = self._frames(None) if self._context else []
        self.restart()
        return frames
