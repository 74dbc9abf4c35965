"""The real node in a process of its own, fed and heard over ROS, out of the way of any other ROS system."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray

from uw_perception.core.detections import Detections
from uw_perception.core.errors import BackendError, SourceError
from uw_perception.core.frames import NANOSECONDS
from uw_perception.messages import layouts, topics
from uw_perception.messages.detections import detections_from_message
from uw_perception.messages.layouts import stamp_ns
from uw_perception.ros.context import middleware, ros_context
from uw_perception.ros.dds import go_private, loopback_profile, require_private_middleware
from uw_perception.ros.tools.replay import Playable, Player
from uw_perception.system.subprocesses import python_environment

_PROFILE = "FASTRTPS_DEFAULT_PROFILES_FILE"
REPLY_SECONDS = 10.0
START_SECONDS = 900.0  # a first start on a small computer prepares the model


class NodeHarness:
    """Sends frames to the real node, and collects its answers.

    `replies` maps the stamp of each answered frame to its latency in seconds and its detections.
    """

    def __init__(
        self, node: Any, process: subprocess.Popen[bytes], topic: str, on_annotated: Callable[[Any], None] | None
    ) -> None:
        self.player = Player(node, topic)
        self.replies: dict[int, tuple[float, Detections]] = {}
        self._process = process
        self._changed = threading.Condition()
        namespace = topics.camera_namespace(topic)
        node.create_subscription(
            Detection2DArray, topics.beside(namespace, topics.DETECTIONS), self._on_reply, 100, raw=True
        )
        if on_annotated is not None:
            node.create_subscription(Image, topics.beside(namespace, topics.ANNOTATED), on_annotated, 10)

    def _on_reply(self, data: bytes) -> None:
        now = time.time_ns()
        message = layouts.typestore().deserialize_cdr(data, layouts.DETECTIONS)
        stamp = stamp_ns(message.header)
        with self._changed:
            self.replies[stamp] = (now - stamp) / NANOSECONDS, detections_from_message(message)
            self._changed.notify_all()

    def send(self, message: Any) -> int:
        """Publish a frame with the present time as its stamp, which is returned."""
        if status := self._process.poll():  # Ctrl-C ends it cleanly, and reaches this process too
            raise BackendError(f"The node ended with status {status}; its log above says why.")
        stamp = time.time_ns()
        self.player.publish(message, stamp)
        return stamp

    def wait_for(self, stamp: int, seconds: float = REPLY_SECONDS) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: stamp in self.replies, seconds if self._process.poll() is None else 0)

    def after_warm_up(self, messages: Iterator[Playable]) -> Iterator[Playable]:
        """Repeat the first of `Player.messages` until the node answers, forget the answers, and yield them all."""
        first = next(messages, None)
        if first is None:
            raise SourceError("There are no frames to play.")
        _, (message, _) = first
        deadline = time.monotonic() + START_SECONDS
        while not self.replies:
            if time.monotonic() > deadline or self._process.poll() == 0:
                raise BackendError("The node did not answer; its log above may say why.")
            self.wait_for(self.send(message), 0.2)
        self.wait_for(self.send(message))
        self.replies.clear()
        return itertools.chain([first], messages)


def _end(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(REPLY_SECONDS)
    process.kill()
    process.wait()


def node_arguments(parameters: Mapping[str, Any]) -> list[str]:
    """What to give Python to start the node with these parameters.

    What to give Python to start the node. YAML would read 1e-05 as text, and a bare name such as `no` as false.
    """
    words = ["-m", "uw_perception", "node", "--ros-args"]
    for name, value in parameters.items():
        value = ",".join(value) if isinstance(value, (list, tuple)) else value
        text = f"{value:.12f}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
        words += ["-p", f"{name}:={text}"]
    return words


@contextlib.contextmanager
def camera_node(name: str, namespace: str = "/") -> Iterator[Any]:
    """A spinning node that can send large frames. Call `go_private` first."""
    with tempfile.TemporaryDirectory() as folder, ros_context():
        os.environ[_PROFILE] = loopback_profile(Path(folder))
        node = rclpy.create_node(name, namespace=namespace)
        del os.environ[_PROFILE]  # a detector that is started later must run as it does on a vehicle
        executor, stop = SingleThreadedExecutor(), threading.Event()
        executor.add_node(node)

        def spin() -> None:
            while not stop.is_set():
                executor.spin_once(timeout_sec=0.1)

        thread = threading.Thread(target=spin, daemon=True)
        thread.start()
        try:
            yield node
        finally:
            stop.set()
            thread.join()
            node.destroy_node()


@contextlib.contextmanager
def node_harness(
    parameters: Mapping[str, Any], *, compressed: bool, on_annotated: Callable[[Any], None] | None = None
) -> Iterator[NodeHarness]:
    """Run the node and a camera for it. Call `go_private` before ROS is imported too, so that Fast DDS is chosen."""
    go_private()
    require_private_middleware(middleware())
    namespace = f"/uw_{os.getpid()}_{uuid.uuid4().hex[:8]}"
    topic = f"{namespace}/camera/image_raw" + ("/compressed" if compressed else "")
    arguments = [*node_arguments({**parameters, "image_topics": topic}), "-r", f"__ns:={namespace}"]
    process = subprocess.Popen([sys.executable, *arguments], env=python_environment())
    try:
        with camera_node("uw_harness", namespace) as node:
            yield NodeHarness(node, process, topic, on_annotated)
    finally:
        _end(process)
