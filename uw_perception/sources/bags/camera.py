"""One image topic of a bag, as a source."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uw_perception.core.errors import FrameError, SourceError
from uw_perception.core.frames import Frame, Picture, frame_name
from uw_perception.messages.images import decode_message
from uw_perception.messages.layouts import H264_REMEDY, IMAGE_TYPES, is_video_packet, stamp_ns
from uw_perception.messages.topics import ANNOTATED, beside, camera_namespace
from uw_perception.sources.bags.bag import Bag
from uw_perception.sources.bags.storage import Record
from uw_perception.sources.files import BAG_SUFFIXES, bag_files
from uw_perception.sources.source import Source
from uw_perception.system.outputs import Inputs

NAME_TOPIC = "image_name"  # in a bag made from image files, precedes each image with its file's name


def _broken(error: FrameError, _long_side: int | None) -> Picture:
    raise error


def _plain_bytes(message: Any) -> bytes | None:
    """The JPEG or PNG in a message, unless it needs more than decoding."""
    plain = hasattr(message, "format") and message.format.lower().startswith(("jp", "png", "bgr", "rgb", "mono"))
    return bytes(message.data) if plain else None


class BagCamera(Source):
    """One image topic of a bag, as a source."""

    def __init__(self, path: Path, topic: str | None = None) -> None:
        super().__init__(path.name, None)
        self.bag = Bag(path, self.note)
        self.inputs = Inputs(bag_files(path), [(path, BAG_SUFFIXES)] * path.is_dir())
        topics = self.bag.topics_of(*IMAGE_TYPES)
        if not topics and any(is_video_packet(entry.type) for entry in self.bag.topics.values()):
            raise SourceError(f"{path} has no image topic. {H264_REMEDY} Its topics are:{self.bag.listing()}")
        if topic is None:  # what the node drew is not a camera, nor is a topic that stayed silent
            topics = [
                name for name in topics if f"/{ANNOTATED}" not in name and self.bag.topics[name].count != 0
            ] or topics
        self.topic = self.bag.choose(topic, topics, "image", "--topic")
        self.namespace = camera_namespace(self.topic)
        self.count = self.bag.topics[self.topic].count
        self._name_topics = {beside(self.namespace, NAME_TOPIC)}.intersection(self.bag.topics_of("std_msgs/msg/String"))

    def __iter__(self) -> Iterator[Frame]:
        index, name = 0, None
        for record in self.bag.records({self.topic, *self._name_topics}):
            if record.topic == self.topic:
                yield self._frame(index, record, name)
                index, name = index + 1, None
            else:
                with contextlib.suppress(FrameError):
                    name = self.bag.message(record).data

    def _frame(self, index: int, record: Record, name: str | None) -> Frame:
        time_ns = record.time_ns
        try:
            message = self.bag.message(record)
        except FrameError as error:
            return Frame(index, time_ns, frame_name(index, time_ns), functools.partial(_broken, error), time_ns)
        stamp = stamp_ns(message.header)
        load, encoded = functools.partial(decode_message, message), functools.partial(_plain_bytes, message)
        return Frame(index, stamp, name or frame_name(index, stamp), load, time_ns, encoded)
