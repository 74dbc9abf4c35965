"""What every label format is read into."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import numpy as np

from uw_perception.core.detections import Detections
from uw_perception.core.errors import SourceError
from uw_perception.datasets.classes import plain_name

FRACTIONS = (1, 1)
MAX_BOXES = 10_000
NO_BOXES = Detections.of([], [], ())
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What reading a parsed file raises where a value is missing or of the wrong kind."""
_ASPECT_TOLERANCE = 0.02
_LARGEST_NUMBER = 1e18


class DamagedLabelError(SourceError):
    """A label file is not in its format at all. Its image counts as unlabelled."""


def _same_shape(a_wh: tuple[int, int], b_wh: tuple[int, int]) -> bool:
    return abs(math.log(a_wh[0] * b_wh[1] / (a_wh[1] * b_wh[0]))) <= _ASPECT_TOLERANCE


@dataclass(frozen=True)
class Label:
    """One image's objects.

    Attributes:
        origin: The file, for messages.
        size_wh: The picture that the boxes refer to: `FRACTIONS` for YOLO, and None where the file does not say.
        crowds: COCO's `iscrowd` regions, in which detections are neither right nor wrong.
        turned: The objects in the upright picture, if the file may give the size from before EXIF's quarter turn.
        notes: What a report must say if this label is used.
    """

    origin: str
    objects: Detections
    size_wh: tuple[int, int] | None = None
    crowds: Detections | None = None
    turned: Detections | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.objects) > MAX_BOXES:
            raise SourceError(f"{self.origin} has {len(self.objects)} boxes for one image; the limit is {MAX_BOXES}.")

    def has_shape(self, size_wh: tuple[int, int]) -> bool:
        """Whether the label gives its picture's size, and that has the proportions of this one."""
        return self.size_wh is not None and self.size_wh != FRACTIONS and _same_shape(self.size_wh, size_wh)

    def in_fractions(self) -> Label:
        """The label without its picture's size, so that it fits a frame of any proportions."""
        assert self.size_wh is not None
        objects, crowds = (boxes.scaled(self.size_wh, FRACTIONS) for boxes in (self.objects, self.crowds or NO_BOXES))
        return Label(self.origin, objects, FRACTIONS, crowds, notes=self.notes)

    def fitted(self, size_wh: tuple[int, int], note: Callable[[str], None]) -> Label:
        """The label in the pixels of a frame of this size, and clipped to it."""
        own = self.size_wh or size_wh
        if own != FRACTIONS and not _same_shape(own, size_wh):
            sideways = _same_shape((own[1], own[0]), size_wh)
            if sideways and self.turned is not None:
                return Label(self.origin, self.turned, (own[1], own[0]), self.crowds).fitted(size_wh, note)
            remedy = (
                "The labelling tool may have ignored the picture's EXIF rotation. If it showed the picture upright, "
                "swap the width and height in the labels; if on its side, remove the rotation from the picture."
                if sideways
                else "Was the image cropped or stretched after labelling? Correct the size in the labels."
            )
            raise SourceError(
                f"{self.origin} describes a {own[0]}×{own[1]} image, but the frame is {size_wh[0]}×{size_wh[1]}. "
                + remedy
            )

        def fit(boxes: Detections) -> Detections:
            xyxy = boxes.scaled(own, size_wh).xyxy.clip(0, np.array(size_wh * 2, np.float32))
            visible = np.asarray((xyxy[:, 2:] > xyxy[:, :2]).all(1))
            if not visible.all():
                note(f"{self.origin} has a box with no area inside the image, which was left out.")
            return replace(boxes, xyxy=xyxy)[visible]

        return Label(self.origin, fit(self.objects), size_wh, fit(self.crowds) if self.crowds else None)


def _lies_in(label: Label, size_wh: tuple[int, int]) -> bool:
    xyxy = label.objects.xyxy
    return bool(((xyxy[:, :2] + xyxy[:, 2:]) / 2 <= size_wh).all())


def allowing_turns(labels: Sequence[Label]) -> list[Label]:
    """One tool's labels, with `turned` set for each size that some boxes fit only with its sides swapped.

    Several tools show a picture upright, as its EXIF data says, but write the size in which it is stored.
    """
    swapped = {
        label.size_wh
        for label in labels
        if (size := label.size_wh) and not _lies_in(label, size) and _lies_in(label, (size[1], size[0]))
    }
    return [
        replace(label, turned=label.objects) if label.turned is None and label.size_wh in swapped else label
        for label in labels
    ]


@dataclass(frozen=True)
class Entry:
    """A label that is read only if it is needed.

    Attributes:
        place: Its image's path, as far as the format tells.
        implied: It has no file: the format marks an image as empty by leaving it out.
    """

    place: PurePosixPath
    read: Callable[[], Label]
    implied: bool = False

    @classmethod
    def holding(cls, place: PurePosixPath, label: Label) -> Entry:
        return cls(place, lambda: label)


@dataclass(frozen=True)
class VideoLabels:
    """The labels of one video, which go by the frames' numbers, from 0.

    Attributes:
        name: The video's file name, or failing that the labels'.
        labels: The frames that the file lists. None marks one that is unlabelled.
        covered: The frames that were looked at, and so are empty unless they are listed.
        rate: The numbers count steps of time, at this many a second, which may be fewer than the video has frames.
    """

    origin: str
    name: str
    labels: Mapping[int, Label | None]
    covered: range = range(0)
    rate: float | None = None

    @property
    def last(self) -> int:
        return max([*self.labels, *self.covered[-1:]], default=0)

    def label(self, number: int) -> Label | None:
        if number in self.labels:
            return self.labels[number]
        return Label(f"{self.origin} (frame {number})", NO_BOXES) if number in self.covered else None


@dataclass(frozen=True)
class LabelSet:
    """The classes and the labels that a format's reader found, with its remarks on them.

    Attributes:
        numbered: The entries' names hold the numbers of a video's frames, from 0.
        continuous: Pictures between the first and the last entry are empty unless they have an entry.
        pictures: The image files that came with the labels, by `file_stem`.
    """

    names: tuple[str, ...]
    entries: Sequence[Entry]
    notes: Sequence[str] = ()
    videos: Sequence[VideoLabels] = ()
    numbered: bool = False
    continuous: bool = False
    pictures: Mapping[str, Path] = field(default_factory=dict)


def model_labelled_note(origin: object) -> str:
    """What a report says of labels that a model made."""
    return (
        f"The boxes in {origin} are model-labelled. Unless a person has corrected them, scores against them "
        "show only agreement with that model."
    )


def class_name(value: object) -> str:
    """A class's name as a label file gives it. Raises ValueError if there is none."""
    name = plain_name(str(value)) if isinstance(value, (str, int, float)) else ""
    if not name:
        raise ValueError("a class has no name")
    return name


def image_place(name: object) -> PurePosixPath:
    """An image's path as a label file gives it, perhaps from Windows, made relative."""
    return PurePosixPath(str(name).strip().replace("\\", "/").lstrip("/"))


def finite_numbers(values: Sequence[object]) -> list[float]:
    """The values as finite floats. Raises one of `MALFORMED` for anything else."""
    numbers = [float(value) for value in values]  # type: ignore[arg-type]
    if not all(abs(number) < _LARGEST_NUMBER for number in numbers):
        raise ValueError("a number is not finite")
    return numbers


def declared_size(width: object, height: object) -> tuple[int, int] | None:
    """The image size that a label file gives, or None: labelling tools write 0 where they do not know."""
    size = [round(side) for side in finite_numbers([width or 0, height or 0])]
    return (size[0], size[1]) if min(size) > 1 else None
