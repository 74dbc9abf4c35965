"""CVAT's own XML: `CVAT for images`, with each image's shapes, and `CVAT for video`, with tracks."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree.ElementTree import Element

from uw_perception.core.detections import distinct_names
from uw_perception.core.errors import SourceError
from uw_perception.datasets.label import (
    MALFORMED,
    Entry,
    Label,
    LabelSet,
    VideoLabels,
    allowing_turns,
    class_name,
    declared_size,
    finite_numbers,
    image_place,
)
from uw_perception.datasets.shapes import Box, Shapes, box_around, boxless_notes, centred_box, rotated_box
from uw_perception.sources.splits import split_name
from uw_perception.system.text import read_xml

MAX_INTERPOLATED = 500_000  # CVAT writes every frame's box itself, so only other tools' files need any
_BOXLESS = ("points", "polyline", "skeleton", "cuboid")
_SHAPES = ("box", "ellipse", "polygon", "mask", *_BOXLESS)
_PARTS = ("polygon", "mask")  # the shapes that a group joins into one animal


class _Outline(NamedTuple):
    """A shape's box before its rotation, in which form CVAT interpolates it."""

    box: Box
    degrees: float = 0
    ellipse: bool = False

    def upright(self) -> Box:
        return rotated_box(self.box, self.degrees, ellipse=self.ellipse)

    def towards(self, other: _Outline, share: float) -> _Outline:
        turn = (other.degrees - self.degrees + 180) % 360 - 180  # the shorter way round
        box = [start + (end - start) * share for start, end in zip(self.box, other.box, strict=True)]
        return _Outline(box, self.degrees + turn * share, self.ellipse)


def _outline(shape: Element) -> _Outline | None:
    def numbers(*keys: str) -> list[float]:
        return finite_numbers([shape.attrib[key] for key in keys])

    degrees = finite_numbers([shape.get("rotation") or 0])[0]
    if shape.tag == "box":
        return _Outline(box_around(numbers("xtl", "ytl", "xbr", "ybr")), degrees)
    if shape.tag == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        return _Outline(centred_box(x, y, 2 * x_radius, 2 * y_radius), degrees, ellipse=True)
    if shape.tag == "polygon":
        return _Outline(box_around(re.split("[,;]", shape.attrib["points"])))
    if shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return _Outline([x, y, x + width, y + height])
    return None


def _shapes_in(parent: Element) -> Iterator[Element]:
    return (child for child in parent if child.tag in _SHAPES)


def _add(shapes: Shapes, owner: Element, kind: str, outline: _Outline | None) -> None:
    """Add a shape, whose class and group are those of `owner`: its track, or itself."""
    group = owner.get("group_id", "0")
    part_of = group if group != "0" and kind in _PARTS else None
    shapes.add(class_name(owner.get("label")), outline.upright() if outline else None, part_of)


def _frame_range(task: Element) -> range:
    """The frames of the video that a task or job shows."""
    step = re.search(r"step\s*=\s*(\d+)", task.findtext("frame_filter", ""))
    start, stride = int(task.findtext("start_frame") or 0), int(step[1]) if step else 1
    last = task.findtext("stop_frame") or start + (int(task.findtext("size") or 0) - 1) * stride
    return range(start, int(last) + 1, stride)


class _Export:
    """One file's labels. `where` follows the reading, for messages."""

    def __init__(self, file: Path) -> None:
        self._file, self._root = file, read_xml(file)
        self.where, self.boxless, self._interpolated = "<meta>", 0, 0

    @property
    def numbered(self) -> bool:
        """Whether the images are frames of one video, which CVAT names by their numbers."""
        return "interpolation" in (self._root.findtext(f"meta/{kind}/mode", "").strip() for kind in ("task", "job"))

    def names(self) -> list[str]:
        """The classes that can have boxes: those declared, and then any others that are used."""
        declared = [
            label.findtext("name", "").strip()
            for label in self._root.findall("meta/*/labels/label")
            if label.findtext("type", "").strip() not in ("tag", *_BOXLESS)
        ]
        used = [
            (parent if parent.tag == "track" else shape).get("label", "").strip()
            for parent in self._root
            for shape in _shapes_in(parent)
            if shape.tag not in _BOXLESS
        ]
        return [class_name(name) for name in dict.fromkeys(declared + used) if name]

    def _label(self, what: object, shapes: Shapes, size_wh: tuple[int, int] | None) -> Label | None:
        self.boxless += shapes.boxless
        return None if shapes.unusable else Label(f"{self._file} ({what})", shapes.objects(), size_wh)

    def images(self, folder: PurePosixPath) -> list[Entry]:
        places, labels = [], []
        for image in self._root.findall("image"):
            self.where, shapes = f"image {image.get('name')}", Shapes()
            for shape in _shapes_in(image):
                _add(shapes, shape, shape.tag, _outline(shape))
            place = image_place(image.attrib["name"])
            if label := self._label(place, shapes, declared_size(image.get("width"), image.get("height"))):
                places.append(folder / image_place(image.get("subset") or split_name(self._file.stem) or "") / place)
                labels.append(label)
        return list(map(Entry.holding, places, allowing_turns(labels)))

    def _follow(self, track: Element, step: int, frames: Mapping[int, Shapes], deleted: set[int]) -> None:
        """Add a track's shapes to their frames, filling in those between two keyframes."""
        self.where = f"track {track.get('id')}"
        shapes = {int(shape.attrib["frame"]): shape for shape in _shapes_in(track)}
        for number, following in itertools.pairwise([*sorted(shapes), None]):
            assert number is not None
            if (shape := shapes[number]).get("outside") == "1":
                continue
            _add(frames[number], track, shape.tag, outline := _outline(shape))
            if following is None or not (between := range(number + step, following, step)):
                continue
            self._interpolated += (following - number) // step
            if self._interpolated > MAX_INTERPOLATED:
                raise SourceError(
                    f"{self._file} leaves over {MAX_INTERPOLATED:,} boxes to be interpolated. Export it from CVAT."
                )
            if "0" in (shape.get("keyframe"), shapes[following].get("keyframe")):
                deleted.update(between)  # a track that is written out in full skips only deleted frames
                continue
            target = _outline(shapes[following])
            for frame in between:
                share = (frame - number) / (following - number)
                _add(frames[frame], track, shape.tag, outline and outline.towards(target or outline, share))

    def _video(self, task: Element, tracks: list[Element], offset: int) -> VideoLabels:
        covered, frames, deleted = _frame_range(task), collections.defaultdict[int, Shapes](Shapes), set[int]()
        sides = (f"original_size/{side}" for side in ("width", "height"))
        size_wh = declared_size(*(task.findtext(side) or self._root.findtext(f"meta/{side}") for side in sides))
        for track in tracks:
            self._follow(track, covered.step, frames, deleted)
        if offset and any(number - offset not in covered for number in frames):
            raise SourceError(f"{self._file} numbers the frames of its videos together. Export each task by itself.")
        labels: dict[int, Label | None] = {number - offset: None for number in deleted}
        labels |= {number - offset: self._label(f"frame {number}", frames[number], size_wh) for number in frames}
        name = task.findtext("source") or self._root.findtext("meta/source") or task.findtext("name") or self._file.name
        return VideoLabels(str(self._file), name.strip(), labels, covered)

    def videos(self) -> list[VideoLabels]:
        """A video for each task. A project numbers its frames on from task to task, within each subset."""
        if self._root.find("image") is not None:
            return []
        tracks, tasks = self._root.findall("track"), self._root.findall("meta/project/tasks/task")
        if len(tasks) < 2:
            own = [*tasks, *self._root.findall("meta/task"), *self._root.findall("meta/job"), Element("task")]
            return [self._video(own[0], tracks, 0)]
        by_task, offsets, videos = collections.defaultdict(list), collections.Counter[str | None](), []
        for track in tracks:
            by_task[track.attrib["task_id"]].append(track)
        for task in tasks:
            self.where, subset = "<meta>", task.findtext("subset")
            covered = _frame_range(task)
            videos.append(self._video(task, by_task.pop(task.findtext("id", "").strip(), []), offsets[subset]))
            offsets[subset] += covered.start + covered.step * len(covered)
        return videos


def read_cvat(files: Mapping[Path, PurePosixPath]) -> LabelSet:
    """Read the labels in CVAT's XML files."""
    names, entries, videos, boxless, numbered = [], [], [], 0, True
    for file, place in files.items():
        export = _Export(file)
        try:
            entries += export.images(place.parent)
            videos += export.videos()
        except MALFORMED as error:
            raise SourceError(f"{file}, {export.where}: a value is missing or is not a number ({error}).") from error
        names += export.names()
        boxless, numbered = boxless + export.boxless, numbered and export.numbered
    return LabelSet(distinct_names(names), entries, boxless_notes(boxless), videos, numbered=numbered)
