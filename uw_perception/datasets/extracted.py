"""Join the labels of frames that `extract` wrote to their recording, whose stamps may be zero or repeat."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence

from uw_perception.core.errors import FrameError, SourceError
from uw_perception.core.frames import Frame
from uw_perception.datasets.file_names import file_stem, recorded_time
from uw_perception.datasets.frame_times import FrameTimes, scan
from uw_perception.datasets.ground_truth import GroundTruth
from uw_perception.datasets.label import Entry, LabelSet
from uw_perception.imaging.similarity import signature
from uw_perception.sources.source import Source
from uw_perception.sources.stills import load_still

Key = tuple[int, str]
"""The index and the time in a label's name. The time is the frame's stamp or, in its place, a `recorded_time`."""

_ROUNDING_NS = (0, -1, 1, -2, 2)  # a video's times are fractions, which can be rounded to nanoseconds in several ways
_TELLING_REPEATS = 50  # a stamp that more frames have says nothing of where a recording was cut
_COMPARED_PICTURES, _SAME_PICTURE = 3, 0.8
_REMEDY = "Give the recording that they were extracted from, or the folder of extracted pictures."


def _is_recorded(time: str) -> bool:
    return time == recorded_time(int(time))


def _times(frame: Frame | FrameTimes) -> list[str]:
    """The times that a frame's label may have in its name."""
    if frame.recorded_ns is None:
        return [str(frame.stamp_ns + error) for error in _ROUNDING_NS]
    return [str(frame.stamp_ns), recorded_time(frame.recorded_ns)]


class ExtractedGroundTruth(GroundTruth):
    """Labels whose names hold a frame's index and its time.

    Both agree in the recording itself. In a copy that was cut or thinned the indices have moved, and the time decides.
    """

    def __init__(self, source: Source, labels: LabelSet, entries: Iterable[tuple[Key, Entry]]) -> None:
        super().__init__(source, labels.names)
        self._entries: dict[Key, Entry] = {}
        for key, entry in entries:
            if self._entries.setdefault(key, entry) is not entry:
                raise SourceError(
                    f"Two labels are of frame {key[0]}: {self._entries[key].place} and {entry.place}. "
                    "Narrow --labels, or export them without augmentation."
                )
        self._indices = collections.Counter(index for index, _ in self._entries)
        self._uses = collections.Counter(time for _, time in self._entries)
        self._pictures, self._compared = labels.pictures, 0
        self._video_end_ns: int | None = None

    def _candidates(self, frames: Sequence[FrameTimes]) -> dict[Key, set[int]]:
        """For each label, the frames that have its time."""
        by_time = collections.defaultdict(set)
        for frame in frames:
            for time in filter(self._uses.__contains__, _times(frame)):
                by_time[time].add(frame.index)
        return {key: by_time[key[1]] for key in self._entries if key[1] in by_time}

    def _shift(self, candidates: Mapping[Key, set[int]]) -> int:
        """How many frames were cut from the start: the number that makes the most labels fit."""
        telling = {key: own for key, own in candidates.items() if len(own) <= _TELLING_REPEATS}
        votes = collections.Counter(index - frame for (index, _), own in telling.items() for frame in own)
        most = max(votes.values(), default=0)
        best = [shift for shift, count in votes.items() if count == most] or [0]
        if 0 not in best and len(best) > 1:
            raise SourceError(
                f"The stamps of {self.source.name} repeat, and the labels fit its frames in several ways. {_REMEDY}"
            )
        return 0 if 0 in best else best[0]

    def _by_time(self, frames: Sequence[FrameTimes]) -> dict[int, Entry]:
        """Each label at the one frame with its time. Where times repeat, all labels must have moved alike."""
        candidates = self._candidates(frames)
        certain = {key: min(own) for key, own in candidates.items() if len(own) == 1 and self._uses[key[1]] == 1}
        shift = self._shift(candidates) if len(certain) < len(candidates) else 0
        found = {}
        for (index, time), own in candidates.items():
            if index - shift in own:
                found[index - shift] = self._entries[index, time]
            elif (index, time) in certain and (len(certain) == len(candidates) or _is_recorded(time)):
                found[certain[index, time]] = self._entries[index, time]
        if len(frames) > 1 and len({frame.stamp_ns for frame in frames}) == 1 and not certain:
            if shift or len(found) < len(self._entries):
                raise SourceError(
                    f"Not all labels fit a frame of {self.source.name}, whose stamps are all alike, and so cannot show "
                    f"where it was cut. {_REMEDY}"
                )
            self.source.note(
                f"The stamps of {self.source.name} are all alike, so the labels were joined by frame number alone. "
                "That holds only for the very recording that they were extracted from, uncut."
            )
        return found

    @functools.cached_property
    def _by_index(self) -> dict[int, Entry]:
        frames = scan(self.source)
        if frames[0].recorded_ns is not None or not self.source.repaired_stamps:
            return self._by_time(frames)
        self.source.note(
            f"The times in {self.source.name} jump, so labels whose names have other times were joined by frame "
            "number alone. That holds only for the very video that they were extracted from."
        )
        return {index: entry for (index, _), entry in self._entries.items()}

    def _compare(self, frame: Frame, entry: Entry) -> None:
        """Videos of one rate all have the same stamps, so only a picture among the labels can tell them apart."""
        if self._compared >= _COMPARED_PICTURES or not (file := self._pictures.get(file_stem(entry.place))):
            return
        try:
            ours, theirs = signature(frame.load(None).pixels), signature(load_still(file).pixels)
        except FrameError:
            return
        if min(ours @ ours, theirs @ theirs) > _SAME_PICTURE > ours @ theirs:  # a blank picture has no signature
            raise SourceError(
                f"{file} does not show frame {frame.index} of {self.source.name}, so the labels are of another "
                f"recording, or of altered pictures. {_REMEDY}"
            )
        self._compared += 1

    def find(self, frame: Frame) -> Entry | None:
        is_video, times = frame.recorded_ns is None, [time for time in _times(frame) if time in self._uses]
        if is_video:
            self._video_end_ns = max(self._video_end_ns or 0, frame.stamp_ns)
        if not times and not (is_video and frame.index in self._indices):
            return None
        # The usual case needs no second pass. In a bag that was cut, a stamp that is zero or shared may fit by chance.
        telling = [time for time in times if is_video or (time != "0" and self._uses[time] == 1)]
        exact = (self._entries.get((frame.index, time)) for time in telling)
        if entry := next(filter(None, exact), None) or self._by_index.get(frame.index):
            self._compare(frame, entry)
        return entry

    def describe(self) -> str:
        return f"The labels go by frame and stamp, such as {next(iter(self._entries.values())).place}"

    def check_unused(self, used: int) -> None:
        if (end := self._video_end_ns) is not None and 2 * used <= sum(int(time) <= end for _, time in self._entries):
            raise SourceError(
                f"Only {used} of {len(self._entries)} labels have the time of a frame of {self.source.name}. {_REMEDY}"
            )
        if used < len(self._entries):
            self.source.note(f"{len(self._entries) - used} of {len(self._entries)} labels have the stamp of no frame.")
