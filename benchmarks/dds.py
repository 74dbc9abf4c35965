"""Cameras, listeners and detector processes for measuring over real DDS, on this computer only."""

from __future__ import annotations

import array
import contextlib
import itertools
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import psutil
from sensor_msgs.msg import CompressedImage, Image
from vision_msgs.msg import Detection2DArray

from uw_perception.imaging.codecs import encode_jpeg
from uw_perception.ros.dds import go_private
from uw_perception.ros.tools.harness import camera_node, node_arguments
from uw_perception.sources.any_source import open_source
from uw_perception.system.subprocesses import python_environment


def as_messages(images: Sequence[Any], *, jpeg: bool) -> list[Any]:
    if jpeg:
        return [CompressedImage(format="jpeg", data=array.array("B", encode_jpeg(image, 80))) for image in images]
    height, width = images[0].shape[:2]
    layout = {"height": height, "width": width, "encoding": "bgr8", "step": 3 * width}
    return [Image(**layout, data=array.array("B", image.tobytes())) for image in images]


def messages(source: str, size_wh: tuple[int, int], *, jpeg: bool) -> list[Any]:
    frames = itertools.islice(open_source(source), 8)
    return as_messages([cv2.resize(frame.load(None).pixels, size_wh) for frame in frames], jpeg=jpeg)


def spinning_node() -> contextlib.AbstractContextManager[Any]:
    go_private()
    return camera_node("benchmark")


@contextlib.contextmanager
def running(*words: object) -> Iterator[psutil.Popen]:
    with psutil.Popen(
        [sys.executable, *map(str, words)], env=python_environment(), stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.resume()
            psutil.wait_procs([process], 10)


def our_node(**parameters: object) -> contextlib.AbstractContextManager[psutil.Popen]:
    return running(*node_arguments(parameters))


class Camera:
    """Publishes in `/name`, and collects each answer's latency from its stamp, in milliseconds."""

    def __init__(self, node: Any, name: str, frames: Sequence[Any], *, viewer: bool = False) -> None:
        self._node, self._name, self._publisher = node, name, None
        self.latencies: list[float] = []
        self.pictures = 0
        node.create_subscription(Detection2DArray, f"/{name}/detections", self._on_answer, 100, raw=True)
        if viewer:
            node.create_subscription(Image, f"/{name}/detections/image", self._on_picture, 1, raw=True)
        self.restart(frames)

    def restart(self, frames: Sequence[Any]) -> None:
        if self._publisher is not None:
            self._node.destroy_publisher(self._publisher)
        self._frames = itertools.cycle(frames)
        self.topic = f"/{self._name}/image_raw" + "/compressed" * isinstance(frames[0], CompressedImage)
        self._publisher = self._node.create_publisher(type(frames[0]), self.topic, 5)

    def _on_answer(self, cdr: bytes) -> None:
        seconds, nanoseconds = array.array("I", cdr[4:12])  # the header's stamp; reading the rest would steal a core
        self.latencies.append((time.time_ns() - seconds * 10**9 - nanoseconds) / 1e6)

    def _on_picture(self, _: bytes) -> None:
        self.pictures += 1

    def send(self, message: Any = None) -> None:
        message = message or next(self._frames)
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(time.time_ns(), 10**9)
        assert self._publisher is not None
        self._publisher.publish(message)

    def warm_up(self) -> None:
        deadline = time.monotonic() + 120
        self.latencies = []
        while len(self.latencies) < 5:
            if time.monotonic() > deadline:
                sys.exit(f"Nothing answers on {self.topic}.")
            self.send()
            time.sleep(0.15)
        time.sleep(1)
        self.latencies, self.pictures = [], 0


def play(cameras: Sequence[Camera], rate: float, count: int) -> None:
    started = time.monotonic()
    for number in range(count):
        time.sleep(max(0.0, started + number / rate - time.monotonic()))
        for camera in cameras:
            camera.send()
    time.sleep(0.4)
