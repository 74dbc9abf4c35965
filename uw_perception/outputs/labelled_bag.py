"""A labelled source as a bag with ground truth."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path

from uw_perception.messages import topics
from uw_perception.messages.detections import detections_message, label_info_message
from uw_perception.messages.headers import NANOSECONDS, make_header
from uw_perception.messages.layouts import typestore
from uw_perception.outputs.bag import CAMERA, bag_file
from uw_perception.sources.bags.camera import NAME_TOPIC
from uw_perception.sources.labels.joining import Truth
from uw_perception.sources.publishing import FRAME_ID, camera_message
from uw_perception.sources.stills import RATE

TRUTH_TOPIC = f"{CAMERA}/ground_truth"
_START_NS = NANOSECONDS  # a stamp of zero means "no time" in ROS


def write_labelled_bag(
    truth: Truth, path: Path, *, compressed: bool, size_wh: tuple[int, int] | None, rate: float | None
) -> Iterator[bool]:
    """Write frame by frame, yielding whether each has labels. Without `rate`, a timed source keeps its spacing."""
    source, first_ns = truth.source, None
    rate = rate or (None if source.timed else RATE)
    as_message = functools.partial(camera_message, compressed=compressed, size_wh=size_wh)
    with bag_file(path) as add:
        classes = label_info_message(truth.names, 0.0, make_header(_START_NS, FRAME_ID))
        add(f"{TRUTH_TOPIC}/{topics.LABEL_INFO}", _START_NS, classes)
        for frame, label, (image, source_wh) in truth.worked_on(as_message):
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
                objects = fitted.objects.scaled(source_wh, size_wh or source_wh)
                add(TRUTH_TOPIC, stamp, detections_message(objects, image.header))
            yield label is not None
