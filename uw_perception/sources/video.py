"""Video files, with each frame's own time."""

from __future__ import annotations

import array
import contextlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import av
import av.logging

from uw_perception.core.errors import SourceError
from uw_perception.core.frames import NANOSECONDS, Frame, frame_name
from uw_perception.core.timeline import Timeline
from uw_perception.imaging.video_frames import VideoFrame
from uw_perception.sources.source import Source
from uw_perception.system.outputs import Inputs

_SHORTFALL_SECONDS = 0.5
_SEEK_SECONDS = 1.0
# Cameras write tags that are not UTF-8. PyAV 19 accepts them and has no such option; Python 3.10 gets an older one.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}


def open_container(location: str, **options: Any) -> Any:
    """`av.open`, for reading."""
    # Some torchvisions turn PyAV's log on. Decoder threads that log then deadlock with closing the decoder.
    av.logging.set_level(None)
    return av.open(location, **options, **_ANY_TAGS)


def _is_joinable(container: Any) -> bool:
    """Whether files of this format, such as MPEG-TS, can be joined end to end. They declare no length."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def _pts_ns(frame: Any) -> int | None:
    return None if frame.time is None else round(frame.time * NANOSECONDS)


def _with_aspect(container: Any, planes: Any) -> VideoFrame:
    stream = container.streams.video[0]
    declared = None if _is_joinable(container) else stream.sample_aspect_ratio
    return VideoFrame(planes, declared or stream.codec_context.sample_aspect_ratio)


def _frame(index: int, time_ns: int, decoded: VideoFrame) -> Frame:
    return Frame(index, time_ns, frame_name(index, time_ns), decoded.load, time_ns)


def _declared_seconds(container: Any) -> float:
    """How long the file says that its video is, or 0."""
    stream = container.streams.video[0]
    if _is_joinable(container):
        return 0
    if stream.duration:
        return float(stream.duration * stream.time_base)
    # Matroska gives the time of the end: the video's in a tag, and the sound's too in the header.
    tag = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", ""))
    end = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3]) if tag else (container.duration or 0) / av.time_base
    start = float((stream.start_time or 0) * stream.time_base)
    return end - start if end > start else end


class Video(Source):
    """A video file as a source. A frame's stamp is its time from the start. `rate` is the declared one, or 0."""

    def __init__(self, path: Path) -> None:
        self._path, self.inputs = path, Inputs([path])
        self._times = array.array("q")  # of the frames that are known to be found by seeking to them
        with self._open() as container:
            stream = container.streams.video[0]
            super().__init__(path.name, stream.frames or None)
            self.rate = float(stream.average_rate or stream.base_rate or 0)

    def _open(self) -> Any:
        try:
            # An absolute path is never taken for a URL, and the list keeps a playlist from naming one.
            container = open_container(str(self._path.absolute()), options={"protocol_whitelist": "file"})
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

    def _stamped(self, container: Any) -> Iterator[tuple[int | None, None, VideoFrame]]:
        """Each frame with its time from the first, as the file has it."""
        period = NANOSECONDS / float(container.streams.video[0].guessed_rate or 25)
        first = None
        for index, planes in enumerate(self._decoded(container)):
            if (pts := _pts_ns(planes)) is not None:
                first = pts - round(index * period) if first is None else first
            # A bare H.264 stream has no times.
            stamp = round(index * period) if first is None else None if pts is None else pts - first
            yield stamp, None, _with_aspect(container, planes)

    def __iter__(self) -> Iterator[Frame]:
        with self._open() as container:
            timeline, times = Timeline(), array.array("q")
            if not (self._times or _is_joinable(container)):
                self._times = times
            for index, (time_ns, decoded) in enumerate(self._in_time(self._stamped(container), timeline)):
                times.append(time_ns)
                if timeline.repairs:
                    self._times = array.array("q")
                yield _frame(index, time_ns, decoded)
            if not timeline.repairs:
                self._times = times
            period = (times[-1] - times[-2]) if len(times) > 1 else 0
            seconds, length = (max(times, default=0) + period) / NANOSECONDS, _declared_seconds(container)
            if length - seconds > _SHORTFALL_SECONDS:
                self.note(f"{self.name} is cut short: its frames end at {seconds:.1f} s of {length:.1f} s.")

    def _seek(self, wanted: Collection[int]) -> Iterator[Frame]:
        with self._open() as container:
            stream, frames = container.streams.video[0], self._decoded(container)
            planes = next(frames)
            first = planes.time
            for index in sorted(wanted):
                seconds = first + self._times[index] / NANOSECONDS
                if seconds - planes.time > _SEEK_SECONDS:
                    container.seek(int(seconds / stream.time_base), stream=stream)
                    frames = self._decoded(container)
                    planes = next(frames)
                while planes.time < seconds - 1e-6:
                    planes = next(frames)
                if planes.time > seconds + 1e-6:
                    return
                yield _frame(index, self._times[index], _with_aspect(container, planes))

    def fetch(self, wanted: Collection[int]) -> Iterator[Frame]:
        """Fetch frames by seeking or, where the file's index or times do not allow that, by decoding from the start."""
        rest = set(wanted)
        with contextlib.suppress(av.FFmpegError, IndexError, RuntimeError, TypeError):
            for frame in self._seek(wanted):
                rest.remove(frame.index)
                yield frame
        yield from super().fetch(rest)
