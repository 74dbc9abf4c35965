"""One camera of a bag, as a source."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uw_perception.core.errors import FrameError, SourceError
from uw_perception.core.frames import FRAME_ID, Frame, Picture, frame_name
from uw_perception.core.timeline import Timeline
from uw_perception.imaging.white_level import RecordedWhites
from uw_perception.messages.images import decode_message, is_depth
from uw_perception.messages.layouts import IMAGE_TYPES, header_of, stamp_ns
from uw_perception.messages.topics import ANNOTATED, beside, camera_namespace
from uw_perception.messages.video import video_codec, video_packet
from uw_perception.sources.bags.bag import Bag
from uw_perception.sources.bags.storage import Record, in_order_of_time
from uw_perception.sources.files import BAG_SUFFIXES, bag_files
from uw_perception.sources.source import Source
from uw_perception.system.outputs import Inputs

if TYPE_CHECKING:
    from uw_perception.imaging.video_decoder import VideoDecoder

NAME_TOPIC = "image_name"  # in a bag made from image files, precedes each image with its file's name
_PEEKED_RECORDS, _PEEKED_BYTES, _SHUFFLED_STEPS = 128, 2**25, 2


def _broken(error: FrameError, _long_side: int | None) -> Picture:
    raise error


def _plain_bytes(message: Any) -> bytes | None:
    """The JPEG or PNG in a message, unless it needs more than decoding."""
    plain = hasattr(message, "format") and message.format.lower().startswith(("jp", "png", "bgr", "rgb", "mono"))
    return bytes(message.data) if plain else None


def _unplaced(record: Record, stamp: int, load: Callable[[int | None], Picture], frame_id: str = FRAME_ID) -> Frame:
    """A frame that has no index or time yet."""
    return Frame(0, stamp, "", load, 0, recorded_ns=record.time_ns, frame_id=frame_id)


def holds_depth(bag: Bag, topic: str) -> bool:
    """Whether an image topic's first message is a depth image."""
    with contextlib.suppress(FrameError):
        return any(is_depth(bag.message(record)) for record in itertools.islice(bag.records([topic]), 1))
    return False


class BagCamera(Source):
    """One topic of pictures or of compressed video in a bag, as a source."""

    def __init__(self, path: Path, topic: str | None = None) -> None:
        super().__init__(path.name, None)
        self._gaps, self._whites = 0, RecordedWhites()
        self.bag = Bag(path, self._note_damage)
        self.inputs = Inputs(bag_files(path), [(path, BAG_SUFFIXES)] * path.is_dir())
        topics = self.bag.topics_of(*IMAGE_TYPES)
        self.topic = self.bag.choose(topic, topics if topic else self._cameras(topics), "image", "--topic")
        self.namespace = camera_namespace(self.topic)
        self.count = self.bag.topics[self.topic].count
        self.name_topics = {beside(self.namespace, NAME_TOPIC)}.intersection(self.bag.topics_of("std_msgs/msg/String"))

    def _note_damage(self, text: str) -> None:
        self._gaps += 1
        self.note(text)

    def _cameras(self, topics: list[str]) -> list[str]:
        """What the node drew is not a camera, nor is a depth image, nor a topic that stayed silent."""
        heard = [name for name in topics if f"/{ANNOTATED}" not in name and self.bag.topics[name].count != 0]
        return [name for name in heard if len(heard) == 1 or not holds_depth(self.bag, name)] or topics

    def __iter__(self) -> Iterator[Frame]:
        stamped = ((frame.stamp_ns, frame.recorded_ns, frame) for frame in self._frames())
        for index, (time_ns, frame) in enumerate(self._in_time(stamped, Timeline())):
            yield replace(frame, index=index, time_ns=time_ns, name=frame.name or frame_name(index, frame.stamp_ns))

    @functools.cached_property
    def _is_shuffled(self) -> bool:
        """Whether a script wrote the pictures in another order than their times'. A clock steps back only rarely."""
        times, size = [], 0
        for record in itertools.islice(self.bag.records([self.topic]), _PEEKED_RECORDS):
            times.append(record.time_ns)
            if (size := size + len(record.data)) > _PEEKED_BYTES:
                break
        if sum(later < earlier for earlier, later in itertools.pairwise(times)) < _SHUFFLED_STEPS:
            return False
        with contextlib.suppress(FrameError):
            return video_codec(self.bag.message(record)) is None  # video is out of order on purpose
        return False

    def _records(self) -> Iterator[Record]:
        records = self.bag.records({self.topic, *self.name_topics})
        return in_order_of_time(records) if self._is_shuffled else records

    def _frames(self) -> Iterator[Frame]:
        name, decoder, gaps, pictures = "", None, self._gaps, 0
        for record in self._records():
            try:
                message = self.bag.message(record)
            except FrameError as error:
                if record.topic == self.topic:
                    name = ""
                    yield _unplaced(record, record.time_ns, functools.partial(_broken, error))
                continue
            if record.topic != self.topic:
                name = message.data
                continue
            header = header_of(message)
            frame = _unplaced(record, stamp_ns(header), functools.partial(decode_message, message), header.frame_id)
            if (packet := video_packet(message)) is None:
                load = self._whites.loader(pictures, frame.load)
                yield replace(frame, name=name, load=load, encoded=functools.partial(_plain_bytes, message))
                name, pictures = "", pictures + 1
                continue
            decoder = decoder or _new_decoder()
            decoded = decoder.finish() if gaps != (gaps := self._gaps) else []
            for tag, one in decoded + decoder.decode(packet, frame):
                pictures += 1
                yield replace(tag, load=one.load)
        if decoder:
            rest = decoder.finish()
            yield from (replace(tag, load=one.load) for tag, one in rest)
            self._note_video(decoder, pictures + len(rest))

    def _note_video(self, decoder: VideoDecoder[Frame], pictures: int) -> None:
        if not pictures:
            raise SourceError(
                f"{self.name} has no key frame with its parameter sets on {self.topic}, so it cannot be decoded. "
                "Record for longer, or have the camera repeat them (GStreamer's config-interval=-1)."
            )
        if decoder.skipped:
            self.note(f"{decoder.skipped} packets on {self.topic} came before a key frame, and could not be decoded.")
        if decoder.damaged:
            self.note(f"{decoder.damaged} frames on {self.topic} are damaged, and were patched or left out.")


def _new_decoder() -> VideoDecoder[Frame]:
    from uw_perception.imaging.video_decoder import VideoDecoder

    return VideoDecoder(parallel=True)
