"""Video files, with each frame's own time."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import av
import av.logging
import numpy as np
from av.video.reformatter import VideoReformatter

from uw_perception.core.errors import SourceError
from uw_perception.core.frames import NANOSECONDS, Frame, Picture, frame_name
from uw_perception.imaging import codecs
from uw_perception.sources.source import Source
from uw_perception.system.outputs import Inputs

_SHORTFALL_SECONDS = 0.5
_SEEK_SECONDS = 1.0
# Cameras write tags that are not UTF-8. PyAV 19 accepts them and has no such option; Python 3.10 gets an older one.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}


class _Converters(threading.local):
    """A colour converter for each thread: setting one up for every frame takes longer than the conversion."""

    def __init__(self) -> None:
        self.own = VideoReformatter()


_converters = _Converters()


def _load(frame: Any, _long_side: int | None) -> Picture:
    codecs.check_size(frame.width, frame.height)
    pixels = _converters.own.reformat(frame, format="bgr24").to_ndarray()
    return Picture.of(np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90))))


class Video(Source):
    """A video file as a source."""

    def __init__(self, path: Path) -> None:
        self._path, self.inputs = path, Inputs([path])
        with self._open() as container:
            super().__init__(path.name, container.streams.video[0].frames or None)

    def _open(self) -> Any:
        # Some torchvisions turn PyAV's log on. Decoder threads that log then deadlock with closing the decoder.
        av.logging.set_level(None)
        try:
            # An absolute path is never taken for a URL, and the list keeps a playlist from naming one.
            container = av.open(str(self._path.absolute()), options={"protocol_whitelist": "file"}, **_ANY_TAGS)
        except av.FFmpegError as error:
            hint = (
                " An MP4 that was never closed has no index; record to .mkv."
                if self._path.suffix.lower() == ".mp4"
                else ""
            )
            raise SourceError(
                f"{self._path} is not a readable video, bag, image or dataset ({error.strerror}).{hint}"
            ) from error
        if not container.streams.video or container.format.name == "tty":  # FFmpeg renders text files as video
            container.close()
            raise SourceError(f"{self._path} is not a video, bag, image or dataset.")
        container.streams.video[0].codec_context.thread_type = "AUTO"
        return container

    def _decoded(self, container: Any) -> Iterator[Any]:
        stream = container.streams.video[0]
        try:
            for packet in container.demux(stream):
                try:
                    yield from packet.decode()
                except av.InvalidDataError:
                    self.note(f"{self.name} has damaged frames, which were skipped.")
        except av.FFmpegError as error:
            self.note(f"{self.name} is damaged ({error.strerror}); it was read up to that point.")

    def __iter__(self) -> Iterator[Frame]:
        with self._open() as container:
            stream = container.streams.video[0]
            period = 1 / float(stream.guessed_rate or 25)
            first, seconds = None, -period
            for index, frame in enumerate(self._decoded(container)):
                if frame.time is None:  # a bare H.264 stream has no times
                    seconds += period
                else:
                    first = frame.time if first is None else first
                    seconds = frame.time - first
                stamp = max(0, round(seconds * NANOSECONDS))
                yield Frame(index, stamp, frame_name(index, stamp), functools.partial(_load, frame), stamp)
            length = stream.duration * stream.time_base if stream.duration else (container.duration or 0) / av.time_base
            if length - (seconds + period) > _SHORTFALL_SECONDS:
                self.note(
                    f"{self.name} is cut short: its frames end at {seconds + period:.1f} s of {float(length):.1f} s."
                )

    def _seek(self, wanted: Mapping[int, int]) -> Iterator[Frame]:
        with self._open() as container:
            stream, frames = container.streams.video[0], self._decoded(container)
            frame = next(frames)
            first = frame.time
            for index, stamp in sorted(wanted.items()):
                seconds = first + stamp / NANOSECONDS
                if seconds - frame.time > _SEEK_SECONDS:
                    container.seek(int(seconds / stream.time_base), stream=stream)
                    frames = self._decoded(container)
                    frame = next(frames)
                while frame.time < seconds - 1e-6:
                    frame = next(frames)
                if frame.time > seconds + 1e-6:
                    return
                yield Frame(index, stamp, frame_name(index, stamp), functools.partial(_load, frame), stamp)

    def fetch(self, wanted: Mapping[int, int]) -> Iterator[Frame]:
        """Fetch frames by seeking or, where the file's index or times do not allow that, by decoding from the start."""
        rest = dict(wanted)
        with contextlib.suppress(av.FFmpegError, RuntimeError, TypeError):
            for frame in self._seek(wanted):
                del rest[frame.index]
                yield frame
        yield from super().fetch(rest)
