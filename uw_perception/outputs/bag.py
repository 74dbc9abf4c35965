"""MCAP bags that `ros2 bag play` can replay."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rosbags.rosbag2 import StoragePlugin, Writer

from uw_perception.detections import Detections
from uw_perception.messages.detections import detections_message
from uw_perception.messages.layouts import serialize, typestore
from uw_perception.outputs.writers import Write
from uw_perception.pictures import Picture
from uw_perception.sources.publishing import camera_message
from uw_perception.sources.source import Frame

CAMERA = "/camera"


@contextmanager
def bag_file(path: Path) -> Iterator[Callable[[str, int, Any], None]]:
    """Yields `add(topic, time_ns, message)`. A `path` that ends in `.mcap` becomes a bare file, any other a folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    bare = path.suffix.lower() == ".mcap"
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        folder = Path(scratch, path.name)
        connections: dict[str, Any] = {}
        with Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP) as bag:  # Humble cannot read version 9

            def add(topic: str, time_ns: int, message: Any) -> None:
                if topic not in connections:
                    connections[topic] = bag.add_connection(topic, message.__msgtype__, typestore=typestore())
                bag.write(connections[topic], time_ns, serialize(message))

            yield add
        (next(folder.glob("*.mcap")) if bare else folder).replace(path)


@contextmanager
def writer(path: Path, _class_names: Sequence[str]) -> Iterator[Write]:
    with bag_file(path) as add:

        def write(frame: Frame, picture: Picture, detections: Detections) -> None:
            if picture.is_whole:
                frame = dataclasses.replace(frame, load=lambda _: picture)
            image, _ = camera_message(frame, compressed=True)
            add(f"{CAMERA}/image_raw/compressed", frame.time_ns, image)
            add(f"{CAMERA}/detections", frame.time_ns, detections_message(detections, image.header))

        yield write
