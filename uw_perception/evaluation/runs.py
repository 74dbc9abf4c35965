"""Pair each labelled frame's truth with a detector's boxes. Only boxes are kept, never pictures."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from uw_perception.core import defaults
from uw_perception.core.detections import Detections
from uw_perception.core.errors import SourceError
from uw_perception.core.frames import NANOSECONDS, Frame
from uw_perception.datasets.classes import ClassMatch
from uw_perception.datasets.ground_truth import GroundTruth
from uw_perception.datasets.label import Label
from uw_perception.inference.detector import Detector
from uw_perception.pipeline.merge import distinct
from uw_perception.pipeline.processor import FrameProcessor

NOTHING = Detections.of([], [], ())
# The options of `Detector.load` with which a model is scored.
SCORING: dict[str, Any] = {"confidence": defaults.SCORING_CONFIDENCE, "max_detections": 10**9}
COCO_PER_CLASS, RANKED_PER_FRAME = 100, 300  # the most boxes that mAP counts in a frame that is not crowded
_CROWDED_SHARE = 0.8  # of those limits; false boxes take places too, so they cost recall before objects fill them
_PAUSE_SECONDS, _PAUSE_INTERVALS = 5, 10


def is_crowded(truth: Detections) -> bool:
    """Whether a frame has so many objects that the usual limits on its detections would lower its mAP."""
    most = int(np.bincount(truth.class_ids).max(initial=0))
    return most > _CROWDED_SHARE * COCO_PER_CLASS or len(truth) > _CROWDED_SHARE * RANKED_PER_FRAME


@dataclass(frozen=True, slots=True)
class ScoredFrame:
    """One labelled frame.

    Attributes:
        found: The detector's boxes. Those that the node would merge are marked.
        limit: How many of them mAP counts, from the first; None for all.
        answered: False if the detector dropped the frame.
    """

    index: int
    name: str
    stamp_ns: int
    time_ns: int
    size_wh: tuple[int, int]
    truth: Detections
    crowds: Detections
    found: Detections
    limit: int | None = None
    answered: bool = True

    @property
    def ranked(self) -> Detections:
        """The boxes behind the mAP."""
        return self.found if self.limit is None else self.found[: self.limit]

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
    """One detector's pass over the labelled frames. `seconds` is how long each lasts, by index, if times are real.

    `tiles` has the side of the tiles of each frame that had any, by index.
    """

    name: str
    frames: list[ScoredFrame]
    details: dict[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    seconds: Mapping[int, float] | None = None
    tiles: Mapping[int, int] = field(default_factory=dict)

    @property
    def has_objects(self) -> bool:
        """Whether anything is labelled, without which there is no mAP."""
        return any(len(frame.truth) for frame in self.frames)

    @property
    def if_unanswered(self) -> str:
        """What frames without an answer do to the figures, as the end of a sentence."""
        if self.has_objects:
            return "their objects count as misses"
        return "they are left out of the false boxes a frame, but not out of the minutes"


def _durations(times_ns: Mapping[int, int]) -> dict[int, float] | None:
    """The seconds from each frame to the next. The last frame, and one before a pause, last as long as is usual."""
    intervals = np.diff(list(times_ns.values())) / NANOSECONDS
    if not len(intervals):
        return None
    usual = float(np.median(intervals))
    intervals[intervals > max(_PAUSE_SECONDS, _PAUSE_INTERVALS * usual)] = usual
    return dict(zip(times_ns, [*intervals.tolist(), usual], strict=True))


class EvaluationPass:
    """One pass over a source: `frames` hands out frames, and `add` takes what was found in each.

    `confidence` is the threshold above which every box is kept.
    """

    def __init__(
        self,
        truth: GroundTruth,
        classes: ClassMatch,
        on_frame: Callable[[], object] = lambda: None,
        until_stopped: Callable[[Iterable[Any]], Iterator[Any]] = iter,
        confidence: float = defaults.CONFIDENCE,
    ) -> None:
        self._until_stopped, self._confidence = until_stopped, confidence
        self.source = truth.source
        self._truth, self._classes, self._on_frame = truth, classes, on_frame
        self._waiting: dict[int, tuple[Label, str, int, int]] = {}
        self._detectors: list[tuple[str, Sequence[str]]] = []
        self._scored: list[ScoredFrame] = []
        self._times_ns: dict[int, int] = {}

    def expect(self, detector: str, names: Sequence[str]) -> None:
        """Stop at the first label of a class that this detector cannot report."""
        self._detectors.append((detector, names))

    def frames(self, *, unlabelled_too: bool = False) -> Iterator[Frame]:
        """Yield the labelled frames, or all of them, and remember their labels."""
        blind = [(name, names, set(self._classes.undetectable(names))) for name, names in self._detectors]
        for frame, label in self._until_stopped(self._truth.frames()):
            self._on_frame()
            self._times_ns[frame.index] = frame.time_ns
            if label is not None:
                self._waiting[frame.index] = label, frame.name, frame.stamp_ns, frame.time_ns
                for detector, names, missing in blind:
                    if missing and (present := missing.intersection(self._classes.apply(label.objects).labels)):
                        raise self._classes.mismatch(sorted(present), detector, names)
            if label is not None or unlabelled_too:
                yield frame

    def _without_weakest(self, found: Detections) -> Detections:
        """A model's boxes, down to the last that mAP or the figures at the confidence need."""
        if len(found) <= RANKED_PER_FRAME:
            return found
        scored = self._classes.apply(found.with_data(row=np.arange(len(found)))).data["row"][:RANKED_PER_FRAME]
        return found[: max(scored.max(initial=-1) + 1, np.count_nonzero(found.scores > self._confidence))]

    def add(
        self, index: int, size_wh: tuple[int, int], found: Detections | None, *, merge: bool = False, raw: bool = False
    ) -> None:
        """Pair a frame's detections, or None if the detector gave no answer, with its label if it has one.

        `raw` boxes are all that a model gives under `SCORING`. Unless the frame is crowded, mAP counts only the best.
        """
        if index in self._waiting:
            label, name, stamp_ns, time_ns = self._waiting.pop(index)
            label = label.fitted(size_wh, self.source.note)
            truth, crowds = map(self._classes.apply, (label.objects, label.crowds or NOTHING))
            boxes, limit = found or NOTHING, None
            if raw and not is_crowded(truth):
                boxes, limit = self._without_weakest(boxes), RANKED_PER_FRAME
            boxes = self._classes.apply(marking_repeats(boxes, merge))
            self._scored.append(
                ScoredFrame(index, name, stamp_ns, time_ns, size_wh, truth, crowds, boxes, limit, found is not None)
            )

    def run(self, name: str, details: dict[str, object], notes: Sequence[str] = ()) -> Run:
        """End the pass."""
        if not self._scored:
            raise SourceError(f"{self.source.name} has no labelled frame that could be scored.")
        ignored = [
            f"{detector}'s {', '.join(names):.200} are not scored: the labels lack them, or --classes leaves them out."
            for detector, own in self._detectors
            if (names := self._classes.unscored(own))
        ]
        seconds = _durations(self._times_ns) if self.source.timed else None
        return Run(name, self._scored, details, [*notes, *ignored], seconds)


def run_model(
    detector: Detector,
    pairing: EvaluationPass,
    alter: Callable[[Frame], Frame] = lambda frame: frame,
    *,
    merge: bool = False,
) -> Run:
    """Detect in each labelled frame, after `alter` has changed it."""
    model, count, tiles = detector.model, 0, {}
    pairing.expect(model.name, model.class_names)
    started = time.perf_counter()
    processor = FrameProcessor(detector, merge=False, tracking=False)
    for frame, picture, found in processor.process_source(pairing.source, map(alter, pairing.frames())):
        pairing.add(frame.index, picture.size_wh, found, merge=merge, raw=True)
        count += 1
        if processor.tile:
            tiles[frame.index] = processor.tile
    details = {
        "backend": str(detector.backend),
        "sha256": model.sha256,
        "frames_per_second": count / (time.perf_counter() - started),
        "tiles": processor.tiles.as_metrics(detector.tiling.setting),
    }
    notes = [*detector.backend.problems, *(f"With {model.name}, {note}" for note in processor.tile_notes)]
    return replace(pairing.run(model.name, details, notes), tiles=tiles)
