"""A BlueROV2's stream into the node: through `video_urls`, beside a bridge that publishes raw frames, as gscam does.

python -m benchmarks.stream --images DIR
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import socket
import struct
import time
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np
import psutil
from vision_msgs.msg import Detection2DArray

from benchmarks.dds import our_node, running, spinning_node
from uw_perception.cli.arguments import frame_size
from uw_perception.sources.any_source import open_source

HOST, RATE, CLIP_FRAMES = "127.0.0.1", 30, 150


def _bound() -> socket.socket:
    port = socket.socket(type=socket.SOCK_DGRAM)
    port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
    port.bind((HOST, 0))
    port.setblocking(False)
    return port


def clip(source: str, size_wh: tuple[int, int], megabits: float) -> list[list[bytes]]:
    """The datagrams of each frame of a pan over a source's pictures, with a sensor's noise and a key frame a second."""
    strip = np.hstack([cv2.resize(one.load(None).pixels, size_wh) for one in itertools.islice(open_source(source), 2)])
    noise = np.random.default_rng(0).integers(0, 6, (7, *size_wh[::-1], 3), np.uint8)
    frames: list[list[bytes]] = []
    with _bound() as port, av.open(f"udp://{HOST}:{port.getsockname()[1]}?pkt_size=1400", "w", "rtp") as container:
        options = {"preset": "veryfast", "tune": "zerolatency", "g": str(RATE), "x264-params": "sliced-threads=0"}
        stream: Any = container.add_stream("libx264", RATE, options=options)
        codec = stream.codec_context
        (codec.width, codec.height), codec.bit_rate, codec.thread_count = size_wh, round(megabits * 1e6), 1
        for number in range(CLIP_FRAMES):
            left = number * size_wh[0] // CLIP_FRAMES
            image: Any = cv2.add(strip[:, left : left + size_wh[0]], noise[number % len(noise)])
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = number, Fraction(1, RATE)
            container.mux(stream.encode(frame))
            frames.append([])
            with contextlib.suppress(BlockingIOError):
                while datagram := port.recv(2**16):
                    frames[-1] += [datagram] * (datagram[1] & 0x7F == 96)  # and no RTCP
    return frames


class Camera:
    """Sends RTP to a port, and keeps the stamp and the time of each answer in `/name`."""

    def __init__(self, node: Any, name: str, frames: Sequence[Sequence[bytes]]) -> None:
        with _bound() as probe:
            self.port = probe.getsockname()[1]
        self._frames, self._sequence = enumerate(itertools.cycle(frames)), itertools.count()
        self.answers: list[tuple[int, int]] = []
        node.create_subscription(Detection2DArray, f"/{name}/detections", self._on_answer, 100, raw=True)

    def _on_answer(self, cdr: bytes) -> None:
        seconds, nanoseconds = struct.unpack_from("<II", cdr, 4)
        self.answers.append((seconds * 10**9 + nanoseconds, time.time_ns()))

    def play(self, count: int) -> Iterator[int]:
        """Send frames at 30 Hz, yielding the time at which each one's last datagram leaves."""
        started = time.monotonic()
        with socket.socket(type=socket.SOCK_DGRAM) as own:
            for position, (number, frame) in enumerate(itertools.islice(self._frames, count)):
                time.sleep(max(0.0, started + position / RATE - time.monotonic()))
                for datagram in frame:
                    header = struct.pack(">HI", next(self._sequence) % 2**16, number * 3000 % 2**32)
                    sent = time.time_ns()
                    own.sendto(datagram[:2] + header + datagram[8:], (HOST, self.port))
                yield sent


def measure(name: str, camera: Camera, processes: Sequence[psutil.Process], count: int) -> tuple[float, float]:
    """Print a contestant's figures, and return its median latency and its processor time a frame."""

    def processor_ms() -> float:
        return 1000 * sum(sum(process.cpu_times()[:2]) for process in processes)

    while len(camera.answers) < 100:
        list(camera.play(CLIP_FRAMES))
    before, sent = processor_ms(), np.array(list(camera.play(count)))
    used = (processor_ms() - before) / count
    time.sleep(0.5)
    stamps, times = np.array([answer for answer in camera.answers if answer[0] >= sent[0]]).T
    # An answer is taken to be of the last frame that was sent before its stamp, which can only flatter a slow bridge.
    median, slow = np.percentile((times - sent[np.searchsorted(sent, stamps, "right") - 1]) / 1e6, [50, 99])
    print(
        f"{name:<12}{median:5.1f} ms (99%: {slow:.1f}), {used:.1f} ms of processor time a frame, "
        f"{len(stamps)} of {count} frames answered",
        flush=True,
    )
    return median, used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", default="synthetic", help="any SOURCE; its first 2 frames are used")
    parser.add_argument("--frame-size", type=frame_size, default=(1920, 1080))
    parser.add_argument("--image-size", type=int, default=0, help="32 leaves little but the way in and out")
    parser.add_argument("--megabits", type=float, default=10)
    parser.add_argument("--frames", type=int, default=900)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    frames, ratios = clip(options.images, options.frame_size, options.megabits), []
    settings = {"device": "cpu", "image_size": options.image_size}
    print(f"{8e-6 * RATE * np.mean([sum(map(len, frame)) for frame in frames]):.1f} Mbit/s")
    with spinning_node() as node:
        for turn in range(options.rounds):
            direct, bridged = Camera(node, f"direct{turn}", frames), Camera(node, f"bridged{turn}", frames)
            url, topic = f"udp://{HOST}:{direct.port}", f"/bridged{turn}/image_raw"
            with our_node(video_urls=url, output_namespaces=f"/direct{turn}", **settings) as ours:
                own = measure("video_urls", direct, [ours], options.frames)
            with (
                our_node(image_topics=topic, **settings) as ours,
                running("-m", "benchmarks.gstreamer_bridge", bridged.port, topic) as bridge,
            ):
                ratios.append(np.divide(own, measure("bridge", bridged, [ours, bridge], options.frames)))
    print("Of the bridge's latency: {:.2f}; of its processor time: {:.2f}".format(*np.median(ratios, 0)))


if __name__ == "__main__":
    main()
