"""Cameras on this computer's loopback: RTP as FFmpeg sends it, with loss, and an RTSP server."""

import base64
import contextlib
import itertools
import re
import socket
import threading
from fractions import Fraction

import av
from video_streams import encode

HOST = "127.0.0.1"


def free_port(kind=socket.SOCK_DGRAM):
    """For UDP it is even, as RTP's are."""
    while True:
        with socket.socket(type=kind) as probe:
            probe.bind((HOST, 0))
            if (port := probe.getsockname()[1]) % 2 == 0 or kind != socket.SOCK_DGRAM:
                return port


def packetize(packets, codec, size_wh, container_format="rtp", **options):
    """The datagrams that FFmpeg sends for each packet."""
    with socket.socket(type=socket.SOCK_DGRAM) as port:
        port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        port.bind((HOST, 0))
        port.setblocking(False)
        url, frames = f"udp://{HOST}:{port.getsockname()[1]}?pkt_size=1316", []
        options = {"flush_packets": "1", **({"rtpflags": "skip_rtcp"} if container_format == "rtp" else {}), **options}
        with av.open(url, "w", format=container_format, container_options=options) as container:
            stream = container.add_stream(
                codec, 30, options={"x265-params": "log-level=none"} if codec == "hevc" else {}
            )
            stream.codec_context.width, stream.codec_context.height = size_wh
            stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            for number, data in enumerate(packets):
                packet = av.Packet(data)
                packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 30), number, number
                container.mux(packet)
                frames.append([])
                with contextlib.suppress(BlockingIOError):
                    while True:
                        frames[-1].append(port.recv(2**16))
    return frames


def datagrams(images, codec="h264", **options):
    return packetize([data for _, data in encode(images, codec)], codec, images[0].shape[1::-1], **options)


def endless(frames):
    """RTP frames over and over, with sequence numbers and timestamps that run on."""
    sequence = itertools.count(int.from_bytes(frames[0][0][2:4], "big"))
    for number, frame in enumerate(itertools.cycle(frames)):
        stamp = (3000 * number).to_bytes(4, "big")
        yield [one[:2] + (next(sequence) % 2**16).to_bytes(2, "big") + stamp + one[8:] for one in frame]


class _Running:
    def _start(self, work):
        self._stopping, self._thread = threading.Event(), threading.Thread(target=work, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()


class Sender(_Running):
    """Sends frames of datagrams to a port. `is_lost` may be changed on the way."""

    def __init__(self, port, frames, rate=30):
        self.is_lost = lambda: False

        def send():
            with socket.socket(type=socket.SOCK_DGRAM) as own:
                for frame in frames:
                    for datagram in frame:
                        if not self.is_lost():
                            own.sendto(datagram, (HOST, port))
                    if self._stopping.wait(1 / rate):
                        return

        self._start(send)


def sdp(port, codec="H264", payload_type=96):
    return (
        f"v=0\r\no=- 0 0 IN IP4 {HOST}\r\ns=camera\r\nc=IN IP4 {HOST}\r\nt=0 0\r\n"
        f"m=video {port} RTP/AVP {payload_type}\r\na=rtpmap:{payload_type} {codec}/90000\r\na=control:video\r\n"
    )


class RtspServer(_Running):
    """Serves H.264 over TCP to one client at a time, or else redirects it."""

    def __init__(self, port, frames, login="", redirect=""):
        self._frames, self._login, self._redirect = frames, base64.b64encode(login.encode()).decode(), redirect
        self.connections = 0
        server = socket.create_server((HOST, port))
        server.settimeout(0.05)

        def serve():
            with server:
                while not self._stopping.is_set():
                    with contextlib.suppress(OSError), server.accept()[0] as client:
                        self.connections += 1
                        client.settimeout(5)
                        self._serve(client)

        self._start(serve)

    def _serve(self, client):
        while request := client.recv(4096).decode():
            status, fields, body = "200 OK", "Session: 1\r\n", ""
            if self._login not in request:
                status, fields = "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"\r\n'
            elif self._redirect:
                status, fields = "302 Moved", f"Location: {self._redirect}\r\n"
            elif request.startswith("DESCRIBE"):
                fields, body = "Content-Type: application/sdp\r\n", sdp(0)
            elif request.startswith("SETUP"):
                fields += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
            number = re.search(r"CSeq: \d+", request)[0]
            client.sendall(
                f"RTSP/1.0 {status}\r\n{number}\r\n{fields}Content-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            for frame in endless(self._frames) if request.startswith("PLAY") else ():
                client.sendall(b"".join(b"$\0" + len(one).to_bytes(2, "big") + one for one in frame))
                if self._stopping.wait(1 / 30):
                    return
