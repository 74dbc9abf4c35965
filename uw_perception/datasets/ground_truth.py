"""Which label belongs to which frame. docs/evaluation.md states these rules; what is ambiguous is refused."""

from __future__ import annotations

import collections
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from pathlib import PurePosixPath

from uw_perception.core.errors import SourceError
from uw_perception.core.frames import NANOSECONDS, Frame, frame_name
from uw_perception.datasets.label import DamagedLabelError, Entry, Label, LabelSet
from uw_perception.sources.files import IMAGE_SUFFIXES
from uw_perception.sources.source import Result, Source, usable_frames
from uw_perception.sources.splits import split_name

_ROLE_FOLDERS = {"images", "image", "img", "jpegimages", "labels", "label", "annotations", "box", "default"}
_OUR_NAME = re.compile(r"(?:^|_)frame_\d{6,}_(\d+)")
_STAMP = re.compile(r"(?<![\d.])(\d{10}\.\d{1,9}|\d{19})$")
_LAST_NUMBER = re.compile(r"(\d+)(?:_(?:jpe?g|png)\.rf\.\w+)?\D*$")  # Roboflow appends to the name


def _stem(path: PurePosixPath) -> str:
    has_suffix = path.suffix.lower() in (*IMAGE_SUFFIXES, ".txt", ".xml")
    return unicodedata.normalize("NFC", path.stem if has_suffix else path.name)  # macOS stores accents apart


def _folders(path: PurePosixPath) -> tuple[str, ...]:
    names = (split_name(part) or part.lower() for part in path.parts[:-1] if part.lower() not in _ROLE_FOLDERS)
    return tuple(dict.fromkeys(names))


def _split(path: PurePosixPath) -> str | None:
    return next(filter(None, map(split_name, path.parts[:-1])), None)


class GroundTruth(ABC):
    """A source's labels. After `frames` has run, `unlabelled` counts the frames that have none."""

    def __init__(self, source: Source, names: tuple[str, ...]) -> None:
        self.source, self.names = source, names
        self.unlabelled = 0

    @abstractmethod
    def find(self, frame: Frame) -> Entry | None: ...

    @abstractmethod
    def describe(self) -> str:
        """How the labels are identified, with an example."""

    def check_unused(self, used: int) -> None:  # noqa: B027
        """Note labels for which no frame came."""

    def frames(self) -> Iterator[tuple[Frame, Label | None]]:
        """Each frame of the source, with its label or None."""
        claimed: dict[int, str] = {}
        self.unlabelled, example = 0, None
        for frame in self.source:
            entry, label, example = self.find(frame), None, example or frame
            if entry is not None:
                if id(entry) in claimed:
                    raise SourceError(
                        f"The label {entry.place} fits both {claimed[id(entry)]} and {frame.name}. "
                        "Frames need distinct names or stamps, or else labels by frame number."
                    )
                claimed[id(entry)] = frame.name
                try:
                    label = entry.read()
                except DamagedLabelError as error:
                    self.source.note(f"{error}; its image counts as unlabelled.")
            self.unlabelled += label is None
            yield frame, label
        if example and not claimed:
            raise SourceError(
                f"No label fits a frame. {self.describe()}; the first frame is {example.name}. See --match in --help."
            )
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
    """Labels that have their image's name. Folders decide where names repeat."""

    def __init__(self, source: Source, labels: LabelSet, frame_names: Iterable[str]) -> None:
        super().__init__(source, labels.names)
        self._entries = collections.defaultdict(list)
        for entry in labels.entries:
            self._entries[_stem(entry.place)].append(entry)
        self._uses = collections.Counter(_stem(PurePosixPath(name)) for name in frame_names)

    def find(self, frame: Frame) -> Entry | None:
        path = PurePosixPath(frame.name)
        same_name = self._entries.get(_stem(path), [])
        found = [
            entry for entry in same_name if None in (splits := {_split(entry.place), _split(path)}) or len(splits) == 1
        ]
        if (len(found) > 1 or self._uses[_stem(path)] > 1) and all(_folders(entry.place) for entry in found):
            found = [entry for entry in found if _folders(entry.place) == _folders(path)] if _folders(path) else found
        if len(found) > 1:
            found = [entry for entry in found if entry.place.name == path.name] or found
        if len(found) > 1:
            raise SourceError(
                f"{frame.name} fits several labels: {found[0].place} and {found[1].place}. Narrow --labels."
            )
        return found[0] if found else None

    def describe(self) -> str:
        return f"The labels go by name, such as {next(iter(self._entries), 'none at all')}"


def _stamp_in(stem: str) -> int | None:
    if match := _OUR_NAME.search(stem):
        return int(match[1])
    if match := _STAMP.search(stem):
        return int(Decimal(match[1]) * (NANOSECONDS if "." in match[1] else 1))
    return None


def _number_in(stem: str) -> int | None:
    match = re.search(r"(?:^|_)frame_(\d{6,})_\d+", stem) or _LAST_NUMBER.search(stem)
    return int(match[1]) if match else None


def _obvious_rule(source: Source, stems: list[str]) -> str:
    first = next(iter(source), None)
    if first is None or not first.name.endswith(frame_name(first.index, first.stamp_ns)) or not source.timed:
        return "name"
    if all(_stamp_in(stem) is not None for stem in stems):
        return "stamp"
    if any(re.fullmatch(r"(?:frame_?)?0+", stem) for stem in stems):
        return "index0"
    raise SourceError(
        f"{source.name} has no file names, and a label called {stems[0]!r} does not say which frame it means. "
        "If it holds the frame's number, add --match index0 (counted from 0, as CVAT does) or --match index1 "
        "(from 1, as ffmpeg does). Otherwise name each label after its frame's stamp in nanoseconds."
    )


def join(source: Source, labels: LabelSet, rule: str, frame_names: Iterable[str] = ()) -> GroundTruth:
    """Match labels to a source's frames by a `rule`: `auto`, `name`, `stamp`, `index0` or `index1`."""
    stems = [_stem(entry.place) for entry in labels.entries]
    if not stems:
        raise SourceError("The labels list no images.")
    rule = _obvious_rule(source, stems) if rule == "auto" else rule
    if rule == "name":
        return NamedGroundTruth(source, labels, frame_names)
    what = "stamp" if rule == "stamp" else "frame number"
    keyed = []
    for stem, entry in zip(stems, labels.entries, strict=True):
        value = _number_in(stem) if rule != "stamp" else int(stem) if stem.isdecimal() else _stamp_in(stem)
        if value is None:
            raise SourceError(f"The label {entry.place} has no {what} in its name.")
        keyed.append((value, entry))
    return KeyedGroundTruth(
        source,
        labels.names,
        keyed,
        lambda frame: frame.stamp_ns if rule == "stamp" else frame.index + (rule == "index1"),
        what,
    )
