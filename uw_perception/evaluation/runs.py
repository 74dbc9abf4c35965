"""Pair each labelled frame's truth with a detector's boxes. Only boxes are kept, never pictures."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from uw_perception.core.detections import Detections
from uw_perception.core.errors import SourceError
from uw_perception.core.frames import Frame
from uw_perception.datasets.classes import ClassMatch
from uw_perception.datasets.formats.bag_topic import recorded_boxes, recorded_classes
from uw_perception.datasets.ground_truth import GroundTruth
from uw_perception.datasets.label import Label
from uw_perception.inference.detector import Detector
from uw_perception.messages.layouts import DETECTIONS
from uw_perception.pipeline.merge import distinct
from uw_perception.pipeline.processor import FrameProcessor
from uw_perception.sources.bags.camera import BagCamera
from uw_perception.sources.source import usable_frames

NOTHING = Detections.of([], [], ())
_CUT_ABOVE = 0.01


@dataclass(frozen=True, slots=True)
class ScoredFrame:
    """One labelled frame. `found` has all that mAP scores; those of its boxes that the node would merge are marked."""

    index: int
    name: str
    stamp_ns: int
    time_ns: int
    size_wh: tuple[int, int]
    truth: Detections
    crowds: Detections
    found: Detections

    @property
    def published(self) -> Detections:
        """The boxes that the node would publish, at a low enough confidence."""
        return self.found[self.found.data["distinct"]] if "distinct" in self.found.data else self.found

    def published_above(self, confidence: float) -> Detections:
        """The boxes that the node would publish at this confidence."""
        published = self.published
        return published[published.scores > confidence]


def marking_repeats(found: Detections, merge: bool) -> Detections:
    """The same boxes, marked for `ScoredFrame.published`."""
    return found.with_data(distinct=distinct(found)) if merge else found


@dataclass
class Run:
    """One detector's pass over the labelled frames."""

    name: str
    frames: list[ScoredFrame]
    details: dict[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class EvaluationPass:
    """One pass over a source: `frames` hands out frames, and `add` takes what was found in each."""

    def __init__(
        self,
        truth: GroundTruth,
        classes: ClassMatch,
        on_frame: Callable[[], object] = lambda: None,
        until_stopped: Callable[[Iterable[Any]], Iterator[Any]] = iter,
    ) -> None:
        self._until_stopped = until_stopped
        self.source = truth.source
        self._truth, self._classes, self._on_frame = truth, classes, on_frame
        self._waiting: dict[int, tuple[Label, str, int, int]] = {}
        self._detectors: list[tuple[str, Sequence[str]]] = []
        self._scored: list[ScoredFrame] = []

    def expect(self, detector: str, names: Sequence[str]) -> None:
        """Stop at the first label of a class that this detector cannot report."""
        self._detectors.append((detector, names))

    def frames(self, *, unlabelled_too: bool = False) -> Iterator[Frame]:
        """Yield the labelled frames, or all of them, and remember their labels."""
        blind = [(name, names, set(self._classes.undetectable(names))) for name, names in self._detectors]
        for frame, label in self._until_stopped(self._truth.frames()):
            self._on_frame()
            if label is not None:
                self._waiting[frame.index] = label, frame.name, frame.stamp_ns, frame.time_ns
                for detector, names, missing in blind:
                    if missing and (present := missing.intersection(self._classes.apply(label.objects).labels)):
                        raise self._classes.mismatch(sorted(present), detector, names)
            if label is not None or unlabelled_too:
                yield frame

    def add(self, index: int, size_wh: tuple[int, int], found: Detections) -> None:
        """Pair a frame's detections with its label, if it has one."""
        if index in self._waiting:
            label, name, stamp_ns, time_ns = self._waiting.pop(index)
            label = label.fitted(size_wh, self.source.note)
            truth, crowds, found = map(self._classes.apply, (label.objects, label.crowds or NOTHING, found))
            self._scored.append(ScoredFrame(index, name, stamp_ns, time_ns, size_wh, truth, crowds, found))

    def run(self, name: str, details: dict[str, object], notes: Sequence[str] = ()) -> Run:
        if not any(len(frame.truth) for frame in self._scored):
            raise SourceError(f"{self.source.name} has no labelled objects of the scored classes, so there is no mAP.")
        ignored = [
            f"{detector}'s {', '.join(names):.200} are not scored: the labels lack them, or --classes leaves them out."
            for detector, own in self._detectors
            if (names := self._classes.unscored(own))
        ]
        return Run(name, self._scored, details, [*notes, *ignored])


def run_model(
    detector: Detector,
    pairing: EvaluationPass,
    alter: Callable[[Frame], Frame] = lambda frame: frame,
    *,
    merge: bool = False,
) -> Run:
    """Detect in each labelled frame, after `alter` has changed it."""
    model, count = detector.model, 0
    pairing.expect(model.name, model.class_names)
    started = time.perf_counter()
    processor = FrameProcessor(detector, merge=False, tracking=False)
    for frame, picture, found in processor.process_source(pairing.source, map(alter, pairing.frames())):
        pairing.add(frame.index, picture.size_wh, marking_repeats(found, merge))
        count += 1
    details = {
        "backend": str(detector.backend),
        "sha256": model.sha256,
        "frames_per_second": count / (time.perf_counter() - started),
    }
    return pairing.run(model.name, details, detector.backend.problems)


def run_recorded(wanted_topic: str, pairing: EvaluationPass, classes: ClassMatch) -> Run:
    """Score the detections in the bag. A frame with none recorded counts as all misses."""
    camera = pairing.source
    if not isinstance(camera, BagCamera):
        raise SourceError(f"--detections names a topic, but {camera.name} is not a bag.")
    topic = camera.bag.choose(wanted_topic, camera.bag.topics_of(DETECTIONS), "Detection2DArray", "--detections")
    recorded: dict[int, Detections] = {}
    for stamp, boxes in recorded_boxes(camera, topic):
        if recorded.setdefault(stamp, boxes) is not boxes:
            raise SourceError(f"{topic} has two messages stamped {stamp}, so they cannot be joined to frames.")
    seen = list(dict.fromkeys(name for boxes in recorded.values() for name in boxes.names))
    if declared := list(recorded_classes(camera, topic).values()):
        pairing.expect(topic, [*dict.fromkeys(declared + seen)])
    answered = missed = 0
    for frame, picture in usable_frames(camera, lambda frame: frame.load(1), pairing.frames()):
        answered, missed = answered + (frame.stamp_ns in recorded), missed + (frame.stamp_ns not in recorded)
        pairing.add(frame.index, picture.size_wh, recorded.get(frame.stamp_ns, NOTHING))
    if not answered:
        raise SourceError(
            f"No message on {topic} has the stamp of a labelled frame. A detector must copy its image's header."
        )
    run = pairing.run(topic, {"missed_frames": missed})
    labelled = {name for frame in run.frames for name in frame.truth.labels}
    if absent := [name for name in classes.undetectable(seen) if name in labelled]:
        if not declared and classes.unscored(seen):
            raise classes.mismatch(absent, topic, seen)
        run.notes.append(f"{topic} never reports {', '.join(absent)}, which scores zero.")
    if missed:
        run.notes.append(
            f"{topic} has no message for {missed} of {answered + missed} frames; their objects count as misses."
        )
    lowest = min((float(boxes.scores.min()) for boxes in recorded.values() if len(boxes)), default=0)
    if lowest > _CUT_ABOVE:
        run.notes.append(
            f"The lowest recorded score is {lowest:.2f}. "
            "Detections cut at a confidence give a lower mAP than the model's own."
        )
    return run
