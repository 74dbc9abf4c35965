"""Measure the node over real DDS: latency beside a plain Ultralytics node, a full-rate camera, overload, four cameras.

python -m benchmarks.node --images DIR [latency] [load] [cameras]
"""

from __future__ import annotations

import argparse
import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import peer
from benchmarks.dds import Camera, messages, our_node, play, running, spinning_node
from uw_perception.core.defaults import DEFAULT_MODEL

FULL_HD = (1920, 1080)
STALLED_VIEWER = """
import os, signal, sys, rclpy
from sensor_msgs.msg import CompressedImage, Image
stall = lambda _: os.kill(os.getpid(), signal.SIGSTOP)
rclpy.init()
node = rclpy.create_node("viewer")
for kind, topic in [(Image, "image"), (CompressedImage, "image/compressed")]:
    node.create_subscription(kind, f"/{sys.argv[1]}/detections/{topic}", stall, 1)
rclpy.spin(node)
"""


def latency(node: Any, options: argparse.Namespace) -> None:
    """Both nodes are up together and take turns, at a rate that neither falls behind."""
    with tempfile.TemporaryDirectory() as folder:
        peer.keep_offline(Path(folder))
        weights = peer.checkpoint(DEFAULT_MODEL, Path(folder))
        for number, jpeg in enumerate((False, True)):
            ours, plain = (
                Camera(node, f"{name}{number}", messages(options.images, FULL_HD, jpeg=jpeg))
                for name in ("ours", "plain")
            )
            with (
                our_node(image_topics=ours.topic, device=options.device),
                running("-m", "benchmarks.plain_node", weights, plain.topic, options.device),
            ):
                for size in [(640, 480), FULL_HD, (3840, 2160)]:
                    for camera in (ours, plain):
                        camera.restart(messages(options.images, size, jpeg=jpeg))
                        camera.warm_up()
                    for _, camera in itertools.product(range(3), (ours, plain)):
                        play([camera], 5 if size[0] > 2000 else 8, 12)
                    a, b = (np.median(camera.latencies) for camera in (ours, plain))
                    print(
                        f"{size[0]}×{size[1]} {'JPEG' if jpeg else 'raw'}: "
                        f"{a:.1f} ms, plain node {b:.1f} ms, {b / a:.1f}×",
                        flush=True,
                    )


def _report(what: str, camera: Camera, rate: float, count: int) -> None:
    camera.warm_up()
    play([camera], rate, count)
    median, slow = np.percentile(camera.latencies, [50, 99])
    lost = 1 - len(camera.latencies) / count
    print(
        f"{what}, {rate} Hz: {lost:.1%} lost, {median:.1f} ms (99%: {slow:.1f}), {camera.pictures} annotated images",
        flush=True,
    )


def load(node: Any, options: argparse.Namespace) -> None:
    for jpeg in (False, True):
        name, what = f"load{int(jpeg)}", f"1080p {'JPEG' if jpeg else 'raw'}"
        camera = Camera(node, name, messages(options.images, FULL_HD, jpeg=jpeg), viewer=True)
        with our_node(image_topics=camera.topic, device=options.device):
            _report(what, camera, 30, 900)
            _report(f"{what}, overloaded", camera, 120, 600)
            if not jpeg:
                with running("-c", STALLED_VIEWER, name):
                    _report(f"{what}, a stalled viewer", camera, 30, 450)


def cameras(node: Any, options: argparse.Namespace) -> None:
    for sizes in ([FULL_HD], [FULL_HD, (1280, 720), (640, 480), (1280, 1024)], [FULL_HD] * 4):
        group = [
            Camera(node, f"n{len(set(sizes))}of{len(sizes)}_{i}", messages(options.images, size, jpeg=False))
            for i, size in enumerate(sizes)
        ]
        for _ in ("to fill the cache", "to measure"):
            with our_node(image_topics=",".join(camera.topic for camera in group), device=options.device) as process:
                for camera in group:
                    camera.warm_up()
                play(group, 30, 120)
                memory = process.memory_info().rss
        print(
            f"{sizes}: {memory / 1e6:.0f} MB, frames answered {[len(camera.latencies) for camera in group]} of 120",
            flush=True,
        )


def main() -> None:
    parts = {part.__name__: part for part in (latency, load, cameras)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--images", default="synthetic", help="any SOURCE; its first 8 frames are used")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    with spinning_node() as node:
        for name in options.parts:
            parts[name](node, options)


if __name__ == "__main__":
    main()
