"""Boxes that a bag holds as `Detection2DArray` messages."""

from __future__ import annotations

import bisect
import collections
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uw_perception.core.detections import Detections
from uw_perception.core.errors import FrameError, SourceError
from uw_perception.datasets.frame_times import FrameTimes, scan
from uw_perception.messages import layouts, topics
from uw_perception.messages.detections import detections_from_message
from uw_perception.messages.layouts import stamp_ns
from uw_perception.sources.bags.camera import BagCamera

_LEAD = 0.25  # of the time between two frames: how long before its image a message may have been recorded


class _Message(NamedTuple):
    stamp_ns: int
    recorded_ns: int
    boxes: Detections


def recorded_classes(camera: BagCamera, topic: str) -> dict[str, str]:
    """Class numbers, as text, with their names, from the `LabelInfo` that goes with `topic`; empty if there is none."""
    bag = camera.bag
    for namespace in (topic, topics.camera_namespace(topic)):
        name = topics.beside(namespace, topics.LABEL_INFO)
        if name in bag.topics_of(layouts.LABEL_INFO):
            for record in bag.records([name]):
                return {str(item.class_id): item.class_name for item in bag.message(record).class_map}
    return {}


def _messages(camera: BagCamera, topic: str) -> Iterator[_Message]:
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
        named = replace(found, names=tuple(by_number.get(name, name) for name in found.names))
        yield _Message(stamp_ns(message.header), record.time_ns, named)


def _frames_for(messages: Sequence[_Message], frames: Sequence[FrameTimes]) -> list[int]:
    """The index of each message's frame, among frames that their stamps do not tell apart.

    Equal numbers are paired in order. Otherwise a message belongs to the last frame that was recorded before it.
    """
    if len(messages) == len(frames):
        return [frame.index for frame in frames]
    times = [frame.recorded_ns or 0 for frame in frames]
    starts = [after - round(_LEAD * (after - before)) for before, after in itertools.pairwise(times)]
    return [frames[bisect.bisect_right(starts, message.recorded_ns)].index for message in messages]


def recorded_frames(camera: BagCamera, topic: str) -> dict[int, Detections]:
    """The boxes of each frame that has a message, by its index.

    A message goes with the frame of its stamp. Where stamps are zero or repeat, the time of recording decides.
    """
    messages, frames = list(_messages(camera, topic)), scan(camera)
    stamped = any(message.stamp_ns for message in messages) and any(frame.stamp_ns for frame in frames)
    groups: dict[int, tuple[list[_Message], list[FrameTimes]]] = collections.defaultdict(lambda: ([], []))
    for message in messages:
        groups[message.stamp_ns * stamped][0].append(message)
    for frame in frames:
        groups[frame.stamp_ns * stamped][1].append(frame)
    found: dict[int, Detections] = {}
    for own, candidates in groups.values():
        if own and len(candidates) > 1:
            camera.note(f"Stamps are zero or repeat, so {topic} was joined to the frames by the time of recording.")
        for message, index in zip(own, _frames_for(own, candidates), strict=True) if candidates else ():
            if found.setdefault(index, message.boxes) is not message.boxes:
                raise SourceError(
                    f"Two messages on {topic} fit frame {index}, with the stamp {message.stamp_ns}. "
                    "Publish one for each image, with the image's header."
                )
    if found and len(found) < len(messages):
        camera.note(f"{len(messages) - len(found)} of {len(messages)} messages on {topic} have the stamp of no frame.")
    return found
