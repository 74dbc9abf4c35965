"""Boxes that a bag holds as `Detection2DArray` messages."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uw_perception.core.detections import Detections
from uw_perception.core.errors import FrameError, SourceError
from uw_perception.messages import layouts, topics
from uw_perception.messages.detections import detections_from_message
from uw_perception.messages.layouts import stamp_ns
from uw_perception.sources.bags.camera import BagCamera


def recorded_classes(camera: BagCamera, topic: str) -> dict[str, str]:
    """Class numbers, as text, with their names, from the `LabelInfo` that goes with `topic`; empty if there is none."""
    bag = camera.bag
    for namespace in (topic, topics.camera_namespace(topic)):
        name = topics.beside(namespace, topics.LABEL_INFO)
        if name in bag.topics_of(layouts.LABEL_INFO):
            for record in bag.records([name]):
                return {str(item.class_id): item.class_name for item in bag.message(record).class_map}
    return {}


def recorded_boxes(camera: BagCamera, topic: str) -> Iterator[tuple[int, Detections]]:
    """Each message's stamp and boxes."""
    classes = recorded_classes(camera, topic)
    by_number = {number: name for number, name in classes.items() if number not in classes.values()}
    for record in camera.bag.records([topic]):
        try:
            message = camera.bag.message(record)
        except FrameError as error:
            camera.note(f"{error} It was skipped.")
            continue
        found = detections_from_message(message)
        if not (np.isfinite(found.xyxy).all() and np.isfinite(found.scores).all()):
            raise SourceError(f"{topic} has a box or score that is not a number, at stamp {stamp_ns(message.header)}.")
        yield stamp_ns(message.header), replace(found, names=tuple(by_number.get(name, name) for name in found.names))
