"""MCAP bags that `ros2 bag play` can replay."""

from __future__ import annotations

import dataclasses
import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rosbags.rosbag2 import StoragePlugin, Writer

from uw_perception.core.detections import Detections
from uw_perception.core.frames import FRAME_ID, NANOSECONDS, Frame, Picture
from uw_perception.datasets.ground_truth import GroundTruth
from uw_perception.messages import topics
from uw_perception.messages.detections import detections_message, label_info_message
from uw_perception.messages.layouts import make_header, serialize, typestore
from uw_perception.outputs.writers import Write, single_file
from uw_perception.sources.bags.camera import NAME_TOPIC, BagCamera
from uw_perception.sources.bags.companions import RecordCursor, companion_topics
from uw_perception.sources.camera_messages import camera_message, sent_size
from uw_perception.sources.stills import RATE
from uw_perception.system.outputs import Inputs, ResultSet

CAMERA = "/camera"
TRUTH_TOPIC = f"{CAMERA}/ground_truth"
_BAG_FOLDER = ResultSet("make-bag", ("*.mcap", "metadata.yaml"), exclusive=True)
_TRAILING_NS = NANOSECONDS // 2  # a depth image usually follows its picture
_START_NS = NANOSECONDS  # a stamp of zero means "no time" in ROS


@contextmanager
def bag_file(path: Path, name: str | None = None) -> Iterator[Callable[[str, int, Any], None]]:
    """Write a bag, yielding `add(topic, time_ns, message)`.

    A `path` that ends in `.mcap` becomes a bare file. Any other is a folder, whose file is called `name` or like it.
    """
    bare = path.suffix.lower() == ".mcap"
    home = path.parent if bare else path
    home.mkdir(parents=True, exist_ok=True)
    connections: dict[str, Any] = {}

    def add(topic: str, time_ns: int, message: Any) -> None:
        if topic not in connections:
            connections[topic] = bag.add_connection(topic, message.__msgtype__, typestore=typestore())
        bag.write(connections[topic], time_ns, serialize(message))

    # rosbags insists on a new folder. Its open file is moved out of that at once, so that a kill leaves only the file.
    with tempfile.TemporaryDirectory(dir=home, prefix=f"{path.stem}-") as scratch:
        folder = Path(scratch, name or path.name)
        with Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP) as bag:  # Humble cannot read version 9
            (file,) = folder.iterdir()
            file.replace(path if bare else path / file.name)
            shutil.rmtree(scratch)
            try:
                yield add
            finally:
                folder.mkdir(parents=True)
        if not bare:
            (folder / "metadata.yaml").replace(path / "metadata.yaml")


@contextmanager
def writer(path: Path, _class_names: Sequence[str]) -> Iterator[Write]:
    """Write frames and their detections as a bag."""
    with bag_file(path) as add:

        def write(frame: Frame, picture: Picture, detections: Detections) -> None:
            if picture.is_whole:
                frame = dataclasses.replace(frame, load=lambda _: picture)
            image, _ = camera_message(frame, compressed=True)
            add(f"{CAMERA}/image_raw/compressed", frame.time_ns, image)
            found = detections.scaled(picture.size_wh, picture.shape_wh)
            add(f"{CAMERA}/detections", frame.time_ns, detections_message(found, image.header))

        yield write


@contextmanager
def copying_writer(path: Path, source: BagCamera) -> Iterator[Write]:
    """Write a bag's camera and its companions as they were recorded, with the detections beside them."""
    companions, recorded = companion_topics(source), 0
    names = [source.topic, *source.name_topics, *companions]
    cursor = RecordCursor(source.bag, names)
    with bag_file(path) as add:

        def copy(until_ns: int, wanted: Sequence[str]) -> None:
            for record, message in cursor.until(until_ns):
                if record.topic in wanted:
                    add(record.topic, record.time_ns, message)

        def write(frame: Frame, _picture: Picture, detections: Detections) -> None:
            nonlocal recorded
            recorded = frame.recorded_ns or 0
            copy(recorded, names)
            found = detections_message(detections, make_header(frame.stamp_ns, frame.frame_id))
            add(topics.beside(source.namespace, topics.DETECTIONS), recorded, found)

        yield write
        copy(recorded + _TRAILING_NS, companions)


def write_labelled_bag(
    truth: GroundTruth,
    path: Path,
    inputs: Inputs,
    *,
    compressed: bool = True,
    size_wh: tuple[int, int] | None = None,
    rate: float | None = None,
    overwrite: bool = False,
    on_frame: Callable[[], object] = lambda: None,
) -> tuple[int, int]:
    """Write a bag with ground truth, and return its numbers of frames and of labelled frames.

    Without `rate`, a timed source keeps its spacing.
    """
    source, first_ns = truth.source, None
    rate = rate or (None if source.timed else RATE)
    as_message = functools.partial(camera_message, compressed=compressed, size_wh=size_wh)
    frames = labelled = 0
    destination = single_file if path.suffix.lower() == ".mcap" else _BAG_FOLDER.output
    with destination(path, inputs, overwrite=overwrite) as output, bag_file(output.path, path.resolve().name) as add:
        classes = label_info_message(truth.names, 0.0, make_header(_START_NS, FRAME_ID))
        add(f"{TRUTH_TOPIC}/{topics.LABEL_INFO}", _START_NS, classes)
        for frame, label, (image, source_wh) in output.until_stopped(truth.decoded_frames(as_message)):
            first_ns = frame.time_ns if first_ns is None else first_ns
            stamp = _START_NS + (round(frame.index * NANOSECONDS / rate) if rate else frame.time_ns - first_ns)
            image.header = make_header(stamp, FRAME_ID)
            name = typestore().types["std_msgs/msg/String"](frame.name.encode(errors="replace").decode())
            add(f"{CAMERA}/{NAME_TOPIC}", stamp, name)
            add(f"{CAMERA}/image_raw" + "/compressed" * compressed, stamp, image)
            if label is not None:
                fitted = label.fitted(source_wh, source.note)
                if fitted.crowds:
                    source.note("Detection2DArray cannot mark COCO's crowd regions, so they were left out.")
                objects = fitted.objects.scaled(source_wh, sent_size(image))
                add(TRUTH_TOPIC, stamp, detections_message(objects, image.header))
            frames, labelled = frames + 1, labelled + (label is not None)
            on_frame()
    return frames, labelled
