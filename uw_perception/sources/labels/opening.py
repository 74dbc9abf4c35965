"""Find the ground truth for a source."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path, PurePosixPath

from uw_perception.detections import distinct_names
from uw_perception.errors import SourceError
from uw_perception.messages.layouts import DETECTIONS
from uw_perception.messages.topics import camera_namespace
from uw_perception.sources.bags.camera import BagCamera
from uw_perception.sources.labels.finding import find_labels
from uw_perception.sources.labels.joining import KeyedTruth, Truth, join
from uw_perception.sources.labels.label import Entry, Label
from uw_perception.sources.labels.recorded import recorded_boxes, recorded_classes
from uw_perception.sources.source import Source
from uw_perception.sources.stills import Stills
from uw_perception.sources.synthetic import SyntheticDive

_TRUTH_WORD = re.compile(r"truth|label|annotation|(^|[/_])gt($|[/_])")


def _from_topic(camera: BagCamera, wanted: str | None) -> Truth:
    bag = camera.bag
    candidates = bag.topics_of(DETECTIONS)
    if wanted is None:  # a detector's output must never be taken for the truth
        candidates = [name for name in candidates if _TRUTH_WORD.search(name.lower())]
        candidates = [name for name in candidates if camera_namespace(name) == camera.namespace] or candidates
        if not candidates:
            raise SourceError(
                f"{camera.name} has no ground truth. Give --labels, or --truth-topic. Its topics are:{bag.listing()}"
            )
    topic = bag.choose(wanted, candidates, "Detection2DArray", "--truth-topic")
    names = list(recorded_classes(camera, topic).values())
    entries = []
    for number, (stamp, boxes) in enumerate(recorded_boxes(camera, topic)):
        entries.append((stamp, Entry.holding(PurePosixPath(f"{topic} #{number}"), Label(topic, boxes))))
        names += boxes.names
    return KeyedTruth(camera, distinct_names(names), entries, lambda frame: frame.stamp_ns, "stamp")


def _from_synthetic(dive: SyntheticDive) -> Truth:
    labels = (Label(dive.name, dive.truth(frame.index)) for frame in dive)
    entries = [(index, Entry.holding(PurePosixPath(str(index)), label)) for index, label in enumerate(labels)]
    return KeyedTruth(dive, dive.truth(0).names, entries, lambda frame: frame.index, "frame number")


def open_truth(source: Source, labels: Path | None = None, *, topic: str | None = None, match: str = "auto") -> Truth:
    """The label files at `labels`, or else those that come with the source."""
    if labels is None and isinstance(source, BagCamera):
        return _from_topic(source, topic)
    if labels is None and isinstance(source, SyntheticDive):
        return _from_synthetic(source)
    stills = source if isinstance(source, Stills) else None
    found = find_labels(labels) if labels else find_labels(stills.path, stills.files) if stills else None
    if found is None and labels:
        remedy = (
            "Unpack it first." if zipfile.is_zipfile(labels) else "Give a folder of them, a data.yaml or a COCO file."
        )
        raise SourceError(f"There are no YOLO, Pascal VOC or COCO labels in {labels}. {remedy}")
    if found is None:
        raise SourceError(f"There are no YOLO, Pascal VOC or COCO labels in {source.name}. Name them with --labels.")
    for note in found.notes:
        source.note(note)
    return join(source, found, match, map(stills.name_of, stills.files) if stills else ())
