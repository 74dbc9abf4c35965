"""A source's labels, frame by frame. docs/labels.md states the rules; what is ambiguous is refused."""

from __future__ import annotations

import collections
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from uw_perception.core.errors import FrameError, SourceError
from uw_perception.core.frames import Frame
from uw_perception.datasets.file_names import earlier_stems, file_stem, folders_of, plain_stem, split_of
from uw_perception.datasets.label import FRACTIONS, NO_BOXES, DamagedLabelError, Entry, Label, LabelSet, VideoLabels
from uw_perception.sources.source import Result, Source, usable_frames


class GroundTruth(ABC):
    """A source's labels. After `frames` has run, `unlabelled` counts the frames that have none."""

    def __init__(self, source: Source, names: tuple[str, ...]) -> None:
        self.source, self.names = source, names
        self.unlabelled = 0
        self._is_stretched: dict[tuple[int, int], bool] = {}

    @abstractmethod
    def find(self, frame: Frame) -> Entry | None: ...

    @abstractmethod
    def describe(self) -> str:
        """How the labels are identified, with an example."""

    def check_unused(self, used: int) -> None:  # noqa: B027
        """Note labels for which no frame came."""

    def _in_stored_pixels(self, label: Label, frame: Frame) -> Label:
        """A video with non-square pixels may have been labelled in its true shape, in which `extract` writes it."""
        if not self.source.timed or label.size_wh is None or label.size_wh == FRACTIONS:
            return label
        if label.size_wh not in self._is_stretched:
            with contextlib.suppress(FrameError):
                picture = frame.load(None)
                stretched = label.has_shape(picture.shape_wh) and not label.has_shape(picture.size_wh)
                self._is_stretched[label.size_wh] = stretched
        return label.in_fractions() if self._is_stretched.get(label.size_wh) else label

    def frames(self) -> Iterator[tuple[Frame, Label | None]]:
        """Each frame of the source, with its label or None."""
        claimed: dict[int, tuple[str, Entry]] = {}  # holds each entry, so that no other gets its id
        self.unlabelled, example, implied, crowds = 0, None, 0, 0
        for frame in self.source:
            entry, label, example = self.find(frame), None, example or frame
            if entry is not None:
                if id(entry) in claimed:
                    raise SourceError(
                        f"The label {entry.place} fits both {claimed[id(entry)][0]} and {frame.name}. "
                        "If one is a mask or a preview, give only the pictures' folder, and the labels with --labels. "
                        "Otherwise frames need distinct names or stamps, or else labels by frame number."
                    )
                claimed[id(entry)] = frame.name, entry
                implied += entry.implied
                try:
                    label = self._in_stored_pixels(entry.read(), frame)
                except DamagedLabelError as error:
                    self.source.note(f"{error}; its image counts as unlabelled.")
            if label is None:
                self.unlabelled += 1
            else:
                crowds += len(label.crowds or ())
                for note in label.notes:
                    self.source.note(note)
            yield frame, label
        if example and not claimed:
            raise SourceError(
                f"No label fits a frame. {self.describe()}; the first frame is {example.name}. See --match in --help."
            )
        if implied:
            self.source.note(
                f"{implied} pictures in a split that data.yaml names have no label file, and so count as negatives, "
                "without animals. Take any that nobody labelled out of the split."
            )
        if crowds:
            self.source.note(f"{crowds} crowd regions (COCO's iscrowd) are ignored, and do not count as objects.")
        self.check_unused(len(claimed))

    def decoded_frames(
        self, work: Callable[[Frame], Result], wanted: Callable[[Label | None], bool] = lambda _: True
    ) -> Iterator[tuple[Frame, Label | None, Result]]:
        """`usable_frames` for the frames whose label is `wanted`, each with that label."""
        labels = {}

        def frames() -> Iterator[Frame]:
            for frame, label in self.frames():
                if wanted(label):
                    labels[frame.index] = label
                    yield frame

        for frame, result in usable_frames(self.source, work, frames()):
            yield frame, labels.pop(frame.index), result


class KeyedGroundTruth(GroundTruth):
    """Labels that are found by a frame's stamp or number."""

    def __init__(
        self,
        source: Source,
        names: tuple[str, ...],
        entries: Iterable[tuple[int, Entry]],
        key: Callable[[Frame], int],
        rule: str,
    ) -> None:
        super().__init__(source, names)
        self._key, self._rule = key, rule
        self._entries: dict[int, Entry] = {}
        for value, entry in entries:
            if self._entries.setdefault(value, entry) is not entry:
                raise SourceError(
                    f"Two labels have the {rule} {value}: {self._entries[value].place} and {entry.place}."
                )

    def find(self, frame: Frame) -> Entry | None:
        return self._entries.get(self._key(frame))

    def describe(self) -> str:
        return f"The labels go by {self._rule}, such as {next(iter(self._entries), 'none at all')}"

    def check_unused(self, used: int) -> None:
        if used < len(self._entries):
            self.source.note(
                f"{len(self._entries) - used} of {len(self._entries)} labels have the {self._rule} of no frame."
            )


class NamedGroundTruth(GroundTruth):
    """Labels that have their image's name, or had it before an upload. Folders decide where names repeat."""

    def __init__(self, source: Source, labels: LabelSet, frame_names: Sequence[str]) -> None:
        super().__init__(source, labels.names)
        self._uses = collections.Counter(file_stem(PurePosixPath(name)) for name in frame_names)
        self._entries: dict[str, list[Entry]] = collections.defaultdict(list)
        self._respelled: dict[str, list[Entry]] = collections.defaultdict(list)
        self._unhashed: dict[str, list[Entry]] = collections.defaultdict(list)
        for entry in labels.entries:
            stem, *earlier = earlier_stems(file_stem(entry.place))
            self._entries[stem].append(entry)
            if stem not in self._uses:
                self._respelled[plain_stem(stem)].append(entry)
                for key in earlier:
                    self._unhashed[plain_stem(key)].append(entry)
        self._gaps = {entry.place: entry for entry in labels.entries if entry.implied}
        if labels.continuous:
            self._fill_gaps([PurePosixPath(name) for name in frame_names])

    def _fill_gaps(self, paths: Sequence[PurePosixPath]) -> None:
        listed = [index for index, path in enumerate(paths) if self._entry_for(path)]
        for path in paths[listed[0] : listed[-1]] if listed else ():
            if not self._entry_for(path):
                self._gaps[path] = Entry.holding(path, Label(str(path), NO_BOXES))

    def _same_name(self, stem: str) -> list[Entry]:
        """A hash is taken off one side only: 20240501-1 and 20240502-1 are two pictures."""
        keys = [plain_stem(earlier) for earlier in earlier_stems(stem)]
        candidates = (self._entries.get(stem), *map(self._respelled.get, keys), self._unhashed.get(keys[0]))
        return next(filter(None, candidates), [])

    def _entry_for(self, path: PurePosixPath) -> Entry | None:
        if path in self._gaps:
            return self._gaps[path]
        stem, split, folders = file_stem(path), split_of(path), folders_of(path)
        found = [entry for entry in self._same_name(stem) if not split or split_of(entry.place) in (None, split)]
        if folders and (len(found) > 1 or self._uses[stem] > 1) and all(folders_of(entry.place) for entry in found):
            found = [entry for entry in found if folders_of(entry.place) == folders]
        if len(found) > 1:
            found = [entry for entry in found if entry.place.name == path.name] or found
        if len(found) > 1:
            remedy = "Export them without augmentation." if ".rf." in found[0].place.name else "Narrow --labels."
            raise SourceError(f"{path} fits several labels: {found[0].place} and {found[1].place}. {remedy}")
        return found[0] if found else None

    def find(self, frame: Frame) -> Entry | None:
        return self._entry_for(PurePosixPath(frame.name))

    def describe(self) -> str:
        return f"The labels go by name, such as {next(iter(self._entries), 'none at all')}"


class VideoGroundTruth(GroundTruth):
    """One video's labels. `number` gives the number that they have for a frame, or None if they skip it."""

    def __init__(
        self, source: Source, names: tuple[str, ...], video: VideoLabels, number: Callable[[Frame], int | None]
    ) -> None:
        super().__init__(source, names)
        self._video, self._number, self._highest = video, number, -1

    def find(self, frame: Frame) -> Entry | None:
        if (number := self._number(frame)) is None:
            return None
        self._highest = max(self._highest, number)
        label = self._video.label(number)
        return Entry.holding(PurePosixPath(f"frame {number}"), label) if label else None

    def describe(self) -> str:
        return f"The labels in {self._video.origin} go by frame number, up to {self._video.last}"

    def check_unused(self, used: int) -> None:
        if self.source.timed and self._video.last > self._highest + 1:  # decoders may differ by a frame
            self.source.note(
                f"The labels in {self._video.origin} go on to frame {self._video.last}, but {self.source.name} ends at "
                f"{self._highest}. Is it the video that was labelled?"
            )
