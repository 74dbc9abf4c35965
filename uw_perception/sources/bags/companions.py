"""What a bag holds beside its camera's frames: the calibration, ranges, depth images and transforms."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

from uw_perception.core.errors import FrameError
from uw_perception.core.timeline import JITTER_NS
from uw_perception.messages import layouts, topics
from uw_perception.sources.bags.bag import Bag
from uw_perception.sources.bags.camera import BagCamera, holds_depth
from uw_perception.sources.bags.storage import Record


def calibration_topic(camera: BagCamera) -> str | None:
    """The `CameraInfo` beside the camera's topic or, in a bag with no other camera, the only one."""
    bag, beside = camera.bag, topics.beside(camera.namespace, topics.CAMERA_INFO)
    found = bag.topics_of(layouts.CAMERA_INFO)
    alone = len(found) == 1 and bag.topics_of(*layouts.IMAGE_TYPES) == [camera.topic]
    return next((name for name in found if alone or name.strip("/") == beside.strip("/")), None)


def companion_topics(camera: BagCamera) -> list[str]:
    """The topics that placing the camera's objects may need."""
    bag = camera.bag
    images = bag.topics_of(layouts.IMAGE, layouts.COMPRESSED_IMAGE)
    depths = [name for name in images if name != camera.topic and holds_depth(bag, name)]
    return [*filter(None, [calibration_topic(camera)]), *depths, *bag.topics_of(layouts.RANGE, layouts.TRANSFORMS)]


class RecordCursor:
    """Reads some topics of a bag in step with its frames."""

    def __init__(self, bag: Bag, names: Collection[str]) -> None:
        self._bag, self._records = bag, bag.records(names)
        self._next, self._until = next(self._records, None), 0

    def until(self, recorded_ns: int) -> Iterator[tuple[Record, Any]]:
        """Yield the messages from where the last call ended up to this time of recording, leaving out broken ones."""
        stepped_back, self._until = recorded_ns < self._until - JITTER_NS, recorded_ns
        while (record := self._next) is not None:
            stepped_back &= record.time_ns > recorded_ns + JITTER_NS  # it is from before the recorder's clock stepped
            if record.time_ns > recorded_ns and not stepped_back:
                return
            self._next = next(self._records, None)
            with contextlib.suppress(FrameError):
                yield record, self._bag.message(record)
