"""H.264 and H.265 frames from RTP datagrams (RFC 3550, 6184 and 7798).

FFmpeg's receiver is not used for a bare port. It needs an SDP file that names the codec and the payload type, takes
the next port as well, and holds each frame until the following one begins.
"""

from __future__ import annotations

import collections
import struct
from collections.abc import Iterator
from typing import NamedTuple

from uw_perception.imaging.video_decoder import START_CODE, VideoPacket

REORDER_SECONDS = 0.02  # for which a missing datagram is waited for
OUTAGE_SECONDS = 0.3  # of lost video, after which decoding needs a key frame
MAX_FRAME_BYTES = 2**24
_CLOCK_HZ, _SEQUENCE, _TIMESTAMPS = 90_000, 2**16, 2**32
_MOST_LATE, _MOST_AHEAD = 200, 3000  # beyond these many datagrams, the sender has started again
_HEADER = struct.Struct(">BBHII")
_FIRST_DYNAMIC_TYPE = 96

Event = VideoPacket | None  # None marks an outage


class _Datagram(NamedTuple):
    sender: int
    sequence: int
    timestamp: int
    ends_frame: bool
    payload: bytes
    arrival: float


def _parse(data: bytes, arrival: float) -> _Datagram | None:
    if len(data) <= _HEADER.size:
        return None
    flags, kind, sequence, timestamp, sender = _HEADER.unpack_from(data)
    if flags >> 6 != 2 or kind & 0x7F < _FIRST_DYNAMIC_TYPE:  # which passes over RTCP too
        return None
    start = _HEADER.size + 4 * (flags & 0x0F)
    if flags & 0x10:
        start += 4 + 4 * int.from_bytes(data[start + 2 : start + 4], "big")
    payload = data[start : max(0, len(data) - data[-1]) if flags & 0x20 else None]
    return _Datagram(sender, sequence, timestamp, kind > 0x7F, payload, arrival)


def _announced_codec(payload: bytes) -> str | None:
    """The codec, if this is a parameter set or an aggregate. Neither codec uses the other's bytes for these."""
    if payload[:2] in (b"\x40\x01", b"\x60\x01"):
        return "hevc"
    return "h264" if payload[0] & 0x9F in (7, 24) else None


def _aggregated(data: bytes) -> Iterator[bytes]:
    at = 0
    while at + 2 < len(data):
        size = int.from_bytes(data[at : at + 2], "big")
        yield START_CODE + data[at + 2 : at + 2 + size]
        at += 2 + size


class RtpDepacketizer:
    """Puts one sender's datagrams in order, and joins them into frames. The codec is told from the parameter sets.

    Attributes:
        heard: The datagrams that were RTP with a dynamic payload type.
        lost: The datagrams that never came.
        ignored: Those of other senders, while this one was sending.
    """

    def __init__(self) -> None:
        self.heard = self.lost = self.ignored = 0
        self.codec: str | None = None
        self._last: _Datagram | None = None
        self._early: dict[int, _Datagram] = {}
        self._rivals: collections.deque[_Datagram] = collections.deque(maxlen=_MOST_AHEAD)
        self._frame = bytearray()
        self._in_unit = False

    def add(self, data: bytes, now: float) -> Iterator[Event]:
        """Take a datagram, and yield the frames that it completes. `now` is in seconds, by a steady clock."""
        if datagram := _parse(data, now):
            self.heard += 1
            yield from self._add(datagram)
        yield from self.flush(now)

    def flush(self, now: float) -> Iterator[Event]:
        """Yield what need wait no longer. Call this while no datagram comes, too."""
        while self._early and now - next(iter(self._early.values())).arrival > REORDER_SECONDS:
            yield from self._take_from(self._early.pop(min(self._early, key=self._ahead)))
        if self._rivals and self._last and now - self._last.arrival > OUTAGE_SECONDS:
            rivals = [one for one in self._rivals if one.sender == self._rivals[-1].sender]
            self._rivals.clear()
            self._last, self._frame, self._in_unit = None, bytearray(), False
            yield None
            for datagram in rivals:
                yield from self._add(datagram)

    def _ahead(self, sequence: int) -> int:
        """How many datagrams lie between the last one and this. It is negative for a late one."""
        assert self._last is not None
        return (sequence - self._last.sequence - 1 + _SEQUENCE // 2) % _SEQUENCE - _SEQUENCE // 2

    def _add(self, datagram: _Datagram) -> Iterator[Event]:
        ahead = self._ahead(datagram.sequence) if self._last else 0
        if self._last and (datagram.sender != self._last.sender or not -_MOST_LATE < ahead < _MOST_AHEAD):
            self._rivals.append(datagram)  # they take over if the present sender falls silent
            return
        self.ignored += len(self._rivals)
        self._rivals.clear()
        if ahead > 0:
            self._early.setdefault(datagram.sequence, datagram)
        elif ahead == 0:
            yield from self._take_from(datagram)

    def _take_from(self, first: _Datagram) -> Iterator[Event]:
        datagram: _Datagram | None = first
        while datagram:
            yield from self._take(datagram)
            datagram = self._early.pop((datagram.sequence + 1) % _SEQUENCE, None)

    def _take(self, datagram: _Datagram) -> Iterator[Event]:
        if (last := self._last) is not None:
            if datagram.timestamp != last.timestamp:
                yield from self._end_frame()
            if missing := self._ahead(datagram.sequence):
                self.lost, self._in_unit = self.lost + missing, False
                if OUTAGE_SECONDS * _CLOCK_HZ < (datagram.timestamp - last.timestamp) % _TIMESTAMPS < _TIMESTAMPS // 2:
                    yield None
        self._last = datagram
        if len(datagram.payload) > 1 and len(self._frame) < MAX_FRAME_BYTES:
            self.codec = _announced_codec(datagram.payload) or self.codec
            self._unpack(datagram.payload)
        if datagram.ends_frame:
            yield from self._end_frame()

    def _unpack(self, payload: bytes) -> None:
        first = payload[0]
        if self.codec == "h264":
            size, aggregate, fragment = 1, first & 0x1F == 24, first & 0x1F == 28
        else:
            size, aggregate, fragment = 2, first >> 1 == 48, first >> 1 == 49
        if not fragment:
            self._frame += b"".join(_aggregated(payload[size:])) if aggregate else START_CODE + payload
            self._in_unit = False
        elif len(payload) > size:
            mark = payload[size]
            if mark & 0x80:  # the first fragment, which holds the unit's own type
                header = [first & 0xE0 | mark & 0x1F] if size == 1 else [first & 0x81 | (mark & 0x3F) << 1, payload[1]]
                self._frame += START_CODE + bytes(header)
                self._in_unit = True
            if self._in_unit:  # a unit can be decoded up to a lost fragment, and no further
                self._frame += payload[size + 1 :]

    def _end_frame(self) -> Iterator[Event]:
        frame, self._frame, self._in_unit = self._frame, bytearray(), False
        if frame and self.codec:
            yield VideoPacket(self.codec, bytes(frame))
