"""Score the detections that a bag already holds."""

from __future__ import annotations

from uw_perception.core.errors import SourceError
from uw_perception.datasets.classes import ClassMatch
from uw_perception.datasets.formats.bag_topic import recorded_classes, recorded_frames
from uw_perception.evaluation.runs import EvaluationPass, Run
from uw_perception.messages.layouts import DETECTIONS
from uw_perception.sources.bags.camera import BagCamera
from uw_perception.sources.source import Source, usable_frames

_CUT_ABOVE = 0.01


class RecordedDetections:
    """A detector's topic in a bag. `class_names` are those that it declares or ever reports."""

    def __init__(self, camera: Source, wanted_topic: str) -> None:
        if not isinstance(camera, BagCamera):
            raise SourceError(f"--detections names a topic, but {camera.name} is not a bag.")
        bag = camera.bag
        self.topic = topic = bag.choose(wanted_topic, bag.topics_of(DETECTIONS), "Detection2DArray", "--detections")
        self._boxes = recorded_frames(camera, topic)
        self._seen = list(dict.fromkeys(name for boxes in self._boxes.values() for name in boxes.names))
        self._declared = list(recorded_classes(camera, topic).values())
        self.class_names = tuple(dict.fromkeys(self._declared + self._seen))

    def run(self, pairing: EvaluationPass, classes: ClassMatch) -> Run:
        """Pair the messages with the labels. A frame with none counts as all misses."""
        topic = self.topic
        if self._declared:
            pairing.expect(topic, self.class_names)
        answered = missed = 0
        for frame, picture in usable_frames(pairing.source, lambda frame: frame.load(1), pairing.frames()):
            found = self._boxes.get(frame.index)
            answered, missed = answered + (found is not None), missed + (found is None)
            pairing.add(frame.index, picture.size_wh, found)
        if not answered:
            raise SourceError(
                f"No message on {topic} has the stamp of a labelled frame. A detector must copy its image's header."
            )
        run = pairing.run(topic, {"missed_frames": missed})
        labelled = {name for frame in run.frames for name in frame.truth.labels}
        if absent := [name for name in classes.undetectable(self._seen) if name in labelled]:
            if not self._declared and classes.unscored(self._seen):
                raise classes.mismatch(absent, topic, self._seen)
            run.notes.append(f"{topic} never reports {', '.join(absent)}, which scores zero.")
        if missed:
            run.notes.append(f"{topic} has no message for {missed} of {answered + missed} frames; {run.if_unanswered}.")
        if missed and labelled and len({frame.stamp_ns for frame in run.frames}) < len(run.frames):
            run.notes.append(
                f"Stamps do not say which frames {topic} answers. If its detector takes longer than a frame, its boxes "
                "are scored against later frames, and so too low. Score the model itself with --model."
            )
        lowest = min((float(boxes.scores.min()) for boxes in self._boxes.values() if len(boxes)), default=0)
        if labelled and lowest > _CUT_ABOVE:
            run.notes.append(
                f"The lowest recorded score is {lowest:.2f}. "
                "Detections cut at a confidence give a lower mAP than the model's own."
            )
        return run
