"""What every label format is read into."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np

from uw_perception.core.detections import Detections
from uw_perception.core.errors import SourceError

FRACTIONS = (1, 1)
MAX_BOXES = 10_000
_ASPECT_TOLERANCE = 0.02


class DamagedLabelError(SourceError):
    """A label file is not in its format at all. Its image counts as unlabelled."""


@dataclass(frozen=True)
class Label:
    """One image's objects.

    Attributes:
        origin: The file, for messages.
        size_wh: The picture that the boxes refer to: `FRACTIONS` for YOLO, and None where the file does not say.
        crowds: COCO's `iscrowd` regions, in which detections are neither right nor wrong.
    """

    origin: str
    objects: Detections
    size_wh: tuple[int, int] | None = None
    crowds: Detections | None = None

    def __post_init__(self) -> None:
        if len(self.objects) > MAX_BOXES:
            raise SourceError(f"{self.origin} has {len(self.objects)} boxes for one image; the limit is {MAX_BOXES}.")

    def fitted(self, size_wh: tuple[int, int], note: Callable[[str], None]) -> Label:
        """The label in the pixels of a frame of this size, and clipped to it."""
        own = self.size_wh or size_wh
        if own != FRACTIONS and abs(math.log(own[0] * size_wh[1] / (own[1] * size_wh[0]))) > _ASPECT_TOLERANCE:
            raise SourceError(
                f"{self.origin} describes a {own[0]}×{own[1]} image, but the frame is {size_wh[0]}×{size_wh[1]}. "
                "Was the image cropped or rotated after labelling? Correct the size in the labels."
            )

        def fit(boxes: Detections) -> Detections:
            xyxy = boxes.scaled(own, size_wh).xyxy.clip(0, np.array(size_wh * 2, np.float32))
            visible = np.asarray((xyxy[:, 2:] > xyxy[:, :2]).all(1))
            if not visible.all():
                note(f"{self.origin} has a box with no area inside the image, which was left out.")
            return replace(boxes, xyxy=xyxy)[visible]

        return Label(self.origin, fit(self.objects), size_wh, fit(self.crowds) if self.crowds else None)


@dataclass(frozen=True)
class Entry:
    """A label that is read only if it is needed. `place` is its image's path, as far as the format tells."""

    place: PurePosixPath
    read: Callable[[], Label]

    @classmethod
    def holding(cls, place: PurePosixPath, label: Label) -> Entry:
        return cls(place, lambda: label)


@dataclass(frozen=True)
class LabelSet:
    """The classes and the labels that a format's reader found, with its remarks on them."""

    names: tuple[str, ...]
    entries: Sequence[Entry]
    notes: Sequence[str] = ()


def finite_numbers(values: Sequence[object]) -> list[float]:
    """The values as finite floats. Raises ValueError or TypeError for anything else."""
    numbers = [float(value) for value in values]  # type: ignore[arg-type]
    if not all(map(math.isfinite, numbers)):
        raise ValueError("a number is not finite")
    return numbers


def declared_size(width: object, height: object) -> tuple[int, int] | None:
    """The image size that a label file gives, or None: labelling tools write 0 where they do not know."""
    size = [round(side) for side in finite_numbers([width or 0, height or 0])]
    return (size[0], size[1]) if min(size) > 1 else None
