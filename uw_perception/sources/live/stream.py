"""A live stream that is opened, and opened again, for as long as it is wanted."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

import av

from uw_perception.core.errors import SourceError
from uw_perception.imaging.video_decoder import NAL_CODECS, VideoPacket
from uw_perception.sources.live.address import DEVICE, RTSP, SDP, UDP, StreamAddress, without_secrets
from uw_perception.sources.live.rtp import REORDER_SECONDS, Event, RtpDepacketizer
from uw_perception.sources.video import open_container

RETRY_SECONDS, SILENCE_SECONDS = 0.5, 3.0
RECEIVE_BUFFER_BYTES = 4 * 2**20  # Linux's default is smaller than one 1080p key frame
_TS_BYTES, _TS_SYNC = 188, b"G"
_MPEG_TS = "mpegts"
# Each is opened as one named format with only its own protocols, so that no playlist can lead elsewhere.
_PROTOCOLS = {RTSP: "tcp,udp,rtp", SDP: "file,udp,rtp", _MPEG_TS: "udp", DEVICE: "file"}
_REMEDIES = {
    errno.EADDRINUSE: "Another program, such as the pilot's, has that port. Have the camera send to a second one.",
    errno.EADDRNOTAVAIL: "The address must be this computer's, such as 0.0.0.0, and not the camera's.",
    errno.EACCES: "For a device, join the group `video`.",
}


def _is_group(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_multicast
    return False


def _listen(address: StreamAddress) -> socket.socket:
    family, *_, place = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_DGRAM)[0]
    with contextlib.ExitStack() as on_failure:
        port = on_failure.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        # Only a group's datagrams reach every listener. Sharing another port would take the pilot's picture away.
        if family == socket.AF_INET and _is_group(address.host):
            port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            port.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(address.host) + bytes(4))
        port.bind(place)
        port.settimeout(2 * REORDER_SECONDS)
        on_failure.pop_all()
    return port


def _refuse_redirection(address: StreamAddress) -> None:
    """FFmpeg would follow one to a host that the user never named, and offer it the password."""
    parts = urlsplit(address.location)
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    for method in ("OPTIONS", "DESCRIBE"):
        with socket.create_connection((address.host, address.port), SILENCE_SECONDS) as server:
            server.sendall(f"{method} {url} RTSP/1.0\r\nCSeq: 1\r\nAccept: application/sdp\r\n\r\n".encode())
            if re.match(rb"RTSP/\S+ +3", server.recv(4096)):
                raise SourceError("it redirects to another address. Give that one in video_urls.")


class LiveStream:
    """Receives a stream on a thread of its own, and hands each `Event` to `deliver` there.

    Attributes:
        waiting_for: Why nothing comes, with the remedy, or nothing while packets do.
        rtp: The counts of a bare port's datagrams.
    """

    def __init__(self, address: StreamAddress, deliver: Callable[[Event], None]) -> None:
        self.address, self._deliver = address, deliver
        self.waiting_for, self.rtp = f"Opening {address}.", RtpDepacketizer()
        self.has_small_buffer = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="uw-stream", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(SILENCE_SECONDS + RETRY_SECONDS)

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                for event in self._datagrams() if self.address.kind == UDP else self._demuxed(self.address.kind):
                    if self._stopping.is_set():
                        return
                    self.waiting_for = ""
                    self._deliver(event)
                self.waiting_for = f"{self.address} has ended. It is being opened again."
            except Exception as error:  # whatever a stream does, the next attempt may work
                self.waiting_for = without_secrets(f"Waiting for {self.address}: {self._cause(error)}")
            self._deliver(None)
            self._stopping.wait(RETRY_SECONDS)

    def _cause(self, error: Exception) -> str:
        if isinstance(error, (av.ExitError, TimeoutError)):
            return "nothing arrives. Are the camera and the tether connected?"
        if isinstance(error, (OSError, av.FFmpegError)):
            return f"{error.strerror}. {_REMEDIES.get(error.errno or 0, '')}".strip()
        return str(error) if isinstance(error, SourceError) else f"it cannot be read ({type(error).__name__})."

    def _why_no_frame(self, silent: bool, is_rtp: bool) -> str:
        if silent:
            return (
                f"Nothing arrives on {self.address}. Have the camera send to this computer's port "
                f"{self.address.port}, and check the tether and the firewall."
            )
        if is_rtp and not self.rtp.codec:
            return (
                f"RTP arrives on {self.address}, but no H.264 or H.265 parameter sets have. Have the camera repeat "
                "them (GStreamer's config-interval=-1), or give its SDP file."
            )
        return f"What arrives on {self.address} is neither RTP with H.264 or H.265, nor MPEG-TS. Give its SDP file."

    def _datagrams(self) -> Iterator[Event]:
        with _listen(self.address) as port:
            self.has_small_buffer = port.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) < RECEIVE_BUFFER_BYTES
            self.waiting_for = self._why_no_frame(True, False)
            checked_at, heard, datagrams = time.monotonic(), 0, 0
            while not self._stopping.is_set():
                try:
                    data = port.recv(2**16)
                except TimeoutError:
                    data = b""
                if data.startswith(_TS_SYNC) and len(data) % _TS_BYTES == 0 and self.waiting_for:
                    break
                now, datagrams = time.monotonic(), datagrams + bool(data)
                for event in self.rtp.add(data, now):
                    yield event
                    checked_at, heard, datagrams = now, self.rtp.heard, 0
                if now - checked_at > 1:
                    self.waiting_for = self._why_no_frame(not datagrams, self.rtp.heard > heard)
                    checked_at, heard, datagrams = now, self.rtp.heard, 0
            else:
                return
        yield from self._demuxed(_MPEG_TS)

    def _demuxed(self, kind: str) -> Iterator[Event]:
        address = self.address
        options = {"protocol_whitelist": _PROTOCOLS[kind], "analyzeduration": "1", "fpsprobesize": "0"}
        options |= dict(address.options) if kind == DEVICE else {"buffer_size": str(RECEIVE_BUFFER_BYTES)}
        location = address.location
        if kind == RTSP:
            _refuse_redirection(address)
            options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
        elif kind == _MPEG_TS:
            location = f"udp://{address.host}:{address.port}"
            options |= {"overrun_nonfatal": "1"} | ({} if _is_group(address.host) else {"localaddr": address.host})
        elif not os.path.exists(location):
            raise SourceError("it does not exist.")
        with open_container(location, format=kind, options=options, timeout=SILENCE_SECONDS) as container:
            if not container.streams.video:
                raise SourceError("it has no video.")
            stream = container.streams.video[0]
            context = stream.codec_context
            codec, layout = context.name, None
            if codec == "rawvideo":
                layout = context.width, context.height, context.pix_fmt
            if codec in NAL_CODECS and context.extradata:
                yield VideoPacket(codec, context.extradata)
            for packet in container.demux(stream):
                yield VideoPacket(codec, bytes(packet), layout)
