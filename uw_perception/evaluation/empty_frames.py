"""Footage with no animals: declaring it, and counting the false boxes on any set's empty frames."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from uw_perception.core.frames import Frame
from uw_perception.datasets.ground_truth import GroundTruth
from uw_perception.datasets.label import Entry, Label
from uw_perception.evaluation.runs import NOTHING, Run
from uw_perception.sources.source import Source


class NoAnimals(GroundTruth):
    """The user's word that no frame of a source shows an animal."""

    def __init__(self, source: Source) -> None:
        super().__init__(source, ())
        self._label = Label(source.name, NOTHING)

    def find(self, frame: Frame) -> Entry:
        return Entry.holding(PurePosixPath(frame.name), self._label)

    def describe(self) -> str:
        return "Every frame is declared empty"

    def frames(self) -> Iterator[tuple[Frame, Label | None]]:
        return ((frame, self._label) for frame in self.source)


@dataclass(frozen=True)
class EmptyFrames:
    """What a detector published on the frames that have no object of a scored class.

    Attributes:
        frames: How many of them it answered.
        seconds: How long they all last, each until the source's next frame. None where times are not real.
        highest_score: Of a false box, so the confidence at which there would be none.
        classes: The number of false boxes, for each class that has any.
    """

    frames: int
    seconds: float | None
    false_boxes: int
    false_boxes_per_frame: float | None
    false_boxes_per_minute: float | None
    frames_with_false_boxes: int
    highest_score: float | None
    classes: Mapping[str, int]

    @classmethod
    def of(cls, run: Run, confidence: float) -> EmptyFrames:
        """Count a run's boxes above `confidence`."""
        empty = [frame for frame in run.frames if not (len(frame.truth) or len(frame.crowds))]
        found = [frame.published_above(confidence) for frame in empty if frame.answered]
        classes = collections.Counter(name for boxes in found for name in boxes.labels)
        seconds = sum(run.seconds[frame.index] for frame in empty) if run.seconds else None
        return cls(
            frames=len(found),
            seconds=seconds,
            false_boxes=classes.total(),
            false_boxes_per_frame=classes.total() / len(found) if found else None,
            false_boxes_per_minute=60 * classes.total() / seconds if found and seconds else None,
            frames_with_false_boxes=sum(len(boxes) > 0 for boxes in found),
            highest_score=max((float(boxes.scores.max()) for boxes in found if len(boxes)), default=None),
            classes=dict(classes.most_common()),
        )
